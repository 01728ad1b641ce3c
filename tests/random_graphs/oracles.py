"""Other implementations of ONNX. Each runs a model on a feed, and gives None where it fails."""

import contextlib
import warnings

import numpy as np
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

# The reference evaluator refuses some of these, drops NaN in pools, and takes seconds over them.
BORROWED = {"AveragePool", "LpPool", "MaxPool", "ConvTranspose", "Resize"}
# It makes NaN of an infinity in these.
BORROWED |= {"LeakyRelu", "PRelu"}
# Before opset 14, it takes this one to be in training.
BORROWED |= {"BatchNormalization"}

onnxruntime.set_default_logger_severity(4)


def open_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    # Otherwise it takes two axes of one name to have one length.
    options.enable_mem_reuse = False
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def onnxruntime_runner(model):
    session = None
    with contextlib.suppress(Exception):
        session = open_session(model)

    def run(feed):
        with contextlib.suppress(Exception):
            return session.run(None, feed)
        return None

    return run


class Borrowed(OpRun):
    """One node of the referee's, which ONNX Runtime computes, in float32 if it is of float16."""

    op_schema = None
    session = None

    def compute(self, arrays):
        node = self.onnx_node
        feed = {name: array for name, array in zip(node.input, arrays, strict=True) if name}
        if self.session is None:
            inputs = [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
                for name, x in feed.items()
            ]
            outputs = [helper.make_empty_tensor_value_info(node.output[0])]
            opsets = [helper.make_opsetid(*pair) for pair in self.run_params["opsets"].items()]
            graph = helper.make_graph([node], "borrowed", inputs, outputs)
            self.session = open_session(
                helper.make_model(graph, opset_imports=opsets, ir_version=10)
            )
        return self.session.run(None, feed)[0]

    def _run(self, *arrays, **_):
        wide = [np.float32(x) if x is not None and x.dtype == np.float16 else x for x in arrays]
        wide = [x if x is None else np.asarray(x) for x in wide]
        y = self.compute(wide)
        if self.onnx_node.op_type == "MaxPool":
            # ONNX Runtime may pass over a NaN, and stops at the lowest finite number.
            y[self.compute([np.float32(wide[0] != -np.inf)]) == 0] = -np.inf
            y[self.compute([np.float32(np.isnan(wide[0]))]) == 1] = np.nan
        return (y.astype(np.float16) if arrays[0].dtype == np.float16 else y,)


class Softmax(OpRun):
    """As its function body has it.

    The evaluator's own overlooks that it spans all later axes before opset 13, and its LogSoftmax
    gives numbers beside an infinity.
    """

    op_schema = None

    def _run(self, x, **_):
        is_old = self.run_params["opsets"][""] < 13
        stated = [attribute.i for attribute in self.onnx_node.attribute]
        axis = (stated[0] if stated else 1 if is_old else -1) % x.ndim
        axes = tuple(range(axis, x.ndim)) if is_old else axis
        shifted = np.float32(x) - x.max(axes, keepdims=True, initial=-np.inf)
        logarithms = shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))
        y = np.exp(logarithms) if self.onnx_node.op_type == "Softmax" else logarithms
        return (y.astype(x.dtype),)


class LogSoftmax(Softmax):
    pass


def referee_runner(model):
    """ONNX's reference evaluator. What it lacks or gets wrong, it borrows from ONNX Runtime."""
    nodes = [node for node in model.graph.node if node.domain or node.op_type in BORROWED]
    borrowed = [
        type(op, (Borrowed,), {"op_domain": domain})
        for domain, op in {(node.domain, node.op_type) for node in nodes}
    ]
    quantized = [n.input[0] for n in model.graph.node if n.op_type.endswith("QuantizeLinear")]
    evaluator = None

    def run(feed):
        nonlocal evaluator
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            evaluator = evaluator or ReferenceEvaluator(
                model, new_ops=[*borrowed, Softmax, LogSoftmax]
            )
            values = evaluator.run(None, feed, intermediate=True)
            # ONNX leaves open which integer a NaN becomes.
            if not any(np.isnan(values[name]).any() for name in quantized):
                return [np.asarray(values[output.name]) for output in model.graph.output]
        return None

    return run
