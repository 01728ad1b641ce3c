"""A float16 value is one number to all its readers, and is rounded wherever a model could tell."""

import numpy as np
import pytest
from graphs import parse, run
from onnx.reference import ReferenceEvaluator

FLAGS = [(), ("--no-opt",), ("--disable", "keep-float32")]


def check_as_reference(minirt, signature, body, feed, **weights):
    """The sums here are exact in float32, so the reference's roundings are the only right ones."""
    model = parse(f"{signature} <int64[1] last = {{-1}}> {{ {body} }}", **weights)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(["y"], feed)
    for flags in FLAGS:
        np.testing.assert_array_equal(run(minirt, model, *flags, **feed)["y"], expected, str(flags))


def check_on_product(minirt, outputs, body):
    rng = np.random.default_rng(0)
    x, w = (np.float16(rng.integers(-200, 200, shape) / 64) for shape in ((40, 32), (32, 8)))
    signature = f"(float16[40,32] x) => ({outputs})"
    weights = {"w": w, "s": np.float16(0.3)}
    check_as_reference(minirt, signature, f"p = MatMul(x, w) {body}", {"x": x}, **weights)


@pytest.mark.parametrize(
    "body",
    [
        "m = ReduceMax(p, last) y = Equal(p, m)",
        "m = ReduceMax(p, last) a = Mul(p, s) b = Mul(m, s) y = GreaterOrEqual(a, b)",
        "m = ReduceMin(p, last) d = Sub(p, m) r = Sqrt(d) y = IsNaN(r)",
        "a = Mul(p, s) b = Add(a, p) c = Sub(b, p) y = Equal(c, a)",
        "t = Transpose(p) c = Concat<axis=0>(t, t) m = ReduceMax(c) y = Less(p, m)",
    ],
)
def test_comparisons_see_rounded_values(minirt, body):
    check_on_product(minirt, "bool[40,8] y", body)


@pytest.mark.parametrize(
    "body",
    [
        "i = ArgMax<axis=1>(p) m = GatherElements<axis=1>(p, i) y = Sub(p, m)",
        "c = Concat<axis=1>(p, p) m = ReduceMax(c, last) y = Sub(p, m)",
        "t = Neg(p) c = Concat<axis=1>(t, t) m = ReduceMax(c, last) y = Add(p, m)",
        "f = Cast<to=1>(p) g = ReduceMax(f, last) m = Cast<to=10>(g) y = Sub(p, m)",
        "a = Mul(p, s) m = ReduceMin(p, last) b = Mul(m, s) d = Sub(a, b) y = Sqrt(d)",
        "a = Div(p, s) y = Floor(a)",
    ],
)
def test_a_value_and_its_copies_are_one_number(minirt, body):
    check_on_product(minirt, "float16[40,8] y", body)


def test_an_output_is_the_number_that_its_readers_take(minirt):
    check_on_product(
        minirt, "float16[40,8] y, float16[40,8] p", "m = ReduceMax(p, last) y = Sub(p, m)"
    )


BRANCH = "If<then_branch = t () => ({0} a) {{ {1} }}, else_branch = e () => ({0} b) {{ {2} }}>(c)"


@pytest.mark.parametrize(
    "body",
    [
        "p = MatMul(x, w) y = IsInf(p)",
        "p = MatMul(x, w) q = Mul(p, s) r = MatMul(q, w) y = IsNaN(r)",
        "p = Mul(x, x) q = Mul(p, s) y = IsInf(q)",
        "p = MatMul(x, w) q = Mul(p, s) f = Cast<to=1>(q) y = IsInf(f)",
        "p = MatMul(x, w) q = Mul(p, s) y = "
        + BRANCH.format("bool[2,2]", "a = IsInf(q)", "b = IsNaN(q)"),
        "q = "
        + BRANCH.format("float16[2,2]", "p = MatMul(x, w) a = Mul(p, s)", "b = Neg(x)")
        + " y = IsInf(q)",
    ],
)
def test_an_overflow_is_there_to_see(minirt, body):
    feed = {"x": np.float16([[300, 0], [1, 2]]), "c": np.array(True)}
    weights = {"w": np.float16([[300, 0], [0, 1]]), "s": np.float16(2**-10)}
    signature = "(float16[2,2] x, bool c) => (bool[2,2] y)"
    check_as_reference(minirt, signature, body, feed, **weights)


@pytest.mark.parametrize("first", ["MatMul(x, x)", "Mul(x, x)", "Gemm(x, x, x)"])
def test_what_nothing_tests_stays_unrounded(minirt, first):
    graph = f"(float16[1,1] x) => (float16[1,1] y) {{ p = {first} t = Transpose(p) y = Div(t, x) }}"
    assert run(minirt, graph, x=np.float16([[300]]))["y"] == 300 + ("Gemm" in first)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("Mean(x, x, x)", 60000),
        ("Sum(x, x, minus)", 60000),
        ("Gemm<beta=2.0>(x, two, minus)", 0),
        ("Gemm<alpha=0.0, beta=1e-8>(x, two, x)", 60000 * 1e-8),
    ],
)
def test_one_operator_rounds_once(minirt, node, expected):
    graph = f"(float16[1,1] x) => (float16[1,1] y, bool[1,1] z) {{ y = {node} z = IsInf(y) }}"
    model = parse(graph, minus=np.float16([[-60000]]), two=np.float16([[2]]))
    for flags in FLAGS:
        assert run(minirt, model, *flags, x=np.float16([[60000]]))["y"] == np.float16(expected)
