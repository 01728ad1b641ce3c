"""Time a stream of lengths, several callers at once and a growing cache, beside ONNX Runtime."""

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


def minirt(feeds: list[Feed], mode: str, count: int) -> Contender:
    """Return the contender that runs minirt on the feeds, as workload.cpp describes."""

    def measure(case: Case, settings: Settings) -> Figures:
        for index, feed in enumerate(feeds):
            (case.inputs / str(index)).mkdir(parents=True, exist_ok=True)
            for name, array in feed.items():
                tensor = onnx.numpy_helper.from_array(array, name)
                onnx.save_tensor(tensor, case.inputs / str(index) / f"{name}.pb")
        return {"ms": workload(settings, mode, count, case.model, case.inputs)}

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
    stream = [tokens(length) for length in lengths]
    same = [tokens(128)] * (runs // 4)
    token = samples.decoding_step(past=1000)
    workloads = [
        (
            "MiniLM, lengths from 4 to 256",
            "minilm",
            minirt(stream, "run", 1),
            onnxruntime(stream, 1),
        ),
        ("MiniLM, four callers", "minilm", minirt(same, "run", 4), onnxruntime(same, 4)),
        (
            "distilgpt2, a token after 1,000, in place",
            "distilgpt2-cached",
            minirt([token], "cached", runs),
            onnxruntime([token] * runs, 1),
        ),
    ]
    rows = []
    for name, model, own, peer in workloads:
        contenders = {"minirt": own, "onnxruntime": peer}
        with tempfile.TemporaryDirectory() as folder:
            case = Case(name, fetch.obtain(model).absolute(), Path(folder))
            ours, theirs = (x["ms"] for x in harness.measure(case, contenders, settings).values())
        rows.append([name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}x"])
    print(harness.describe_machine(settings))
    header = ["ms per run", "minirt", "onnxruntime", "onnxruntime / minirt"]
    print(harness.markdown_table(header, rows))


if __name__ == "__main__":
    main()
