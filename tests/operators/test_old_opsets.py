"""A node of an old opset keeps its meaning when it runs, and in any opset `optimize` writes."""

import numpy as np
import onnx
import pytest
from graphs import assert_close, parse, peer, run

X = np.random.default_rng(0).normal(size=(2, 3, 10, 10)).astype(np.float32)
CONSTANTS = {
    "shrink": np.float32([1, 1, 0.6, 0.6]),
    "mixed": np.float32([1, 1, 0.6, 1.7]),
    "grow": np.float32([1, 1, 1.7, 2.5]),
    "channels": np.float32([1, 2, 3]),
    "places": np.int64([[[[2, 0]]]]),
    "values": np.float32([[[[7, 8]]]]),
    "boxes": np.float32([[0, 1, 6, 7.5]]),
    "first": np.int64([0]),
    "grid": X[:, :, :, :2] / 2,
}
NODES = [
    (7, "y = Upsample <scales = [1.0, 1.0, 1.7, 2.5]> (x)"),
    (9, "y = Upsample(x, grow)"),
    (9, 'y = Upsample <mode = "linear"> (x, grow)'),
    (9, "y = Scatter <axis = 1> (x, places, values)"),
    (9, "y = Slice <starts = [1], ends = [-2], axes = [2]> (x)"),
    (9, "y, where = TopK <k = 2, axis = 2> (x)"),
    (9, "y = Dropout <ratio = 0.9> (x)"),
    (7, "y = BatchNormalization(x, channels, channels, channels, channels)"),
    *((10, f"y = Resize(x, {scales})") for scales in ("shrink", "mixed", "grow", "fed")),
    (10, "computed = Abs(shrink) y = Resize(x, computed)"),
    (10, 'y = Resize <mode = "linear"> (x, mixed)'),
    (10, "y = Clip <max = 0.3> (x)"),
    (10, "y = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 4.0> (x)"),
    (10, "y = RoiAlign <output_height = 2, output_width = 3> (x, boxes, first)"),
    *((11, f"y = {op}(x)") for op in ("Softmax", "LogSoftmax", "Hardmax")),
    (11, "y = Softmax <axis = 3> (x)"),
    (11, "y = ReduceSum <axes = [1]> (x)"),
    (11, "y, rest = Split <axis = 1, split = [1, 2]> (x)"),
    (13, "y = ReduceMean <axes = [1, 3], keepdims = 0> (x)"),
    (13, "y, rest = Split <axis = 2> (x)"),
    (16, 'y = GridSample <mode = "bicubic"> (x, grid)'),
]
# What makes the written opset higher: a rewrite that gains from it, and a node that needs it.
COMPANIONS = {
    "alone": "z = Neg(x)",
    "gelu": "a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) z = Mul(d, half)",
    "softmax": "z = Softmax <axis = 0> (x)",
}


def model_of(opset, nodes):
    numbers = {"root": 2**0.5, "one": 1, "half": 0.5}
    constants = CONSTANTS | {name: np.float32(value) for name, value in numbers.items()}
    signature = "(float[n, 3, 10, 10] x, float[4] fed) => (float[?, ?, ?, ?] z, y)"
    return parse(f"{signature} {{ {nodes} }}", opset, **constants)


@pytest.mark.parametrize(("opset", "node"), NODES)
def test_optimize_keeps_what_an_old_node_means(minirt, opset, node):
    feed = {"x": X, "fed": CONSTANTS["mixed"]}
    for name, companion in COMPANIONS.items():
        if name == "gelu" and opset < 9:
            continue  # Erf came with opset 9.
        model = model_of(opset, f"{node} {companion}")
        expected = peer(model, **feed)
        assert_close(run(minirt, model, **feed), expected)
        minirt("optimize", "model.onnx", "-o", "new.onnx")
        assert_close(peer(onnx.load("new.onnx"), **feed), expected)


@pytest.mark.parametrize(
    "node",
    [
        "y = Dropout <is_test = 1> (x)",
        "y = BatchNormalization <is_test = 1> (x, channels, channels, channels, channels)",
        "y = PRelu(x, channels)",
        "y = Add <broadcast = 1, axis = 1> (x, channels)",
    ],
)
def test_what_opset_6_had_to_be_told_is_written_in_a_later_one(minirt, node):
    feed = {"x": X, "fed": CONSTANTS["mixed"]}
    expected = run(minirt, model_of(6, f"{node} z = Neg(x)"), **feed)
    minirt("optimize", "model.onnx", "-o", "new.onnx", "--no-opt")
    assert_close(peer(onnx.load("new.onnx"), **feed), expected)
