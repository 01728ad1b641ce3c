"""TopK, Unique, NonZero and NonMaxSuppression, at the sizes where their methods change."""

import numpy as np
import pytest
from graphs import check, parse, run

TYPES = {"float": np.float32, "double": np.float64, "int8": np.int8, "int64": np.int64}
TYPES |= {"uint32": np.uint32, "uint64": np.uint64}
SIZES = [(1, 1), (7, 2), (33, 1), (64, 5), (97, 97), (1000, 20), (4097, 3), (9000, 2500)]


def rows_of(length, dtype):
    """Return rows that are random, full of ties, constant, rising, falling and extreme."""
    rng = np.random.default_rng(length)
    if np.issubdtype(dtype, np.floating):
        spread = rng.standard_normal(length)
        extremes = [np.nan, np.inf, -np.inf, 0.0, -0.0]
    else:
        limits = np.iinfo(dtype)
        spread = rng.integers(limits.min, limits.max, length, dtype)
        extremes = [limits.min, limits.max]
    rows = [spread, rng.integers(0, 3, length), np.ones(length), np.sort(spread)]
    rows += [np.sort(spread)[::-1], rng.choice(np.array(extremes, dtype), length)]
    return np.stack([row.astype(dtype) for row in rows])


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_is_the_start_of_a_stable_sort(minirt, name, largest):
    feed = {f"x{n}": rows_of(n, TYPES[name]) for n, _ in SIZES}
    nodes = " ".join(f"v{n}, i{n} = TopK <largest = {largest}> (x{n}, k{n})" for n, _ in SIZES)
    inputs = ", ".join(f"{name}[6, {n}] x{n}" for n, _ in SIZES)
    outputs = ", ".join(f"int64[] i{n}" for n, _ in SIZES)
    counts = {f"k{n}": np.array([k]) for n, k in SIZES}
    found = run(minirt, parse(f"({inputs}) => ({outputs}) {{ {nodes} }}", **counts), **feed)
    for n, k in SIZES:
        ranks = np.unique(feed[f"x{n}"], return_inverse=True)[1].reshape(6, n)
        expected = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
        np.testing.assert_array_equal(found[f"i{n}"], expected, err_msg=str(n))


@pytest.mark.parametrize("shape", [(40, 1), (5000, 1), (3000, 3), (5, 0)])
def test_unique_slices(minirt, shape):
    x = np.random.default_rng(0).integers(-6, 6, shape).astype(np.float32) / 4
    graph = """(float[?, ?] x) => (float[] y, int64[] first, int64[] inverse, int64[] counts) {
      y, first, inverse, counts = Unique <axis = 0> (x) }"""
    expected = np.unique(x, True, True, True, axis=0)
    for found, value in zip(run(minirt, graph, x=x).values(), expected, strict=True):
        np.testing.assert_array_equal(found.ravel(), value.ravel())


@pytest.mark.parametrize("share", [0, 0.003, 0.5, 1])
def test_non_zero_finds_few_and_many(minirt, share):
    x = (np.random.default_rng(0).random((5, 3, 131)) < share).astype(np.float32)
    found = run(minirt, "(float[?, ?, ?] x) => (int64[] y) { y = NonZero(x) }", x=x)
    np.testing.assert_array_equal(found["y"], np.nonzero(x))


@pytest.mark.parametrize("most", [5, 60, 150])
@pytest.mark.parametrize("centres", [0, 1])
def test_suppression_of_many_boxes(minirt, centres, most):
    rng = np.random.default_rng(0)
    graph = f"""(float[2, 1003, 4] boxes, float[2, 3, 1003] scores) => (int64[?, 3] y)
      <int64 most = {{{most}}}, float iou = {{0.3}}, float least = {{0.2}}> {{
      y = NonMaxSuppression <center_point_box = {centres}> (boxes, scores, most, iou, least) }}"""
    boxes, scores = rng.random((2, 1003, 4), np.float32), rng.random((2, 3, 1003), np.float32)
    check(minirt, graph, boxes=boxes, scores=scores)


def test_positions_far_beyond_a_matrix_or_a_depth(minirt):
    graph = """(float[3, 40] x, int64 k, int64[6] at) => (float[] upper, float[] hot, int64[] all)
      <int64 depth = {3}, float[2] pair = {0, 1}, int64 end = {20001}, int64 one = {1}> {
      upper = Trilu(x, k) hot = OneHot(at, depth, pair) all = Range(one, end, one) }"""
    x, at = np.ones((3, 40), np.float32), np.array([-1, -3, -4, 3, 2**32 + 1, -(2**63)])
    for k, kept in ((2**63 - 1, 0), (2**32, 0), (-(2**63), 120)):
        found = run(minirt, graph, x=x, k=np.array(k), at=at)
        assert found["upper"].sum() == kept
    assert np.argwhere(found["hot"]).tolist() == [[0, 2], [1, 0]]
    np.testing.assert_array_equal(found["all"], np.arange(1, 20001))
