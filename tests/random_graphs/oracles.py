"""Other implementations of ONNX. Each runs a model on a feed, and gives None where it fails."""

import contextlib

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator


def onnxruntime_runner(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = None
    with contextlib.suppress(Exception):
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def run(feed):
        with contextlib.suppress(Exception):
            return session.run(None, feed)
        return None

    return run


def referee_runner(model):
    def run(feed):
        with contextlib.suppress(Exception):
            return [np.asarray(array) for array in ReferenceEvaluator(model).run(None, feed)]
        return None

    return run
