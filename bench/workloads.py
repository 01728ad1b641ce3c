"""Time MiniLM beside ONNX Runtime on a stream of lengths, and with several callers at once."""

from __future__ import annotations

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

from bench import harness
from bench.harness import Case, Contender, Figures, Settings
from bench.peers import onnxruntime_session
from models import fetch, samples
from models.samples import Feed


def workload(settings: Settings, mode: str, *arguments: object) -> float:
    """Run workload.cpp, which was built with the command."""
    program = settings.minirt.with_name("minirt_bench_workload")
    return float(harness.run_json([program, mode, settings.threads, *arguments]))


def minirt(feeds: list[Feed], callers: int) -> Contender:
    """Return the contender that has each caller run minirt once on each feed."""

    def measure(case: Case, settings: Settings) -> Figures:
        for index, feed in enumerate(feeds):
            (case.inputs / str(index)).mkdir(parents=True, exist_ok=True)
            for name, array in feed.items():
                tensor = onnx.numpy_helper.from_array(array, name)
                onnx.save_tensor(tensor, case.inputs / str(index) / f"{name}.pb")
        return {"ms": workload(settings, "run", callers, case.model, case.inputs)}

    return measure


def time_onnxruntime(model: Path, threads: int, feeds: list[Feed], callers: int) -> float:
    """Do what workload.cpp does. A run releases Python's lock."""
    session = onnxruntime_session(model, threads)

    def run_all(some: list[Feed]) -> None:
        for feed in some:
            session.run(None, feed)

    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(run_all, [feeds[:1]] * callers))
        start = time.perf_counter()
        list(pool.map(run_all, [feeds] * callers))
        return (time.perf_counter() - start) * 1e3 / (callers * len(feeds))


def onnxruntime(feeds: list[Feed], callers: int) -> Contender:
    """Return the same for ONNX Runtime, in a process of its own."""

    def measure(case: Case, settings: Settings) -> Figures:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            task = process.submit(time_onnxruntime, case.model, settings.threads, feeds, callers)
            return {"ms": task.result()}

    return measure


def main() -> None:
    """Run the command."""
    parser = harness.make_parser(__doc__, seconds=1)
    settings = harness.settings_from(parser.parse_args())
    text = samples.SAMPLES["minilm"]()[-1]

    def tokens(length: int) -> Feed:
        return {name: np.resize(array, (1, length)) for name, array in text.items()}

    # About the time asked for, on two cores. Most lengths come only once.
    runs = max(4, round(50 * settings.seconds))
    lengths = np.random.default_rng(0).integers(4, 257, runs)
    workloads = {
        "lengths from 4 to 256": ([tokens(length) for length in lengths], 1),
        "four callers, 128 tokens": ([tokens(128)] * (runs // 4), 4),
    }
    rows = []
    for name, (feeds, callers) in workloads.items():
        contenders = {"minirt": minirt(feeds, callers), "onnxruntime": onnxruntime(feeds, callers)}
        with tempfile.TemporaryDirectory() as folder:
            case = Case(name, fetch.obtain("minilm").absolute(), Path(folder))
            ours, theirs = (x["ms"] for x in harness.measure(case, contenders, settings).values())
        rows.append([name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}x"])
    print(harness.describe_machine(settings))
    header = ["ms per run of MiniLM", "minirt", "onnxruntime", "onnxruntime / minirt"]
    print(harness.markdown_table(header, rows))


if __name__ == "__main__":
    main()
