"""Conversions between Python's values and minirt's tensors."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from ._core import InvalidArgument, Tensor, ValueInfo

UNDEFINED, STRING, SEQUENCE = 0, 8, 1000

# By ONNX's number: ONNX Runtime's spelling, and NumPy's type.
TYPES: dict[int, tuple[str, Any]] = {
    1: ("float", np.float32),
    2: ("uint8", np.uint8),
    3: ("int8", np.int8),
    4: ("uint16", np.uint16),
    5: ("int16", np.int16),
    6: ("int32", np.int32),
    7: ("int64", np.int64),
    8: ("string", object),
    9: ("bool", np.bool_),
    10: ("float16", np.float16),
    11: ("double", np.float64),
    12: ("uint32", np.uint32),
    13: ("uint64", np.uint64),
    16: ("bfloat16", ml_dtypes.bfloat16),
    17: ("float8e4m3fn", ml_dtypes.float8_e4m3fn),
    18: ("float8e4m3fnuz", ml_dtypes.float8_e4m3fnuz),
    19: ("float8e5m2", ml_dtypes.float8_e5m2),
    20: ("float8e5m2fnuz", ml_dtypes.float8_e5m2fnuz),
    21: ("uint4", ml_dtypes.uint4),
    22: ("int4", ml_dtypes.int4),
    23: ("float4e2m1", ml_dtypes.float4_e2m1fn),
    24: ("float8e8m0", ml_dtypes.float8_e8m0fnu),
    25: ("uint2", ml_dtypes.uint2),
    26: ("int2", ml_dtypes.int2),
    27: ("float6e2m3", ml_dtypes.float6_e2m3fn),
    28: ("float6e3m2", ml_dtypes.float6_e3m2fn),
}
NUMBERS = {np.dtype(dtype): number for number, (_, dtype) in TYPES.items()}
# minirt keeps these as whole bytes with their sign, and ml_dtypes keeps only their own bits.
NARROW_INTEGERS = {21: np.uint8, 22: np.int8, 25: np.uint8, 26: np.int8}


def array_to_tensor(value: Any, info: ValueInfo) -> Tensor:
    """Share an array's memory if it is contiguous. Lists and numbers take the input's type."""
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
    elif hasattr(value, "__dlpack__"):
        array = np.from_dlpack(value)
    else:
        array = np.asarray(value, TYPES[info.dtype][1])

    if array.dtype.kind in "OSTU":
        strings = [x.decode() if isinstance(x, bytes) else x for x in array.ravel().tolist()]
        if not all(isinstance(string, str) for string in strings):
            raise InvalidArgument(f"input '{info.name}' holds Python objects that are not strings")
        return Tensor.from_strings(strings, array.shape)
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    if dtype not in NUMBERS:
        raise InvalidArgument(f"input '{info.name}' has the type {dtype}, which minirt lacks")
    number = NUMBERS[dtype]
    elements = np.asarray(array, NARROW_INTEGERS.get(number, dtype), order="C").reshape(-1)
    if not elements.flags.aligned:
        elements = elements.copy()
    return Tensor.view(number, array.shape, elements.view(np.uint8))


def to_tensor(value: Any, info: ValueInfo) -> Tensor:
    """Convert the value that was given for an input."""
    if value is None:
        return Tensor()
    if info.is_sequence:
        return Tensor.from_items([array_to_tensor(item, info) for item in value])
    return array_to_tensor(value, info)


def from_tensor(tensor: Tensor) -> Any:
    """Return an array that shares the tensor's memory, a list for a sequence, or None."""
    number = tensor.dtype
    if number == UNDEFINED:
        return None
    if number == SEQUENCE:
        # Items may share memory with each other or with an input.
        return [from_tensor(item).copy() for item in tensor.items()]
    if number == STRING:
        return np.array(tensor.strings(), object).reshape(tensor.shape)
    dtype = TYPES[number][1]
    elements = tensor.bytes().view(NARROW_INTEGERS.get(number, dtype))
    return elements.astype(dtype, copy=False).reshape(tensor.shape)
