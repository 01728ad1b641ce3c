"""Operators on images whose lines fill vectors, as planes and as channels-last."""

import itertools

import numpy as np
import pytest
from comparison import Graph, case, check, f32, i64, normal
from graphs import assert_close, parse, peer, run
from onnx.reference import ReferenceEvaluator
from quantized import check_every_way, integers


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def window(rng, axes, most_pad=1):
    return {
        "strides": rng.integers(1, 4, axes).tolist(),
        "dilations": rng.integers(1, 3, axes).tolist(),
        "pads": rng.integers(0, most_pad + 1, 2 * axes).tolist(),
    }


def extents(rng, axes, least=8):
    return [*rng.integers(least, least + 4, axes - 1), rng.integers(25, 100)]


def test_convolutions_of_few_channels(minirt, rng):
    cases = []
    for axes, groups, inputs, outputs in itertools.product([1, 2, 3], [1, 3], [1, 3], [1, 2, 20]):
        x = normal(rng, 2, groups * inputs, *extents(rng, axes))
        filters = normal(rng, groups * outputs, inputs, *rng.integers(1, 4, axes))
        bias = normal(rng, groups * outputs)
        cases.append(case("Conv", x, filters, bias, group=groups, **window(rng, axes)))
    check(minirt, cases, tolerance=2e-5)


@pytest.mark.parametrize("groups", [1, 2])
def test_planes_take_an_epilogue_and_narrow_weights(minirt, rng, groups):
    text = f"""(float[1,4,9,70] x, float[1,6,9,70] skip) => (float[1,6,9,70] y) {{
        w = Cast <to = 1> (halves)
        c = Conv <pads = [1, 1, 1, 1], group = {groups}> (x, w)
        s = Mul(c, factors)
        a = Add(s, skip)
        y = Tanh(a)
    }}"""
    halves = normal(rng, 6, 4 // groups, 3, 3, dtype=np.float16)
    model = parse(text, halves=halves, factors=normal(rng, 6, 1, 1) / 8)
    feed = {"x": normal(rng, 1, 4, 9, 70), "skip": normal(rng, 1, 6, 9, 70)}
    assert_close(run(minirt, model, **feed), peer(model, **feed))


def test_transposed_convolutions_into_planes(minirt, rng):
    cases = []
    for axes, groups, inputs in itertools.product([1, 2, 3], [1, 3], [1, 2, 6]):
        x = normal(rng, 2, groups * inputs, *extents(rng, axes, 3))
        filters = normal(rng, groups * inputs, rng.integers(1, 4), *rng.integers(2, 5, axes))
        bias = normal(rng, groups * filters.shape[1])
        cases.append(case("ConvTranspose", x, filters, bias, group=groups, **window(rng, axes)))
    for stride, kernel in [(2, 5), (37, 80)]:  # Lines of several pieces.
        x, filters = normal(rng, 1, 2, 9000 // stride), normal(rng, 2, 1, kernel)
        cases.append(case("ConvTranspose", x, filters, strides=[stride], pads=[3, 1]))
    check(minirt, cases, tolerance=2e-5)


def test_pools_of_small_and_large_windows(minirt, rng):
    cases = []
    for axes, channels, size in itertools.product([1, 2, 3], [1, 3, 9], [2, 3, 7]):
        x = normal(rng, 2, channels, *extents(rng, axes, 13))
        attributes = {"kernel_shape": [size] * axes, **window(rng, axes, size // 2)}
        if size == 7:
            attributes["strides"] = [1] * axes
        cases.append(case("MaxPool", x, **attributes))
        cases.append(case("MaxPool", x, expected=2, **attributes))
        cases.append(case("AveragePool", x, count_include_pad=channels % 2, **attributes))
        cases.append(case("AveragePool", x, **attributes))
    x = normal(rng, 2, 5, 7, 6)
    cases += [case(op, x, kernel_shape=[7, 6]) for op in ("MaxPool", "AveragePool")]
    check(minirt, cases, tolerance=2e-6)


def test_the_first_of_equal_maxima_is_named_even_if_it_is_the_lowest_number(minirt):
    x = np.full((1, 1, 20), -np.inf, np.float32)
    places = np.maximum(np.arange(20) - 1, 0).reshape(1, 1, 20)
    check(minirt, [case("MaxPool", x, kernel_shape=[3], pads=[1, 1], expected=[x, places])])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_lines_are_enlarged_and_shrunk(minirt, rng, mode):
    cases = []
    for (down, across), width in itertools.product(
        [(2, 2), (1, 4), (0.5, 0.25), (2, 0.5), (0.25, 2), (2, 1)], [4, 52]
    ):
        cases.append(
            case("Resize", normal(rng, 1, 3, 12, width), None, f32(1, 1, down, across), mode=mode)
        )
        if mode != "cubic":
            x = normal(rng, 2, 12, width, 3)
            cases.append(case("Resize", x, None, f32(1, down, across, 1), mode=mode))
    check(minirt, cases, tolerance=2e-5)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_many_points_of_a_large_image_are_sampled(minirt, rng, padding):
    cases = []
    for mode, channels in itertools.product(["nearest", "linear", "cubic"], [1, 3, 19]):
        grid = rng.uniform(-1.2, 1.2, (2, 9, 61, 2)).astype(np.float32)
        x = normal(rng, 2, channels, 40, 50)
        cases.append(case("GridSample", x, grid, mode=mode, padding_mode=padding))
    check(minirt, cases, tolerance=5e-5)


def test_a_point_may_have_more_taps_than_are_summed_at_once(minirt, rng):
    x, grid = normal(rng, 1, 2, 5, 4, 6), rng.uniform(-1, 1, (1, 1, 2, 3, 3)).astype(np.float32)
    cases = [case("GridSample", x.astype(t), grid.astype(t), mode="cubic") for t in "fd"]
    for one in cases:
        graph = Graph()
        graph.add(one)
        one.expected = ReferenceEvaluator(str(graph.save(22))).run(None, graph.feed)
    check(minirt, cases, tolerance=2e-5)


def test_a_few_regions_are_read_from_planes(minirt, rng):
    x, corners = normal(rng, 2, 9, 40, 40), f32(3, 4, 30, 21, 10.5, 0, 39, 39).reshape(2, 4)
    bins = {"output_height": 2, "output_width": 3}
    cases = [
        case("RoiAlign", x, corners, i64(1, 0), mode=mode, sampling_ratio=ratio, **bins)
        for mode, ratio in itertools.product(["avg", "max"], [0, 2])
    ]
    check(minirt, cases, 21, tolerance=2e-5)


def test_depthwise_convolutions_of_bytes_are_exact(minirt, rng):
    cases = []
    for channels, size in itertools.product([3, 16, 41, 200], [1, 3, 4]):
        x = integers(rng, np.uint8, 2, channels, rng.integers(8, 30), 140 if size == 1 else 11)
        filters = integers(rng, np.uint8, channels, 1, size, 3)
        zeros = integers(rng, np.uint8), integers(rng, np.uint8)
        cases.append(case("ConvInteger", x, filters, *zeros, group=channels, **window(rng, 2, 2)))
    check_every_way(minirt, cases)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("step", [0.05, 0.07])
def test_maxima_between_equal_quantizations_are_taken_of_bytes(minirt, rng, dtype, step):
    name = np.dtype(dtype).name
    text = f"""({name}[1,9,11,40] x) => ({name}[1,40,5,6] y) {{
        planes = Transpose <perm = [0, 3, 1, 2]> (x)
        real = DequantizeLinear(planes, first, zero)
        most = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (real)
        y = QuantizeLinear(most, second, zero)
    }}"""
    model = parse(text, first=np.float32(0.05), second=np.float32(step), zero=dtype(9))
    x = integers(rng, dtype, 1, 9, 11, 40)
    assert_close(run(minirt, model, x=x), peer(model, x=x))

    assert ("pool-quantized" in minirt("inspect", "model.onnx", "--steps").stdout) == (step == 0.05)
