"""Time whole models beside ONNX Runtime and OpenVINO, after checking minirt's outputs."""

from __future__ import annotations

import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from bench import harness
from bench.harness import Case, Figures
from bench.peers import PEERS, onnxruntime_outputs, onnxruntime_session
from bench.workloads import workload
from models import fetch, samples
from models.samples import Feed

Results = dict[str, dict[str, Figures]]
"""By case, and then by contender."""


def first_sample(model: str, batch: int = 1) -> Feed:
    """Return a model's first sample, repeated to fill a batch."""
    return {name: array.repeat(batch, 0) for name, array in samples.SAMPLES[model]()[0].items()}


def tokens(model: str, length: int, batch: int = 1) -> Feed:
    """Return the start of a text model's longest sample, repeated to fill a batch."""
    longest = samples.SAMPLES[model]()[-1]
    return {name: array[:, :length].repeat(batch, 0) for name, array in longest.items()}


def audio_frame(_: str) -> Feed:
    """Return a frame of quiet noise for Silero VAD."""
    noise = np.random.default_rng(0).standard_normal((1, 576), np.float32) / 100
    return {"input": noise, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}


# Each case is a model that fetch.py knows, and a function from that name to its inputs.
CASES: dict[str, tuple[str, Callable[[str], Feed]]] = {
    "minilm": ("minilm", partial(tokens, length=128)),
    "distilgpt2": ("distilgpt2", partial(tokens, length=128)),
    "resnet50": ("resnet50", first_sample),
    "mobilenetv3": ("mobilenetv3-seeded", first_sample),
    "vit": ("vit", first_sample),
    "whisper-encoder": ("whisper-encoder", first_sample),
}
# These run only when they are named.
EXTRA_CASES: dict[str, tuple[str, Callable[[str], Feed]]] = {
    "minilm-batch32": ("minilm", partial(tokens, length=128, batch=32)),
    "resnet50-batch8": ("resnet50", partial(first_sample, batch=8)),
    "minilm-torchscript": ("minilm-torchscript", partial(tokens, length=128)),
    "minilm-dynamo": ("minilm-dynamo", partial(tokens, length=128)),
    "resnet50-dynamo": ("resnet50-dynamo", first_sample),
    "distilgpt2-past128": ("distilgpt2-cached", lambda _: samples.decoding_step(past=128)),
    "distilgpt2-past1000": ("distilgpt2-cached", lambda _: samples.decoding_step(past=1000)),
    "silero-vad": ("silero-vad", audio_frame),
    "piper": ("piper", first_sample),
}
# A rounding that falls the other way changes these by more than the check allows, so they are
# compared in tests/real_models instead.
QUANTIZED_CASES: dict[str, tuple[str, Callable[[str], Feed]]] = {
    "minilm-int8": ("minilm-quantized", lambda _: tokens("minilm", 128)),
    "minilm-4-bit": ("minilm-4-bit", lambda _: tokens("minilm", 128)),
    "resnet50-int8": ("resnet50-qdq", lambda _: first_sample("resnet50")),
    "mobilenetv3-int8": ("mobilenetv3-qdq", lambda _: first_sample("mobilenetv3-seeded")),
}
ALL_CASES = CASES | EXTRA_CASES | QUANTIZED_CASES


def prepare(name: str, folder: Path, settings: harness.Settings) -> Case:
    """Write a case's inputs, and check minirt against ONNX Runtime on them."""
    model, make_feed = ALL_CASES[name]
    case = Case(name, fetch.obtain(model).absolute(), folder / f"{name}.npz")
    feed = make_feed(model)
    np.savez(case.inputs, **feed)  # type: ignore[arg-type]
    if name not in QUANTIZED_CASES:
        harness.check(case, settings, onnxruntime_outputs(onnxruntime_session(case.model), feed))
    return case


def table(results: Results, key: str, peers: list[str]) -> str:
    """Show one figure, and each peer's divided by minirt's."""
    ratios = {
        name: [figures[peer][key] / figures["minirt"][key] for peer in peers]
        for name, figures in results.items()
    }
    rows = [
        [name, *(f"{taken[key]:.4g}" for taken in figures.values())]
        for name, figures in results.items()
    ]
    rows.append(["geometric mean", *[""] * (1 + len(peers))])
    means = [statistics.geometric_mean(column) for column in zip(*ratios.values(), strict=True)]
    for row, values in zip(rows, [*ratios.values(), means], strict=True):
        row += [f"{ratio:.2f}x" for ratio in values]
    header = [key, "minirt", *peers, *(f"{peer} / minirt" for peer in peers)]
    return harness.markdown_table(header, rows)


def share_of_peak(results: Results, peak: float) -> str:
    """Show the operations of minirt's plan per second, against the processor's peak."""
    rows = []
    for name, figures in results.items():
        work = figures["minirt"]["gflop"]
        rate = work / figures["minirt"]["median_ms"] * 1e3
        rows.append([name, f"{work:.2f}", f"{rate:.0f}", f"{rate / peak:.0%}"])
    return harness.markdown_table(["minirt", "GFLOP", "GFLOP/s", f"of {peak:.0f} GFLOP/s"], rows)


def count_gigaflop(case: Case, settings: harness.Settings) -> float:
    """Add up a profile's operations. A convolution counts as if it were done directly."""
    command = [settings.minirt, "bench", case.model, "--input", case.inputs, "--runs", 1]
    steps = harness.run_json([*command, "--profile", "--json"])["profile"]
    return float(sum(step["gflop_per_s"] * step["ms"] for step in steps) / 1e3)


def draw_chart(results: Results, peers: list[str], path: Path) -> None:
    """Draw each peer's time divided by minirt's."""
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "minirt"})
    figure, axes = plt.subplots(figsize=(7, 1 + 0.5 * len(results)), layout="constrained")
    height = 0.8 / len(peers)
    for index, peer in enumerate(peers):
        ratios = [x[peer]["median_ms"] / x["minirt"]["median_ms"] for x in results.values()]
        bars = axes.barh(np.arange(len(results)) + index * height, ratios, height, label=peer)
        axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(np.arange(len(results)) + (0.8 - height) / 2, list(results))
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set_xlabel("The peer's time divided by minirt's; beyond the line, minirt is faster")
    figure.legend(loc="outside upper center", ncols=len(peers), frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    """Run the command."""
    parser = harness.make_parser(__doc__, seconds=2)
    parser.add_argument("--cases", nargs="+", choices=ALL_CASES, default=list(CASES))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--chart", type=Path, help="an .svg file for the ratios of the times")
    parser.add_argument(
        "--bfloat16", action="store_true", help="allow minirt that, and give OpenVINO its default"
    )
    args = parser.parse_args()
    settings = replace(harness.settings_from(args), bfloat16=args.bfloat16)
    contenders = {"minirt": harness.minirt} | {name: harness.peer(name) for name in args.peers}

    results: Results = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in args.cases:
            print(f"Timing {name}", file=sys.stderr)
            case = prepare(name, Path(folder), settings)
            results[name] = harness.measure(case, contenders, settings)
            results[name]["minirt"]["gflop"] = count_gigaflop(case, settings)

    print(harness.describe_machine(settings))
    print(", ".join(f"{name} {version(name)}" for name in args.peers))
    print("A ratio above 1 is in minirt's favour.")
    for key in ("median_ms", "load_ms", "peak_rss_mb"):
        print(f"\n{table(results, key, args.peers)}")
    print(f"\n{share_of_peak(results, workload(settings, 'peak'))}")
    if args.chart:
        draw_chart(results, args.peers, args.chart)


if __name__ == "__main__":
    main()
