"""Time default exports of scikit-learn, LightGBM and XGBoost from Python, beside ONNX Runtime."""

from __future__ import annotations

import importlib
import multiprocessing
import pickle
import re
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from bench import harness
from bench.classical_cases import CASES, ROWS
from bench.harness import Case, Figures, Settings
from bench.peers import memory_mb, time_runs

FIGURES = {"row_us": "1 row, µs", "rows_ms": f"{ROWS:,} rows, ms", "load_ms": "Load, ms"}


def obtain(name: str, folder: Path) -> Case:
    """Train and export a case, unless the folder has it."""
    stem = folder / re.sub(r"\W+", "-", name.lower())
    case = Case(name, stem.with_suffix(".onnx"), stem.with_suffix(".pickle"))
    if not case.inputs.exists():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model, feed = CASES[name]()
        case.model.write_bytes(model.SerializeToString())
        case.inputs.write_bytes(pickle.dumps(feed))
    return case


def measure(module: str, case: Case, settings: Settings) -> tuple[Figures, list[Any]]:
    """In a new process: return a runtime's figures, and its outputs as arrays."""
    sys.path.insert(0, str(settings.minirt.parent.parent / "python"))
    runtime = importlib.import_module(module)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = settings.threads
    options.log_severity_level = 3
    feed = pickle.loads(case.inputs.read_bytes())
    memory_before = memory_mb("VmRSS")
    start = time.perf_counter()
    session = runtime.InferenceSession(case.model, options, providers=["CPUExecutionProvider"])
    figures = {"load_ms": (time.perf_counter() - start) * 1e3}
    figures["peak_mb"] = memory_mb("VmHWM") - memory_before

    # The rows differ, since a processor would learn the branches that one of them takes.
    rows = [{name: x[row : row + 1] for name, x in feed.items()} for row in range(0, ROWS, 100)]

    def run_each() -> None:
        for row in rows:
            session.run(None, row)

    figures["row_us"] = time_runs(run_each, settings.seconds)["median_ms"] * 1e3 / len(rows)
    figures["rows_ms"] = time_runs(lambda: session.run(None, feed), settings.seconds)["median_ms"]
    outputs = [
        np.array([list(row.values()) for row in output]) if isinstance(output, list) else output
        for output in session.run(None, feed)
    ]
    return figures, outputs


def compare(case: Case, settings: Settings) -> tuple[Figures, Figures]:
    """Return minirt's figures and ONNX Runtime's, having checked that their outputs agree."""
    outputs = {}

    def contender(module: str) -> harness.Contender:
        def measure_apart(case: Case, settings: Settings) -> Figures:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                figures, outputs[module] = process.submit(measure, module, case, settings).result()
            return figures

        return measure_apart

    contenders = {module: contender(module) for module in ("minirt", "onnxruntime")}
    ours, theirs = harness.measure(case, contenders, settings).values()
    for found, expected in zip(outputs["minirt"], outputs["onnxruntime"], strict=True):
        # Rounding settles a tie between classes, which a forest has in a few rows of a hundred.
        least = 0.999 if expected.dtype.kind == "f" else 0.95
        if found.shape != expected.shape or np.isclose(found, expected, 1e-3, 1e-4).mean() < least:
            sys.exit(f"{case.name}: minirt's outputs differ from ONNX Runtime's")
    return ours, theirs


def main() -> None:
    """Run the command."""
    parser = harness.make_parser(__doc__, seconds=0.3)
    parser.add_argument("words", nargs="*", help="only the cases whose names have one of these")
    parser.add_argument("--folder", type=Path, help="keeps the trained models between runs")
    args = parser.parse_args()
    settings = harness.settings_from(args)
    names = [name for name in CASES if any(word in name for word in args.words or [""])]
    if not names:
        parser.error("no case has such a name")

    with tempfile.TemporaryDirectory() as scratch:
        folder = args.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        results = {name: compare(obtain(name, folder), settings) for name in names}
    rows, ratios = [], []
    for name, (ours, theirs) in results.items():
        ratios.append({key: theirs[key] / ours[key] for key in FIGURES})
        cells = [
            text for key in FIGURES for text in (f"{ours[key]:.3g}", f"{ratios[-1][key]:.2f}x")
        ]
        rows.append([name, *cells, f"{ours['peak_mb']:.0f}", f"{theirs['peak_mb']:.0f}"])
    means = [statistics.geometric_mean(ratio[key] for ratio in ratios) for key in FIGURES]
    rows.append(["Geometric mean", *(text for x in means for text in ("", f"{x:.2f}x")), "", ""])
    titles = [*FIGURES.values(), "Peak of loading, MiB"]
    print(harness.describe_machine(settings))
    print(harness.markdown_table(["Model", *(x for t in titles for x in (t, "ORT"))], rows))


if __name__ == "__main__":
    main()
