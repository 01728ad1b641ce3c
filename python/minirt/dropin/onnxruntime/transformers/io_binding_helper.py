"""Translates between the spellings of element types. Only PyTorch's need PyTorch."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from minirt import InferenceSession, NodeArg, _core
from minirt._descriptions import TYPE_NAMES

_NUMBERS: dict[str, int] = {
    f"tensor({name})": number for number, name in TYPE_NAMES.items() if number
}


def _type_among(values: Sequence[NodeArg], name: str) -> str:
    for value in values:
        if value.name == name:
            return str(value.type)
    raise ValueError(f"there is no '{name}' among {[value.name for value in values]}")


def _types_of(session: InferenceSession, translate: Callable[[str], Any]) -> dict[str, Any]:
    return {x.name: translate(x.type) for x in [*session.get_inputs(), *session.get_outputs()]}


class TypeHelper:
    """From ONNX Runtime's "tensor(float)" to the types of ONNX, NumPy and PyTorch."""

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        """Spell an input's type."""
        return _type_among(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        """Spell an output's type."""
        return _type_among(ort_session.get_outputs(), name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        """Return ONNX's number."""
        if ort_type not in _NUMBERS:
            raise ValueError(f"{ort_type} is no type of tensor")
        return _NUMBERS[ort_type]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        """Return the type of NumPy or of ml_dtypes."""
        return _core.numpy_type(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        """Return PyTorch's type."""
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        """Return PyTorch's type, which has the same name."""
        name = np.dtype(numpy_type).name
        torch = importlib.import_module("torch")
        if not isinstance(getattr(torch, name, None), torch.dtype):
            raise ValueError(f"PyTorch has no {name}")
        return getattr(torch, name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        """Return the type of NumPy or of ml_dtypes, which has the same name."""
        for number in _NUMBERS.values():
            if f"torch.{_core.numpy_type(number).name}" == str(torch_type):
                return _core.numpy_type(number).type
        raise ValueError(f"minirt has no {torch_type}")

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        """Return ONNX's number for each input and output."""
        return _types_of(ort_session, TypeHelper.ort_type_to_onnx_type)

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        """Return NumPy's type for each input and output."""
        return _types_of(ort_session, TypeHelper.ort_type_to_numpy_type)

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        """Return PyTorch's type for each input and output."""
        return _types_of(ort_session, TypeHelper.ort_type_to_torch_type)


def __getattr__(name: str) -> Any:
    """Take other helpers from ONNX Runtime's module, which is on the path by its bare name."""
    if name.startswith("_") or len(sys.modules[__package__].__path__) == 1:
        raise AttributeError(f"'{name}' needs ONNX Runtime to be installed beside minirt")
    return getattr(importlib.import_module("io_binding_helper"), name)
