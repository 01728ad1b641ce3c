"""Values that a run writes into, with the interface of ONNX Runtime's OrtValue and IOBinding."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._core import InvalidArgument, Tensor, ValueInfo
from ._values import NARROW_INTEGERS, NUMBERS, STRING, TYPES, from_tensor, to_tensor


def require_cpu(device_type: str) -> None:
    """Refuse a value on a GPU."""
    if device_type != "cpu":
        raise InvalidArgument(f"in Python, values must be on the 'cpu', not on '{device_type}'")


def numpy_type(element_type: Any) -> np.dtype[Any]:
    """Accept NumPy's type, or ONNX's number for it."""
    if isinstance(element_type, int) and element_type not in TYPES:
        raise InvalidArgument(f"there is no element type {element_type}")
    known = TYPES[element_type][1] if isinstance(element_type, int) else element_type
    dtype: np.dtype[Any] = np.dtype(known)
    return dtype


class OrtValue:
    """An array that can be bound as an input, as an output, or as both."""

    def __init__(self, value: Any, room_axis: int | None = None, length: int = 0) -> None:
        """Share the value's memory. With `room_axis`, only `length` entries of it are in use."""
        self._value = value
        self._room_axis = room_axis
        self._length = length

    @classmethod
    def ortvalue_from_numpy(
        cls, array: np.ndarray[Any, Any], device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """Share an array's memory, so that a run which writes the value changes the array."""
        require_cpu(device_type)
        return cls(np.asarray(array))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """Make a value of zeros."""
        require_cpu(device_type)
        return cls(np.zeros(shape, numpy_type(element_type)))

    @classmethod
    def _at_address(cls, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
        dtype = numpy_type(element_type)
        size = math.prod(shape) * dtype.itemsize
        if dtype.hasobject or min(shape, default=0) < 0 or (size and not address):
            raise InvalidArgument(f"there can be no {dtype} {tuple(shape)} at address {address}")
        memory = (ctypes.c_char * size).from_address(address) if size else bytearray()
        return cls(np.ndarray(tuple(shape), dtype, memoryview(memory)))

    def with_room(self, axis: int, length: int = 0) -> OrtValue:
        """Return the first entries along an axis, which as an output can grow into the rest."""
        shape = self._value.shape
        if not (-len(shape) <= axis < len(shape) and 0 <= length <= shape[axis]):
            raise InvalidArgument(f"an array of {shape} cannot hold {length} on axis {axis}")
        if self._room_axis not in (None, axis % len(shape)):
            raise InvalidArgument(f"the value has room on axis {self._room_axis} already")
        return OrtValue(self._value, axis % len(shape), length)

    def numpy(self) -> Any:
        """Return the entries that are in use, with no copy."""
        if self._room_axis is None:
            return self._value
        return self._value[(slice(None),) * self._room_axis + (slice(self._length),)]

    def update_inplace(self, data: np.ndarray[Any, Any] | OrtValue) -> None:
        """Overwrite the elements with others of the same type and shape."""
        own, new = self.numpy(), data.numpy() if isinstance(data, OrtValue) else data
        if (own.dtype, own.shape) != (new.dtype, new.shape):
            raise InvalidArgument(f"{new.dtype} {new.shape} does not fit {own.dtype} {own.shape}")
        own[...] = new

    def shape(self) -> list[int]:
        """Return the extents that are in use."""
        return list(self.numpy().shape)

    def element_type(self) -> int:
        """Return ONNX's number for the elements' type."""
        return NUMBERS[self._value.dtype]

    def data_type(self) -> str:
        """Spell the type as ONNX Runtime does."""
        return f"tensor({TYPES[self.element_type()][0]})"

    def data_ptr(self) -> int:
        """Return the address of the first element."""
        return int(self._value.ctypes.data)

    def device_name(self) -> str:
        """Name the device that holds the elements."""
        return "cpu"

    def has_value(self) -> bool:
        """Tell whether it is anything but an empty optional."""
        return self._value is not None

    def is_tensor(self) -> bool:
        """Tell whether it is an array."""
        return isinstance(self._value, np.ndarray)

    def _narrowed(self, whole: Tensor) -> Tensor:
        return whole if self._room_axis is None else whole.with_room(self._room_axis, self._length)

    def _as_input(self, info: ValueInfo) -> Tensor:
        return self._narrowed(to_tensor(self._value, info))

    def _as_buffer(self, name: str) -> Tensor:
        array = self._value
        number = NUMBERS.get(array.dtype, STRING) if self.is_tensor() else STRING
        if number == STRING or number in NARROW_INTEGERS or not array.flags.carray:
            raise InvalidArgument(
                f"the buffer for the output '{name}' must be a writable, aligned, C-contiguous "
                "array of numbers of at least 8 bits"
            )
        elements = array.reshape(-1).view(np.uint8)
        return self._narrowed(Tensor.writable_view(number, array.shape, elements))


class IOBinding:
    """The inputs and outputs of InferenceSession.run_with_iobinding."""

    def __init__(self, session: object = None) -> None:
        """Start with nothing bound."""
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] | None = None

    def bind_cpu_input(self, name: str, array: Any) -> None:
        """Have each run read an array as it is then."""
        self._inputs[name] = OrtValue(array)

    def bind_ortvalue_input(self, name: str, value: OrtValue) -> None:
        """Have each run read a value as it is then."""
        self._inputs[name] = value

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Have each run read memory that the caller keeps alive."""
        require_cpu(device_type)
        self._inputs[name] = OrtValue._at_address(element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, value: OrtValue) -> None:
        """Have each run write an output into a value, which may be an input too."""
        self._outputs[name] = value

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Ask for an output: a new array on each run, or else written to `buffer_ptr`."""
        require_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise InvalidArgument(f"the buffer for the output '{name}' needs a type and a shape")
        else:
            self._outputs[name] = OrtValue._at_address(element_type, shape, buffer_ptr)

    def clear_binding_inputs(self) -> None:
        """Forget the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forget the outputs."""
        self._outputs.clear()
        self._results = None

    def synchronize_inputs(self) -> None:
        """Return at once: a value on the CPU is always ready."""

    def synchronize_outputs(self) -> None:
        """Return at once: a run's outputs are ready when it returns."""

    def get_outputs(self) -> list[OrtValue]:
        """Return the latest run's outputs, in the order in which they were bound."""
        if self._results is None:
            raise InvalidArgument("there are no outputs before a run with this binding")
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Return copies of the latest run's outputs."""
        values = [value.numpy() for value in self.get_outputs()]
        return [None if value is None else value.copy() for value in values]

    def _buffers(self) -> list[Tensor]:
        return [
            Tensor() if value is None else value._as_buffer(name)
            for name, value in self._outputs.items()
        ]

    def _receive(self, tensors: list[Tensor]) -> None:
        self._results = []
        for value, tensor in zip(self._outputs.values(), tensors, strict=True):
            if value is not None and value._room_axis is not None:
                value._length = tensor.shape[value._room_axis]
            self._results.append(value or OrtValue(from_tensor(tensor)))
