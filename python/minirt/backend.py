"""minirt behind `onnx.backend`, as ONNX's own test runner takes it. Needs the onnx package."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnx.backend.base import Backend, BackendRep

from . import InferenceSession, get_available_providers
from ._devices import CPU, CUDA


def _provider(device: str) -> tuple[str, dict[str, str]]:
    kind, _, number = device.partition(":")
    return {"CPU": CPU, "CUDA": CUDA}.get(kind, kind), {"device_id": number or "0"}


class MinirtRep(BackendRep):  # type: ignore[misc]
    """A prepared model."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Run on inputs given by name, by position, or as one array."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [value.name for value in self.session.get_inputs()]
            inputs = dict(zip(names, values, strict=True))
        return tuple(self.session.run(None, inputs))


class MinirtBackend(Backend):  # type: ignore[misc]
    """The backend. This module's own functions are its methods."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Tell whether "CPU", "CUDA" or "CUDA:N" is available."""
        return _provider(device)[0] in get_available_providers()

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **_: Any) -> MinirtRep:
        """Load a ModelProto, a path or bytes."""
        if not cls.supports_device(device):
            raise ValueError(f"the device {device} is not available")
        source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
        return MinirtRep(InferenceSession(source, None, [_provider(device)]))


supports_device = MinirtBackend.supports_device
prepare = MinirtBackend.prepare
run_model = MinirtBackend.run_model
