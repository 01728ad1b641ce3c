"""A table of embeddings that is also the output layer's weights is kept only once."""

import numpy as np
import pytest
from support import assert_same, json_of, outputs_of, parse, save

SIGNATURE = "(int64[n] ids) => (float[n, 40] rows, float[n, 6603] y)"
TABLE = np.random.default_rng(0).normal(size=(6603, 40)).astype(np.float32)
ALMOST = TABLE.copy()
ALMOST[-1, -1] += 1


def write(weights):
    if weights is None:
        body = "w = Transpose(table) rows = Gather(table, ids) y = MatMul(rows, w)"
        return save(parse(f"{SIGNATURE} {{ {body} }}", table=TABLE))
    body = "rows = Gather(table, ids) y = MatMul(rows, w)"
    return save(parse(f"{SIGNATURE} {{ {body} }}", table=TABLE, w=weights.T))


@pytest.mark.parametrize(
    ("weights", "kernel"),
    [(None, "gather-packed"), (TABLE, "gather-packed"), (ALMOST, "gather-rows")],
    ids=["stored once", "stored twice", "one element differs"],
)
def test_lookups_read_the_packed_weights_only_if_they_are_equal(minirt, weights, kernel):
    ids = np.array([0, 17, 6591, 6592, 6602, -1, -6603])
    np.save("ids.npy", ids)
    model = write(weights)
    found = outputs_of(minirt, model, "-i", "ids.npy")
    assert_same(found["rows"], TABLE[ids])
    expected = TABLE[ids] @ (TABLE if weights is None else weights).T
    np.testing.assert_allclose(found["y"], expected, atol=1e-4)
    steps = json_of(minirt, model, "-i", "ids.npy", "--profile")["profile"]
    assert steps[0]["kernel"] == kernel


def test_an_index_out_of_range_is_an_error(minirt):
    np.save("ids.npy", np.array([3, 6603]))
    assert "6603 is out of range" in minirt(write(TABLE), "-i", "ids.npy", code=4).stderr
