"""Runs many single operators as one model, and compares each with what it should give."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.peers import onnxruntime_outputs, onnxruntime_session


@dataclass
class Case:
    op: str
    inputs: tuple
    attributes: dict
    # The arrays, or how many outputs to take from ONNX Runtime.
    expected: list | int


def case(op, *inputs, expected=1, **attributes):
    return Case(op, inputs, attributes, expected)


def i64(*values):
    return np.array(values, np.int64)


def f32(*values):
    return np.array(values, np.float32)


def normal(rng, *shape, dtype=np.float32):
    return rng.normal(size=shape).astype(dtype)


class Graph:
    """Without a generator, every input is fed as it is."""

    def __init__(self, rng=None):
        self.rng = rng
        self.nodes, self.weights, self.feed, self.outputs = [], [], {}, []

    def add_input(self, name, array, may_be_constant):
        """Add it as a weight, as an input, or as the transpose of one, which is a strided view."""
        way = self.rng.integers(3) if self.rng else 2
        if way == 0 and may_be_constant:
            self.weights.append(numpy_helper.from_array(array, name))
        elif way == 1 and array.ndim > 1:
            order = self.rng.permutation(array.ndim)
            self.feed[f"{name}t"] = array.transpose(order).copy()
            self.nodes.append(
                helper.make_node("Transpose", [f"{name}t"], [name], perm=np.argsort(order))
            )
        else:
            self.feed[name] = array

    def add(self, one):
        prefix = f"n{len(self.nodes)}"
        inputs = ["" if x is None else f"{prefix}x{i}" for i, x in enumerate(one.inputs)]
        for name, array in zip(inputs, one.inputs, strict=True):
            if name:
                self.add_input(name, np.asarray(array), name != inputs[0])
        count = one.expected if isinstance(one.expected, int) else len(one.expected)
        outputs = [f"{prefix}y{index}" for index in range(count)]
        domain, _, op = one.op.rpartition("::")
        self.nodes.append(helper.make_node(op, inputs, outputs, domain=domain, **one.attributes))
        self.outputs += outputs
        return outputs

    def save(self, opset):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "cases", inputs, outputs, self.weights)
        domains = sorted({node.domain for node in self.nodes} | {""})
        opsets = [helper.make_opsetid(domain, 1 if domain else opset) for domain in domains]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), "model.onnx")
        np.savez("in.npz", **self.feed)
        return Path("model.onnx")


def expected_outputs(one, opset):
    if not isinstance(one.expected, int):
        return one.expected
    graph = Graph()
    graph.add(one)
    return onnxruntime_outputs(onnxruntime_session(graph.save(opset), 1), graph.feed).values()


def check(minirt, cases, opset=22, tolerance=0.0):
    expected = [expected_outputs(one, opset) for one in cases]
    graph = Graph(np.random.default_rng(0))
    names = [graph.add(one) for one in cases]
    minirt(graph.save(opset), "-i", "in.npz", "-o", "out.npz")
    found = np.load("out.npz")
    for one, outputs, arrays in zip(cases, names, expected, strict=True):
        summary = [x if np.size(x) <= 8 else np.shape(x) for x in one.inputs]
        options = {"err_msg": f"{one.op} {one.attributes} {summary}", "strict": True}
        for name, array in zip(outputs, arrays, strict=True):
            if tolerance:
                np.testing.assert_allclose(found[name], array, tolerance, tolerance, **options)
            else:
                np.testing.assert_array_equal(found[name], array, **options)


def error_of(minirt, one, opset=24):
    """Return the message with which an operator is refused, at load or when it runs."""
    graph = Graph()
    graph.add(one)
    result = minirt(graph.save(opset), "-i", "in.npz", code=range(3, 5))
    assert one.op in result.stderr
    return result.stderr
