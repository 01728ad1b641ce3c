"""Denormal floats are kept, unless the user asks to have them flushed."""

from pathlib import Path

import numpy as np
import pytest
from support import assert_same, outputs_of, parse, save

F32, F64 = np.float32, np.float64
# Enough for every thread to take a part.
TINY = np.tile(F32([2.0**-149, 2.0**-140, 3 * 2.0**-130, 2.0**-127]), 1 << 15)
CASES = {
    "Add(x, x)": lambda x: x + x,
    "Log(x)": np.log,
    "Sqrt(x)": np.sqrt,
    "Div(x, x)": lambda x: x / x,
    "Div(x, half)": lambda x: x * 2,
    "Pow(x, half)": np.sqrt,
    "Pow(x, one)": lambda x: x,
    "Pow(half, many)": lambda _: F32(2.0**-140),
    "Exp(low)": lambda _: F32(np.exp(-100.0)),
    "Tanh(x)": lambda x: x,
    "Relu(x)": lambda x: x,
    "Sign(x)": np.sign,
    "Ceil(x)": np.ceil,
    "Max(x, zero)": lambda x: x,
    "Greater(x, zero)": lambda x: x > 0,
    "Equal(x, zero)": lambda x: x == 0,
    "Cast <to = 9> (x)": lambda x: x != 0,
    "Cast <to = 11> (x)": F64,
    "Cast <to = 1> (wide)": lambda _: F32(2.0**-140),
    "Add(wider, wider)": lambda _: F64(2.0**-1059),
    "ReduceSum <keepdims = 0> (x)": lambda x: F32(x.sum(dtype=F64)),
    "ReduceMax <keepdims = 0> (x)": np.max,
    "ReduceMin <keepdims = 0> (x)": np.min,
    "ArgMax <keepdims = 0> (x)": np.argmax,
    "MatMul(pair, pair)": lambda _: F32(2.0**-139),
}
OTHERS = {
    "zero": F32(0),
    "half": F32(0.5),
    "one": F32(1),
    "many": F32(140),
    "low": F32(-100),
    "wide": F64(2.0**-140),
    "wider": F64(2.0**-1060),
    "pair": F32([2.0**-70, 2.0**-70]),
}


@pytest.mark.parametrize("folded", [False, True])
def test_they_are_operands_and_results_like_any_other(minirt, folded):
    values = {name: np.asarray(value) for name, value in {"x": TINY, **OTHERS}.items()}
    if folded:
        values["x"] = TINY[:8]
    types = {np.dtype(F32): "float", np.dtype(F64): "double"}
    inputs = ", ".join(
        f"{types[value.dtype]}{list(value.shape) or ''} {name}" for name, value in values.items()
    )
    outputs = ", ".join(f"y{index}" for index in range(len(CASES)))
    body = " ".join(f"y{index} = {node}" for index, node in enumerate(CASES))
    graph = f"({'' if folded else inputs}) => ({outputs}) {{ {body} }}"
    np.savez("in.npz", **values)
    feed = [] if folded else ["-i", "in.npz"]
    found = outputs_of(minirt, save(parse(graph, **values) if folded else graph), *feed)
    for array, (node, function) in zip(found.values(), CASES.items(), strict=True):
        np.testing.assert_allclose(array, function(values["x"]), 1e-5, err_msg=node)


def test_a_denormal_keeps_a_logarithm_finite(minirt):
    graph = "(float[2] mask) => (float[2] y) { sum = Add(mask, tiny) y = Log(sum) }"
    save(parse(graph, tiny=np.array(1e-45, F32)))
    np.save("mask.npy", F32([0, 1]))
    np.testing.assert_allclose(
        outputs_of(minirt, "model.onnx", "-i", "mask.npy")["y"], [-103.2789, 0], 1e-6
    )


def test_flushing_is_for_those_who_ask(minirt):
    save("(float[n] x) => (float[n] y) { y = Add(x, x) }")
    np.save("x.npy", TINY)
    flushed = outputs_of(minirt, "model.onnx", "-i", "x.npy", "--flush-denormals", "--threads", 3)
    assert_same(flushed["y"], np.zeros_like(TINY))


def test_the_text_format_and_the_command_line_can_spell_one(minirt):
    header = '<ir_version: 10, opset_import: ["": 21]>'
    graph = "g (float x) => (float y) <float w = {1e-40}> { y = Add(x, w) }"
    Path("model.onnxtxt").write_text(header + graph)
    found = outputs_of(minirt, "model.onnxtxt", "-i", "x=1e-40")["y"]
    assert_same(found, np.array(2 * F32(1e-40)))
