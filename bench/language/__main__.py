"""Time SmolLM2-135M beside ONNX Runtime, onnxruntime-genai and llama.cpp, and Whisper's decoder.

The first run builds llama.cpp for this processor, which takes some minutes.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bench import harness
from bench.harness import Case, Contender, Figures, Settings
from bench.language import llama_cpp_peer
from bench.language.loops import WHISPER_FRAMES
from bench.native import Bandwidth
from models import fetch

SHORT, LONG, PROMPT = 128, 1500, 512
LENGTHS = (SHORT, LONG)
# A cache grows by up to this many tokens while it is timed.
TOKENS = 32
TABLES = ["4-bit", "exact", "loop", "last-row", "float32", "float16", "whisper"]
Table = dict[str, Figures]


def in_place(lengths: tuple[int, ...] = LENGTHS) -> Contender:
    """Return minirt as `minirt bench --decode` measures it."""

    def measure(case: Case, settings: Settings) -> Figures:
        def bench(length: int) -> Any:
            timing = ["--threads", settings.threads, "--runs", TOKENS]
            command = [settings.minirt, "bench", case.model, "--decode", length]
            return harness.run_json([*command, *timing, "--json"])

        figures = {f"after {length}": bench(length)["decode_tokens_per_s"] for length in lengths}
        figures["prompt"] = bench(PROMPT)["prefill_tokens_per_s"]
        return figures

    return measure


def loop(runtime: str, *options: object, lengths: tuple[int, ...] = LENGTHS) -> Contender:
    """Return one of the runtimes of bench/language/loops.py, in a process of its own."""

    def measure(case: Case, settings: Settings) -> Figures:
        command = [sys.executable, "-m", "bench.language.loops", runtime, case.model, *options]
        sizes = ["--threads", settings.threads, "--tokens", TOKENS, "--lengths", *lengths]
        return dict(harness.run_json([*command, *sizes, "--build", settings.minirt.parents[1]]))

    return measure


def token_bytes(path: Path) -> Callable[[int], float]:
    """Return what a token must read after a length: the file's matrices, and the caches."""
    graph = onnx.load(path).graph
    branches = [x.g for node in graph.node for x in node.attribute if x.name == "then_branch"]
    nodes = [node for part in (graph, *branches) for node in part.node]
    read = {
        x for node in nodes if node.op_type.startswith(("MatMul", "Transpose")) for x in node.input
    }
    fixed = sum(len(x.raw_data) for x in graph.initializer if x.name in read)
    growing = 0
    for past in (x for x in graph.input if x.name.startswith("past")):
        tensor = past.type.tensor_type
        element = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize
        position = tensor.shape.dim[1].dim_value * llama_cpp_peer.HEAD_SIZE * element
        if "encoder" in past.name:
            fixed += WHISPER_FRAMES[1] * position
        else:
            growing += position
    return lambda length: fixed + (length + TOKENS / 2) * growing


def limit(
    path: Path, bandwidth: Bandwidth, lengths: tuple[int, ...] = LENGTHS
) -> dict[str, Contender]:
    """Return the row of the tokens a second that reading those bytes once would allow."""
    bytes_after = token_bytes(path)

    def measure(_: Case, __: Settings) -> Figures:
        speed = statistics.median(bandwidth.read() for _ in range(5))
        return {f"after {length}": speed / bytes_after(length) for length in lengths}

    return {"The bandwidth's limit": measure}


def variant(path: Path, folder: Path, *, exact: bool = False, last_row: bool = False) -> Path:
    """Write the model with an accuracy_level of 0, or with only the last row's logits."""
    model = onnx.load(path)
    for attribute in (x for node in model.graph.node for x in node.attribute):
        if exact and attribute.name == "accuracy_level":
            attribute.i = 0
    if last_row:
        head = model.graph.node.pop()
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1]), "last"))
        cut = onnx.helper.make_node("Gather", [head.input[0], "last"], ["last_row"], axis=1)
        head.input[0] = "last_row"
        model.graph.node.extend([cut, head])
        model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 1
    onnx.save(model, result := folder / f"{exact}-{last_row}.onnx")
    return result


def line_up(name: str, folder: Path, bandwidth: Bandwidth) -> tuple[Path, dict[str, Contender]]:
    """Return a table's model and its contenders."""
    usual = {"ONNX Runtime": loop("onnxruntime", "--prompt", PROMPT)}
    if name == "whisper":
        path, early = fetch.obtain("whisper-decoder"), (16,)
        loops = {"minirt": "minirt", "ONNX Runtime": "onnxruntime"}
        rows = {label: loop(runtime, lengths=early) for label, runtime in loops.items()}
        return path, rows | limit(path, bandwidth, early)
    path = fetch.obtain(f"smollm2-{name if name.startswith('float') else '4-bit'}")
    ceiling = limit(path, bandwidth)
    if name == "loop":
        return path, {"minirt": loop("minirt", "--prompt", PROMPT), **usual}
    if name == "exact":
        return variant(path, folder, exact=True), {"minirt": in_place(), **usual, **ceiling}
    if name == "last-row":
        llama_cpp_peer.prepare()
        llama = loop("llama.cpp", "--prompt", PROMPT, lengths=())
        return variant(path, folder, last_row=True), {
            "minirt": in_place(lengths=()),
            "llama.cpp": llama,
        }
    if name != "4-bit":
        return path, {"minirt": in_place(), **usual, **ceiling}
    llama_cpp_peer.prepare()
    return path, {
        "minirt": in_place(),
        "genai on minirt": loop("genai-on-minirt", "--prompt", PROMPT),
        **usual,
        "onnxruntime-genai": loop("genai", "--prompt", PROMPT),
        "llama.cpp": loop("llama.cpp"),
        **ceiling,
    }


def print_table(name: str, table: Table) -> None:
    """Print tokens a second, and the load's time and memory where they were measured."""
    columns = list(dict.fromkeys(key for figures in table.values() for key in figures))
    rows = [
        [label, *(f"{figures[key]:.0f}" if key in figures else "" for key in columns)]
        for label, figures in table.items()
    ]
    print(harness.markdown_table([name, *columns], rows), end="\n\n", flush=True)


def draw_chart(table: Mapping[str, Figures], title: str, path: Path) -> None:
    """Draw the tokens a second of each contender at both lengths."""
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, panels = plt.subplots(1, len(LENGTHS), figsize=(9, 2.8), sharey=True, sharex=True)
    colors = [
        "#0b6e99" if "minirt" in x else "#d9d9d9" if "limit" in x else "#8c8c8c" for x in table
    ]
    for panel, length in zip(panels, LENGTHS, strict=True):
        bars = panel.barh(list(table), [x[f"after {length}"] for x in table.values()], color=colors)
        panel.bar_label(bars, fmt="%.0f", padding=3)
        panel.set_xlabel(f"Tokens a second after {length:,}")
        panel.spines[["top", "right"]].set_visible(False)
        panel.margins(x=0.1)
    panels[0].invert_yaxis()
    figure.suptitle(f"SmolLM2-135M in 4 bits. {title}", fontsize=10)
    figure.tight_layout()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    """Run the command."""
    parser = harness.make_parser(__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--chart", type=Path, help="draw the first table into this SVG file")
    args = parser.parse_args()
    settings = harness.settings_from(args)
    bandwidth = Bandwidth(settings)
    machine = harness.describe_machine(settings)
    print(machine)
    for name in args.tables:
        with tempfile.TemporaryDirectory() as folder:
            model, contenders = line_up(name, Path(folder), bandwidth)
            table = harness.measure(Case(name, model.absolute(), Path()), contenders, settings)
        print_table(name, table)
        if args.chart and name == TABLES[0]:
            draw_chart(table, machine.partition(", median")[0], args.chart)


if __name__ == "__main__":
    main()
