"""Time minirt beside its peers: same file, inputs and threads, a process each, alternating rounds.

A contender is a function that measures one case once. The peers' measuring happens in
`python -m bench.peers`, which takes the arguments of `minirt bench` and prints the same JSON.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).parent.parent
MINIRT = Path(os.environ.get("MINIRT", ROOT / "build/bin/minirt"))

Figures = dict[str, float]
"""What `minirt bench --json` prints: median_ms, load_ms, peak_rss_mb and so on."""


@dataclass(frozen=True)
class Case:
    """A model, and an .npz file of its inputs."""

    name: str
    model: Path
    inputs: Path


@dataclass(frozen=True)
class Settings:
    """What all contenders share."""

    minirt: Path
    threads: int
    rounds: int
    seconds: float
    bfloat16: bool = False


Contender = Callable[[Case, Settings], Figures]


def make_parser(description: str | None, seconds: float = 1) -> argparse.ArgumentParser:
    """Make a parser of the options that every benchmark has."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--minirt", type=Path, default=MINIRT)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=seconds, help="of timing in each round")
    return parser


def settings_from(args: argparse.Namespace) -> Settings:
    """Take the settings from the parsed options."""
    return Settings(args.minirt.absolute(), args.threads, args.rounds, args.seconds)


def run_json(command: Sequence[object]) -> Any:
    """Run a program and parse what it prints; if it fails, stop with all that it said."""
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, check=False, cwd=ROOT)
    if result.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{result.stdout}{result.stderr}")
    return json.loads(result.stdout)


def bench_arguments(case: Case, settings: Settings) -> list[object]:
    """Return the arguments that `minirt bench` and the peers take alike."""
    timing = ["--threads", settings.threads, "--seconds", settings.seconds]
    precision = ["--bfloat16"] if settings.bfloat16 else []
    return [case.model, "--input", case.inputs, *timing, *precision]


def minirt(case: Case, settings: Settings) -> Figures:
    """Measure minirt."""
    command = [settings.minirt, "bench", *bench_arguments(case, settings), "--json"]
    return dict(run_json(command))


def peer(name: str) -> Contender:
    """Return the contender of this name in bench/peers.py."""

    def measure_peer(case: Case, settings: Settings) -> Figures:
        command = [sys.executable, "-m", "bench.peers", name, *bench_arguments(case, settings)]
        return dict(run_json(command))

    return measure_peer


def check(case: Case, settings: Settings, expected: Mapping[str, NDArray[Any]]) -> None:
    """Stop unless minirt's outputs are within 1e-3 of the largest expected one."""
    path = case.inputs.with_suffix(".expected.npz")
    np.savez(path, **expected)  # type: ignore[arg-type]
    largest = max(float(np.abs(array).max(initial=0)) for array in expected.values())
    comparison = ["--expect", path, "--rtol", 0, "--atol", 1e-3 * largest]
    run_json([settings.minirt, case.model, "--input", case.inputs, *comparison, "--json"])


def take_turns(
    case: Case, contenders: Mapping[str, Contender], settings: Settings
) -> dict[str, list[Figures]]:
    """Return each contender's figures in each round. The order is reversed between rounds."""
    rounds: dict[str, list[Figures]] = {name: [] for name in contenders}
    order = list(contenders)
    for _ in range(settings.rounds):
        for name in order:
            rounds[name].append(contenders[name](case, settings))
        order.reverse()
    return rounds


def measure(
    case: Case, contenders: Mapping[str, Contender], settings: Settings
) -> dict[str, Figures]:
    """Let the contenders take turns, and return the median of each one's figures."""
    return {
        name: {key: statistics.median(figures[key] for figures in taken) for key in taken[0]}
        for name, taken in take_turns(case, contenders, settings).items()
    }


def describe_machine(settings: Settings) -> str:
    """Name the processor, its widest vectors and the method, to stand over a table."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    flags = fields.get("flags", "").split()
    vectors = "AVX-512" if "avx512f" in flags else "AVX2" if "avx2" in flags else "128-bit vectors"
    return (
        f"{fields.get('model name', platform.machine())} ({vectors}), {settings.threads} threads, "
        f"median of {settings.rounds} alternating rounds of {settings.seconds:g} s"
    )


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Lay out a table that reads well in a terminal too; all but the first column are numbers."""
    lines = [header, *rows]
    widths = [max(3, *(len(cell) for cell in column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])

    def lay_out(cells: Sequence[str]) -> str:
        numbers = (cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True))
        return f"| {' | '.join([cells[0].ljust(widths[0]), *numbers])} |"

    return "\n".join(lay_out(cells) for cells in lines)
