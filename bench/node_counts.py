"""Count the nodes that each optimizer leaves, after checking minirt's file in ONNX Runtime."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx

from bench import harness
from bench.peers import onnxruntime_outputs, onnxruntime_session
from models import fetch, samples

TRANSFORMERS = ["minilm-torchscript", "distilgpt2", "vit"]


def count_nodes(model: onnx.ModelProto) -> int:
    """Count all nodes but Constants, which are only another way to store a weight."""
    return sum(node.op_type != "Constant" for node in model.graph.node)


def count_in_file(path: Path) -> int:
    """Count the nodes of a saved model."""
    return count_nodes(onnx.load(path))


def by_onnxruntime(model: Path, target: Path) -> int:
    """Apply the basic level, which is the one that leaves standard ONNX."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return count_in_file(target)


def by_onnxsim(model: Path, _target: Path) -> int:
    """Apply onnxsim."""
    import onnxsim

    return count_nodes(onnxsim.simplify(onnx.load(model))[0])


def by_onnxslim(model: Path, _target: Path) -> int:
    """Apply onnxslim."""
    import onnxslim

    return count_nodes(onnxslim.slim(onnx.load(model)))


def by_minirt(model: Path, target: Path) -> int:
    """Apply `minirt optimize`, and stop unless the result is valid and computes the same."""
    harness.run_json([harness.MINIRT, "optimize", model, "-o", target, "--json"])
    onnx.checker.check_model(target)
    original, optimized = onnxruntime_session(model), onnxruntime_session(target)
    for feed in samples.SAMPLES[model.stem]():
        found = onnxruntime_outputs(optimized, feed)
        for name, expected in onnxruntime_outputs(original, feed).items():
            tolerance = 1e-4 * np.abs(expected).max()
            np.testing.assert_allclose(found[name], expected, rtol=0, atol=tolerance, strict=True)
    return count_in_file(target)


OPTIMIZERS: dict[str, Callable[[Path, Path], int]] = {
    "onnxruntime": by_onnxruntime,
    "onnxsim": by_onnxsim,
    "onnxslim": by_onnxslim,
    "minirt": by_minirt,
}


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    default = [*TRANSFORMERS, "resnet50"]
    parser.add_argument("--models", nargs="+", choices=samples.SAMPLES, default=default)
    rows, ratios = [], {}
    for name in parser.parse_args().models:
        print(f"Optimizing {name}", file=sys.stderr)
        model = fetch.obtain(name).absolute()
        with tempfile.TemporaryDirectory() as folder:
            target = Path(folder) / "optimized.onnx"
            counts = {key: optimize(model, target) for key, optimize in OPTIMIZERS.items()}
        ratios[name] = counts["minirt"] / counts["onnxruntime"]
        numbers = [count_in_file(model), *counts.values()]
        rows.append([name, *map(str, numbers), f"{ratios[name]:.2f}"])

    print(", ".join(f"{name} {version(name)}" for name in OPTIMIZERS if name != "minirt"))
    print(harness.markdown_table(["model", "exported", *OPTIMIZERS, "minirt / onnxruntime"], rows))
    if set(TRANSFORMERS) <= set(ratios):
        mean = statistics.geometric_mean(ratios[name] for name in TRANSFORMERS)
        print(f"Geometric mean of the ratio over the transformers: {mean:.2f}")


if __name__ == "__main__":
    main()
