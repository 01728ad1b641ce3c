"""ONNX Runtime's options. Hints on tuning are accepted; any other that we lack is an error."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

from ._core import Cancellation

# The configuration entries that change only speed, memory or logging, by how their keys start.
HINTS = (
    "session.intra_op",
    "session.inter_op",
    "session.disable_prepacking",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.use_env_allocators",
    "session.use_device_allocator_for_initializers",
    "memory.",
)
FLUSH_DENORMALS = "session.set_denormal_as_zero"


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


@dataclass(slots=True)
class _Hints:
    """What both kinds of options accept, to no effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def _add_entry(self, key: str, value: str) -> None:
        """Accept an entry that cannot change results."""
        if not key.startswith(HINTS):
            raise ValueError(f"minirt does not honour '{key}', which may change results")
        self._entries[key] = value

    def _get_entry(self, key: str) -> str:
        """Return an entry that was added."""
        return self._entries[key]


@dataclass(slots=True)
class SessionOptions(_Hints):
    """How to load a model. Only the first two members and the last have an effect."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    allow_newer_opsets: bool = False

    get_session_config_entry = _Hints._get_entry

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accept a hint, or "1" for the entry that has denormal floats flushed to zero."""
        if key != FLUSH_DENORMALS:
            self._add_entry(key, value)
        elif value in ("0", "1"):
            self._entries[key] = value
        else:
            raise ValueError(f"'{key}' is '0' or '1', not {value!r}")


@dataclass(slots=True)
class RunOptions(_Hints):
    """A way to stop runs from another thread."""

    _cancellation: Cancellation = field(default_factory=Cancellation)

    add_run_config_entry = _Hints._add_entry
    get_run_config_entry = _Hints._get_entry

    @property
    def terminate(self) -> bool:
        """While this is true, every run that has these options ends with an error."""
        return self._cancellation.requested

    @terminate.setter
    def terminate(self, value: bool) -> None:
        if value:
            self._cancellation.request()
        elif self.terminate:
            self._cancellation = Cancellation()
