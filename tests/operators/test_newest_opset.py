"""What opsets 28 and 29 changed, beyond their cases in ONNX's suite, and what they must not."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from comparison import case, check, error_of, f32, i64, normal
from graphs import assert_close, parse, run
from onnx.reference import ReferenceEvaluator


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def check_with_reference(minirt, model, **feed):
    """Compare the model, and what `optimize` writes of it, with ONNX's reference evaluator."""
    names = [output.name for output in model.graph.output]
    expected = dict(zip(names, ReferenceEvaluator(model).run(None, feed), strict=True))
    assert_close(run(minirt, model, **feed), expected)
    minirt("optimize", "model.onnx", "-o", "optimized.onnx")
    assert_close(run(minirt, onnx.load(Path("optimized.onnx")), **feed), expected)


@pytest.mark.parametrize(("opset", "mode"), [(13, ""), (28, ""), (28, ', mode = "CRD"')])
def test_space_to_depth_has_a_mode(minirt, rng, opset, mode):
    graph = f"""(float[n, 3, 4, 6] x) => (float[n, 12, 2, 3] y) {{
      y = SpaceToDepth <blocksize = 2{mode}> (x) }}"""
    check_with_reference(minirt, parse(graph, opset), x=normal(rng, 2, 3, 4, 6))


@pytest.mark.parametrize(("opset", "edge"), [(17, 4 / 46), (28, 4 / 46), (29, 0.08)])
def test_a_hamming_window_keeps_the_coefficients_of_its_opset(minirt, opset, edge):
    model = parse("(int64 n) => (float[?] y) { y = HammingWindow(n) }", opset)
    assert run(minirt, model, n=np.array(8))["y"][0] == pytest.approx(edge, 1e-5)
    minirt("optimize", "model.onnx", "-o", "optimized.onnx")
    written = onnx.load("optimized.onnx")
    assert run(minirt, written, n=np.array(8))["y"][0] == pytest.approx(edge, 1e-5)


def test_old_logarithmic_reductions_still_take_integers(minirt):
    x = np.array([[3, 5, 13], [1, 0, 0]], np.int32)
    cases = [
        case("ReduceLogSum", x, i64(1), keepdims=0, expected=[np.int32([3, 0])]),
        case("ReduceLogSumExp", x, i64(1), keepdims=0, expected=[np.int32([13, 1])]),
    ]
    check(minirt, cases, 18)


@pytest.mark.parametrize("opset", [9, 13, 29])
def test_a_large_mean_leaves_the_variance(minirt, opset):
    signs = np.tile(f32(1, -1), 8).reshape(2, 2, 2, 2)
    one = case("MeanVarianceNormalization", 1e5 + signs, expected=[signs])
    check(minirt, [one], opset, 1e-5)


def test_a_float_remainder_has_the_divisors_sign_even_if_it_is_zero(minirt):
    graph = "(float[6] a, float[6] b) => (float[6] y) { y = Mod(a, b) }"
    a, b = f32(0, -0.0, 6, -6, -1, 1), f32(-2, 2, -3, 3, np.inf, np.inf)
    y = run(minirt, parse(graph, 28), a=a, b=b)["y"]
    assert y.tobytes() == f32(-0.0, 0, -0.0, 0, np.inf, 1).tobytes()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64, np.float16])
def test_a_scattered_mean_does_not_overflow(minirt, rng, dtype):
    is_float = dtype == np.float16
    limits = np.finfo(dtype) if is_float else np.iinfo(dtype)
    values = np.array([limits.min, limits.max, limits.max, 0, 1, 7], dtype)
    data, updates = rng.choice(values, (5, 3)), rng.choice(values, (9, 3))
    rows = rng.integers(-4, 0, 9, np.int32)
    exact = data.astype(float if is_float else object)
    np.add.at(exact, rows, updates.astype(exact.dtype))
    counts = (1 + np.bincount(rows % 5, minlength=5)[:, None]).astype(exact.dtype)
    mean = {"reduction": "mean", "expected": [(exact / counts if is_float else exact // counts)]}
    mean["expected"][0] = mean["expected"][0].astype(dtype)
    cases = [
        case("ScatterND", data, rows[:, None], updates, **mean),
        case("ScatterElements", data, np.tile(rows[:, None], 3), updates, **mean),
    ]
    check(minirt, cases, 29)


def test_tuples_of_indices_may_be_int32_or_empty(minirt, rng):
    x, wholes = normal(rng, 3, 4), normal(rng, 2, 3, 4)
    pairs, nothing = np.int32([[2, -1], [0, 1]]), np.zeros((2, 0), np.int32)
    cases = [
        case("GatherND", x, pairs, expected=[x[[2, 0], [3, 1]]]),
        case("ScatterND", x, nothing, wholes, reduction="add", expected=[x + wholes.sum(0)]),
    ]
    check(minirt, cases, 29, 1e-6)
    flags = case("ScatterND", x > 0, pairs, np.ones(2, bool), reduction="mean")
    assert "no mean of bool" in error_of(minirt, flags, 29)


def test_gemm_takes_any_rank_from_opset_29(minirt, rng):
    b, c, vector, batch = normal(rng, 5, 4), normal(rng, 5), normal(rng, 4), normal(rng, 2, 4, 3)
    both = {"transA": 1, "transB": 1, "alpha": 2.0, "beta": 0.5}
    cases = [
        case("Gemm", vector, b, c, **both, expected=[2 * b @ vector + c / 2]),
        case("Gemm", batch, b, c, **both, expected=[2 * batch.swapaxes(1, 2) @ b.T + c / 2]),
    ]
    check(minirt, cases, 29, 1e-5)
    assert "matrices" in error_of(minirt, cases[1], 28)


def test_a_float_that_four_bits_cannot_hold_becomes_zero(minirt):
    graph = """(float[6] x) => (int8[6] y) {
      narrow = Cast <to = 22> (x)
      y = Cast <to = 3> (narrow) }"""
    y = run(minirt, graph, x=f32(-9, -8.5, 7.5, 8, 258, np.nan))["y"]
    assert y.tolist() == [0, -8, 7, 0, 0, 0]


SIX_BIT_FLOATS = [(27, ml_dtypes.float6_e2m3fn), (28, ml_dtypes.float6_e3m2fn)]


@pytest.mark.parametrize(("number", "dtype"), SIX_BIT_FLOATS)
@pytest.mark.parametrize("is_raw", [True, False])
def test_six_bit_floats_are_read_and_written(minirt, rng, number, dtype, is_raw):
    codes = np.append(rng.permutation(64), [63, 33, 7]).astype(np.uint8)
    graph = "(float scale) => (float[67] y) { y = DequantizeLinear(w, scale) }"
    model = parse(graph, 28, w=codes.view(dtype))
    if not is_raw:
        model.graph.initializer[0].ClearField("raw_data")
        model.graph.initializer[0].int32_data.extend(codes.tolist())
    expected = {"y": 2 * codes.view(dtype).astype(np.float32)}
    assert_close(run(minirt, model, scale=np.float32(2)), expected)
    minirt("optimize", "model.onnx", "-o", "optimized.onnx")
    (written,) = onnx.load("optimized.onnx").graph.initializer
    assert written.data_type == number
    assert onnx.numpy_helper.to_array(written).tobytes() == codes.tobytes()


@pytest.mark.parametrize(("number", "dtype"), SIX_BIT_FLOATS)
def test_six_bit_floats_round_to_even_and_saturate(minirt, number, dtype):
    graph = f"""(float[n] x) => (float[n] y, float[n] z) {{
      cast = Cast <to = {number}, saturate = 0> (x)
      quantized = QuantizeLinear <output_dtype = {number}> (x, two)
      y = Cast <to = 1> (cast)
      z = DequantizeLinear(quantized, two) }}"""
    x = np.append(np.arange(-2048, 2048) / 64, [np.inf, -1e9]).astype(np.float32)
    y, z = (values.astype(dtype).astype(np.float32) for values in (x, x / 2))
    assert_close(run(minirt, parse(graph, 28, two=np.float32(2)), x=x), {"y": y, "z": 2 * z})


def test_operators_that_now_take_bfloat16(minirt):
    graph = """(float[2, 3] x, bool[2] keep) => (float[?] a, float[?, 3] b, float[2, 2] c,
        float[2, 3] d, float[2, 3] e) {
      h = Cast <to = 16> (x)
      unique = Unique(h)
      kept = Compress <axis = 0> (h, keep)
      products = Einsum <equation = "iJ,kJ"> (h, h)
      reversed = ReverseSequence <batch_axis = 0, time_axis = 1> (h, lengths)
      pair = Cast <to = 16> (off_and_on)
      hot = OneHot(lengths, depth, pair)
      a = Cast <to = 1> (unique)
      b = Cast <to = 1> (kept)
      c = Cast <to = 1> (products)
      d = Cast <to = 1> (reversed)
      e = Cast <to = 1> (hot) }"""
    model = parse(graph, 28, lengths=i64(2, 1), depth=np.int64(3), off_and_on=f32(-1, 2))
    x = f32([2, -1, 0.5], [0.5, -3, 2])
    expected = {"a": np.unique(x), "b": x[1:], "c": x @ x.T, "d": f32([-1, 2, 0.5], x[1])}
    expected["e"] = f32([-1, -1, 2], [-1, 2, -1])
    assert_close(run(minirt, model, x=x, keep=np.array([False, True])), expected)
