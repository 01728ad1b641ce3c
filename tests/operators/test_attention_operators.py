"""The attention operators, in what ONNX's suite and test_microsoft.py leave out."""

import itertools

import numpy as np
import onnx
import pytest
from comparison import Graph, case, error_of, i64, normal
from onnx.reference import ReferenceEvaluator
from quantized import check_every_way

OPTIONS = [(), ("--no-opt",)]


def microsoft(op, *inputs, **attributes):
    return case(f"com.microsoft::{op}", *inputs, **attributes)


def grouped(*inputs, **attributes):
    return microsoft("GroupQueryAttention", *inputs, num_heads=2, kv_num_heads=1, **attributes)


def i32(values):
    return np.array(values, np.int32)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def save(cases, opset, has_open_shapes=False):
    graph = Graph()
    for one in cases:
        graph.add(one)
    model = onnx.load(graph.save(opset))
    for value in model.graph.input if has_open_shapes else []:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    onnx.save(model, "model.onnx")
    return model, graph.feed


def results(minirt, *options):
    minirt("model.onnx", "-i", "in.npz", "-o", "out.npz", *options)
    return dict(np.load("out.npz"))


def reference(cases, opset):
    model, feed = save(cases, opset)
    with np.errstate(all="ignore"):
        arrays = ReferenceEvaluator(model).run(None, feed)
    return {output.name: array for output, array in zip(model.graph.output, arrays, strict=True)}


def assert_agree(found, expected):
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, 1e-5, 1e-5, err_msg=name, strict=True)


def random_attention(rng, opset):
    def maybe(*choices):
        return (None, *choices)[rng.integers(len(choices) + 1)]

    queries, keys, past = rng.choice([1, 2, 5, 20]), rng.integers(1, 30), rng.integers(5)
    q, k, v = normal(rng, 2, 4, queries, 8), normal(rng, 2, 2, keys, 8), normal(rng, 2, 2, keys, 16)
    cache = maybe("past", "lengths") if opset >= 24 else maybe("past")
    rest = [None] * 3
    if cache == "past":
        rest[:2] = normal(rng, 2, 2, past, 8), normal(rng, 2, 2, past, 16)
    elif cache == "lengths":
        rest[2] = rng.integers(keys + 1, size=2)
    width = keys + (past if cache == "past" else 0)
    if opset >= 24 and maybe(True):
        width = rng.integers(1, width + 1)
    shape = [(), (4,), (2, 1), (2, 4)][rng.integers(4)] + (queries, width)
    lowered = np.where(rng.random(shape) < 0.3, -np.inf, normal(rng, *shape))
    attributes = {"is_causal": maybe(1), "scale": maybe(0.2), "softcap": maybe(2.0)}
    if opset >= 25:
        attributes |= {"left_window_size": maybe(0, 3), "right_window_size": maybe(0, 2)}
    if maybe(True):
        q, k, v = (x.swapaxes(1, 2).reshape(2, x.shape[2], -1) for x in (q, k, v))
        attributes |= {"q_num_heads": 4, "kv_num_heads": 2}
    inputs = [q, k, v, maybe(rng.random(shape) < 0.6, lowered), *rest]
    while inputs[-1] is None:
        inputs.pop()
    attributes = {name: value for name, value in attributes.items() if value is not None}
    return case("Attention", *inputs, expected=3 if cache == "past" else 1, **attributes)


@pytest.mark.parametrize("opset", [23, 24, 25])
def test_onnx_attention(minirt, rng, opset):
    cases = [random_attention(rng, opset) for _ in range(100)]
    expected = reference(cases, opset)
    for has_open_shapes, options in itertools.product((False, True), OPTIONS):
        save(cases, opset, has_open_shapes)
        assert_agree(results(minirt, *options), expected)


@pytest.mark.parametrize("queries", [1, 9])
def test_what_is_hidden_spoils_nothing(minirt, rng, queries):
    q, (k, v) = normal(rng, 2, 2, queries, 16), normal(rng, 2, 2, 1, 40, 16)
    keep = np.arange(40) != 15
    lengths = i64(20, 22)

    def cases():
        options = {"is_causal": 1, "left_window_size": 6}
        inputs = (q, k, v, np.tile(keep, (queries, 1)), None, None, lengths)
        return [case("Attention", *inputs, **options)]

    expected = reference(cases(), 25)
    for x in (k, v):
        x[:, :, :5], x[:, :, 15], x[0, :, 20:], x[1, :, 22:] = np.inf, np.nan, np.nan, -np.inf
    v[0, 0, 19, 3] = expected["n0y0"][0, :, -1, 3] = np.nan
    save(cases(), 25)
    for options in OPTIONS:
        assert_agree(results(minirt, *options), expected)


def test_stale_rows_of_a_cache_spoil_nothing(minirt, rng):
    q, (k, v), past = normal(rng, 2, 1, 32), normal(rng, 2, 2, 1, 16), normal(rng, 2, 2, 1, 16, 16)
    past[:, 0, :, 5:], past[:, 1, :, 9:] = np.nan, np.inf
    one = grouped(q, k, v, *past, i32([5, 9]), i32(10), expected=3)
    clean = grouped(q, k, v, *np.where(np.isfinite(past), past, 0), *one.inputs[5:], expected=3)
    save([one, clean], 21)
    found = results(minirt)
    assert np.isfinite(found["n0y0"]).all()
    np.testing.assert_array_equal(found["n0y0"], found["n1y0"])


def long_cases():
    tokens = 8192
    x, wide = np.ones((1, tokens, 16), np.float32), np.ones((1, tokens, 32), np.float32)
    heads = {"q_num_heads": 2, "kv_num_heads": 1}
    causal = {"num_heads": 1, "unidirectional": 1}
    weights, bias = np.ones((16, 48), np.float32), np.ones(48, np.float32)
    padding = np.ones((1, tokens), np.int32)
    return {
        "causal": case("Attention", x[None], x[None], x[None], is_causal=1),
        "window": case("Attention", wide, x, x, left_window_size=99, right_window_size=9, **heads),
        "lengths": case("Attention", wide, x, x, *[None] * 3, i64(8000), is_causal=1, **heads),
        "grouped": grouped(wide, x, x, None, None, i32([tokens - 1]), i32(tokens)),
        "multi-head": microsoft("MultiHeadAttention", x, x, x, None, padding, **causal),
        "projected": microsoft("Attention", x, weights, bias, i32([8000]), **causal),
    }


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("spelling", long_cases())
def test_memory_is_linear(minirt, spelling, options):
    save([long_cases()[spelling]], 25)
    (y,) = results(minirt, "--max-memory", "16M", *options).values()
    np.testing.assert_allclose(y[..., -1, :], 17 if spelling == "projected" else 1, 1e-4)


def test_unidirectional_attention(minirt, rng):
    def attend(queries, keys, *rest, **attributes):
        inputs = (normal(rng, 2, queries, 8), *normal(rng, 2, 2, keys, 8), *rest)
        return microsoft("MultiHeadAttention", *inputs, num_heads=2, **attributes)

    past, left_padding = normal(rng, 2, 2, 2, 3, 4), i32([[0, 0, 1, 1], [1] * 4])
    lowest = float(np.finfo(np.float32).min)
    cases = [
        attend(1, 4, unidirectional=1),
        attend(1, 4, None, None, None, *past, unidirectional=1, expected=3),
        attend(4, 2, unidirectional=1),
        attend(4, 4, unidirectional=2),
        attend(4, 4, None, left_padding, unidirectional=1, mask_filter_value=lowest),
    ]
    check_every_way(minirt, cases, 1e-5)
    assert "one for each new key" in error_of(minirt, attend(2, 4, unidirectional=1))


def test_a_prompt_that_is_padded(minirt, rng):
    inputs = (normal(rng, 2, 5, 16), *normal(rng, 2, 2, 5, 8), None, None, i32([4, 1]), i32(5))
    bias = (None, None, None, normal(rng, 2, 2, 5, 5))
    cases = [grouped(*inputs, local_window_size=size, expected=3) for size in (-1, 0, 1, 2)]
    check_every_way(minirt, [*cases, grouped(*inputs, *bias, softcap=1.0, expected=3)], 1e-5)


def test_positions_of_grouped_attention(minirt, rng):
    def step(batch, tokens, earlier, positions):
        past = normal(rng, 2, batch, 1, earlier, 16)
        inputs = (normal(rng, batch, tokens, 32), *normal(rng, 2, batch, tokens, 16), *past)
        lengths = (i32([earlier + tokens - 1] * batch), i32(earlier + tokens))
        tables = normal(rng, 2, 12, 8)
        return grouped(*inputs, *lengths, *tables, np.int64(positions), do_rotary=1, expected=3)

    cases = [
        step(2, 3, 0, [[4, 1, 7], [2, 3, 9]]),
        step(1, 3, 2, [[4, 1, 7]]),
        step(2, 1, 2, [[4], [9]]),
        step(1, 2, 2, [[4, 1, 7]]),
    ]
    check_every_way(minirt, cases, 1e-5)
    assert "for each token" in error_of(minirt, step(2, 1, 2, [[4, 5], [9, 10]]))
    assert "negative" in error_of(minirt, step(1, 1, 2, [[-1]]))


def test_what_has_no_right_value_is_refused(minirt, rng):
    x, past = normal(rng, 1, 3, 16), normal(rng, 2, 1, 1, 8, 8)
    for last, total in [(8, 8), (-1, 3), (1, 6)]:
        one = grouped(x, x[..., :8], x[..., 8:], *past, i32([last]), i32(total))
        assert "seqlens_k" in error_of(minirt, one)
    step = (*past, i32([4]), i32(5))
    assert "a new key" in error_of(minirt, grouped(x[:, :2], x[..., :8], x[..., 8:], *step))
    one = grouped(
        x, x[..., :8], x[..., 8:], *step, normal(rng, 9, 2), normal(rng, 9, 4), do_rotary=1
    )
    assert "one column" in error_of(minirt, one)

    def turn(positions, width, **attributes):
        inputs = (x, np.int64(positions), *normal(rng, 2, 9, width))
        return microsoft("RotaryEmbedding", *inputs, num_heads=2, **attributes)

    assert "one column" in error_of(minirt, turn([[1, 2, 5]], 4, rotary_embedding_dim=4))
    assert "one column" in error_of(minirt, turn([[1, 2, 5]], 8))
    assert "negative" in error_of(minirt, turn([[1, -2, 5]], 4))
    assert "for each token" in error_of(minirt, turn([[1]], 4))
    heads = normal(rng, 1, 3, 2, 4)
    assert "cannot share" in error_of(minirt, case("Attention", heads, heads[:, :2], heads[:, :2]))
