import json

import numpy as np
import onnx
import pytest
from graphs import assert_close, check, parse, peer, run

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
W = np.linspace(-0.4, 0.4, 9, dtype=np.float32).reshape(3, 3)
LONG = np.sin(np.arange(1800, dtype=np.float32)).reshape(600, 3)
YES, NO = np.array(True), np.array(False)

NESTED_IF = """(bool p, bool q, float[n, 3] x) => (float[] y) {
  t = Transpose(x)
  v = Transpose(w)
  y = If(p) <
    then_branch = a () => (float[] r) {
      r = If(q) <then_branch = b () => (float[] s) { s = MatMul(v, t) },
                 else_branch = c () => (float[] u) { u = ReduceSum <keepdims = 0> (t) }> },
    else_branch = d () => (float[] e) { e = Identity(x) }> }"""

GROWING_LOOP = """(int64 n, bool go, float[2, 3] x) => (float[?, 3] y, int64[?, 2] shapes) {
  y, shapes = Loop(n, go, x) <body = b (int64 i, bool c, float[?, 3] v)
      => (bool d, float[?, 3] u, int64[2] s) {
    d = Identity(c)
    s = Shape(v)
    p = MatMul(x, w)
    u = Concat <axis = 0> (v, p) }> }"""

# Only from the third trip on does the first value have another shape.
SHIFTING_LOOP = """(int64 n, bool go, float[2, 3] x) => (int64[?] sizes) {
  a, b, c, sizes = Loop(n, go, x, x, x) <body = b (int64 i, bool k, float[] p, float[] q, float[] r)
      => (bool d, float[] p2, float[] q2, float[] r2, int64 size) {
    d = Identity(k)
    size = Size(p)
    p2 = Identity(q)
    q2 = Identity(r)
    r2 = Concat <axis = 0> (r, r) }> }"""

SEQUENCE_LOOP = """(int64 n, bool go, float[2, 3] x) => (float[] y) {
  empty = SequenceEmpty()
  all = Loop(n, go, empty) <body = b (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t) {
    three = Constant <value_int = 3> ()
    d = Less(i, three)
    f = Cast <to = 1> (i)
    item = Add(x, f)
    t = SequenceInsert(s, item) }>
  y = ConcatFromSequence <axis = -1, new_axis = 1> (all) }"""

SCAN = """(float[3] start, float[3, t] x, float[t, 3] z) => (float[3] last, float[3, t] y) {
  last, y = Scan(start, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
      scan_input_directions = [0, 1], scan_output_axes = [1], scan_output_directions = [1],
      body = b (float[3] s, float[3] p, float[3] q) => (float[3] next, float[3] out) {
    m = MatMul(s, w)
    next = Add(m, p)
    out = Mul(next, q) }> }"""

CASES = [
    *((NESTED_IF, {"p": p, "q": q, "x": X}) for p, q in [(YES, YES), (YES, NO), (NO, NO)]),
    *(
        (loop, {"n": np.array(6), "go": YES, "x": X})
        for loop in [GROWING_LOOP, SHIFTING_LOOP, SEQUENCE_LOOP]
    ),
    (GROWING_LOOP, {"n": np.array(6), "go": NO, "x": X}),
    (SCAN, {"start": X[0], "x": X.T.copy(), "z": X}),
    (SCAN, {"start": X[0], "x": LONG.T.copy(), "z": LONG}),
]


@pytest.mark.parametrize(("graph", "feed"), CASES, ids=range(len(CASES)))
def test_subgraphs_agree_with_onnxruntime_when_run_and_when_exported(minirt, graph, feed):
    model = parse(graph, w=W)
    check(minirt, model, "--no-opt", **feed)
    check(minirt, model, **feed)
    minirt("optimize", "model.onnx", "-o", "optimized.onnx")
    assert_close(peer(onnx.load("optimized.onnx"), **feed), peer(model, **feed))


def test_the_declared_shape_of_a_carried_value_is_not_trusted(minirt):
    model = parse(GROWING_LOOP.replace("float[?, 3] v", "float[2, 3] v"), w=W)
    found = run(minirt, model, n=np.array(3), go=YES, x=X)
    assert found["shapes"].tolist() == [[2, 3], [4, 3], [6, 3]]


def test_a_branch_that_shapes_decide_is_inlined(minirt):
    graph = """(float[n, 3] x) => (float[n, 3] y) {
      shape = Shape(x)
      rank = Size(shape)
      is_matrix = Equal(rank, two)
      y = If(is_matrix) <then_branch = a () => (float[] r) { r = MatMul(x, w) },
                         else_branch = b () => (float[] s) { s = Neg(x) }> }"""
    check(minirt, parse(graph, w=W, two=np.array(2)), x=X)
    minirt("optimize", "model.onnx", "-o", "optimized.onnx")
    assert json.loads(minirt("info", "optimized.onnx", "--json").stdout)["operators"] == {
        "MatMul": 1
    }


def test_a_branch_that_does_not_fit_fails_only_if_it_is_taken(minirt):
    graph = """(bool p, float[2, 3] x) => (float[] y) {
      y = If(p) <then_branch = a () => (float[] r) { r = MatMul(x, x) },
                 else_branch = b () => (float[] s) { s = Neg(x) }> }"""
    assert_close(run(minirt, graph, p=NO, x=X), {"y": -X})
    assert "MatMul" in run(minirt, graph, p=YES, x=X, code=4)


@pytest.mark.parametrize(("limit", "trips"), [(0, 0), (2, 2), (9, 4)])
def test_a_loop_with_only_a_trip_count_heeds_its_bodys_condition(minirt, limit, trips):
    graph = """(int64 n) => (int64[?] y) {
      y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, int64 j) {
        three = Constant <value_int = 3> ()
        d = Less(i, three)
        j = Identity(i) }> }"""
    assert_close(run(minirt, graph, n=np.array(limit)), {"y": np.arange(trips)})


def test_an_endless_loop_meets_the_time_limit(minirt):
    graph = """(float[2, 3] x) => (float[2, 3] y) {
      y = Loop("", "", x) <body = b (int64 i, bool c, float[] v) => (bool c, float[] v) {}> }"""
    assert "time limit" in run(minirt, graph, "--timeout", 0.2, x=X, code=4)


def test_the_scan_of_opset_8_has_a_batch_axis(minirt):
    graph = """(float[2, 1] start, float[2, 3, 1] x, float k) => (float[2, 1] z, float[2, 3, 1] y) {
      z, y = Scan("", start, x) <num_scan_inputs = 1, directions = [1],
          body = b (float[1] s, float[1] p) => (float[1] next, float[1] out) {
        next = Add(s, p)
        out = Mul(next, k) }> }"""
    feed = {"start": X[:, :1], "x": X[..., None], "k": np.array(3, np.float32)}
    check(minirt, parse(graph, opset=8), **feed)
    minirt("optimize", "model.onnx", "-o", "optimized.onnx")
    assert_close(peer(onnx.load("optimized.onnx"), **feed), peer(parse(graph, opset=8), **feed))


@pytest.mark.parametrize(
    ("outputs", "nodes", "code", "message"),
    [
        ("bool c, int64[] u, float[] v", "u = Shape(v)", 3, "both float32"),
        ("bool c, float[] u, float[] v", "u = Concat <axis = 0> (v, v)", 4, "cannot be joined"),
        ("bool c, float[] v", "", 3, "must give 3"),
    ],
)
def test_a_body_that_does_not_fit_its_loop_is_refused(minirt, outputs, nodes, code, message):
    graph = f"""(int64 n, float[2, 3] x) => (float[] y, float[] z) {{
      y, z = Loop(n, "", x) <body = b (int64 i, bool c, float[] v) => ({outputs}) {{
        {nodes} }}> }}"""
    assert message in run(minirt, graph, n=np.array(2), x=X, code=code)


@pytest.mark.parametrize("keepdims", [0, 1])
def test_a_split_into_ones_heeds_keepdims_as_pytorch_expects(minirt, keepdims):
    graph = f"""(float[2, 3] x) => (float[] y) {{
      s = SplitToSequence <axis = 1, keepdims = {keepdims}> (x, one)
      y = ConcatFromSequence <axis = 0, new_axis = 1> (s) }}"""
    check(minirt, parse(graph, one=np.array(1)), x=X)


def test_positions_in_a_sequence_are_checked(minirt):
    graph = """(float[2, 3] x, int64 i) => (float[] y) {
      s = SplitToSequence <axis = 1, keepdims = 0> (x)
      y = SequenceAt(s, i) }"""
    assert_close(run(minirt, graph, x=X, i=np.array(-3)), {"y": X[:, 0]})
    for position in (-4, 3):
        assert "out of range" in run(minirt, graph, x=X, i=np.array(position), code=4)
