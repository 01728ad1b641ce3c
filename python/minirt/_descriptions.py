"""What a model says about itself, in ONNX Runtime's spelling."""

from __future__ import annotations

from dataclasses import dataclass

from . import _core

# By ONNX's number.
TYPE_NAMES = {
    0: "undefined",
    1: "float",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "string",
    9: "bool",
    10: "float16",
    11: "double",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
    17: "float8e4m3fn",
    18: "float8e4m3fnuz",
    19: "float8e5m2",
    20: "float8e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4e2m1",
    24: "float8e8m0",
    25: "uint2",
    26: "int2",
    27: "float6e2m3",
    28: "float6e3m2",
}


@dataclass(frozen=True, repr=False)
class NodeArg:
    """An input or an output."""

    name: str
    type: str
    _shape: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        """A new list, which callers often fill in: extents, names, or None for neither."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass(frozen=True)
class ModelMetadata:
    """What the model's file says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _spell_axis(known: _core.Dimension, stated: _core.Dimension) -> int | str | None:
    """Callers count on the file's names and numbers wherever inference has found no number."""
    if known.extent is not None:
        return known.extent
    return stated.name or known.name or stated.extent


def describe(model: _core.Session, info: _core.ValueInfo) -> NodeArg:
    """Spell a value's type and shape."""
    if info.label_dtype:
        return NodeArg(info.name, f"seq(map({TYPE_NAMES[info.label_dtype]},tensor(float)))", ())
    text = f"tensor({TYPE_NAMES[info.dtype]})"
    known, stated = info.shape or [], model.stated_shape(info.name)
    shape = list(map(_spell_axis, known, stated if len(stated) == len(known) else known))
    if info.key_dtype:
        text = f"map({TYPE_NAMES[info.key_dtype]},{text})"
    if info.is_sequence:
        text, shape = f"seq({text})", []
    return NodeArg(info.name, f"optional({text})" if info.is_optional else text, tuple(shape))


def metadata_of(model: _core.Session) -> ModelMetadata:
    """Collect the model's metadata."""
    about = model.description()
    return ModelMetadata(
        producer_name=about.producer_name,
        graph_name=about.graph_name,
        domain=about.domain,
        description=about.doc_string,
        graph_description=about.graph_doc_string,
        version=about.version,
        custom_metadata_map=model.metadata(),
    )
