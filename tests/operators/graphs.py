"""Runs small models, written in ONNX's text format, in minirt and in ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx

from bench.peers import onnxruntime_outputs, onnxruntime_session


def parse(graph, opset=21, ml_opset=3, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": {ml_opset}]> main '
    model = onnx.parser.parse_model(header + graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    return model


def run(minirt, model, *flags, code=0, **feed):
    """Return the outputs by name, or the error message if a failure is expected."""
    onnx.save(parse(model) if isinstance(model, str) else model, "model.onnx")
    np.savez("in.npz", **feed)
    inputs = ["-i", "in.npz"] if feed else []
    result = minirt("model.onnx", *inputs, "-o", "out.npz", *flags, code=code)
    if code != 0:
        return result.stderr
    with np.load("out.npz") as archive:
        return dict(archive)


def peer(model, **feed):
    onnx.save(parse(model) if isinstance(model, str) else model, "peer.onnx")
    return onnxruntime_outputs(onnxruntime_session(Path("peer.onnx"), threads=1), feed)


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        value = np.asarray(value)
        if value.dtype.kind == "f":
            np.testing.assert_allclose(found[name], value, 1e-4, 1e-5, err_msg=name, strict=True)
        else:
            assert found[name].tolist() == value.tolist(), name


def check(minirt, model, *flags, **feed):
    assert_close(run(minirt, model, *flags, **feed), peer(model, **feed))
