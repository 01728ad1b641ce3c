"""Transforms that take several calls of pocketfft."""

import numpy as np
import pytest
from comparison import case, check, normal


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
