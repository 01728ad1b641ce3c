"""Resizing, sampling, transposed convolution and Fourier transforms."""

import itertools
from pathlib import Path

import numpy as np
import onnx
import pytest
from comparison import Graph, case, check, error_of, expected_outputs, f32, i64, normal
from onnx.reference import ReferenceEvaluator

from bench.peers import onnxruntime_outputs, onnxruntime_session

MAPPINGS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
# Below, at and beyond the width of each size of vector.
CHANNELS = [1, 3, 4, 8, 23, 37]


@pytest.fixture
def rng():
    return np.random.default_rng(2)


def by_reference(one):
    """Take the expected value from ONNX's own evaluator, where ONNX Runtime has none."""
    graph = Graph()
    graph.add(one)
    one.expected = ReferenceEvaluator(str(graph.save(22))).run(None, graph.feed)
    return one


def images(rng, axes=2, batch=2):
    return normal(rng, batch, rng.choice(CHANNELS), *rng.integers(2, 9, axes))


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_resize(minirt, rng, mapping):
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    variants = [{"mode": "nearest", "nearest_mode": rounding} for rounding in roundings]
    variants += [{"mode": "linear"}, {"mode": "cubic", "cubic_coeff_a": -0.5}]
    variants += [{"mode": "cubic", "exclude_outside": 1}]
    cases = []
    for attributes in variants * 3:
        x = normal(rng, 2, rng.choice(CHANNELS), 8, 16)
        scales = f32(1, 1, *rng.choice([0.25, 0.5, 1, 2, 4], 2))
        attributes = {**attributes, "coordinate_transformation_mode": mapping}
        cases.append(case("Resize", x, None, scales, **attributes))
        if attributes["mode"] != "nearest":
            sizes = i64(*x.shape[:2], *rng.integers(2, 20, 2))
            cases.append(case("Resize", x, None, None, sizes, **attributes))
            cases.append(case("Resize", x, None, f32(1, 1, 0.7, 2.3), **attributes))
            cases.append(
                by_reference(case("Resize", x, None, None, sizes, antialias=1, **attributes))
            )
    check(minirt, cases, tolerance=2e-5)


def test_resize_crops_rounds_and_takes_any_axes(minirt, rng):
    x, step = images(rng, 3), np.uint8([0, 0, 255, 255])
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    region, thirds = f32(-0.35, 1.2, 0.9, 0.1), np.arange(9, dtype=np.float32)
    floor = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    cases = [
        by_reference(case("Resize", x, region, None, i64(9, 6), axes=[2, 4], mode=mode, **crop))
        for mode in ("nearest", "linear", "cubic")
    ] + [
        by_reference(case("Resize", x, None, None, i64(3, 5, 4, 3, 9), mode="linear")),
        by_reference(case("Resize", step, None, f32(4), mode="cubic")),
        case(
            "Resize", np.arange(14.0), None, None, i64(2), expected=[np.arange(0.0, 14, 7)], **floor
        ),
        case("Resize", thirds, None, f32(1 / 3), expected=[f32(0, 3, 6)], **floor),
        case("Resize", np.ones(10, np.int64), None, f32(0.7), expected=[np.ones(7, np.int64)]),
    ]
    check(minirt, cases, tolerance=2e-5)


def window_attributes(rng, axes):
    return {
        "strides": rng.integers(1, 4, axes).tolist(),
        "dilations": rng.integers(1, 3, axes).tolist(),
        "pads": rng.integers(0, 2, 2 * axes).tolist(),
    }


def test_conv_transpose(minirt, rng):
    cases = []
    for index in range(60):
        axes, groups = index % 3 + 1, int(rng.choice([1, 1, 2, 5]))
        kernel, outputs = rng.integers(2, 5, axes), rng.choice(CHANNELS)
        x = normal(rng, 2, groups * rng.integers(1, 4), *rng.integers(2, 6, axes))
        attributes = window_attributes(rng, axes)
        attributes["output_padding"] = rng.integers(attributes["strides"]).tolist()
        if index % 5 == 0:
            attributes = {"strides": kernel.tolist()}
        elif index % 5 == 1:
            attributes = {
                "strides": [2] * axes,
                "auto_pad": ["SAME_UPPER", "SAME_LOWER"][index % 2],
            }
        elif index % 5 == 2:
            attributes = {"strides": [2] * axes, "output_shape": [2 * n - 1 for n in x.shape[2:]]}
        bias = [normal(rng, groups * outputs)][: index % 4]
        filters = normal(rng, x.shape[1], outputs, *kernel)
        cases.append(case("ConvTranspose", x, filters, *bias, group=groups, **attributes))
    # Each pixel is under more windows than are summed in one go.
    cases.append(case("ConvTranspose", normal(rng, 1, 2, 9, 9), normal(rng, 2, 9, 7, 7)))
    check(minirt, cases, tolerance=2e-5)


def positions(extents, kernel, strides, dilations, pads):
    room = np.add(extents, np.reshape(pads, (2, -1)).sum(0)) - (kernel - 1) * dilations - 1
    return room // strides + 1


def col2im(columns, extents, kernel, strides, dilations, pads):
    """ONNX Runtime cannot judge this: with one axis, its padding spills into the next channel."""
    before, after = np.reshape(pads, (2, -1))
    grid = positions(extents, kernel, strides, dilations, pads)
    windows = columns.reshape(len(columns), -1, *kernel, *grid)
    y = np.zeros((*windows.shape[:2], *before + extents + after), np.float32)
    for tap in np.ndindex(*kernel):
        start = np.multiply(tap, dilations)
        y[(..., *map(slice, start, start + grid * strides, strides))] += windows[
            (np.s_[:],) * 2 + tap
        ]
    return y[(..., *map(slice, before, before + extents))]


def test_col2im_and_deform_conv(minirt, rng):
    cases = []
    for axes, channels in itertools.product([1, 2, 3], CHANNELS):
        extents, kernel = rng.integers(5, 8, axes), rng.integers(1, 4, axes)
        window = window_attributes(rng, axes)
        grid, taps = positions(extents, kernel, **window), kernel.prod()
        columns = normal(rng, 2, channels * taps, grid.prod())
        y = col2im(columns, extents, kernel, **window)
        cases.append(case("Col2Im", columns, extents, kernel, expected=[y], **window))
        if axes == 2:
            x, filters = (
                normal(rng, 2, 6 * channels, *extents),
                normal(rng, 4, 3 * channels, *kernel),
            )
            offsets, mask = 2 * normal(rng, 2, 6 * taps, *grid), normal(rng, 2, 3 * taps, *grid)
            for extra in ([], [normal(rng, 4), mask]):
                inputs = [x, filters / 8, offsets, *extra]
                cases.append(case("DeformConv", *inputs, group=2, offset_group=3, **window))
    check(minirt, cases, tolerance=2e-5)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(minirt, rng, padding):
    cases = []
    for (mode, axes), corners in itertools.product(
        [("nearest", 2), ("linear", 2), ("cubic", 2), ("nearest", 3), ("linear", 3)] * 2, (0, 1)
    ):
        grid = 1.5 * normal(rng, 2, *rng.integers(3, 6, axes), axes)
        attributes = {"mode": mode, "padding_mode": padding, "align_corners": corners}
        cases.append(case("GridSample", images(rng, axes), grid, **attributes))
    check(minirt, cases, tolerance=2e-5)


def test_region_pooling(minirt, rng):
    cases = []
    for mode, ratio, mapping in itertools.product(
        ["avg", "max"], [0, 1, 3], ["half_pixel", "output_half_pixel"]
    ):
        x, numbers = images(rng), rng.integers(2, size=9)
        corners = np.sort(rng.uniform(-9, 24, (9, 2, 2)), 1).reshape(9, 4).astype(np.float32)
        attributes = {"mode": mode, "sampling_ratio": ratio, "output_height": 2, "output_width": 3}
        attributes["coordinate_transformation_mode"] = mapping
        cases.append(case("RoiAlign", x, corners, numbers, spatial_scale=0.5, **attributes))
        regions = np.column_stack([numbers.astype(np.float32), corners])
        cases.append(case("MaxRoiPool", x, regions, pooled_shape=[2, 3], spatial_scale=0.5))
    check(minirt, cases, 21, tolerance=2e-5)


def test_wild_coordinates_stay_inside_the_image(minirt):
    x, wild = np.ones((1, 1, 2, 2), np.float32), f32(np.nan, np.inf, -np.inf, 1e30)
    zeros = np.zeros((4, 1, 1, 1), np.float32)
    grid, corners = wild.repeat(2).reshape(1, 4, 1, 2), np.outer(wild, f32(-1, -1, 1, 1))
    cases = [
        case("GridSample", x, grid, expected=[zeros.reshape(1, 1, 4, 1)]),
        case("RoiAlign", x, corners, i64(0, 0, 0, 0), expected=[zeros]),
    ]
    check(minirt, cases, tolerance=1e-9)


def test_max_unpool_undoes_max_pool_on_an_odd_size(minirt):
    y = np.zeros((1, 1, 3, 3), np.float32)
    y[..., 1, 1] = 5
    inputs = [f32([[[5]]]), i64([[[4]]]), i64(*y.shape)]
    check(minirt, [case("MaxUnpool", *inputs, kernel_shape=[2, 2], strides=[2, 2], expected=[y])])


def parts(z):
    return [np.stack([z.real, z.imag], -1)]


def test_fourier_transforms_of_any_length(minirt, rng):
    cases = []
    for n in [*range(1, 24), 64, 210, 400, 1009]:
        x = normal(rng, 2, max(n + n % 3 - 1, 1), 3, 2, dtype=np.float64)
        z, real, rest = x[..., 0] + 1j * x[..., 1], x[..., :1], (np.int64(n), np.int64(1))
        signal = np.fft.irfft(z, n, 1)[..., np.newaxis]
        cases += [
            case("DFT", x, *rest, expected=parts(np.fft.fft(z, n, 1))),
            case("DFT", x, *rest, inverse=1, expected=parts(np.fft.ifft(z, n, 1))),
            case("DFT", real, *rest, onesided=1, expected=parts(np.fft.rfft(z.real, n, 1))),
            case("DFT", x, *rest, inverse=1, onesided=1, expected=[signal]),
        ]
    x = normal(rng, 2, 900, 1, dtype=np.float64)
    for length, step in [(400, 160), (11, 1), (16, 50)]:
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], length, 1)[:, ::step]
        window = np.hanning(length)
        cases.append(case("STFT", x, step, window, expected=parts(np.fft.rfft(frames * window))))
        cases.append(case("STFT", x, step, None, length, expected=parts(np.fft.rfft(frames))))
    check(minirt, cases, tolerance=1e-11)


def test_mel_weights_and_determinants(minirt, rng):
    cases = [
        case("MelWeightMatrix", bands, length, 16000, np.float32(20), np.float32(7600))
        for bands, length in [(80, 400), (40, 512), (30, 17)]
    ]
    for x in [normal(rng, 2, 3, n, n) for n in (0, 1, 2, 7)] + [f32([0, 1], [0, 2])]:
        cases.append(case("Det", x, expected=[np.linalg.det(x)]))
    check(minirt, cases, tolerance=1e-5)


IMAGE = normal(np.random.default_rng(3), 1, 2, 5, 6)


@pytest.mark.parametrize(
    ("opset", "one"),
    [
        (7, case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear")),
        (9, case("Upsample", IMAGE, f32(1, 1, 2.5, 3))),
        (9, case("Scatter", IMAGE, i64([[[1]]]), f32([[[9]]]), axis=1)),
        (9, case("TopK", IMAGE, k=2, expected=2)),
        (10, case("Resize", IMAGE, f32(1, 1, 0.7, 0.7))),
        (10, case("Resize", IMAGE, f32(1, 1, 2, 1.5), mode="linear")),
        (10, case("RoiAlign", IMAGE, f32([0, 1, 3, 4]), i64(0))),
        (11, case("Resize", IMAGE, f32(), f32(), i64(1, 2, 7, 9), mode="cubic")),
        (16, case("GridSample", IMAGE, IMAGE[..., :2])),
        (16, case("GridSample", IMAGE, IMAGE[..., :2], mode="bicubic")),
        (17, case("DFT", IMAGE[..., :2])),
    ],
    ids=lambda value: getattr(value, "op", None),
)
def test_old_versions_keep_their_meaning_when_run_and_when_written(minirt, opset, one):
    one.expected = list(expected_outputs(one, opset))
    check(minirt, [one], opset, tolerance=1e-5)

    graph = Graph()
    for index, array in enumerate(one.inputs[1:]):
        graph.weights.append(onnx.numpy_helper.from_array(array, f"n0x{index + 1}"))
    graph.add(one)
    graph.feed = {"n0x0": one.inputs[0]}
    minirt("optimize", graph.save(opset), "-o", "written.onnx")
    found = onnxruntime_outputs(onnxruntime_session(Path("written.onnx")), graph.feed)
    for array, expected in zip(found.values(), one.expected, strict=True):
        np.testing.assert_allclose(array, expected, atol=1e-5)


@pytest.mark.parametrize("pads", [(-1, 2, 1, -2), (-2, -1, 0, 0), (1, 0, 2, 1)])
def test_a_pad_before_a_conv_may_crop(minirt, rng, pads):
    (top, left, bottom, right), filters = pads, normal(rng, 3, 2, 3, 3)
    wide = np.pad(IMAGE, [(0, 0), (0, 0), (2, 2), (2, 2)])
    cropped = wide[..., 2 - top : 7 + bottom, 2 - left : 8 + right]
    (expected,) = expected_outputs(case("Conv", cropped, filters, pads=[1] * 4), 21)

    graph = Graph()
    graph.feed, graph.outputs = {"x": IMAGE}, ["y"]
    amounts = i64(0, 0, top, left, 0, 0, bottom, right)
    graph.weights = [
        onnx.numpy_helper.from_array(*named) for named in [(amounts, "p"), (filters, "w")]
    ]
    graph.nodes = [
        onnx.helper.make_node("Pad", ["x", "p"], ["padded"]),
        onnx.helper.make_node("Conv", ["padded", "w"], ["y"], pads=[1] * 4),
    ]
    minirt(graph.save(21), "-i", "in.npz", "-o", "out.npz")
    np.testing.assert_allclose(np.load("out.npz")["y"], expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("one", "message"),
    [
        (case("Resize", IMAGE), "either scales or sizes"),
        (case("Resize", IMAGE, None, f32(1, 1, 2)), "3 elements, not 4"),
        (case("Resize", IMAGE, None, f32(1, 1, 2, np.nan)), "a scale cannot be nan"),
        (case("Resize", IMAGE, None, f32(1, 1, 2, 2), mode="area"), "area"),
        (case("Resize", IMAGE[:0], None, None, i64(1, 2, 5, 6)), "axis 0 is empty"),
        (case("ConvTranspose", IMAGE, IMAGE), "do not fit"),
        (case("Col2Im", IMAGE[0], i64(4, 4), i64(1, 5)), "not (2,5,0)"),
        (case("MaxUnpool", f32([[1]]), i64([[2]]), kernel_shape=[2]), "index 2 is out of range"),
        (case("GridSample", IMAGE, IMAGE), "does not fit"),
        (case("RoiAlign", IMAGE, f32([0, 0, 1, 1]), i64(1)), "in image 1 of 1"),
        (case("DeformConv", IMAGE, IMAGE, IMAGE), "not (1,60,1,1)"),
        (case("DFT", IMAGE), "length 1 or 2"),
        (case("STFT", IMAGE[0, ..., :1], 1, None, 6), "longer than the signal"),
        (case("MelWeightMatrix", 8, 16, 100, np.float32(0), np.float32(900)), "half the sample"),
        (case("Det", IMAGE), "square"),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_bad_input_is_refused(minirt, one, message):
    assert message in error_of(minirt, one)


def test_an_integer_that_float64_would_round_is_not_interpolated(minirt):
    def doubled(x, **more):
        return case("Resize", x, None, f32(2), mode="linear", **more)

    check(minirt, [doubled(2**50 * i64(-4, 4), expected=[2**50 * i64(-4, -2, 2, 4)])])
    assert "exactly" in error_of(minirt, doubled(i64(0, 2**53 + 1)))
    assert "exactly" in error_of(minirt, doubled(np.array([0, 2**63], np.uint64)))


def test_nor_is_one_sampled_or_added_up(minirt):
    def cases(value):
        x, grid = np.full((1, 1, 1, 1), value), np.zeros((1, 1, 1, 2), np.float32)
        halves = np.full((1, 2, 2), value // 2)
        sums = [value // 2 * i64(1, 2, 1).reshape(1, 1, 1, 3)]
        return [
            case("GridSample", x, grid, mode="nearest", expected=[x]),
            case("Col2Im", halves, i64(1, 3), i64(1, 2), expected=sums),
        ]

    check(minirt, cases(2**53 - 2))
    for one in cases(2**53 + 2):
        assert "exactly" in error_of(minirt, one)
