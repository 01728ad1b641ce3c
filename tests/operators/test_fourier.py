"""Transforms that take several calls of pocketfft, and the phases of real bins."""

import numpy as np
import pytest
from comparison import Graph, case, check, normal


@pytest.mark.parametrize(
    ("signals", "length"),
    [(700, 50), (3, 1 << 14), (2, 1 << 15), (1, 131 * 257), (2, 16411), (1, 2 * 16411)],
)
def test_long_signals_and_many_short_ones(minirt, signals, length):
    x = normal(np.random.default_rng(length), signals, length - 1, 2, dtype=np.float64)
    z, rest = x[..., 0] + 1j * x[..., 1], (np.int64(length), np.int64(1))
    real = np.pad(x[..., :1], [(0, 0), (0, 2), (0, 0)], "wrap")

    def parts(spectrum):
        return [np.stack([spectrum.real, spectrum.imag], -1)]

    signal = np.fft.irfft(z, length)[..., np.newaxis]
    cases = [
        case("DFT", x, *rest, expected=parts(np.fft.fft(z, length))),
        case("DFT", x, *rest, inverse=1, expected=parts(np.fft.ifft(z, length))),
        case("DFT", real, *rest, onesided=1, expected=parts(np.fft.rfft(real[..., 0], length))),
        case("DFT", x, *rest, inverse=1, onesided=1, expected=[signal]),
    ]
    check(minirt, cases, tolerance=1e-11)


@pytest.mark.parametrize(("length", "onesided"), [(20, 1), (20, 0), (15, 1), (1 << 15, 1)])
def test_a_negative_real_bin_has_the_phase_that_numpy_gives_it(minirt, length, onesided):
    """Vocoders read these phases, through an atan2 that is +pi only above the real axis."""
    x = normal(np.random.default_rng(length), 16, length, 1)
    graph = Graph()
    (name,) = graph.add(case("DFT", x, np.int64(length), np.int64(1), onesided=onesided))
    minirt(graph.save(22), "-i", "in.npz", "-o", "out.npz")
    bins = [0] if length % 2 else [0, length // 2]
    real, imaginary = np.load("out.npz")[name][:, bins].T
    phase = np.arctan(imaginary / real) + (real < 0) * np.where(imaginary > 0, np.pi, -np.pi)
    expected = np.angle(np.fft.rfft(x[..., 0].astype(np.float64))[:, bins].T)
    assert (expected == np.pi).any()
    np.testing.assert_allclose(phase, expected, 0, 1e-15)
