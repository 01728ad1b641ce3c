"""A dimension's name is a hint: axes that share one may differ in size."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support import assert_same, json_of, outputs_of, parse, save

INDICES = {"zero": np.array([0]), "one": np.array([1]), "rest": np.array([-1])}
# Each has a rewrite that would be wrong if the name tied the sizes together.
CASES = {
    "shapes": (
        """(float[n, 2] a, float[n, 2] b) => (int64[4] y) {
        p = Shape(a) q = Shape(b) y = Concat <axis = 0> (p, q) }""",
        [(3, 2), (5, 2)],
    ),
    "comparison": (
        """(float[n] a, float[n] b) => (int64[1] y, bool[1] z) {
        p = Shape(a) q = Shape(b) y = Sub(p, q) z = Equal(p, q) }""",
        [(3,), (5,)],
    ),
    "expand": (
        "(float[n, 2] a, float[n, 2] b) => (float[n, 2] y) { s = Shape(b) y = Expand(a, s) }",
        [(1, 2), (4, 2)],
    ),
    "slice": (
        """(float[n] a, float[n] b) => (float[n] y) {
        s = Shape(b) y = Slice(a, zero, s) }""",
        [(5,), (2,)],
    ),
    "reshape": (
        "(float[n, m] a, float[n, m] b) => (float[n, m] y) { s = Shape(b) y = Reshape(a, s) }",
        [(2, 6), (3, 4)],
    ),
    "twice in one input": (
        """(float[n, n] a) => (float[n, n] y) {
        t = Transpose(a) s = Shape(t) y = Reshape(a, s) }""",
        [(2, 3)],
    ),
    "broadcast after a product": (
        """(float[n, 2] a, float[n, 2] b) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
        p = MatMul(a, w) q = Neg(p) y = Add(q, b) }""",
        [(1, 2), (3, 2)],
    ),
    "outputs and value_info": (
        """(float[n] a) => (float[n] y, int64[1] z) <float[n] twice> {
        twice = Concat <axis = 0> (a, a) y = Neg(twice) z = Shape(twice) }""",
        [(3,)],
    ),
    "empty cache": (
        "(float[n, 2] a, float[n, 2] b) => (float[n, 2] y) { y = Concat <axis = 0> (a, b) }",
        [(0, 2), (1, 2)],
    ),
    "branches": (
        """(float[n] a, float[n] b) => (int64[1] y) {
        sum = ReduceSum <keepdims = 0> (a) c = Cast <to = 9> (sum)
        chosen = If(c) <then_branch = t () => (float[n] u) { u = Identity(b) },
                        else_branch = e () => (float[n] v) { v = Neg(a) }>
        y = Shape(chosen) }""",
        [(2,), (3,)],
    ),
    "loop": (
        """(float[n] a, float[n] b) => (int64[1] y) <int64 trips = {2}, bool go = {1}> {
        last = Loop(trips, go, a) <body = l (int64 i, bool c, float[n] u) => (bool d, float[n] v) {
            d = Identity(c) v = Neg(b) }>
        y = Shape(last) }""",
        [(2,), (3,)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_sizes_may_differ_also_after_optimize(minirt, name):
    graph, shapes = CASES[name]
    model = parse(graph, **INDICES)
    feed = {
        key: np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)
        for key, shape in zip("ab", shapes, strict=False)
    }
    np.savez("in.npz", **feed)
    expected = ReferenceEvaluator(model).run(None, feed)
    minirt("optimize", save(model), "-o", "simpler.onnx")
    for found in (
        outputs_of(minirt, "model.onnx", "-i", "in.npz").values(),
        outputs_of(minirt, "simpler.onnx", "-i", "in.npz").values(),
        ReferenceEvaluator(onnx.load("simpler.onnx")).run(None, feed),
    ):
        for array, wanted in zip(found, expected, strict=True):
            assert_same(array, wanted)


def test_a_name_still_guides_fusion_and_names_the_outputs(minirt):
    save(parse(CASES["broadcast after a product"][0].replace("(float[n, 2] y)", "(float[?, 2] y)")))
    assert json_of(minirt, "inspect", "model.onnx")["nodes_after"] == 1
    assert json_of(minirt, "info", "model.onnx")["outputs"][0]["shape"] == ["n", 2]


def test_sizes_that_a_node_cannot_take_are_an_error(minirt):
    save("(float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    np.savez("in.npz", a=np.ones(2, np.float32), b=np.ones(3, np.float32))
    message = minirt("model.onnx", "-i", "in.npz", code=2).stderr
    assert "do not broadcast; the dimension 'n' is 2 in the input 'a', but 3 in 'b'" in message


def test_one_element_stands_for_a_scalar(minirt):
    save("(int64 rate, float[3] x) => (float y) { y = Gather(x, rate) }")
    np.savez("in.npz", rate=np.array([2]), x=np.float32([4, 5, 6]))
    assert_same(outputs_of(minirt, "model.onnx", "-i", "in.npz")["y"], np.array(6, np.float32))
    np.savez("in.npz", rate=np.array([1, 2]), x=np.float32([4, 5, 6]))
    assert "'rate' must be" in minirt("model.onnx", "-i", "in.npz", code=2).stderr


def test_optimize_declares_the_extents_that_it_has_relied_on(minirt):
    save("(float[n, m] a, float[] b) => (int64[2] y, int64[1] z) { y = Shape(a) z = Shape(b) }")
    minirt("optimize", "model.onnx", "--dim", "n=3", "--shape", "b=4", "-o", "fixed.onnx")
    inputs = json_of(minirt, "info", "fixed.onnx")["inputs"]
    assert [value["shape"] for value in inputs] == [[3, "m"], [4]]
    save(parse("(float[n] w) => (float[n] y) { y = Neg(w) }", w=np.ones(2, np.float32)))
    refusal = minirt("optimize", "model.onnx", "--dim", "n=3", "-o", "fixed.onnx", code=2).stderr
    assert "its default is (2)" in refusal
