"""Lookups, maps, tokens and hashes, against ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from comparison import case, check, normal
from graphs import assert_close, parse, peer, run
from graphs import check as check_graph
from onnx import numpy_helper


@pytest.mark.parametrize("spread", [1, 10**15])
def test_integers_are_looked_up_close_together_or_far_apart(minirt, spread):
    rng = np.random.default_rng(0)
    keys = (rng.permutation(3000)[:2000] - 1500) * spread
    x = np.array([*(rng.integers(-1600, 1600, 5000) * spread), -(2**63), 2**63 - 1, 1])
    graph = f"""(int64[n] x) => (float[n] y) {{ y = ai.onnx.ml.LabelEncoder
      <keys_int64s = {keys.tolist()}, values_floats = {normal(rng, 2000).tolist()}> (x) }}"""
    check_graph(minirt, graph, x=x)


def test_strings_and_floats_are_looked_up(minirt):
    keys = ["", "é", *(f"key {number}" * (number % 5) + "." * number for number in range(1, 99))]
    graph = f"""(string[n] x, float[m] z) => (int64[n] y, string[m] w) {{
      y = ai.onnx.ml.LabelEncoder
        <keys_strings = {json.dumps(keys, ensure_ascii=False)}, values_int64s = {[*range(100)]}> (x)
      w = ai.onnx.ml.LabelEncoder
        <keys_floats = [0.0, 1.5, nan], values_strings = ["zero", "some", "none"]> (z) }}"""
    z = np.array([-0.0, 1.5, np.nan, -np.nan, 2], np.float32)
    found = run(minirt, graph, x=np.array([*keys, "key", "e"]), z=z)
    expected = {"y": [*range(100), -1, -1], "w": ["zero", "some", "none", "none", "_Unused"]}
    assert_close(found, expected)


def test_categories_become_rows_of_zeros_and_a_one(minirt):
    x = np.random.default_rng(0).integers(-5, 105, (70, 40))
    op = "ai.onnx.ml::OneHotEncoder"
    kinds = [x, x.astype(np.float32), x[:0], x[0, 0]]
    check(minirt, [case(op, one, cats_int64s=list(range(99, -1, -1))) for one in kinds], 21)


def test_an_unknown_category_is_named(minirt):
    graph = """(string[n] x) => (float[n, 2] y) {
      y = ai.onnx.ml.OneHotEncoder <cats_strings = ["a", "b"], zeros = 0> (x) }"""
    check_graph(minirt, graph, x=np.array(["b", "a"]))
    assert "'c' is not one of its categories" in run(minirt, graph, x=np.array(["a", "c"]), code=4)


def run_on_map(minirt, model, entries, dtype, code=0):
    proto = onnx.MapProto(
        values=numpy_helper.from_list([np.array(x, dtype) for x in entries.values()])
    )
    if any(isinstance(key, str) for key in entries):
        proto.key_type = onnx.TensorProto.STRING
        proto.string_keys.extend(key.encode() for key in entries)
    else:
        proto.key_type = onnx.TensorProto.INT64
        proto.keys.extend(entries)
    Path("x.pb").write_bytes(proto.SerializeToString())
    result = minirt(model, "-i", "x.pb", "-o", "out.npz", code=code)
    return result.stderr if code else dict(np.load("out.npz"))


WORDS = 'DictVectorizer <string_vocabulary = ["a", "b", "c", "a"]>'
NUMBERS = "DictVectorizer <int64_vocabulary = [7, -1, 3]>"
SPARSE = 'map_form = "SPARSE", max_map = 4'


@pytest.mark.parametrize(
    ("node", "values", "entries", "result", "expected"),
    [
        (WORDS, "float", {"c": 1.5, "other": 9.0, "a": -2.0}, "float", [-2, 0, 1.5, -2]),
        (WORDS, "double", {"b": 0.1}, "double", [0, 0.1, 0, 0]),
        (WORDS, "int64", {"b": 2**40}, "int64", [0, 2**40, 0, 0]),
        (NUMBERS, "float", {3: 1.5, 4: 2.0, -1: 3.0}, "float", [0, 3, 1.5]),
        (NUMBERS, "string", {3: "three"}, "string", ["", "", "three"]),
        ("CastMap", "float", {5: 1.5, -3: 2.5, 1: 3.5}, "float", [2.5, 3.5, 1.5]),
        ('CastMap <cast_to = "TO_INT64">', "string", {2: "7", 1: "-8"}, "int64", [-8, 7]),
        ('CastMap <cast_to = "TO_STRING">', "string", {2: "a", 1: "b"}, "string", ["b", "a"]),
        (f"CastMap <{SPARSE}>", "float", {2: -1.5, 9: 4.0}, "float", [0, 0, -1.5, 0]),
        (f"CastMap <{SPARSE}>", "string", {3: "1.5", 0: "2"}, "float", [2, 0, 0, 1.5]),
    ],
)
def test_maps(minirt, node, values, entries, result, expected):
    keys = "string" if node == WORDS else "int64"
    graph = f"(map({keys}, {values}) x) => ({result}[1, ?] y) {{ y = ai.onnx.ml.{node} (x) }}"
    dtypes = {"float": np.float32, "double": np.float64, "int64": np.int64, "string": object}
    outputs = {"y": np.array([expected], dtypes[result])}
    onnx.save(parse(graph), "model.onnx")
    assert_close(run_on_map(minirt, "model.onnx", entries, dtypes[values]), outputs)
    if values == "float":  # ONNX Runtime takes no other map from Python.
        assert_close(peer(graph, x=entries), outputs)


def test_the_command_knows_a_map(minirt):
    graph = f"(map(string, float) x) => (float[1, 4] y) {{ y = ai.onnx.ml.{WORDS} (x) }}"
    assert_close(run(minirt, graph), {"y": np.zeros((1, 4), np.float32)})
    (info,) = json.loads(minirt("info", "model.onnx", "--json").stdout)["inputs"]
    assert (info["key_dtype"], info["dtype"]) == ("string", "float32")
    minirt("optimize", "model.onnx", "-o", "new.onnx")
    assert run_on_map(minirt, "new.onnx", {"b": 2}, np.float32)["y"].tolist() == [[0, 2, 0, 0]]
    assert "must be a map from string to float32" in run_on_map(
        minirt, "new.onnx", {1: 2}, np.float32, 2
    )
    assert "must be one float32" in run_on_map(minirt, "new.onnx", {"a": 2}, np.int64, 2)
    assert "must be a map" in run(minirt, graph, x=np.zeros(2, np.float32), code=2)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(map(string, float) x) => (float[?] y) { y = Abs(x) }", "must be a tensor"),
        (f"(float[2] x) => (float[?] y) {{ y = ai.onnx.ml.{WORDS} (x) }}", "must be a map"),
        (f"(map(int64, float) x) => (float[?] y) {{ y = ai.onnx.ml.{WORDS} (x) }}", "vocabulary"),
        ("(map(string, float) x) => (float[?] y) { y = ai.onnx.ml.CastMap(x) }", "keys cannot be"),
    ],
)
def test_misplaced_maps_are_refused(minirt, graph, message):
    assert message in run(minirt, graph, code=3)


def test_features_are_cut_padded_and_joined(minirt):
    rng = np.random.default_rng(0)
    op = "ai.onnx.ml::FeatureVectorizer"
    matrices = normal(rng, 4, 3), normal(rng, 4, 2, 2), normal(rng, 4, 1)
    vectors = np.arange(3), np.arange(2)
    cases = [
        case(op, *matrices, inputdimensions=[3, 2, 4]),
        case(op, *vectors, inputdimensions=[2, 3]),
    ]
    check(minirt, cases, 21)


TEXTS = np.array([["Pay within 30 days_or-else, a  b!", ""], ["Köln;да, нет ;x", " ,"]])


@pytest.mark.parametrize(
    "how",
    [
        'tokenexp = "[a-zA-Z0-9_]+", mincharnum = 1',
        'tokenexp = "[a-z-]+", mincharnum = 3',
        r'tokenexp = "\\w+", mincharnum = 2',
        r'tokenexp = "\\b\\w\\w+\\b", mincharnum = 1',
        'tokenexp = "[^ ,]+", mincharnum = 3',
        'tokenexp = "a|ay|ays", mincharnum = 1',
        'tokenexp = "~", mincharnum = 1',
        'tokenexp = ".", mincharnum = 1',
        'separators = [""], mincharnum = 1',
        'separators = [" +", "[;,]"], mincharnum = 1',
        'separators = [";", " "], mincharnum = 3',
    ],
)
def test_tokens(minirt, how):
    model = parse(f"""(string[2, 2] x, string[?] z) => (string[2, 2, ?] y, string[?, ?] w) {{
      y = com.microsoft.Tokenizer <mark = 0, pad_value = "#", {how}> (x)
      w = com.microsoft.Tokenizer <mark = 1, pad_value = "", {how}> (z) }}""")
    model.opset_import.add(domain="com.microsoft", version=1)
    check_graph(minirt, model, x=TEXTS, z=TEXTS[:, 0])


def test_hashes(minirt):
    texts = np.array(["", "a", "ab", "abc", "abcd", "Köln and more"])
    inputs = [np.arange(-3, 3, dtype=dtype) for dtype in (np.int32, np.int64, np.float32)]
    op = "com.microsoft::MurmurHash3"
    cases = [case(op, x, seed=7 * sign, positive=sign) for x in (texts, *inputs) for sign in (0, 1)]
    check(minirt, cases, 21)
