"""Measure another runtime as `minirt bench --json` measures minirt, in a process of its own."""

from __future__ import annotations

import argparse
import importlib
import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.harness import Figures

Feed = dict[str, NDArray[Any]]
Run = Callable[[], object]


def onnxruntime_session(model: Path | bytes, threads: int = 0) -> Any:
    """Load a model in ONNX Runtime, with all of its optimizations."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnxruntime_outputs(session: Any, feed: Feed) -> Feed:
    """Run a session, and return its outputs by name."""
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, feed), strict=True))


class OnnxRuntime:
    """ONNX Runtime, through the call that gives new outputs each time, as `Model::run` does."""

    def __init__(self, model: Path, threads: int) -> None:
        self.session = onnxruntime_session(model, threads)

    def first_run(self, feed: Feed) -> Run:
        """Run once, and return a function that runs again."""
        self.session.run(None, feed)
        return lambda: self.session.run(None, feed)


class OpenVino:
    """OpenVINO, tuned for latency and kept to float32, as it otherwise may pick bfloat16."""

    def __init__(self, model: Path, threads: int, *, keeps_float32: bool = True) -> None:
        import openvino

        config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        if keeps_float32:
            config["INFERENCE_PRECISION_HINT"] = "f32"
        self.request = openvino.Core().compile_model(model, "CPU", config).create_infer_request()

    def first_run(self, feed: Feed) -> Run:
        """Run once, and return a function that runs again into the same outputs."""
        self.request.infer(feed, share_inputs=True, share_outputs=True)
        return lambda: self.request.infer(share_outputs=True)


# By the name of their Python module.
PEERS: dict[str, type[OnnxRuntime | OpenVino]] = {"onnxruntime": OnnxRuntime, "openvino": OpenVino}


def memory_mb(field: str) -> float:
    """Return VmRSS or VmHWM."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def time_runs(run: Run, seconds: float) -> Figures:
    """Warm up for a tenth of the time and then time runs, the shortest ones in batches."""

    def sample(count: int, duration: float) -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + duration
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            for _ in range(count):
                run()
            times.append((time.perf_counter() - start) / count)
        return times

    batch = int(np.ceil(20e-6 / min(sample(1, seconds / 10))))
    figures = np.percentile(sample(batch, seconds), [0, 50, 90, 99], method="inverted_cdf") * 1e3
    return dict(zip(["min_ms", "median_ms", "p90_ms", "p99_ms"], figures.tolist(), strict=True))


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("model", type=Path)
    parser.add_argument("--input", type=Path, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--bfloat16", action="store_true", help="let OpenVINO choose its precision")
    args = parser.parse_args()

    # Python and the peer's own libraries count towards neither its load time nor its memory.
    importlib.import_module(args.peer)
    memory_before = memory_mb("VmRSS")
    feed = dict(np.load(args.input))
    start = time.perf_counter()
    runtime: OnnxRuntime | OpenVino
    if args.peer == "openvino":
        runtime = OpenVino(args.model, args.threads, keeps_float32=not args.bfloat16)
    else:
        runtime = PEERS[args.peer](args.model, args.threads)
    loaded = time.perf_counter()
    run = runtime.first_run(feed)
    ran = time.perf_counter()

    figures = time_runs(run, args.seconds)
    figures["load_ms"] = (loaded - start) * 1e3
    figures["first_run_ms"] = (ran - loaded) * 1e3
    figures["peak_rss_mb"] = memory_mb("VmHWM") - memory_before
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
