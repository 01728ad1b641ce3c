"""Call bench/native.cpp: minirt's C++ API on NumPy arrays, and probes of the memory's bandwidth."""

from __future__ import annotations

import ctypes
import math
import sys
import time
import weakref
from collections.abc import Callable
from ctypes import c_bool, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from bench.harness import Settings

Array = NDArray[Any]


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Start at a cache line, as the tensors of minirt, ONNX Runtime and PyTorch do."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.full(size + 64, 0, np.uint8)
    return np.ndarray(shape, dtype, buffer=memory, offset=-memory.ctypes.data % 64)


class ArrayView(ctypes.Structure):
    """An array as native.cpp takes it."""

    _fields_ = (("data", c_void_p), ("dtype", c_int), ("rank", c_int), ("shape", c_void_p))


def load_library(settings: Settings) -> ctypes.CDLL:
    """Load the library that was built with the command."""
    library = ctypes.CDLL(str(settings.minirt.parent.parent / "lib/libminirt_bench_native.so"))
    library.open_session.restype = c_void_p
    library.open_session.argtypes = (c_void_p, c_size_t, c_int, c_void_p, c_void_p)
    library.run_session.argtypes = (c_void_p, c_int)
    library.close_session.argtypes = (c_void_p,)
    library.probe_read.argtypes = (c_void_p, c_size_t, c_int, c_bool)
    library.probe_copy.argtypes = (c_void_p, c_void_p, c_size_t, c_int, c_bool)
    return library


class Session:
    """A model that has run once from x into y, and can again."""

    def __init__(self, model: bytes, x: Array, y: Array, settings: Settings) -> None:
        self.library = load_library(settings)
        self.arrays = (x, y)
        shapes = [np.array(array.shape, np.int64) for array in self.arrays]
        views = [
            ArrayView(
                array.ctypes.data,
                onnx.helper.np_dtype_to_tensor_dtype(array.dtype),
                array.ndim,
                shape.ctypes.data,
            )
            for array, shape in zip(self.arrays, shapes, strict=True)
        ]
        self.handle = self.library.open_session(
            model, len(model), settings.threads, *map(ctypes.byref, views)
        )
        if self.handle is None:
            sys.exit("minirt could not run the model")
        weakref.finalize(self, self.library.close_session, self.handle)

    def run(self, times: int) -> None:
        """Run several times, in a loop in C++."""
        self.library.run_session(self.handle, times)


class Bandwidth:
    """Measures bytes per second on buffers far larger than the caches, in the best of two ways."""

    SIZE = 256 << 20

    def __init__(self, settings: Settings) -> None:
        self.library = load_library(settings)
        self.threads = settings.threads
        self.memory = aligned_zeros((2 * self.SIZE,), np.uint8)
        self.memory.fill(1)
        self.source = self.memory.ctypes.data

    def read(self) -> float:
        """Read in one run for each thread, and in four side by side."""
        arguments = (self.source, self.SIZE, self.threads)
        return self.SIZE / self.least_time(lambda way: self.library.probe_read(*arguments, way))

    def copy(self) -> float:
        """Copy with memcpy and with streaming stores. Bytes read and bytes written both count."""
        arguments = (self.source, self.source + self.SIZE, self.SIZE, self.threads)
        return 2 * self.SIZE / self.least_time(lambda way: self.library.probe_copy(*arguments, way))

    @staticmethod
    def least_time(probe: Callable[[bool], object]) -> float:
        """Return the seconds that the faster way takes."""
        times = []
        for way in (False, True):
            start = time.perf_counter()
            probe(way)
            times.append(time.perf_counter() - start)
        return min(times)
