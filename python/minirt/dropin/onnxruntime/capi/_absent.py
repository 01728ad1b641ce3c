"""Classes for what minirt lacks. Packages name them in imports and annotations, and so may."""

from __future__ import annotations

from typing import Any

from minirt._core import Unsupported

__all__ = ["AdapterFormat", "LoraAdapter", "ModelCompiler", "SparseTensor"]


class _Absent:
    def __init__(self, *arguments: Any, **named: Any) -> None:
        raise Unsupported(f"minirt lacks ONNX Runtime's {type(self).__name__}")


class AdapterFormat(_Absent):
    """A file of LoRA weights."""


class LoraAdapter(_Absent):
    """LoRA weights for a run."""


class ModelCompiler(_Absent):
    """A writer of models that are compiled for one provider."""


class SparseTensor(_Absent):
    """A sparse input or output."""
