from pathlib import Path

import numpy as np
import pytest
from graphs import check, parse, run

X = np.array([[-np.inf, 0], [0, 1], [1, 1], [2, np.nan], [np.nan, 2]] * 15, np.float32)


def regressor(**changes):
    """Return two stumps. The second one votes for both targets."""
    attributes = {
        "n_targets": 2,
        "base_values": [10.0, 20.0],
        "nodes_treeids": [0, 0, 0, 7, 7, 7],
        "nodes_nodeids": [0, 1, 2, 0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"] * 2,
        "nodes_featureids": [0, 0, 0, 1, 0, 0],
        "nodes_values": [1.0, 0.0, 0.0] * 2,
        "nodes_truenodeids": [1, 0, 0] * 2,
        "nodes_falsenodeids": [2, 0, 0] * 2,
        "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 0],
        "target_treeids": [0, 0, 7, 7, 7, 7],
        "target_nodeids": [1, 2, 1, 1, 2, 2],
        "target_ids": [0, 0, 0, 1, 0, 1],
        "target_weights": [1.0, -2.0, 4.0, 8.0, -16.0, 32.0],
    }
    text = ", ".join(f"{key} = {value!r}" for key, value in (attributes | changes).items())
    node = f"ai.onnx.ml.TreeEnsembleRegressor <{text}> (x)".replace("'", '"')
    return parse(f"(float[n, 2] x) => (float[n, 2] y) {{ y = {node} }}")


@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
def test_every_comparison_with_and_without_missing_values(minirt, mode):
    check(minirt, regressor(nodes_modes=[f"BRANCH_{mode}", "LEAF", "LEAF"] * 2), x=X)


@pytest.mark.parametrize("aggregate", ["AVERAGE", "MIN", "MAX"])
def test_aggregates(minirt, aggregate):
    check(minirt, regressor(aggregate_function=aggregate), x=X)


def test_a_target_with_no_vote_has_its_base_value(minirt):
    assert set(run(minirt, regressor(target_ids=[0] * 6), x=X)["y"][:, 1]) == {20}


@pytest.mark.parametrize(
    ("changes", "code", "message"),
    [
        ({"nodes_modes": ["BRANCH_LT", "BRANCH_LT", "LEAF"] * 2}, 3, "cycle"),
        ({"nodes_truenodeids": [0] * 6}, 3, "cycle"),
        ({"nodes_truenodeids": [3] * 6}, 3, "has no node 3"),
        ({"target_ids": [2] * 6}, 3, "target 2 is out of range"),
        ({"nodes_values": [1.0]}, 3, "nodes_values has 1 entries"),
        ({"nodes_featureids": [2] * 6}, 4, "need 3 features"),
    ],
)
def test_broken_trees_are_refused(minirt, changes, code, message):
    assert message in run(minirt, regressor(**changes), x=X, code=code)


def test_a_long_list_is_checked_when_it_is_read(minirt):
    content = regressor(nodes_hitrates=[1.5] * 5000).SerializeToString()
    entry = b"\x3d" + np.float32(1.5).tobytes()
    Path("model.onnx").write_bytes(content)
    minirt("model.onnx")
    # No field has the wire type 7.
    Path("model.onnx").write_bytes(content.replace(entry * 5000, entry * 4999 + b"\x3f" * 5))
    assert "'nodes_hitrates' is damaged" in minirt("model.onnx", code=3).stderr
