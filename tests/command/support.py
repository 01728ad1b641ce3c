"""Small models and files for the tests of the command."""

import json
from pathlib import Path

import numpy as np
import onnx

HEADER = '<ir_version: 10, opset_import: ["": 21]>\nmain '
ROOT = Path(__file__).parent.parent.parent
NEGATE = "(float[batch, 3] x) => (float[batch, 3] y) { y = Neg(x) }"
X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2


def parse(graph, **weights):
    model = onnx.parser.parse_model(HEADER + graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    return model


def save(model, path="model.onnx"):
    """Write a model, or a graph in ONNX's text format, and return the file's name."""
    onnx.save(parse(model) if isinstance(model, str) else model, path)
    return path


def identity(kind):
    return save(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}")


def outputs_of(minirt, *arguments):
    minirt(*arguments, "-o", "out.npz")
    with np.load("out.npz") as archive:
        return dict(archive)


def json_of(minirt, *arguments, code=0):
    return json.loads(minirt(*arguments, "--json", code=code).stdout)


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
