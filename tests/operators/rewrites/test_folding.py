"""Folding constants into each other loses neither range nor accuracy, in a run or in a file."""

import math

import numpy as np
import pytest
from graphs import parse, run

TYPE_NAMES = {np.float16: "float16", np.float32: "float", np.float64: "double"}


def check_folded(minirt, body, x, expected, rtol, **constants):
    dtype = x.dtype.type
    tensor = f"{TYPE_NAMES[dtype]}{list(x.shape)}"
    constants = {name: dtype(value) for name, value in constants.items()}
    model = parse(f"({tensor} x) => ({tensor} y) {{ {body} }}", **constants)
    np.testing.assert_allclose(run(minirt, model, x=x)["y"], expected, rtol)
    minirt("optimize", "model.onnx", "-o", "simple.onnx")
    minirt("simple.onnx", "--no-opt", "-i", "in.npz", "-o", "out.npz")
    np.testing.assert_allclose(np.load("out.npz")["y"], expected, rtol)


@pytest.mark.parametrize("source", ["Identity(x)", "Conv(x, w)"])
@pytest.mark.parametrize(
    ("dtype", "x", "w", "scale", "mean", "variance"),
    [
        (np.float16, 300, 1, 1, 300, 0),
        (np.float16, 2021, 1, 1, 2020, 9),
        (np.float16, 2**-10, 2**10, 1000, 1, 2**-10),
        (np.float16, 2**15, 2**-15, 2**-10, 0, 2**10),
        (np.float32, 1e6, 1, 1, 1e6, 0),
        (np.float32, 1e7 + 1, 1, 1, 1e7, 9),
        (np.float32, 2**-100, 2**100, 2**40, 0, 1),
        (np.float64, 1e15 + 1, 1, 1, 1e15, 9),
    ],
)
def test_batch_normalization(minirt, source, dtype, x, w, scale, mean, variance):
    if source == "Identity(x)":
        x, w = x * w, 1
    bias = 0.5 if mean else 0
    expected = (x * w - mean) / math.sqrt(variance + float(np.float32(1e-5))) * scale + bias
    check_folded(
        minirt,
        f"c = {source} y = BatchNormalization(c, scale, bias, mean, variance)",
        np.full((1, 1, 2), x, dtype),
        expected,
        2 * np.finfo(dtype).eps,
        w=[[[w]]],
        scale=[scale],
        bias=[bias],
        mean=[mean],
        variance=[variance],
    )


@pytest.mark.parametrize(
    ("x", "w", "factor"), [(2.0**-120, 2.0**120, 2.0**15), (2.0**120, 1.1 * 2.0**-125, 2.0**-19)]
)
def test_a_factor_that_the_weights_cannot_take(minirt, x, w, factor):
    body = "p = MatMul(x, w) y = Mul(p, factor)"
    check_folded(minirt, body, np.float32([[x]]), x * w * factor, 2e-7, w=[[w]], factor=factor)


@pytest.mark.parametrize(
    ("dtype", "x", "scale", "factor"),
    [(np.float16, 2**-10, 2**10, 2**10), (np.float32, 2**-30, 2.0**70, 2.0**70)],
)
def test_a_factor_that_a_norm_cannot_take(minirt, dtype, x, scale, factor):
    body = "n = LayerNormalization<epsilon=1.0>(x, scale) y = Mul(n, factor)"
    x = dtype([[x, -x]])
    expected = np.float64(x) * scale * factor
    rtol = np.finfo(dtype).eps
    check_folded(minirt, body, x, expected, rtol, scale=[scale] * 2, factor=factor)


def test_a_curve_near_gelu_is_not_taken_for_it(minirt):
    body = "u = Div(x, root) e = Erf(u) g = Add(e, one) p = Mul(x, g) y = Mul(p, half)"
    expected = 0.5 * (1 + math.erf(1 / 1.41421))
    check_folded(minirt, body, np.float64([1]), expected, 1e-14, root=1.41421, one=1, half=0.5)


def test_two_roots_are_not_taken_for_their_radicand(minirt):
    body = "a = Sqrt(x) b = Pow(x, half) g = Sigmoid(x) c = Mul(a, b) y = Mul(c, g)"
    check_folded(minirt, body, np.float32([-1]), np.nan, 0, half=0.5)


@pytest.mark.parametrize(
    "gate",
    [
        "s = Sigmoid(x) g = Mul(s, one)",
        "u = Div(x, root) e = Erf(u) s = Add(e, one) g = Mul(s, half)",
    ],
)
def test_an_activation_that_is_recognized_keeps_its_nan(minirt, gate):
    x, expected = np.float32([-np.inf, np.inf]), [np.nan, np.inf]
    check_folded(minirt, f"{gate} y = Mul(x, g)", x, expected, 0, root=2**0.5, one=1, half=0.5)
