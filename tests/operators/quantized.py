"""Checks operators with their parameters as weights and as inputs, optimized and not."""

import itertools

import numpy as np
from comparison import Graph, expected_outputs
from onnx import numpy_helper


class WeightedGraph(Graph):
    def add_input(self, name, array, may_be_constant):
        if may_be_constant:
            self.weights.append(numpy_helper.from_array(array, name))
        else:
            self.feed[name] = array


def integers(rng, dtype, *shape):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def scales(rng, *shape):
    return rng.uniform(0.01, 0.03, shape).astype(np.float32)


def check_every_way(minirt, cases, tolerance=0.0, steps=0):
    """Floats agree within `tolerance` of the largest, and integers within `steps`."""
    expected = [expected_outputs(one, 21) for one in cases]
    for kind, options in itertools.product((WeightedGraph, Graph), ((), ("--no-opt",))):
        graph = kind()
        names = [graph.add(one) for one in cases]
        minirt(graph.save(21), "-i", "in.npz", "-o", "out.npz", *options)
        found = np.load("out.npz")
        for number, (one, outputs, arrays) in enumerate(zip(cases, names, expected, strict=True)):
            for name, array in zip(outputs, arrays, strict=True):
                where = (
                    f"{kind.__name__} {options}: case {number}, {one.op} {one.attributes} {name}"
                )
                assert found[name].dtype == array.dtype, where
                room = tolerance * np.abs(array).max() if array.dtype.kind == "f" else steps
                pair = found[name].astype(float), array.astype(float)
                np.testing.assert_allclose(*pair, 0, room, err_msg=where, strict=True)
