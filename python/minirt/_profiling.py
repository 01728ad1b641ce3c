"""A record of a session's runs, in the format of ONNX Runtime's profiles: Chrome's trace events."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from ._core import StepProfile

# Later ones are dropped, so that a server which never ends its profile does not run out of memory.
MOST_EVENTS = 1_000_000


class Profile:
    """Collects events from its making until `write`."""

    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._origin = time.perf_counter()
        self._process = os.getpid()
        self._stem = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
        self._path = Path(f"{self._stem}.json").absolute()
        self._events: list[tuple[str, str, float, float, int, dict[str, str]]] = []

    def add_phase(self, name: str, start: float) -> None:
        """Record what this thread has done since `start`, a reading of time.perf_counter."""
        if len(self._events) < MOST_EVENTS:
            duration = time.perf_counter() - start
            self._events.append(("Session", name, start, duration, threading.get_native_id(), {}))

    def time_run(self, provider: str, run: Callable[[list[StepProfile]], list[Any]]) -> list[Any]:
        """Record a run, which appends its steps to the list that it is given."""
        steps: list[StepProfile] = []
        start = time.perf_counter()
        results = run(steps)
        self.add_phase("model_run", start)
        for step in steps[: max(0, MOST_EVENTS - len(self._events))]:
            name = f"{step.nodes[0] if step.nodes else step.op}_kernel_time"
            about = {"op_name": step.op, "provider": provider, "kernel": step.kernel}
            about["nodes"] = ",".join(step.nodes)
            thread = step.thread or threading.get_native_id()
            self._events.append(("Node", name, start + step.start, step.duration, thread, about))
        return results

    def write(self) -> str:
        """Write the events, and return the file's name. The child of a fork has its own file."""
        suffix = "" if os.getpid() == self._process else f"_{os.getpid()}"
        path = self._path.with_stem(self._path.stem + suffix)
        events = [
            {"cat": category, "name": name, "ph": "X", "pid": os.getpid(), "tid": thread}
            | {
                "ts": round((start - self._origin) * 1e6),
                "dur": round(duration * 1e6),
                "args": args,
            }
            for category, name, start, duration, thread, args in self._events
        ]
        path.write_text("[\n" + ",\n".join(map(json.dumps, events)) + "\n]\n")
        name = f"{self._stem}{suffix}.json"
        return name if Path(name).absolute() == path else str(path)
