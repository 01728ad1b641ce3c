"""A loaded model, with the interface of ONNX Runtime's InferenceSession."""

from __future__ import annotations

import copy
import os
import signal
import threading
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _core
from ._binding import IOBinding, OrtValue
from ._options import FLUSH_DENORMALS, GraphOptimizationLevel, RunOptions, SessionOptions
from ._values import TYPES, from_tensor, to_tensor

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
Provider = str | tuple[str, Mapping[str, Any]]

# The first process to load a model for several threads. A child of it has none of them.
_threads_owner: int | None = None


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, in ONNX Runtime's spelling."""

    name: str
    type: str
    shape: list[int | str | None]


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


def class_labels(model: _core.Model) -> dict[str, list[Any]]:
    """Return the labels of each output of ZipMap, which minirt keeps as a tensor of scores."""
    found = {info.name: from_tensor(info.labels) for info in model.outputs()}
    return {name: labels.tolist() for name, labels in found.items() if labels is not None}


def describe(info: _core.ValueInfo, labels: list[Any] | None = None) -> NodeArg:
    """Spell a value's type and shape as ONNX Runtime does."""
    if labels:
        key = "int64" if isinstance(labels[0], int) else "string"
        return NodeArg(info.name, f"seq(map({key},tensor(float)))", [])
    text = f"tensor({TYPES[info.dtype][0]})" if info.dtype in TYPES else "tensor(undefined)"
    shape = [axis.name or None if axis.extent is None else axis.extent for axis in info.shape or []]
    if info.is_sequence:
        text, shape = f"seq({text})", []
    return NodeArg(info.name, f"optional({text})" if info.is_optional else text, shape)


def ctrl_c_would_raise() -> bool:
    """Tell whether Ctrl-C would end this thread's work in Python, so that it may end a run too."""
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler


class InferenceSession:
    """A loaded model. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Load a model for the first of the providers that is available, or else for the CPU."""
        is_bytes = isinstance(path_or_bytes, bytes)
        self._source = path_or_bytes if is_bytes else Path(os.fsdecode(path_or_bytes)).absolute()
        self._options = copy.deepcopy(sess_options or SessionOptions())
        self._providers = [
            (provider, provider_options[index] if provider_options else {})
            if isinstance(provider, str)
            else provider
            for index, provider in enumerate(providers or [])
        ]
        self._load()
        self._note_process()
        feedable = [*self._model.inputs(), *self._model.overridable_inputs()]
        self._inputs = {info.name: info for info in feedable}
        self._outputs = {info.name: info for info in self._model.outputs()}
        self._labels = class_labels(self._model)

    def _load(self) -> None:
        options = _core.LoadOptions()
        options.threads = self._options.intra_op_num_threads
        level = self._options.graph_optimization_level
        options.optimize = level != GraphOptimizationLevel.ORT_DISABLE_ALL
        options.allow_newer_opsets = self._options.allow_newer_opsets
        options.flush_denormals = self._options._entries.get(FLUSH_DENORMALS) == "1"

        for provider, settings in [*self._providers, (CPU, {})]:
            if provider not in (CPU, CUDA):
                warnings.warn(f"minirt has no {provider}, so it is skipped", stacklevel=3)
                continue
            options.device = f"cuda:{settings.get('device_id', 0)}" if provider == CUDA else "cpu"
            options.allow_tf32 = str(settings.get("use_tf32", 0)) in ("1", "True")
            try:
                if isinstance(self._source, bytes):
                    self._model = _core.Model.load_from_memory(self._source, options)
                else:
                    self._model = _core.Model.load(Path(self._source), options)
            except _core.DeviceUnavailable as error:
                warnings.warn(f"{provider} is skipped: {error}", stacklevel=3)
            else:
                self._provider = provider
                return

    def _note_process(self) -> None:
        global _threads_owner
        self._process = os.getpid()
        if self._model.threads() > 1:
            _threads_owner = self._process
        elif self._options.intra_op_num_threads != 1 and _threads_owner not in (None, os.getpid()):
            warnings.warn("minirt uses one thread after a fork; spawn keeps them all", stacklevel=3)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source, self._options, self._providers)

    def get_inputs(self) -> list[NodeArg]:
        """Describe the inputs that must be fed."""
        return [describe(info) for info in self._model.inputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Describe the inputs that have a default."""
        return [describe(info) for info in self._model.overridable_inputs()]

    def get_outputs(self) -> list[NodeArg]:
        """Describe the outputs."""
        return [describe(info, self._labels.get(name)) for name, info in self._outputs.items()]

    def get_modelmeta(self) -> ModelMetadata:
        """Return the model's metadata."""
        about = self._model.description()
        return ModelMetadata(
            producer_name=about.producer_name,
            graph_name=about.graph_name,
            domain=about.domain,
            description=about.doc_string,
            graph_description=about.graph_doc_string,
            version=about.version,
            custom_metadata_map=self._model.metadata(),
        )

    def get_providers(self) -> list[str]:
        """Name the providers in use."""
        return [CUDA, CPU] if self._provider == CUDA else [CPU]

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        """Return the options that were given for each provider in use."""
        return {name: dict(dict(self._providers).get(name, {})) for name in self.get_providers()}

    def get_session_options(self) -> SessionOptions:
        """Return the options that the model was loaded with."""
        return copy.deepcopy(self._options)

    def _run(
        self,
        input_feed: Mapping[str, Any],
        names: list[str],
        buffers: list[_core.Tensor],
        run_options: RunOptions | None,
    ) -> list[_core.Tensor]:
        if self._process != os.getpid():
            self._note_process()
        inputs = []
        for name, value in input_feed.items():
            if name not in self._inputs:
                known = ", ".join(self._inputs)
                message = f"the model has no input '{name}'; its inputs are: {known}"
                raise _core.InvalidArgument(message)
            convert = OrtValue._as_input if isinstance(value, OrtValue) else to_tensor
            inputs.append((name, convert(value, self._inputs[name])))
        cancellation = run_options._cancellation if run_options else None
        return self._model.run(inputs, names, buffers, cancellation, ctrl_c_would_raise())

    def io_binding(self) -> IOBinding:
        """Return an empty binding, for run_with_iobinding."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Compute the bound outputs. Those that are bound to values are written into them."""
        names = list(iobinding._outputs)
        if not names:
            raise _core.InvalidArgument("no output is bound")
        iobinding._receive(self._run(iobinding._inputs, names, iobinding._buffers(), run_options))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Compute the named outputs, or all of them, without holding the GIL."""
        names = list(output_names or self._outputs)
        tensors = self._run(input_feed, names, [], run_options)
        results = [from_tensor(tensor) for tensor in tensors]
        for index, name in enumerate(names):
            if labels := self._labels.get(name):
                rows = results[index].reshape(-1, len(labels)).tolist()
                results[index] = [dict(zip(labels, row, strict=True)) for row in rows]
        return results
