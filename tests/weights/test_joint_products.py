"""The products of one input are one step, with the normalization before and the gate after them."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from spellings import EXACT, FLOAT, ROUNDING, Parts

WIDTH = 208
RULES = ["--disable", "merge-sibling-products", "--disable", "fuse-prologue"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run(minirt, parts, outputs, x, *flags):
    """Return the outputs in order, and the operator of each step."""
    dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
    declared = helper.make_tensor_value_info("x", dtype, ["batch", "rows", x.shape[-1]])
    onnx.save(parts.model([declared], outputs), "model.onnx")
    np.savez("in.npz", x=x)
    minirt("model.onnx", "-i", "in.npz", "-o", "out.npz", *flags)
    plan = minirt("inspect", "model.onnx", "--plan", "--input", "in.npz", "--json", *flags)
    steps = [step for segment in json.loads(plan.stdout)["plan"] for step in segment["steps"]]
    with np.load("out.npz") as archive:
        return [archive[name] for name in outputs], [step["op"] for step in steps]


def normal(rng, *shape, dtype=np.float32):
    return rng.normal(size=shape).astype(dtype)


def rms_norm(x, scale):
    x = x.astype(np.float64)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale


def assert_close(found, expected, share=1e-5):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, 0, share * np.abs(expected).max())


@pytest.mark.parametrize(
    "names",
    [
        ["float32"] * 3,
        ["MatMulNBits 4"] * 3,
        ["float16 Cast", "int8 blocks", "nf4"],
        ["MatMulNBits 8", "float32", "MatMulNBits 2"],
    ],
    ids=", ".join,
)
@pytest.mark.parametrize("rows", [1, 3, 110])
def test_queries_keys_and_values_are_one_step(minirt, rng, names, rows):
    parts, scale, x = Parts(), normal(rng, WIDTH), normal(rng, 1, rows, WIDTH)
    normed = parts.add("RMSNormalization", "x", scale)
    outputs, expected = [], []
    for name, columns in zip(names, (300, 70, 129), strict=True):
        y, matrix = EXACT[name](parts, rng, normed, columns, WIDTH)
        bias = normal(rng, columns) * (columns != 70)
        outputs.append(parts.add("Add", y, bias) if bias.any() else y)
        expected.append(rms_norm(x, scale) @ matrix().T + bias)
    found, ops = run(minirt, parts, outputs, x, "--threads", 2)
    assert ops == ["minirt::JointProducts"] * (1 if rows < 16 else 2)
    for one, wanted in zip(found, expected, strict=True):
        assert_close(one, wanted)
    for one, alone in zip(found, run(minirt, parts, outputs, x, "--threads", 1)[0], strict=True):
        np.testing.assert_array_equal(one, alone)


@pytest.mark.parametrize("name", ["float32", "MatMulNBits 4 with zeros"])
@pytest.mark.parametrize("rows", [1, 60])
def test_a_gated_layer_is_two_steps(minirt, rng, name, rows):
    parts, scale, x = Parts(), normal(rng, WIDTH), normal(rng, 2, rows, WIDTH)
    normed = parts.add("com.microsoft::SimplifiedLayerNormalization", "x", scale)
    (gate, gates), (up, ups) = (EXACT[name](parts, rng, normed, 600, WIDTH) for _ in range(2))
    hidden = parts.add("Mul", parts.add("Mul", gate, parts.add("Sigmoid", gate)), up)
    down, downs = EXACT[name](parts, rng, hidden, WIDTH, 600)
    (found,), ops = run(minirt, parts, [parts.add("Add", "x", down)], x)
    assert ops == ["minirt::JointProducts"] * (1 if rows == 1 else 2) + ["minirt::MatMul"]
    g, u = (rms_norm(x, scale) @ matrix().T for matrix in (gates, ups))
    assert_close(found, x + (g / (1 + np.exp(-g)) * u) @ downs().T)


@pytest.mark.parametrize("rows", [1, 40])
def test_a_float16_export_rounds_its_normalized_rows_as_it_says(minirt, rng, rows):
    half = np.float16
    parts, scale, x = (
        Parts(),
        normal(rng, WIDTH, dtype=half),
        normal(rng, 1, rows, WIDTH, dtype=half),
    )
    wide = parts.add("Cast", "x", to=FLOAT)
    mean = parts.add("ReduceMean", parts.add("Pow", wide, np.float32(2)), np.array([-1]))
    root = parts.add("Sqrt", parts.add("Add", mean, np.float32(1e-5)))
    normed = parts.add("Mul", wide, parts.add("Div", np.float32(1), root))
    scaled = parts.add("Mul", scale, parts.add("Cast", normed, to=TensorProto.FLOAT16))
    matrices = [normal(rng, WIDTH, columns, dtype=half) for columns in (96, 40)]
    outputs = [parts.add("MatMul", scaled, matrix) for matrix in matrices]
    found, ops = run(minirt, parts, outputs, x)
    assert [op for op in ops if op != "Cast"] == ["minirt::JointProducts"] * (1 if rows == 1 else 3)
    for one, apart, matrix in zip(
        found, run(minirt, parts, outputs, x, *RULES)[0], matrices, strict=True
    ):
        np.testing.assert_array_equal(one, apart)
        assert_close(one, rms_norm(x, scale) @ matrix, 2e-3)


@pytest.mark.parametrize("rows", [1, 50])
def test_products_of_bytes_are_one_step(minirt, rng, rows):
    parts, x = Parts(), normal(rng, 1, rows, WIDTH)
    products = [ROUNDING["int8 product"](parts, rng, "x", columns, WIDTH) for columns in (90, 200)]
    outputs = [name for name, _ in products]
    found, ops = run(minirt, parts, outputs, x)
    assert ops.count("minirt::JointProducts") == 1
    assert "minirt::IntegerMatMul" not in ops
    apart = run(minirt, parts, outputs, x, *RULES)[0]
    for one, alone, (_, matrix) in zip(found, apart, products, strict=True):
        np.testing.assert_array_equal(one, alone)
        assert_close(one, x @ matrix().T, 2e-2)


@pytest.mark.parametrize("name", ["MatMulNBits 4", "float16 Cast", "int8 product"])
def test_only_the_last_row_of_logits_is_computed(minirt, rng, name):
    parts, x = Parts(), normal(rng, 1, 30, WIDTH)
    logits, matrix = (EXACT | ROUNDING)[name](parts, rng, "x", 500, WIDTH)
    last = parts.add("Slice", logits, np.array([-1]), np.array([2**62]), np.array([1]))
    (found,), _ = run(minirt, parts, [last], x)
    assert_close(found, x[:, -1:] @ matrix().T, 1e-5 if name in EXACT else 2e-2)
    assert "select-rows-early" in minirt("inspect", "model.onnx").stdout


@pytest.mark.parametrize("shape", [(1, 1), (5, 1), (0, 1)])
def test_an_epilogue_may_enlarge_its_product(minirt, rng, shape):
    parts, scale, x = Parts(), normal(rng, WIDTH), normal(rng, *shape, WIDTH)
    normed = parts.add("RMSNormalization", "x", scale)
    (one, first), (other, second) = (EXACT["float32"](parts, rng, normed, 40, WIDTH) for _ in "ab")
    rows = parts.add(
        "Slice", parts.add("Transpose", "x", perm=[1, 0, 2]), *np.array([[0], [40], [2]])
    )
    (found,), _ = run(minirt, parts, [parts.add("Mul", parts.add("Add", one, rows), other)], x)
    normed = rms_norm(x, scale)
    expected = (normed @ first().T + x.transpose(1, 0, 2)[..., :40]) * (normed @ second().T)
    np.testing.assert_allclose(found, expected, 1e-4, 1e-3)
