"""Run ONNX models. For an ordinary ONNX Runtime script, `import minirt as ort` is enough."""

from __future__ import annotations

import functools
import sys

from . import _core
from ._binding import IOBinding, OrtValue
from ._core import Error, InvalidArgument
from ._options import ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions
from ._session import CPU, CUDA, InferenceSession, ModelMetadata, NodeArg

__all__ = [
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "register_as_onnxruntime",
    "set_default_logger_severity",
]
__version__ = _core.version()

_TINY_MODEL = b'<ir_version: 8, opset_import: ["": 17]> g (float x) => (float y) { y = Abs(x) }'


@functools.cache
def _has_cuda() -> bool:
    options = _core.LoadOptions()
    options.device, options.threads = "cuda", 1
    try:
        _core.Model.load_from_memory(_TINY_MODEL, options)
    except _core.DeviceUnavailable:
        return False
    return True


def get_available_providers() -> list[str]:
    """Name the providers that work on this machine."""
    return [CUDA, CPU] if _has_cuda() else [CPU]


def get_device() -> str:
    """Return "GPU" if one is available, and else "CPU"."""
    return "GPU" if _has_cuda() else "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Accept ONNX Runtime's setting. minirt prints nothing at any level."""


def disable_telemetry_events() -> None:
    """Accept ONNX Runtime's setting. minirt has no telemetry."""


def register_as_onnxruntime() -> None:
    """Make `import onnxruntime` give minirt, for libraries that import that name themselves."""
    if sys.modules.setdefault("onnxruntime", sys.modules[__name__]).__name__ != __name__:
        raise ImportError("onnxruntime is imported already; call register_as_onnxruntime first")
    # This is where libraries find ONNX Runtime's exceptions.
    sys.modules["onnxruntime.capi.onnxruntime_pybind11_state"] = _core
