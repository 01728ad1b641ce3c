"""A convolution's output depends only on its own window, and its exact sums stay exact."""

import numpy as np
import pytest
from graphs import parse, run
from numpy.lib.stride_tricks import sliding_window_view

CHANNELS = 32
SHAPE = (1, CHANNELS, 22, 25)
TENSOR = f"float{list(SHAPE)}"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def filters(rng):
    return np.float32(rng.normal(size=(CHANNELS, CHANNELS, 3, 3)))


def convolve(x, w):
    windows = sliding_window_view(
        np.pad(np.float64(x[0]), [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2)
    )
    return np.einsum("chwij,ocij->ohw", windows, np.float64(w))[None]


def model_of(w):
    cast = "f = Cast<to=1>(w) y = Conv<pads=[1,1,1,1]>(x, f)"
    return parse(f"({TENSOR} x) => ({TENSOR} y) {{ {cast} }}", w=w)


def uses_winograd(minirt, *flags):
    return "conv-winograd" in minirt("inspect", "model.onnx", "--plan", *flags).stdout


def check_windows(minirt, x, w):
    x = np.float32(x)
    y = run(minirt, model_of(w), "--threads", 1, x=x)["y"]
    np.testing.assert_array_equal(run(minirt, model_of(w), "--threads", 3, x=x)["y"], y)
    expected = convolve(x, w)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(y[~finite], expected[~finite])
    allowed = 2e-6 * convolve(np.abs(x), np.abs(w))
    assert np.all(np.abs(y[finite] - expected[finite]) <= allowed[finite])
    return y


@pytest.mark.parametrize("outlier", [np.nan, np.inf, -9999, 1e30])
def test_an_outlier_stays_in_its_windows(minirt, rng, filters, outlier):
    x = rng.normal(size=SHAPE).clip(0)
    x[0, 0, 8, 8] = x[0, 31, 21, 24] = x[0, 9, 3, 15] = outlier
    check_windows(minirt, x, filters)
    assert uses_winograd(minirt)


@pytest.mark.parametrize("quiet", [0, 1e-6])
def test_a_quiet_region_beside_large_values(minirt, rng, filters, quiet):
    x = 1000 * rng.normal(size=SHAPE)
    x[..., 5:8, 6:9] *= quiet
    x[..., 14:, :10] *= quiet
    check_windows(minirt, x, filters)


def test_channels_in_large_units_hide_no_outlier(minirt, rng, filters):
    x = rng.normal(size=SHAPE)
    x[:, 16:] *= 1e6
    filters[:, 16:] /= 1e6
    x[0, 0, 8, 8] = -9999
    check_windows(minirt, x, filters)
    assert uses_winograd(minirt)


def test_values_near_overflow(minirt, rng, filters):
    check_windows(minirt, rng.uniform(-2e38, 2e38, SHAPE), filters / 1000)


@pytest.mark.parametrize("density", [0.002, 0.5, 1])
def test_sums_over_a_mask_are_exact(minirt, rng, density):
    x = np.float32(rng.random(SHAPE) < density)
    # Too many digits for the filters to give it away, and too few to be rounded.
    w = np.float32(rng.integers(-(2**15), 2**15, (CHANNELS, CHANNELS, 3, 3)))
    np.testing.assert_array_equal(check_windows(minirt, x, w), convolve(x, w))
    assert uses_winograd(minirt)


def test_sums_by_small_integer_filters_are_exact(minirt, rng):
    x = np.float32(rng.integers(-(2**14), 2**14, SHAPE))
    w = np.float32(rng.choice([-2, -1, 1, 3], (CHANNELS, CHANNELS, 3, 3)))
    np.testing.assert_array_equal(check_windows(minirt, x, w), convolve(x, w))


@pytest.mark.parametrize("ignored", [np.s_[:, :, 2], np.s_[:1, :, 2], np.s_[:1, 1:]])
def test_what_a_filter_ignores_does_not_disturb_it(minirt, rng, filters, ignored):
    x = rng.normal(size=SHAPE)
    x[:, :, :8] = x[:, 0] = 0
    filters[ignored] = 0
    check_windows(minirt, x, filters)
    assert not uses_winograd(minirt)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_it_is_a_rule_that_can_be_switched_off(minirt, rng, filters, dtype):
    check_windows(minirt, rng.normal(size=SHAPE), dtype(filters))
    assert uses_winograd(minirt)
    assert not uses_winograd(minirt, "--no-opt")
    assert not uses_winograd(minirt, "--disable", "use-winograd")
