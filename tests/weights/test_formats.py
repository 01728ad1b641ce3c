"""Weights keep their format from the file to the kernel, however a model spells them."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from spellings import EXACT, FLOAT, ROUNDING, Parts, codes_of, n_bits, pack, scales_of, spread


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run(minirt, model, *flags, **feed):
    """Return the outputs in order, and the names of the kernels that ran."""
    onnx.save(model, "model.onnx")
    np.savez("in.npz", **feed)
    report = minirt("model.onnx", "-i", "in.npz", "-o", "out.npz", "--profile", "--json", *flags)
    with np.load("out.npz") as archive:
        outputs = [archive[output.name] for output in model.graph.output]
    return outputs, {step["kernel"] for step in json.loads(report.stdout)["profile"]}


def rows_of(k, name="x"):
    return helper.make_tensor_value_info(name, FLOAT, [f"{name}_rows", k])


def assert_product(found, x, matrix, rounding=1e-6):
    bound = rounding * (np.abs(x) @ np.abs(matrix.T))
    assert (np.abs(found - x.astype(np.float64) @ matrix.T) <= bound).all()


def rounded_to_bytes(x):
    def rounded(group):
        largest = np.abs(group).max(axis=1, keepdims=True)
        return np.rint(group * (np.float32(127) / largest)) * (largest / 127)

    return np.hstack([rounded(x[:, first : first + 32]) for first in range(0, x.shape[1], 32)])


@pytest.mark.parametrize("name", [*EXACT, *ROUNDING])
def test_a_product_reads_the_stored_codes(minirt, rng, name):
    n, k = 190, 208
    parts, spell = Parts(), (EXACT | ROUNDING)[name]
    (one, first), (many, second) = (spell(parts, rng, x, n, k) for x in ("one", "many"))
    model = parts.model([rows_of(k, "one"), rows_of(k, "many")], [one, many])
    feed = {"one": rng.normal(size=(1, k)), "many": rng.normal(size=(9, k))}
    feed = {key: x.astype(np.float32) for key, x in feed.items()}
    for flags in (["--no-opt"], []):
        found, kernels = run(minirt, model, *flags, **feed)
        rounding = 1e-6 if name in EXACT else 1e-2
        assert_product(found[0], feed["one"], first(), rounding)
        assert_product(found[1], feed["many"], second(), rounding)
    special = {"float32": {"gemm-packed"}, "int8 product": {"gemm-bytes"}}
    special["MatMulNBits at level 4"] = {"gemm-rounding"}
    products = {kernel for kernel in kernels if kernel.startswith("gemm")}
    assert products == special.get(name, {"gemm-few-rows", "gemm-decoding"})


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("level", [0, 3, 4])
def test_activations_are_rounded_only_where_allowed(minirt, rng, bits, level):
    n, k = 100, 200
    parts = Parts()
    y, matrix = n_bits(parts, rng, "x", n, k, bits=bits, has_zeros=True, accuracy_level=level)
    model = parts.model([rows_of(k)], [y])
    x = rng.normal(size=(3, k)).astype(np.float32)
    (found,), kernels = run(minirt, model, x=x)
    assert kernels == {"gemm-rounding" if level == 4 else "gemm-few-rows"}
    assert_product(found, rounded_to_bytes(x) if level == 4 else x, matrix())
    (found,), _ = run(minirt, model, "--exact-activations", x=x)
    assert_product(found, x, matrix())


def test_verifying_is_not_misled_by_rounded_activations(minirt, rng):
    """A rewrite changes the last bit of the product's inputs, and so how some of them round."""
    parts = Parts()
    y = parts.add("BatchNormalization", "x", *(scales_of(rng, 64) * 50 for _ in range(4)))
    y, _ = n_bits(parts, rng, y, 64, 64, bits=4, accuracy_level=4)
    onnx.save(parts.model([rows_of(64)], [y]), "model.onnx")
    report = minirt("inspect", "model.onnx", "--verify", "--dim", "x_rows=16384", "--json")
    assert json.loads(report.stdout)["verify"]["largest_error"] < 1e-5


def test_both_branches_read_narrow_constants_of_the_outer_graph(minirt, rng):
    codes, scales = codes_of(rng, "INT4", 256, 128), scales_of(rng, 8, 128)
    outer, branches = Parts(), {}
    stored = [outer.constant(codes), outer.constant(scales)]
    for branch in ("then_branch", "else_branch"):
        inner = Parts()
        weights = inner.add("DequantizeLinear", *stored, axis=0, block_size=32)
        branches[branch] = inner.graph([], [inner.add("MatMul", "x", weights)])
    outer.nodes.append(helper.make_node("If", ["c"], ["y"], **branches))
    condition = helper.make_tensor_value_info("c", TensorProto.BOOL, [])
    x = rng.normal(size=(1, 256)).astype(np.float32)
    (y,), kernels = run(minirt, outer.model([rows_of(256), condition], ["y"]), x=x, c=np.bool_(1))
    assert_product(y, x, codes.T.astype(np.float32) * spread(scales.T, 32, 256))
    assert "gemm-few-rows" in kernels


def test_narrow_constants_that_no_product_reads_are_whole(minirt, rng):
    codes = codes_of(rng, "INT4", 3, 101, 67)
    parts = Parts()
    y = parts.add("Add", "x", parts.add("Cast", codes, to=FLOAT))
    model = parts.model([rows_of(67)], [y])
    x = np.ones((1, 67), np.float32)
    for flags in ([], ["--no-opt"]):
        np.testing.assert_array_equal(run(minirt, model, *flags, x=x)[0][0], codes.astype(int) + 1)
    minirt("optimize", "model.onnx", "-o", "written.onnx")
    np.testing.assert_array_equal(
        run(minirt, onnx.load("written.onnx"), x=x)[0][0], codes.astype(int) + 1
    )


def test_scales_along_the_sum_are_applied_at_load(minirt, rng):
    codes, scales = codes_of(rng, "INT8", 128, 128), scales_of(rng, 128)
    parts = Parts()
    y = parts.add("MatMul", "x", parts.add("DequantizeLinear", codes, scales, axis=0))
    x = rng.normal(size=(2, 128)).astype(np.float32)
    (found,), kernels = run(minirt, parts.model([rows_of(128)], [y]), x=x)
    assert_product(found, x, codes.T * scales)
    assert kernels == {"gemm-packed"}


@pytest.mark.parametrize("spelled", ["Cast", "DequantizeLinear", "GatherBlockQuantized"])
@pytest.mark.parametrize("is_tied", [False, True])
def test_an_embedding_reads_the_stored_codes(minirt, rng, spelled, is_tied):
    n, k = 9001, 256
    parts = Parts()
    codes, scales = codes_of(rng, "UINT4", n, k), scales_of(rng, n, k // 32)
    table = (codes.astype(np.float32) - 8) * spread(scales, 32, k)
    if spelled == "GatherBlockQuantized":
        stored = pack(codes, 4)
        rows = parts.add(f"com.microsoft::{spelled}", stored, "ids", scales, block_size=32)
        product = ("com.microsoft::MatMulNBits", rows, stored.reshape(n, -1, 16), scales)
        y = parts.add(*product, K=k, N=n, block_size=32) if is_tied else rows
    else:
        if spelled == "Cast":
            table = table.astype(np.float16)
            decoded = parts.add("Cast", table, to=FLOAT)
        else:
            zeros = np.full(scales.shape, 8).astype(codes.dtype)
            decoded = parts.add(spelled, codes, scales, zeros, axis=1, block_size=32)
        rows = parts.add("Gather", decoded, "ids")
        y = parts.add("MatMul", rows, parts.add("Transpose", decoded)) if is_tied else rows
    ids = np.array([0, 17, n - 1, -1, -n])
    declared = helper.make_tensor_value_info("ids", TensorProto.INT64, ["n"])
    found, kernels = run(minirt, parts.model([declared], [rows, y][: 1 + is_tied]), ids=ids)
    table = table.astype(np.float32)
    np.testing.assert_array_equal(found[0], table[ids], strict=True)
    if is_tied:
        assert_product(found[1], table[ids], table)
    assert kernels == ({"gather-packed", "gemm-few-rows"} if is_tied else {"gather-decoding"})


@pytest.mark.parametrize("name", ["FLOAT16", "INT8"])
def test_a_convolution_reads_the_stored_codes(minirt, rng, name):
    parts = Parts()
    if name == "INT8":
        codes, scales = codes_of(rng, name, 64, 20, 2, 2), scales_of(rng, 64)
        weights = parts.add("DequantizeLinear", codes, scales, axis=0)
        filters = codes * scales[:, None, None, None]
    else:
        filters = rng.normal(size=(64, 20, 2, 2)).astype(np.float16)
        weights = parts.add("Cast", filters, to=FLOAT)
    x = rng.normal(size=(3, 20, 2, 2)).astype(np.float32)
    declared = helper.make_tensor_value_info("x", FLOAT, x.shape)
    (y,), kernels = run(minirt, parts.model([declared], [parts.add("Conv", "x", weights)]), x=x)
    assert_product(y.reshape(3, 64), x.reshape(3, -1), filters.reshape(64, -1).astype(np.float32))
    assert "conv-decoding" in kernels


@pytest.mark.parametrize(("short", "cause"), [(0, "rows of 64 codes"), (1, "2 blocks each")])
def test_too_few_codes_or_scales_are_refused(minirt, rng, short, cause):
    inputs = [np.zeros((8, 2, 16), np.uint8), scales_of(rng, 8, 2)]
    inputs[short] = inputs[short][:, :1]
    parts = Parts()
    y = parts.add("com.microsoft::MatMulNBits", "x", *inputs, K=64, N=8, block_size=32)
    onnx.save(parts.model([rows_of(64)], [y]), "model.onnx")
    assert cause in minirt("model.onnx", code=3).stderr


def test_an_input_of_another_type_than_the_scales_is_refused(minirt, rng):
    parts = Parts()
    y, _ = EXACT["MatMulNBits 4"](parts, rng, "x", 8, 64)
    x = helper.make_tensor_value_info("x", TensorProto.DOUBLE, [1, 64])
    onnx.save(parts.model([x], [y]), "model.onnx")
    assert "float64, but the scales are float32" in minirt("model.onnx", code=3).stderr
