"""Time one operator in minirt and its peers: one process, the same arrays, alternating rounds."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from bench import native
from bench.harness import Settings
from bench.native import Array
from bench.operator_cases import Work
from bench.peers import onnxruntime_session

Runner = Callable[[int], None]
"""Does the work a number of times."""

MINIRT, ONNX_RUNTIME, PYTORCH, NUMPY = "minirt", "ONNX Runtime", "PyTorch", "NumPy"


@dataclass(frozen=True)
class Result:
    """Medians over the rounds."""

    name: str
    seconds: dict[str, float]
    bytes_moved: int
    bandwidth: float
    """The probe's bytes per second in the same rounds, or NaN if there was none."""

    def speedup(self, peer: str) -> float:
        """Return a peer's time divided by minirt's."""
        return self.seconds[peer] / self.seconds[MINIRT]

    def share(self, contender: str = MINIRT) -> float:
        """Return the share of the bandwidth that a contender reaches."""
        return self.bytes_moved / self.seconds[contender] / self.bandwidth


def repeating(run: Callable[..., object], *arguments: object) -> Runner:
    """Make a runner of a function."""

    def run_times(times: int) -> None:
        for _ in range(times):
            run(*arguments)

    return run_times


def onnxruntime_runner(model: bytes, x: Array, y: Array, threads: int) -> Runner:
    """Bind both arrays once."""
    session = onnxruntime_session(model, threads)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    return repeating(session.run_with_iobinding, binding)


def checked_minirt(work: Work, x: Array, settings: Settings) -> tuple[Runner, Array]:
    """Return a runner and its output, or stop if that is wrong."""
    expected = work.expected(x)
    y = native.aligned_zeros(expected.shape, expected.dtype)
    session = native.Session(work.model(y), x, y, settings)
    if not np.array_equal(y, expected):
        only_moves = work.name.startswith(("Transpose", "Slice", "Expand"))
        tolerance = 2e-3 if y.dtype == np.float16 else 2e-5
        if only_moves or y.dtype.kind != "f" or not np.allclose(y, expected, tolerance, 1e-6):
            sys.exit(f"minirt's result is wrong for {work.name}")
    return session.run, y


def wait_until_idle() -> None:
    """Let the last contender's threads stop spinning, which would take a core from the next."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def time_once(run: Runner, seconds: float) -> float:
    """Return the median time of a run. The shortest are timed in batches."""
    wait_until_idle()
    batch = 1
    times: list[float] = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        run(batch)
        taken = time.perf_counter() - start
        if taken < 2e-4:
            batch *= 2
        else:
            times.append(taken / batch)
    return statistics.median(times)


def take_turns(measures: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Return the median of each measure."""
    taken: dict[str, list[float]] = {name: [] for name in measures}
    order = list(measures)
    for _ in range(rounds):
        for name in order:
            taken[name].append(measures[name]())
        order.reverse()
    return {name: statistics.median(values) for name, values in taken.items()}


def measure(
    work: Work, peers: list[str], settings: Settings, probe: Callable[[], float] | None = None
) -> Result:
    """Check minirt's result, and time it beside those of the peers that can do the work."""
    print(f"Timing {work.name}", file=sys.stderr)
    x = work.make_input()
    minirt, y = checked_minirt(work, x, settings)
    runners = {MINIRT: minirt}
    if ONNX_RUNTIME in peers:
        runners[ONNX_RUNTIME] = onnxruntime_runner(work.model(y), x, y, settings.threads)
    if PYTORCH in peers and work.pytorch:
        torch.set_num_threads(settings.threads)
        runners[PYTORCH] = repeating(work.pytorch, torch.from_numpy(x), torch.from_numpy(y))
    if NUMPY in peers and work.numpy:
        runners[NUMPY] = repeating(work.numpy, x, y)

    def timer(run: Runner) -> Callable[[], float]:
        return lambda: time_once(run, settings.seconds)

    def probe_when_idle() -> Any:
        wait_until_idle()
        return probe() if probe else float("nan")

    measures = {"bandwidth": probe_when_idle} | {name: timer(run) for name, run in runners.items()}
    seconds = take_turns(measures, settings.rounds)
    bandwidth = seconds.pop("bandwidth")
    return Result(work.name, seconds, x.nbytes + y.nbytes, bandwidth)
