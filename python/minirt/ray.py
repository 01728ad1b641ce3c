"""Batch inference on Ray Data. It needs the extra: `pip install ".[ray]"`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import ray

from . import InferenceSession, InvalidArgument, SessionOptions


def assigned_threads() -> int:
    """Count the whole CPUs that Ray gave this worker, or return 0 outside any: all there are."""
    if not ray.is_initialized() or ray.get_runtime_context().get_actor_id() is None:
        return 0
    return max(1, int(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))


class Predictor:
    """A callable for `Dataset.map_batches`, which makes one for each worker.

    Columns feed the inputs of the same names, and the outputs become columns beside them.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes | ray.ObjectRef[bytes],
        outputs: Sequence[str] | None = None,
    ) -> None:
        """Load a model from a path that every worker can read, or from `ray.put(its_bytes)`."""
        options = SessionOptions(intra_op_num_threads=assigned_threads())
        source = ray.get(model) if isinstance(model, ray.ObjectRef) else model
        self.session = InferenceSession(source, options)
        feedable = [*self.session.get_inputs(), *self.session.get_overridable_initializers()]
        self.inputs = [value.name for value in feedable]
        self.outputs = list(outputs or (value.name for value in self.session.get_outputs()))

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Return the batch with the outputs added, each of which must have a row for each row."""
        feed = {name: batch[name] for name in self.inputs if name in batch}
        results = dict(zip(self.outputs, self.session.run(self.outputs, feed), strict=True))
        rows = len(next(iter(batch.values())))
        for name, result in results.items():
            if getattr(result, "ndim", 1) == 0 or len(result) != rows:
                raise InvalidArgument(
                    f"the output '{name}' is not one row for each of the batch's {rows}; "
                    "list those that are in `outputs`"
                )
        return {**batch, **results}
