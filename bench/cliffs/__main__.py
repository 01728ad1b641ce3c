"""Look for cliffs: time small models of every operator through Python's `run`, beside ONNX Runtime.

The exit status is 1 if minirt fails on a case, or gives another result.
"""

from __future__ import annotations

import importlib
import random
import re
import statistics
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime

from bench import harness
from bench.cliffs import cases
from bench.cliffs.graphs import build, operators_in
from bench.harness import Settings
from bench.peers import Feed, time_runs

SLOW = 1.25


@dataclass(frozen=True)
class Result:
    """A case's times, each the least of its rounds' medians."""

    family: str
    name: str
    ms: float
    peer_ms: float

    @property
    def ratio(self) -> float:
        """How many times as long as ONNX Runtime minirt takes."""
        return self.ms / self.peer_ms


def open_session(runtime: Any, model: bytes, settings: Settings) -> Any:
    """Load a model in either runtime."""
    options = runtime.SessionOptions()
    options.intra_op_num_threads = settings.threads
    options.log_severity_level = 4
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def time_session(runtime: Any, model: bytes, feed: Feed, settings: Settings) -> float:
    """Time a session of its own, whose threads then end and so rob the next one of no core."""
    session = open_session(runtime, model, settings)
    session.run(None, feed)
    return time_runs(lambda: session.run(None, feed), settings.seconds)["median_ms"]


def agree(found: Any, expected: Any, is_random: bool, is_quantized: bool) -> bool:
    """Allow floats a share of the largest, and quantized results a rounding the other way."""
    if isinstance(expected, list):  # ZipMap's dicts.
        return bool(found == expected)
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind != "f" and not is_quantized:
        return is_random or np.array_equal(found, expected)
    share = 0.02 if is_quantized else 4e-3 if expected.dtype == np.float16 else 1e-3
    found, expected = found.astype(float), expected.astype(float)
    allowed = share * np.abs(expected).max(initial=0)
    return is_random or np.allclose(found, expected, 0, allowed)


def supported_operators() -> set[str]:
    """Read the table that the tests keep true."""
    table = (harness.ROOT / "docs/operators.md").read_text().partition("| Operator |")[2]
    return set(re.findall(r"^\| ([\w.:]+) \|", table, re.MULTILINE))


def report(results: list[Result], show: int) -> None:
    """Print each family's figures, and the slowest cases."""
    groups = {r.family: [each for each in results if each.family == r.family] for r in results}
    rows = []
    for name, group in (groups | {"all": results}).items():
        ratios = [result.ratio for result in group]
        figures = [f"{statistics.geometric_mean(ratios):.2f}", f"{max(ratios):.2f}"]
        rows.append([name, str(len(ratios)), *figures, str(sum(r > SLOW for r in ratios))])
    header = ["Family", "Cases", "Geometric mean", "Worst", f"Over {SLOW}"]
    print(f"\n{harness.markdown_table(header, rows)}")
    worst = sorted(results, key=lambda result: -result.ratio)[:show]
    rows = [[r.name[:90], f"{r.ms:.3f}", f"{r.peer_ms:.3f}", f"{r.ratio:.2f}"] for r in worst]
    print(f"\n{harness.markdown_table(['Slowest', 'minirt, ms', 'ONNX Runtime', 'Ratio'], rows)}")


def main() -> None:
    """Run the command."""
    parser = harness.make_parser(__doc__, seconds=0.025)
    parser.add_argument("--match", default="", help="a regular expression for families or cases")
    parser.add_argument("--seed", type=int, default=0, help="draws the sizes and the elements")
    parser.add_argument("--show", type=int, default=20, help="how many of the slowest cases")
    args = parser.parse_args()
    settings = harness.settings_from(args)
    sys.path.insert(0, str(settings.minirt.parent.parent / "python"))
    minirt = importlib.import_module("minirt")

    def near(size: int) -> int:
        return round(size * random.Random(f"{args.seed} {size}").uniform(0.75, 1.3))

    results, faults = [], []
    untimed = supported_operators()
    for family in cases.FAMILIES:
        for case in family(near):
            if not re.search(args.match, f"{family.__name__} {case}"):
                continue
            proto, feed = build(case, args.seed)
            model = proto.SerializeToString()
            try:
                expected = open_session(onnxruntime, model, settings).run(None, feed)
            except Exception as error:  # Its errors have no common base.
                print(f"ONNX Runtime refuses {case}: {str(error)[:160]}", file=sys.stderr)
                continue
            try:
                found = open_session(minirt, model, settings).run(None, feed)
            except minirt.Error as error:
                faults.append(f"{case} fails: {error}")
                continue
            leeway = family is cases.randomness, family is cases.quantization
            if not all(agree(*pair, *leeway) for pair in zip(found, expected, strict=True)):
                faults.append(f"{case} gives another result")
            rounds = [
                [time_session(runtime, model, feed, settings) for runtime in (minirt, onnxruntime)]
                for _ in range(settings.rounds)
            ]
            results.append(Result(family.__name__, str(case), *np.min(rounds, axis=0)))
            print(f"{results[-1].ratio:5.2f} {case}", file=sys.stderr)
            untimed -= operators_in(proto.graph)

    print(harness.describe_machine(settings).replace("median of", "best median of"))
    print(f"A ratio is minirt's time divided by that of ONNX Runtime {onnxruntime.__version__}.")
    if results:
        report(results, args.show)
    if not args.match:
        print(f"\nSupported, but in no case that both can run: {', '.join(sorted(untimed))}")
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
