"""Values at the edges of what an operator means, which random graphs of small floats never draw."""

import numpy as np
import pytest
from comparison import case, check, f32, i64
from graphs import parse, run

LOWEST, HIGHEST = -(2**63), 2**63 - 1
ROWS = np.arange(12, dtype=np.float32).reshape(3, 4) - 5


def test_reductions_of_no_axes_and_of_nothing(minirt):
    nothing = np.zeros((2, 0), np.float32)
    identities = {"Sum": 0, "Prod": 1, "Max": -np.inf, "Min": np.inf, "LogSumExp": -np.inf}
    cases = [
        case(f"Reduce{op}", nothing, i64(1), keepdims=0, expected=[f32(value, value)])
        for op, value in identities.items()
    ]
    alone = {"Sum": ROWS, "SumSquare": ROWS**2, "L2": abs(ROWS)}
    cases += [
        case(f"Reduce{op}", ROWS, i64(), noop_with_empty_axes=1, expected=[result])
        for op, result in alone.items()
    ]
    cases.append(case("ReduceSum", ROWS, i64(), keepdims=0, expected=[np.float32(6)]))
    check(minirt, cases)


def test_large_magnitudes_lose_nothing(minirt):
    wide = 2**60 + i64(1, 2, 4)
    extremes = f32([1000, 1000], [-1000, -np.inf], [-np.inf, -np.inf])
    check(
        minirt,
        [
            case("CumSum", wide, np.int64(0), expected=[wide.cumsum()]),
            case("ReduceSum", wide, expected=[i64(3 * 2**60 + 7)]),
            case("ReduceMax", wide, expected=[wide[2:]]),
            case("Div", i64(LOWEST, 42), i64(-1, 6), expected=[i64(LOWEST, 7)]),
        ],
    )
    sums = f32([1000 + np.log(2)], [-1000], [-np.inf])
    signs = np.tile(f32(1, -1), 20)
    cases = [
        case("ReduceLogSumExp", extremes, i64(1), expected=[sums]),
        case("LayerNormalization", 1e5 + signs, abs(signs), expected=[signs]),
    ]
    check(minirt, cases, tolerance=1e-5)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Div(a, b)",
        "y = Mod(a, b)",
        "y = Mod <fmod = 1> (a, b)",
        "minus = Neg(a) y = Pow(b, minus)",
        "sum = Add(a, a) part = Div(sum, b) y = Neg(part)",
        "y = Div(one, zero)",
        "size = Shape(a) none = Sub(size, size) y = Mod(size, none)",
        "size = Shape(a) target = Div(size, zero) y = Reshape(a, target)",
    ],
)
def test_an_integer_divided_by_zero_is_an_error(minirt, nodes):
    graph = f"(int64[n] a, int64[n] b) => (int64[?] y) {{ {nodes} }}"
    model = parse(graph, one=i64(1), zero=i64(0))
    assert "divided by zero" in run(minirt, model, a=i64(4, 4), b=i64(2, 0), code=4)


def test_a_division_by_zero_in_a_branch_that_is_not_taken_is_no_error(minirt):
    graph = """(bool p) => (int64[1] y) {
      y = If(p) <then_branch = t () => (int64[1] u) { u = Div(one, zero) },
                 else_branch = e () => (int64[1] v) { v = Neg(one) }> }"""
    assert run(minirt, parse(graph, one=i64(1), zero=i64(0)), p=np.array(False))["y"] == -1


def test_integers_are_truncated_only_at_the_end(minirt):
    rows = [[HIGHEST] * 3, [LOWEST, LOWEST, -1], [7, -1, -1], [-7, 1, 1], [3, -2, -2], [2, 2, 2]]
    means = i64(*(abs(sum(row)) // 3 * (1 if sum(row) > 0 else -1) for row in rows))
    large = np.array([2**64 - 1, 2**64 - 4], np.uint64)
    factors = i64([3, 1]), i64([1], [2]), i64(3)
    cases = [
        case("ReduceMean", i64(*rows), i64(1), keepdims=0, expected=[means]),
        case("ReduceMean", large, expected=[large[:1] - 2]),
        case("Gemm", *factors, alpha=0.5, beta=2.5, expected=[i64([10])]),
    ]
    check(minirt, cases)


def test_a_long_sum_does_not_drift(minirt):
    graph = "(float x, int64[1] n) => (float y) { many = Expand(x, n) y = ReduceMean(many) }"
    assert run(minirt, graph, x=np.float32(0.7), n=i64(2**25))["y"] == pytest.approx(0.7, 1e-5)


def test_shapes_and_ranges_at_their_limits(minirt):
    def backwards(start, end, expected):
        return case("Slice", ROWS, i64(start), i64(end), i64(1), i64(-1), expected=[expected])

    empty = np.zeros((4, 0), np.float32)
    later_sums = ROWS.sum(1, keepdims=True) - ROWS.cumsum(1)
    check(
        minirt,
        [
            backwards(HIGHEST, LOWEST, ROWS[:, ::-1]),
            backwards(-1, HIGHEST, ROWS[:, :0]),
            case("Reshape", ROWS, i64(0, -1, 2), expected=[ROWS.reshape(3, 2, 2)]),
            case("Reshape", empty, i64(0, 5), allowzero=1, expected=[empty.reshape(0, 5)]),
            case("Expand", ROWS, i64(1, 1, 1), expected=[ROWS[None]]),
            case("Expand", ROWS[:, :1], i64(0), expected=[ROWS[:, :0]]),
            case("CumSum", ROWS, np.int32(-1), exclusive=1, reverse=1, expected=[later_sums]),
        ],
    )


@pytest.mark.parametrize("shape", [(2, 3, 4), (0, 3, 4), (2, 0, 4), (2, 3, 0)])
@pytest.mark.parametrize("axis", [0, 1])
def test_before_opset_13_softmax_spans_all_later_axes(minirt, shape, axis):
    graph = f"(float[a, b, c] x) => (float y) {{ y = Softmax <axis = {axis}> (x) }}"
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    expected = np.exp(x) / np.exp(x).sum(tuple(range(axis, 3)), keepdims=True)
    np.testing.assert_allclose(run(minirt, parse(graph, 11), x=x)["y"], expected, 1e-5, strict=True)
