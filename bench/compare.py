"""Time this build of minirt beside another, on the benchmark's models or on files of your own."""

from __future__ import annotations

import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from bench import harness, models
from bench.harness import Case, Figures, Settings

Rounds = dict[str, list[Figures]]
"""The figures of each round, for "before" and for "after"."""


def prepare(name: str, folder: Path, settings: Settings) -> Case:
    """Prepare a case of the models' benchmark, or take NAME.onnx with its inputs in NAME.npz."""
    if name in models.ALL_CASES:
        return models.prepare(name, folder, settings)
    model = Path(name).absolute()
    return Case(model.stem, model, model.with_suffix(".npz"))


def table(results: dict[str, Rounds], key: str) -> str:
    """Show one figure. Ratios are taken within a round, whose two runs meet the same machine."""
    rows, medians = [], []
    for name, rounds in results.items():
        before, after = ([figures[key] for figures in rounds[side]] for side in ("before", "after"))
        ratios = [old / new for old, new in zip(before, after, strict=True)]
        medians.append(statistics.median(ratios))
        values = [f"{statistics.median(side):.4g}" for side in (before, after)]
        rows.append([name, *values, f"{medians[-1]:.2f}x", f"{min(ratios):.2f}-{max(ratios):.2f}"])
    rows.append(["geometric mean", "", "", f"{statistics.geometric_mean(medians):.2f}x", ""])
    return harness.markdown_table([key, "before", "after", "before / after", "range"], rows)


def main() -> None:
    """Run the command."""
    parser = harness.make_parser(__doc__)
    parser.set_defaults(rounds=5)
    parser.add_argument("before", type=Path, help="the minirt command of the other build")
    parser.add_argument(
        "--cases",
        nargs="+",
        default=[*models.CASES, *models.QUANTIZED_CASES],
        help=f"any NAME.onnx that has its inputs in NAME.npz, or: {', '.join(models.ALL_CASES)}",
    )
    args = parser.parse_args()
    settings = harness.settings_from(args)
    other = replace(settings, minirt=args.before.absolute())
    builds: dict[str, harness.Contender] = {
        "before": lambda case, _: harness.minirt(case, other),
        "after": harness.minirt,
    }

    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in args.cases:
            print(f"Timing {name}", file=sys.stderr)
            case = prepare(name, Path(folder), settings)
            results[case.name] = harness.take_turns(case, builds, settings)

    print(harness.describe_machine(settings))
    print("A ratio above 1 is in this build's favour.")
    for key in ("median_ms", "load_ms", "peak_rss_mb"):
        print(f"\n{table(results, key)}")


if __name__ == "__main__":
    main()
