"""Look for cliffs: time seeded random large Transposes, Reduces and CumSums beside ONNX Runtime."""

from __future__ import annotations

import math
import random
import statistics

import numpy as np

from bench import harness, native
from bench import operator_cases as cases
from bench.operator_cases import Shape, Work
from bench.operator_timing import MINIRT, ONNX_RUNTIME, Result, measure
from bench.operators import duration

# The types that ONNX Runtime has for each operator.
WIDE_TYPES = ["float32", "float32", "float64", "int32", "int64"]
TRANSPOSE_TYPES = ["uint8", "float16", "float32", "float32", "int64"]


def reduce_types(op: str) -> list[str]:
    """Leave out those in which a long sum would overflow."""
    if op in ("ReduceMin", "ReduceMax"):
        return [*WIDE_TYPES, "float16", "uint8", "int8"]
    if op in ("ReduceSum", "ReduceL1", "ReduceProd"):
        return WIDE_TYPES
    if op in ("ArgMin", "ArgMax"):
        return ["float32", "float32", "float64", "int32"]
    return ["float32", "float64", "float16"] if op == "ReduceMean" else ["float32", "float64"]


def random_shape(rank: int, dtype: str, draw: random.Random) -> Shape:
    """Share 16 to 64 MiB out among the axes, often very unevenly. A third are powers of two."""
    bits = draw.uniform(24, 26) - math.log2(np.dtype(dtype).itemsize)
    shares = [draw.expovariate(1) for _ in range(rank)]
    exponents = [bits * share / sum(shares) for share in shares]
    if draw.random() < 1 / 3:
        exponents = [round(exponent) for exponent in exponents]
    extents = [round(2**exponent) for exponent in exponents]
    longest = extents.index(max(extents))
    while math.prod(extents) > 2 ** (bits + 0.5):
        extents[longest] //= 2
    return tuple(extents)


def random_work(seed: int, number: int) -> Work:
    """Draw one case, whichever others are drawn."""
    draw = random.Random(f"{seed} {number}")
    kind = draw.random()
    if kind < 0.4:
        rank, dtype = draw.randint(2, 6), draw.choice(TRANSPOSE_TYPES)
        order = list(range(rank))
        while order == sorted(order):
            draw.shuffle(order)
        return cases.transpose(random_shape(rank, dtype, draw), tuple(order), dtype)
    if kind < 0.8:
        op = draw.choice(list(cases.REDUCTIONS))
        rank, dtype = draw.randint(2, 6), draw.choice(reduce_types(op))
        count = 1 if op.startswith("Arg") else draw.randint(1, rank - 1)
        axes = tuple(sorted(draw.sample(range(rank), count)))
        return cases.reduce(random_shape(rank, dtype, draw), axes, op, dtype)
    rank, dtype = draw.randint(1, 4), draw.choice(WIDE_TYPES)
    flags = (draw.random() < 0.3, draw.random() < 0.3)
    return cases.cumsum(random_shape(rank, dtype, draw), draw.randrange(rank), dtype, *flags)


def table(title: str, results: list[Result]) -> str:
    """Show some of the cases."""
    rows = [
        [r.name, duration(r.seconds[MINIRT]), f"{r.share():.0%}", f"{r.speedup(ONNX_RUNTIME):.2f}x"]
        for r in results
    ]
    return harness.markdown_table([title, MINIRT, "of bandwidth", ONNX_RUNTIME], rows)


def main() -> None:
    """Run the command."""
    parser = harness.make_parser(__doc__, seconds=0.015)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--show", type=int, default=5, help="how many of the worst cases")
    args = parser.parse_args()
    settings = harness.settings_from(args)
    bandwidth = native.Bandwidth(settings)

    results = []
    for number in range(args.first, args.first + args.count):
        work = random_work(args.seed, number)
        probe = bandwidth.read if work.name.startswith(("Reduce", "Arg")) else bandwidth.copy
        results.append(measure(work, [ONNX_RUNTIME], settings, probe))

    speedups = [result.speedup(ONNX_RUNTIME) for result in results]
    print(harness.describe_machine(settings))
    print(
        f"{len(results)} cases: a median of {statistics.median(r.share() for r in results):.0%} of "
        f"the bandwidth, and {statistics.geometric_mean(speedups):.2f}x ONNX Runtime in the "
        f"geometric mean; {sum(speedup < 1 for speedup in speedups)} slower than it"
    )
    by_speedup = sorted(results, key=lambda result: result.speedup(ONNX_RUNTIME))
    print(f"\n{table('Least ahead of ONNX Runtime', by_speedup[: args.show])}")
    print(
        f"\n{table('Furthest from the bandwidth', sorted(results, key=Result.share)[: args.show])}"
    )


if __name__ == "__main__":
    main()
