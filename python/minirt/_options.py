"""ONNX Runtime's options. Those that only tune it are accepted, to no effect."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any

import numpy as np

from ._binding import OrtValue
from ._core import Cancellation, InvalidArgument, Unsupported
from ._devices import CUDA, OrtEpDevice, OrtExecutionProviderDevicePolicy, get_available_providers

FLUSH_DENORMALS = "session.set_denormal_as_zero"
DATA_FOLDER = "session.model_external_initializers_file_folder_path"
FAST_MATH = "mlas.enable_gemm_fastmath_arm64_bfloat16"
NO_CPU_FALLBACK = "session.disable_cpu_ep_fallback"
# The entries that ask for a file which only ONNX Runtime can write.
REFUSED_ENTRIES = (("ep.context_enable", "1"), ("session.save_model_format", "ORT"))


class GraphOptimizationLevel(IntEnum):
    """The first switches off minirt's optional rewrites; all others switch them on."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """A hint: minirt itself decides which branches run side by side."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """A hint: minirt itself orders the steps."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Flag:
    """Stops the work that was given its `source` while it is set. A copy starts cleared."""

    def __init__(self) -> None:
        self.source = Cancellation()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Flag, ()

    def set(self, value: bool) -> None:
        if value:
            self.source.request()
        elif self.source.requested:
            self.source = Cancellation()


@dataclass(slots=True, eq=False)
class _Options:
    """What both kinds of options have."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def _get_entry(self, key: str) -> str:
        """Return an entry that was added."""
        if key not in self._entries:
            raise InvalidArgument(f"the options have no entry '{key}'")
        return self._entries[key]


@dataclass(slots=True)
class SessionOptions(_Options):
    """How to load a model."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    # Hints.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    # These take effect again.
    allow_newer_opsets: bool = False
    exact_activations: bool = False
    allow_bfloat16: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str | os.PathLike[str] = ""

    _providers: dict[str, dict[str, Any]] = field(default_factory=dict)
    _dimensions: dict[str, int] = field(default_factory=dict)
    _initializers: dict[str, np.ndarray[Any, Any]] = field(default_factory=dict, compare=False)
    _external_files: dict[str, np.ndarray[Any, Any]] = field(default_factory=dict, compare=False)
    _cancellation: _Flag = field(default_factory=_Flag, compare=False)

    get_session_config_entry = _Options._get_entry

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Add an entry. Most tune ONNX Runtime, or let it approximate, and have no effect here."""
        if key == FLUSH_DENORMALS and value not in ("0", "1"):
            raise InvalidArgument(f"'{key}' is '0' or '1', not {value!r}")
        if (key, value) in REFUSED_ENTRIES:
            raise InvalidArgument(f"minirt writes only ONNX, so '{key}' cannot be {value!r}")
        self._entries[key] = value

    def add_free_dimension_override_by_name(self, dim_name: str, dim_value: int) -> None:
        """Fix the inputs' axes that have this name or denotation, if there are any."""
        self._dimensions[dim_name] = dim_value

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name

    def add_initializer(self, name: str, ort_value: OrtValue) -> None:
        """Have a session copy this value in place of the model's own initializer."""
        self._initializers[name] = ort_value.numpy()

    def add_external_initializers(
        self, names: Sequence[str], ort_values: Sequence[OrtValue]
    ) -> None:
        """Do as add_initializer does, for weights whose data the model lacks."""
        for name, value in zip(names, ort_values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Give the contents of the files that a model names for its external data."""
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._external_files[name] = np.frombuffer(buffer, np.uint8, length)

    def set_load_cancellation_flag(self, value: bool) -> None:
        """While this is true, every load that has these options ends with an error."""
        self._cancellation.set(value)

    def add_provider(self, provider_name: str, provider_options: Mapping[str, Any]) -> None:
        """Add a provider, for a session that is given none itself."""
        self._providers[provider_name] = dict(provider_options)

    def add_provider_for_devices(
        self, ep_devices: Sequence[OrtEpDevice], provider_options: Mapping[str, Any]
    ) -> None:
        """Add the providers of some of get_ep_devices()."""
        for device in ep_devices:
            self.add_provider(device.ep_name, provider_options)

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        """Add the GPU, if there is one and the policy prefers it."""
        policies = OrtExecutionProviderDevicePolicy
        wants_gpu = policy in (policies.PREFER_GPU, policies.MAX_PERFORMANCE)
        if wants_gpu and CUDA in get_available_providers():
            self.add_provider(CUDA, {})

    def has_providers(self) -> bool:
        """Tell whether any provider was added."""
        return bool(self._providers)

    def register_custom_ops_library(self, library_path: str) -> None:
        """Refuse a library, which would be written for ONNX Runtime's insides."""
        raise Unsupported(f"minirt cannot load ONNX Runtime's custom operators: {library_path}")

    def _snapshot(self) -> SessionOptions:
        """Return a copy that later calls do not change. It shares any weights."""
        values = {member.name: getattr(self, member.name) for member in fields(SessionOptions)}
        values |= {name: dict(table) for name, table in values.items() if type(table) is dict}
        return SessionOptions(**values)


@dataclass(slots=True, eq=False)
class RunOptions(_Options):
    """A way to stop runs from another thread."""

    only_execute_path_to_fetches: bool = False
    _cancellation: _Flag = field(default_factory=_Flag)

    get_run_config_entry = _Options._get_entry

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Accept a hint."""
        self._entries[key] = value

    @property
    def terminate(self) -> bool:
        """While this is true, every run that has these options ends with an error."""
        return self._cancellation.source.requested

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._cancellation.set(value)
