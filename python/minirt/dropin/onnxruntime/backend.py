"""`onnx.backend`, as ONNX Runtime has it: a model may also be a path, bytes or a session."""

from __future__ import annotations

from typing import Any

from minirt import InferenceSession, backend
from minirt.backend import MinirtRep, supports_device

__all__ = ["is_compatible", "prepare", "run", "supports_device"]


def is_compatible(model: Any, device: str = "CPU", **_: Any) -> bool:
    """Tell whether the device is available."""
    return bool(supports_device(device))


def prepare(model: Any, device: str | None = None, **_: Any) -> MinirtRep:
    """Load a model, unless it is loaded."""
    if isinstance(model, MinirtRep):
        return model
    if isinstance(model, InferenceSession):
        return MinirtRep(model)
    return backend.prepare(model, device or "CPU")


def run(model: Any, inputs: Any, device: str | None = None, **_: Any) -> list[Any]:
    """Load a model and run it once."""
    return list(prepare(model, device).run(inputs))
