import builtins
from collections.abc import Sequence
from os import PathLike

import numpy as np
from numpy.typing import NDArray

class Error(RuntimeError): ...
class InvalidArgument(Error): ...  # noqa: N818
class DeviceUnavailable(Error): ...  # noqa: N818

class Tensor:
    @staticmethod
    def view(dtype: int, shape: Sequence[int], bytes: NDArray[np.uint8]) -> Tensor: ...
    @staticmethod
    def writable_view(dtype: int, shape: Sequence[int], bytes: NDArray[np.uint8]) -> Tensor: ...
    @staticmethod
    def from_strings(strings: list[str], shape: Sequence[int]) -> Tensor: ...
    @staticmethod
    def from_items(items: list[Tensor]) -> Tensor: ...
    @property
    def dtype(self) -> int: ...
    @property
    def shape(self) -> list[int]: ...
    def with_room(self, axis: int, length: int) -> Tensor: ...
    def bytes(self) -> NDArray[np.uint8]: ...
    def strings(self) -> list[str]: ...
    def items(self) -> list[Tensor]: ...

class Dimension:
    extent: int | None
    name: str

class ValueInfo:
    name: str
    dtype: int
    shape: list[Dimension] | None
    is_sequence: bool
    is_optional: bool
    labels: Tensor

class Cancellation:
    def request(self) -> None: ...
    @property
    def requested(self) -> bool: ...

class LoadOptions:
    threads: int
    device: str
    optimize: bool
    allow_newer_opsets: bool
    flush_denormals: bool
    allow_tf32: bool

class ModelDescription:
    producer_name: str
    domain: str
    version: int
    doc_string: str
    graph_name: str
    graph_doc_string: str

class Model:
    @staticmethod
    def load(path: PathLike[str], options: LoadOptions) -> Model: ...
    @staticmethod
    def load_from_memory(bytes: builtins.bytes, options: LoadOptions) -> Model: ...
    def inputs(self) -> list[ValueInfo]: ...
    def overridable_inputs(self) -> list[ValueInfo]: ...
    def threads(self) -> int: ...
    def outputs(self) -> list[ValueInfo]: ...
    def metadata(self) -> dict[str, str]: ...
    def description(self) -> ModelDescription: ...
    def run(
        self,
        inputs: list[tuple[str, Tensor]],
        output_names: list[str],
        buffers: list[Tensor],
        cancellation: Cancellation | None,
        is_interruptible: bool,
    ) -> list[Tensor]: ...

def version() -> str: ...
