"""What ONNX Runtime's extension module holds: its classes, its exceptions and its quantizers."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from minirt import *  # noqa: F403
from minirt import IOBinding, SessionOptions, _core

from ._absent import *  # noqa: F403

SessionIOBinding = IOBinding
get_default_session_options = SessionOptions

Fail = RuntimeException = _core.Fail
InvalidGraph = InvalidProtobuf = _core.InvalidModel
NoSuchFile = _core.NoSuchFile
NotImplemented = _core.Unsupported
ModelLoadCanceled = _core.Cancelled
EPFail = _core.DeviceUnavailable


class _NeverRaised(_core.Error):  # type: ignore[misc]
    """For the failures that minirt cannot have."""


DeviceReset = EngineError = ModelLoaded = _NeverRaised
ModelRequiresCompilation = NoModel = NotFound = _NeverRaised

# The functions with which ONNX Runtime's tools write models. They run no model.
_TOOLS = ("quantize_", "pack_", "get_all_operator_schema")


def get_version_string() -> str:
    """Return the version of ONNX Runtime whose interface this is."""
    return "1.32.0"


@functools.cache
def _real_module() -> ModuleType | None:
    folders = [
        path for path in sys.modules[__package__].__path__ if Path(path) != Path(__file__).parent
    ]
    # An extension goes by the last part of its name; the rest keeps it from replacing this module.
    name = f"{__name__}.onnxruntime_pybind11_state"
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if spec is None or spec.loader is None:
        return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def __getattr__(name: str) -> Any:
    if name.startswith(_TOOLS) and (real := _real_module()):
        return getattr(real, name)
    raise AttributeError(f"minirt's stand-in for ONNX Runtime has no '{name}'")
