"""Seeded forests in each layout and order of work that the kernel has, against a plain walk."""

import operator

import numpy as np
import onnx
import pytest
from comparison import Graph, case, check
from onnx import numpy_helper

TESTS = {
    "LEQ": operator.le,
    "LT": operator.lt,
    "GTE": operator.ge,
    "GT": operator.gt,
    "EQ": operator.eq,
    "NEQ": operator.ne,
}
# Few numbers, so that features often equal thresholds.
NUMBERS = np.array([-np.inf, -1, -0.0, 0, 1e-45, 0.1, 0.5, 2, np.inf, np.nan], np.float32)


def forest(rng, x, trees, depth, targets=1, votes=1, aggregate="SUM", stop=0.2):
    """Return a regressor's case, with trees and nodes numbered in no order."""
    nodes, leaves = [], []
    combine = {"MIN": np.fmin, "MAX": np.fmax}.get(aggregate, np.add)
    scores = np.full((len(x), targets), 0 if combine is np.add else np.nan)

    def grow(tree, ids, rows, level):
        own = next(ids)
        if level == depth or (level > 0 and rng.random() < stop):
            nodes.append((tree, own, "LEAF", 0, 0.0, 0, 0, 0))
            for target in rng.permutation(targets)[:votes] if votes > 1 else [tree % targets]:
                weight = float(rng.integers(-4, 5))
                leaves.append((tree, own, target, weight))
                scores[rows, target] = combine(scores[rows, target], weight)
            return own
        mode, feature = rng.choice(list(TESTS)), rng.integers(x.shape[1])
        value, nan_is_true = float(rng.choice(NUMBERS)), rng.integers(2)
        column = x[rows, feature].astype(np.float64)
        is_true = TESTS[mode](column, value) | (np.isnan(column) & bool(nan_is_true))
        place = len(nodes)
        nodes.append(None)
        children = [grow(tree, ids, rows[side], level + 1) for side in (is_true, ~is_true)]
        nodes[place] = (tree, own, f"BRANCH_{mode}", feature, value, nan_is_true, *children)
        return own

    for tree in rng.permutation(trees):
        grow(tree, iter(3 * rng.permutation(2 ** (depth + 1))), np.arange(len(x)), 0)
    names = "treeids nodeids modes featureids values missing_value_tracks_true"
    names = [f"nodes_{name}" for name in [*names.split(), "truenodeids", "falsenodeids"]]
    names += [f"target_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]
    attributes = {name: np.array(x).tolist() for name, x in zip(names, columns, strict=True)}
    expected = np.nan_to_num(scores) / (trees if aggregate == "AVERAGE" else 1)
    return case(
        "ai.onnx.ml::TreeEnsembleRegressor",
        x,
        n_targets=targets,
        aggregate_function=aggregate,
        expected=[expected.astype(np.float32)],
        **attributes,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_number_of_rows_and_trees(minirt, dtype):
    rng = np.random.default_rng(0)

    def rows(count, width=4):
        x = rng.choice(NUMBERS, (count, width)).astype(dtype)
        return np.where(rng.random(x.shape) < 0.2, np.nextafter(x, dtype(1)), x)

    cases = [
        *(forest(rng, rows(count), 11, 5, 3) for count in (0, 1, 8, 21, 1100)),
        *(forest(rng, rows(19), 9, 4, 5, 2, how) for how in ("SUM", "AVERAGE", "MIN", "MAX")),
        forest(rng, rows(43), 3, 13, stop=0.35),
        # More columns than steps, and trees enough to be shared out.
        forest(rng, rows(43, 500), 2, 7, stop=0),
        forest(rng, rows(30), 200, 3, 2),
        forest(rng, rows(30), 200, 3, 4, 2, "MAX"),
    ]
    check(minirt, cases)


def run_ensemble(minirt, x, **attributes):
    graph = Graph()
    (name,) = graph.add(case("ai.onnx.ml::TreeEnsemble", x, n_targets=1, **attributes))
    model = onnx.load(graph.save(21))
    model.opset_import[1].version = 5
    onnx.save(model, "model.onnx")
    minirt("model.onnx", "-i", "in.npz", "-o", "out.npz")
    return np.load("out.npz")[name].ravel()


def tensor(values, dtype=np.float32):
    return numpy_helper.from_array(np.asarray(values, dtype))


def test_a_tree_that_is_too_wide_for_narrow_nodes(minirt):
    """A binary search, in which each leaf gives its own number."""
    depth = 17
    node = np.arange(1, 2**depth)
    level = np.log2(node).astype(int)
    is_last = level == depth - 1
    left = np.where(is_last, 2 * node - 2**depth, 2 * node - 1)
    x = np.random.default_rng(0).integers(0, 2**depth, (50, 1)).astype(np.float32)
    found = run_ensemble(
        minirt,
        x,
        tree_roots=[0],
        nodes_featureids=[0] * len(node),
        nodes_modes=tensor(np.ones(len(node)), np.uint8),
        nodes_splits=tensor((2 * node + 1) * 2 ** (depth - 1 - level) - 2**depth),
        nodes_truenodeids=left.tolist(),
        nodes_falsenodeids=(left + 1).tolist(),
        nodes_trueleafs=is_last.astype(int).tolist(),
        nodes_falseleafs=is_last.astype(int).tolist(),
        leaf_targetids=[0] * 2**depth,
        leaf_weights=tensor(np.arange(2**depth)),
    )
    assert found.tolist() == x.ravel().tolist()


@pytest.mark.parametrize("members", [[], [3], [9, -2, 0, 3, 3, 4, 7]])
@pytest.mark.parametrize("nan_is_true", [0, 1])
def test_sets(minirt, members, nan_is_true):
    x = np.array([*np.arange(-3, 11, 0.5), np.nan, np.inf], np.float32)[:, None]
    found = run_ensemble(
        minirt,
        x,
        tree_roots=[0],
        nodes_featureids=[0],
        nodes_modes=tensor([6], np.uint8),
        nodes_splits=tensor([0]),
        membership_values=tensor([*members, np.nan]),
        nodes_missing_value_tracks_true=[nan_is_true],
        nodes_truenodeids=[1],
        nodes_falsenodeids=[0],
        nodes_trueleafs=[1],
        nodes_falseleafs=[1],
        leaf_targetids=[0, 0],
        leaf_weights=tensor([0, 1]),
    )
    assert found.tolist() == (np.isin(x, members) | np.isnan(x) * nan_is_true).ravel().tolist()


@pytest.mark.parametrize("mode", range(4))
def test_float64_thresholds_are_not_rounded_for_float32_rows(minirt, mode):
    x = np.float32(0.1) + np.spacing(np.float32(0.1)) * np.arange(-2, 3, dtype=np.float32)
    found = run_ensemble(
        minirt,
        x[:, None],
        tree_roots=[0, 1],
        nodes_featureids=[0, 0],
        nodes_modes=tensor([mode, mode], np.uint8),
        nodes_splits=tensor([0.1, 0.100000003], np.float64),
        nodes_truenodeids=[1, 1],
        nodes_falsenodeids=[0, 0],
        nodes_trueleafs=[1, 1],
        nodes_falseleafs=[1, 1],
        leaf_targetids=[0, 0],
        leaf_weights=tensor([0, 1]),
    )
    test = list(TESTS.values())[mode]
    assert found.tolist() == sum(test(x.astype(float), t) for t in (0.1, 0.100000003)).tolist()
