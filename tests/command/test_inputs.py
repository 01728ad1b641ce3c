"""Reading .npy, .npz and .pb files, scalars, and making inputs up."""

import struct
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import NEGATE, X, assert_same, identity, outputs_of, parse, save

TWO_INPUTS = "(float[n, 3] a, float[n, 3] b) => (float[n, 3] y) { y = Sub(a, b) }"
ONNX_NAMES = {"float32": "float", "float64": "double"}
NUMPY_TYPES = [
    *("bool", "float16", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
]


@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_every_numpy_type_survives_in_any_byte_order_and_layout(minirt, dtype):
    model = identity(f"{ONNX_NAMES.get(dtype, dtype)}[2, 3, 4]")
    array = (np.arange(24).reshape(2, 3, 4) * 5 % 11).astype(dtype)
    swapped = array.astype(array.dtype.newbyteorder(">"))
    for stored in (array, np.asfortranarray(swapped)):
        np.save("x.npy", stored)
        assert_same(outputs_of(minirt, model, "-i", "x.npy")["y"], array)


def test_strings_survive(minirt):
    words = np.array([["", "plain"], ["café", "出力 🙂"]])
    for stored in (words, np.strings.encode(words, "utf-8"), np.asfortranarray(words, ">U5")):
        np.save("x.npy", stored)
        assert_same(outputs_of(minirt, identity("string[2, 2]"), "-i", "x.npy")["y"], words)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_version_of_npy(minirt, version):
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array(file, X, version)
    assert_same(outputs_of(minirt, save(NEGATE), "-i", "x.npy")["y"], -X)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz_feeds_by_name_and_skips_other_keys_unread(minirt, write):
    write("in.npz", b=X, notes=np.array([{}]), a=3 * X)
    result = minirt(save(TWO_INPUTS), "-i", "in.npz", "-o", "out.npz")
    assert "skipping 'notes'" in result.stderr
    assert_same(np.load("out.npz")["y"], 2 * X)


def test_a_lone_unnamed_array_feeds_a_lone_input_only(minirt):
    np.savez("in.npz", X)
    assert_same(outputs_of(minirt, save(NEGATE), "-i", "in.npz")["y"], -X)
    assert "-i NAME=in.npz" in minirt(save(TWO_INPUTS), "-i", "in.npz", code=2).stderr


def test_pb_files_feed_by_their_own_name_or_the_given_one(minirt):
    onnx.save_tensor(onnx.numpy_helper.from_array(X, "b"), "first.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(3 * X, "other"), "second.pb")
    outputs = outputs_of(minirt, "-i", "first.pb", "-i", "a=second.pb", save(TWO_INPUTS))
    assert_same(outputs["y"], 2 * X)


def test_names_split_at_the_first_equals_sign(minirt):
    model = parse(NEGATE)
    model.graph.input[0].name = model.graph.node[0].input[0] = "in:0"
    np.save("lr=3.npy", X)
    for argument in ("in:0=lr=3.npy", "lr=3.npy"):
        assert_same(outputs_of(minirt, save(model), "-i", argument)["y"], -X)


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("int64", "9007199254740993", np.int64(2**53 + 1)),
        ("uint64", "18446744073709551615", np.uint64(2**64 - 1)),
        ("float[1]", "-2.5e-1", np.array([-0.25], np.float32)),
        ("bool", "true", np.True_),
        ("string", "a=b", np.str_("a=b")),
    ],
)
def test_scalars(minirt, kind, text, expected):
    assert_same(outputs_of(minirt, identity(kind), "-i", f"x={text}")["y"], expected)


@pytest.mark.parametrize(("kind", "text"), [("uint8", "256"), ("int64", "1.5"), ("bool", "2")])
def test_a_scalar_that_its_type_cannot_hold_is_refused(minirt, kind, text):
    assert f"'{text}'" in minirt(identity(kind), "-i", f"x={text}", code=2).stderr


def test_only_numpys_default_types_are_converted(minirt):
    np.save("x.npy", X.astype(np.float64))
    assert "from float64 to float32" in minirt(save(NEGATE), "-i", "x.npy").stderr
    np.save("x.npy", X.astype(np.int32))
    assert "int32" in minirt(save(NEGATE), "-i", "x.npy", code=2).stderr
    assert "from int32 to int64" in minirt(identity("int64[2, 3]"), "-i", "x.npy").stderr


def test_missing_misspelt_and_repeated_inputs(minirt):
    model = save(TWO_INPUTS)
    np.save("x.npy", X)
    assert "missing inputs: 'b'" in minirt(model, "-i", "a=x.npy", code=2).stderr
    assert "no input 'c'; its inputs are: a, b" in minirt(model, "-i", "c=x.npy", code=2).stderr
    assert "twice" in minirt(model, "-i", "a=x.npy", "-i", "a=x.npy", code=2).stderr


def npy_with_header(dictionary, body=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(dictionary)) + dictionary.encode() + body


def npy_of(descr, shape, body=b""):
    return npy_with_header(f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}", body)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"1,2,3\n", "numpy.save"),
        (b"\xff\xd8\xff\xe0 JFIF", "examples/image_to_npy.py"),
        (b"\x89PNG\r\n\x1a\n", "examples/image_to_npy.py"),
        (b"\x93NUMPY\1", "truncated"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "truncated"),
        (b"PK\3\4 and no more", "archive"),
        (npy_with_header("{}"), "damaged"),
        (npy_of("'<f4'", "(2, 3)", bytes(23)), "truncated"),
        (npy_of("'<f4'", "(2, 3)", bytes(25)), "longer"),
        (npy_of("'<f4'", "(-2, 3)"), "not an extent"),
        (npy_of("'<f4'", f"({2**62}, 4)"), "too large"),
        (npy_of("'<f4'", f"({2**61}, 0)"), "too large"),
        (npy_of("'<f4'", str((1,) * 65), bytes(4)), "65 axes"),
        (npy_of("'<c8'", "(1,)", bytes(8)), "<c8"),
        (npy_of("'|O'", "(1,)"), "pickled"),
        (npy_of("[('a', '<f4')]", "(1,)", bytes(4)), "structured"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(minirt, content, cause):
    Path("bad.npy").write_bytes(content)
    said = minirt(save(NEGATE), "-i", "bad.npy", code=2).stderr
    assert "bad.npy" in said
    assert cause in said


def test_a_flipped_bit_in_an_archive_is_noticed(minirt):
    np.savez("in.npz", x=X)
    content = bytearray(Path("in.npz").read_bytes())
    content[content.index(X.tobytes())] ^= 1
    Path("in.npz").write_bytes(content)
    assert "checksum" in minirt(save(NEGATE), "-i", "in.npz", code=2).stderr


def test_an_archive_cannot_claim_more_than_it_could_hold(minirt):
    with zipfile.ZipFile("in.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", b"\x93NUMPY\2\0" + struct.pack("<I", 2**31))
        archive.getinfo("x.npy").file_size = 2**31 + 12
    assert "claims to be" in minirt(save(NEGATE), "-i", "in.npz", code=2).stderr


def test_made_up_inputs_follow_the_seed_and_the_options(minirt):
    model = save(TWO_INPUTS)
    assert "guessing --dim n=1" in minirt(model).stderr
    first, again, other = (outputs_of(minirt, model, "--seed", seed)["y"] for seed in (1, 1, 2))
    assert_same(first, again)
    assert not np.array_equal(first, other)
    assert outputs_of(minirt, model, "--dim", "n=5")["y"].shape == (5, 3)
    assert outputs_of(minirt, model, "--shape", "b=4x3")["y"].shape == (4, 3)
    assert "named ones are: n" in minirt(model, "--dim", "m=5", code=2).stderr
    assert "'-1'" in minirt(model, "--dim", "n=-1", code=2).stderr


def test_made_up_indices_fit_their_table_and_masks_are_ones(minirt):
    graph = """(int64[200] ids, int64[4] attention_mask) => (float[200] y, int64[4] mask) {
        y = Gather(table, ids) mask = Identity(attention_mask) }"""
    outputs = outputs_of(minirt, save(parse(graph, table=np.arange(7, dtype=np.float32))))
    assert set(outputs["y"]) == set(range(7))
    assert_same(outputs["mask"], np.ones(4, np.int64))
