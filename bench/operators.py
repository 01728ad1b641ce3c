"""Time Transpose, Reduce, CumSum and copies beside three peers and the memory's bandwidth."""

from __future__ import annotations

import dataclasses
import statistics
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from bench import harness, native
from bench import operator_cases as cases
from bench.harness import Settings
from bench.operator_cases import Work
from bench.operator_timing import (
    MINIRT,
    NUMPY,
    ONNX_RUNTIME,
    PYTORCH,
    Result,
    checked_minirt,
    measure,
    take_turns,
    time_once,
)

PEERS = [ONNX_RUNTIME, PYTORCH, NUMPY]


@dataclass(frozen=True)
class Group:
    """Cases, and the bandwidth that they are held against: "read", "copy" or none."""

    bandwidth: str
    works: list[Work]


GROUPS = {
    "cumsum": Group(
        "copy",
        [
            cases.cumsum((10**7,), 0, "int64"),
            cases.cumsum((10**7,), 0),
            cases.cumsum((4096, 4096), 0),
            cases.cumsum((4096, 4096), 1),
        ],
    ),
    "transpose": Group(
        "copy",
        [
            cases.transpose((1, 1, 1024, 4096), (2, 0, 3, 1)),
            cases.transpose((100,) * 3, (0, 2, 1), "float64"),
            cases.transpose((215,) * 3, (1, 0, 2)),
            cases.transpose((4096, 4096), (1, 0)),
            cases.transpose((16, 64, 112, 112), (0, 2, 3, 1)),
            cases.transpose((8, 1080, 1920, 3), (0, 3, 1, 2), "uint8"),
            cases.transpose((8, 512, 12, 64), (0, 2, 3, 1)),
            cases.transpose((16,) * 6, (5, 3, 1, 4, 0, 2)),
            cases.transpose((5003, 4099), (1, 0), "float16"),
        ],
    ),
    "reduce": Group(
        "read",
        [
            *(
                cases.reduce((16, 128, 512, 512), (0, 2, 3), f"Reduce{op}", dynamic=True)
                for op in ("Sum", "Mean", "Min", "Max")
            ),
            cases.reduce((64, 1024, 1024), (1,)),
            cases.reduce((8192, 8192), (0,)),
            cases.reduce((8192, 8192), (1,)),
            cases.reduce((2**26,), (0,)),
            cases.reduce((32,) * 5, (0, 2, 4)),
            cases.reduce((2**22, 3), (0,)),
            cases.reduce((2**22, 3), (1,)),
            cases.reduce((300, 250, 7, 7, 5), (0, 2, 3, 4), "ReduceMin"),
        ],
    ),
    "arithmetic": Group(
        "",
        [
            cases.reduce((26, 2, 190, 27, 1, 14), (1, 4, 5), "ReduceLogSumExp"),
            cases.reduce((28, 10, 3, 175, 23), (0, 1, 2, 4), "ReduceLogSumExp", "float64"),
            cases.reduce((2, 8, 4, 8192, 4), (4,), "ReduceLogSumExp", "float64"),
            cases.reduce((151, 104886), (0,), "ReduceLogSumExp"),
            cases.reduce((262144, 8, 4), (0, 1), "ReduceLogSumExp"),
        ],
    ),
    "copy": Group(
        "",
        [
            cases.slice_with_step(18 * 10**6, 18),
            cases.expand((1, 4096), (4096, 4096)),
            cases.expand((4096, 1), (4096, 4096)),
            cases.transpose((215,) * 3, (2, 1, 0), "float64", to="float32"),
        ],
    ),
    "small": Group(
        "",
        [
            *(cases.transpose((size,) * 3, (2, 1, 0)) for size in (2, 9, 99, 215)),
            cases.tiny_chain(1000),
        ],
    ),
}


def duration(seconds: float) -> str:
    """Write a time with about three digits."""
    value, unit = (seconds * 1e3, "ms") if seconds >= 1e-3 else (seconds * 1e6, "µs")
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def table(name: str, results: list[Result]) -> str:
    """Show minirt's time and share of the bandwidth, and each peer's time divided by minirt's."""
    bandwidth = GROUPS[name].bandwidth
    rows = []
    for result in results:
        row = [result.name, duration(result.seconds[MINIRT])]
        row += [f"{result.share():.0%}"] if bandwidth else []
        row += [f"{result.speedup(peer):.2f}x" if peer in result.seconds else "" for peer in PEERS]
        rows.append(row)
    header = [name.capitalize(), MINIRT]
    if bandwidth:
        typical = statistics.median(result.bandwidth for result in results)
        header.append(f"of {bandwidth} ({typical / 1e9:.0f} GB/s)")
        means = [statistics.geometric_mean(r.speedup(peer) for r in results) for peer in PEERS]
        share = statistics.geometric_mean(result.share() for result in results)
        rows.append(["geometric mean", "", f"{share:.0%}", *(f"{mean:.2f}x" for mean in means)])
    return harness.markdown_table([*header, *PEERS], rows)


def branches_table(settings: Settings) -> str:
    """Time independent chains on one thread and on two."""
    rows = []
    for work in (cases.branches(8, 10, 32), cases.branches(8, 10, 64)):
        x = work.make_input()
        measures = {}
        for threads in (1, 2):
            run, _ = checked_minirt(work, x, dataclasses.replace(settings, threads=threads))
            measures[str(threads)] = partial(time_once, run, settings.seconds)
        one, two = take_turns(measures, settings.rounds).values()
        rows.append([work.name, duration(one), duration(two), f"{one / two:.2f}x"])
    return harness.markdown_table(["Branches", "1 thread", "2 threads", "speedup"], rows)


def draw_chart(results: list[Result], path: Path) -> None:
    """Draw each contender's share of the bandwidth."""
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, axes = plt.subplots(figsize=(9, 0.3 * len(results) + 1), layout="constrained")
    names = [result.name for result in results]
    shares = [100 * result.share() for result in results]
    handles = [axes.barh(names, shares, height=0.62, color="#9cc3e6", label=MINIRT)]
    for peer, marker, color in zip(PEERS, "oD|", ("#1a1a1a", "#d9541e", "#2e7d32"), strict=True):
        shares = [100 * result.share(peer) for result in results]
        handles += axes.plot(shares, names, marker, color=color, markersize=5, label=peer)
    axes.axvline(100, color="gray", linewidth=0.8, linestyle="--")
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.set_xlabel("% of memory bandwidth (of reading for Reduce, of copying for the others)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles=handles, loc="outside upper right", ncols=4, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    """Run the command."""
    parser = harness.make_parser(__doc__, seconds=0.1)
    parts = [*GROUPS, "branches"]
    parser.add_argument("--groups", nargs="+", choices=parts, default=parts)
    parser.add_argument("--match", default="", help="only the cases whose names contain this")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw")
    args = parser.parse_args()
    settings = harness.settings_from(args)
    bandwidth = native.Bandwidth(settings)
    probes = {"read": bandwidth.read, "copy": bandwidth.copy}

    print(harness.describe_machine(settings))
    print(", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "torch", "numpy")))
    print("A peer's figure is its time divided by minirt's.")
    charted = []
    for name, group in GROUPS.items():
        works = [work for work in group.works if name in args.groups and args.match in work.name]
        results = [measure(work, PEERS, settings, probes.get(group.bandwidth)) for work in works]
        if results:
            print(f"\n{table(name, results)}", flush=True)
        charted += results if group.bandwidth else []
    if "branches" in args.groups and not args.match:
        print(f"\n{branches_table(settings)}")
    if args.chart:
        draw_chart(charted, args.chart)


if __name__ == "__main__":
    main()
