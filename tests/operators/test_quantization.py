"""Quantization in ONNX's own three spellings, against integer arithmetic in numpy."""

import itertools

import numpy as np
import onnx
import pytest
from comparison import case, error_of, f32, normal
from graphs import run
from quantized import check_every_way, integers, scales

BYTES = (np.uint8, np.int8)


def quantize(x, scale, zero):
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(x / scale) + zero, limits.min, limits.max).astype(zero.dtype)


def dequantize(x, scale, zero):
    return (x.astype(np.int32) - zero).astype(np.float32) * scale


def convolve(x, w, group=1, pad=0, stride=1):
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    parts = zip(
        np.split(windows[:, :, ::stride, ::stride], group, 1), np.split(w, group), strict=True
    )
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *part) for part in parts], 1)


def run_text(minirt, graph, weights, feed, *options):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> main ' + graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, "model.onnx")
    np.savez("in.npz", **feed)
    minirt("model.onnx", "-i", "in.npz", "-o", "out.npz", *options)
    return np.load("out.npz")["y"]


def test_scales_per_tensor_per_axis_and_in_blocks_of_either_sign(minirt):
    rng = np.random.default_rng(0)
    x = normal(rng, 4, 7, 6) * 3
    cases = []
    layouts = [(None, 0), (0, 0), (1, 0), (-1, 0), (0, 2), (1, 3), (2, 3), (1, 2**40)]
    for dtype, (axis, block) in itertools.product((*BYTES, np.int16), layouts):
        shape, attributes = [1, 1, 1], {}
        if axis is not None:
            shape = list(x.shape) if block else shape
            shape[axis] = -(-x.shape[axis] // max(block, 1))
            attributes = {"axis": axis, "block_size": block}
        scale = scales(rng, *shape) * rng.choice(f32(-1, 1), shape)
        zero = integers(rng, dtype, *shape)
        stored = [p if block else p.squeeze() for p in (scale, zero)]
        if block:
            scale, zero = (p.take(np.arange(x.shape[axis]) // block, axis) for p in (scale, zero))
        q = quantize(x, scale, zero)
        cases += [
            case("QuantizeLinear", x, *stored, expected=[q], **attributes),
            case(
                "DequantizeLinear", q, *stored, expected=[dequantize(q, scale, zero)], **attributes
            ),
        ]
    check_every_way(minirt, cases)


def test_quantizing_saturates_and_rounds_to_even(minirt):
    x = f32(-np.inf, -1e20, -128.5, -127.5, -0.5, 0.5, 1.5, 126.5, 127.5, 1e20, np.inf)
    signed = np.int8([-128, -128, -128, -128, 0, 0, 2, 126, 127, 127, 127])
    mirrored = np.int8([127, 127, 127, 127, 0, 0, -2, -126, -128, -128, -128])
    odd_zero = np.uint8([0, 0, 0, 0, 1, 1, 3, 127, 129, 255, 255])
    check_every_way(
        minirt,
        [
            case("QuantizeLinear", x, np.float32(1), np.int8(0), expected=[signed]),
            case("QuantizeLinear", x, np.float32(-1), np.int8(0), expected=[mirrored]),
            case("QuantizeLinear", x, np.float32(1), np.uint8(1), expected=[odd_zero]),
        ],
    )


def test_dynamic_quantization_of_zeros_has_a_scale_of_one(minirt):
    x = normal(np.random.default_rng(0), 3, 50)
    inputs = (x, np.abs(x), -np.abs(x), np.zeros_like(x))
    check_every_way(minirt, [case("DynamicQuantizeLinear", v, expected=3) for v in inputs], 1e-7)


def test_integer_matrix_products_are_exact(minirt):
    rng = np.random.default_rng(0)
    cases = []
    shapes = [
        ((5,), (5, 3)),
        ((2, 7, 33), (33, 70)),
        ((9, 2501), (2501, 19)),
        ((2, 3, 300), (2, 300, 5)),
    ]
    for a_type, b_type, (a_shape, b_shape) in itertools.product(BYTES, BYTES, shapes):
        a, b = integers(rng, a_type, *a_shape), integers(rng, b_type, *b_shape)
        a_zero = integers(rng, a_type, *a_shape[:1] if len(a_shape) == 2 else ())
        b_zero = integers(rng, b_type, b_shape[-1])
        rows = a_zero[:, None] if a_zero.ndim else a_zero
        product = (a.astype(np.int32) - rows) @ (b.astype(np.int32) - b_zero)
        cases.append(case("MatMulInteger", a, b, a_zero, b_zero, expected=[product]))
    # Two such products overflow 16 bits, and their odd sum is beyond what a float32 holds.
    a, b = np.full((7, 4097), 255, np.uint8), np.full((4097, 20), -128, np.int8)
    product = np.full((7, 20), -255 * 255 * 4097, np.int32)
    cases.append(case("MatMulInteger", a, b, None, np.int8(127), expected=[product]))
    empty = a[:, :0], b[:0]
    cases.append(case("MatMulInteger", *empty, expected=[np.zeros_like(product)]))
    check_every_way(minirt, cases)


def test_integer_convolutions_are_exact(minirt):
    rng = np.random.default_rng(0)
    cases = []
    # Input channels per group, output channels, groups, kernel and stride.
    layers = [
        (3, 5, 1, 3, 2),
        (128, 96, 1, 3, 1),
        (17, 9, 1, 1, 1),
        (1, 8, 8, 3, 1),
        (1, 8, 4, 3, 1),
    ]
    layers += [
        (2, 3, 3, 3, 1),
        (4, 6, 2, 3, 1),
        (31, 4, 2, 3, 1),
        (8, 8, 2, 3, 1),
        (16, 16, 2, 3, 1),
        (1, 1, 1, 3, 1),
        (3, 40, 2, 3, 2),
    ]
    for (inputs, outputs, group, kernel, stride), x_type in zip(layers, itertools.cycle(BYTES)):
        x = integers(rng, x_type, 1, inputs * group, 16, 12)
        w = integers(rng, np.int8, outputs, inputs, kernel, kernel)
        x_zero, w_zero, y_zero = integers(rng, x_type), integers(rng, np.int8, outputs), x_type(3)
        filters = w.astype(np.int32) - w_zero[:, None, None, None]
        sums = convolve(x.astype(np.int32) - x_zero, filters, group, kernel // 2, stride)
        window = {"group": group, "pads": [kernel // 2] * 4, "strides": [stride] * 2}
        cases.append(case("ConvInteger", x, w, x_zero, w_zero, expected=[sums], **window))

        bias = rng.integers(-9999, 9999, outputs, np.int32)
        w_scale = 2 ** -rng.integers(6, 9, outputs).astype(np.float32) * f32(-1) ** np.arange(
            outputs, dtype=np.float32
        )
        y = quantize((sums + bias[:, None, None]) * w_scale[:, None, None] * 0.5, 4, y_zero)
        operands = (x, np.float32(0.5), x_zero, w, w_scale, w_zero, np.float32(4), y_zero, bias)
        cases.append(case("QLinearConv", *operands, expected=[y], **window))
    check_every_way(minirt, cases)


def test_quantized_matrix_products_saturate_only_at_the_end(minirt):
    rng = np.random.default_rng(0)
    a, b = integers(rng, np.uint8, 2, 9, 40), integers(rng, np.int8, 40, 6)
    b_scale = f32(1, -1, 2, -2, 4, 0.5) / 64
    y = quantize((a.astype(int) - 100) @ b * b_scale / 8, -1, np.int8(-5))
    assert {-128, 127} < set(y.flat)
    operands = (a, np.float32(1 / 8), np.uint8(100), b, b_scale, np.zeros(6, np.int8))
    one = case("QLinearMatMul", *operands, np.float32(-1), np.int8(-5), expected=[y])
    check_every_way(minirt, [one])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("product", ["MatMul(xf, t)", "Gemm<transB=1>(xf, wf)"])
def test_dequantizing_per_axis_beside_a_transpose(minirt, axis, product):
    rng = np.random.default_rng(0)
    # Square, so that a scale on the wrong axis would still fit.
    w, scale, zero = integers(rng, np.int8, 6, 6), scales(rng, 6), integers(rng, np.int8, 6)
    x = integers(rng, np.uint8, 6, 6)
    graph = f"""(uint8[6,6] x) => (float[6,6] y) <float s = {{0.5}}> {{
        xt = Transpose(x)
        xf = DequantizeLinear(xt, s)
        wf = DequantizeLinear<axis={axis}>(w, scale, zero)
        t = Transpose(wf)
        p = {product}
        e = DequantizeLinear<axis={axis}>(xt, scale)
        et = Transpose(e)
        y = Add(p, et)
    }}"""
    scale_2d, zero_2d = (np.expand_dims(p, 1 - axis) for p in (scale, zero))
    expected = 0.5 * x.T @ dequantize(w, scale_2d, zero_2d).T + (x.T * scale_2d).T
    found = run_text(minirt, graph, {"w": w, "scale": scale, "zero": zero}, {"x": x})
    np.testing.assert_allclose(found, expected, 1e-5, 1e-3)


@pytest.mark.parametrize("zero", [np.uint8(7), np.int8(-128)])
def test_pairs_around_a_convolution_become_integer_arithmetic(minirt, zero):
    rng = np.random.default_rng(0)
    x, w = normal(rng, 2, 3, 9, 9) * 9, integers(rng, np.int8, 3, 3, 3, 3)
    weights = {"w": w, "ws": f32(1, -2, 4) / 256, "b": np.int32([5, -70, 900]), "z": zero}
    graph = """(float[2,3,9,9] x) => (float[2,3,9,9] y) <float s = {-0.125}> {
        xq = QuantizeLinear(x, s, z)
        xf = DequantizeLinear(xq, s, z)
        wf = DequantizeLinear<axis=0>(w, ws)
        bf = DequantizeLinear<axis=0>(b, ws)
        c = Conv<pads=[1,1,1,1]>(xf, wf, bf)
        r = Add(c, xf)
        yq = QuantizeLinear(r, s, z)
        y = DequantizeLinear(yq, s, z)
    }"""
    xf = dequantize(quantize(x, -0.125, zero), -0.125, zero)
    sums = convolve(xf, w, pad=1) + weights["b"][:, None, None]
    y = quantize(sums * weights["ws"][:, None, None] + xf, -0.125, zero)
    for options in ((), ("--no-opt",)):
        found = run_text(minirt, graph, weights, {"x": x}, *options)
        np.testing.assert_array_equal(found, dequantize(y, -0.125, zero))
    assert "minirt::IntegerConv" in minirt("inspect", "model.onnx", "--plan").stdout


@pytest.mark.parametrize("zero", [np.uint8(7), np.int8(-3)])
@pytest.mark.parametrize("group", [1, 40])
def test_a_residual_block_passes_on_bytes(minirt, zero, group):
    rng = np.random.default_rng(0)
    x = integers(rng, zero.dtype, 1, 40, 7, 6)
    w = integers(rng, np.int8, 40, 40 // group, 3, 3)
    weights = {"w": w, "ws": f32(1, -2).repeat(20) * 2**-10, "z": zero}
    weights["b"] = rng.integers(-99, 99, 40).astype(np.float32) / 8
    name = zero.dtype.name
    graph = f"""({name}[1,40,7,6] x) => ({name}[1,40,7,6] y) <float s = {{0.5}}, float t = {{2}}> {{
        xf = DequantizeLinear(x, s, z)
        wf = DequantizeLinear<axis=0>(w, ws)
        c = Conv<pads=[1,1,1,1], group={group}>(xf, wf, b)
        cq = QuantizeLinear(c, t, z)
        cf = DequantizeLinear(cq, t, z)
        r = Add(cf, xf)
        y = QuantizeLinear(r, t, z)
    }}"""
    xf = dequantize(x, 0.5, zero)
    c = convolve(xf, w, group, 1) * weights["ws"][:, None, None] + weights["b"][:, None, None]
    y = quantize(dequantize(quantize(c, 2, zero), 2, zero) + xf, 2, zero)
    np.testing.assert_array_equal(run_text(minirt, graph, weights, {"x": x}), y, strict=True)
    if group == 1:
        assert "minirt::Map" not in minirt("inspect", "model.onnx", "--plan").stdout


@pytest.mark.parametrize(("stop", "expected"), [("Identity(p)", 1), ("Cast<to=10>(wide)", 0)])
def test_a_float16_product_is_rounded_only_where_the_model_asks(minirt, stop, expected):
    graph = f"""(float16[1,2] x) => (float16[1,1] y) <float two = {{2}}> {{
        p = MatMul(x, w)
        widened = Cast<to=1>(p)
        doubled = Add(widened, widened)
        wide = Div(doubled, two)
        q = {stop}
        t = Transpose(q)
        y = Sub(t, base)
    }}"""
    weights = {"w": np.float16([[2048], [1]]), "base": np.float16(2048)}
    found = run_text(minirt, graph, weights, {"x": np.float16([[1, 1]])})
    np.testing.assert_array_equal(found, np.float16([[expected]]), strict=True)


def test_parameters_that_do_not_fit_are_refused(minirt):
    x = np.zeros((2, 6), np.float32)
    assert "(6) is needed" in error_of(minirt, case("QuantizeLinear", x, f32(1, 2)))
    blocks = np.ones((2, 2), np.float32)
    assert "(2,3) is needed" in error_of(minirt, case("QuantizeLinear", x, blocks, block_size=2))
    one = case("QuantizeLinear", x, f32(1, 2), np.int8([1, 2, 3]), axis=0)
    assert "shape of the scale" in error_of(minirt, one)


def test_a_nan_does_not_pass_through_integers_that_are_never_stored(minirt):
    graph = """(float[3] x) => (float[3] y) <float s = {0.5}, int8 z = {4}> {
        q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"""
    for flags in ([], ["--no-opt"]):
        assert run(minirt, graph, *flags, x=f32(np.nan, 1.1, np.inf))["y"].tolist() == [-2, 1, 61.5]
