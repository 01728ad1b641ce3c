"""The operators of the domain com.microsoft, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest
from comparison import Graph, case, error_of, i64, normal
from quantized import check_every_way, integers, scales

from bench.peers import onnxruntime_outputs, onnxruntime_session


def microsoft(op, *inputs, **attributes):
    return case(f"com.microsoft::{op}", *inputs, **attributes)


def i32(values):
    return np.array(values, np.int32)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_activations_and_normalizations(minirt, rng):
    x, skip = normal(rng, 2, 2, 5, 8)
    gamma, beta, bias = normal(rng, 3, 8)
    ids, mask = rng.integers(9, size=(2, 5), dtype=np.int32), i32([[1] * 5, [1, 1, 1, 0, 0]])
    words, places, segments = normal(rng, 3, 9, 8)
    embed = (words, places, segments, gamma, beta)
    cases = [
        microsoft("Gelu", x),
        microsoft("BiasGelu", x, bias),
        microsoft("FastGelu", x),
        microsoft("FastGelu", x, bias),
        microsoft("QuickGelu", x),
        microsoft("QuickGelu", x, alpha=0.5),
        case("SimplifiedLayerNormalization", x, gamma),
        case("SimplifiedLayerNormalization", x, skip[0], axis=1, epsilon=0.1),
        microsoft("SkipLayerNormalization", x, skip, gamma),
        microsoft("SkipLayerNormalization", x, skip[:1], gamma, beta, bias, epsilon=0.1),
        microsoft("SkipSimplifiedLayerNormalization", x, skip, gamma, bias),
        microsoft("EmbedLayerNormalization", ids, ids // 2, *embed, mask, expected=3),
        microsoft("EmbedLayerNormalization", ids, ids // 2, *embed, None, ids // 3, expected=2),
        microsoft(
            "EmbedLayerNormalization", ids, None, words, places, None, gamma, beta, expected=2
        ),
    ]
    check_every_way(minirt, cases, 1e-5)


@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_skip_normalizations_give_their_sum(minirt, rng, op):
    x, skip = normal(rng, 2, 2, 5, 8)
    graph = Graph()
    _, _, _, total = graph.add(microsoft(op, x, skip, normal(rng, 8), expected=4))
    graph.nodes[0].output[1:3] = ["", ""]
    graph.outputs = [total]
    minirt(graph.save(21), "-i", "in.npz", "-o", "out.npz")
    np.testing.assert_array_equal(np.load("out.npz")[total], x + skip)


def test_fused_products(minirt, rng):
    a, b = normal(rng, 2, 4, 4, 4, 4)
    flags = ("transA", "transB", "transBatchA", "transBatchB")
    cases = [
        microsoft("FusedMatMul", a, b, alpha=0.5, **dict(zip(flags, values, strict=True)))
        for values in itertools.product((0, 1), repeat=4)
    ]
    gemm = (a[0, 0], b[0, 0], b[1, 1, 1])
    hard_sigmoid = {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4}
    cases += [
        microsoft("FusedMatMul", a[0, 0, 0], b, transA=1),
        microsoft("FusedGemm", *gemm, activation="Relu", transB=1, alpha=2.0, beta=0.5),
        microsoft("FusedGemm", *gemm[:2], activation="LeakyRelu", activation_alpha=0.3),
        microsoft("FusedGemm", *gemm, **hard_sigmoid),
    ]
    conv = (a, normal(rng, 4, 2, 3, 3), normal(rng, 4))
    window = {"group": 2, "pads": [1] * 4}
    cases.append(microsoft("FusedConv", *conv, b, activation="Relu", **window))
    for name, values in [("Clip", [-1.0, 2.0]), ("LeakyRelu", [0.3]), ("HardSigmoid", [0.3, 0.4])]:
        cases.append(
            microsoft("FusedConv", *conv, activation=name, activation_params=values, **window)
        )
    check_every_way(minirt, cases, 1e-5)


def padding_masks(rng, queries, keys):
    """No mask, ends, ends and starts, a row for each sequence, and a row for each query."""
    rows = (rng.random((2, queries, keys)) < 0.7).astype(np.int32)
    rows[..., 0] = 1
    return [None, i32([keys, 2]), i32([keys, 3, 0, 1]), rows[:, 0], rows]


def test_attention(minirt, rng):
    x, w, bias = normal(rng, 2, 4, 6), normal(rng, 6, 24) / 2, normal(rng, 24)
    past, added = normal(rng, 2, 2, 2, 3, 4), normal(rng, 1, 2, 4, 7)
    cases = [
        microsoft("Attention", x, w, bias, num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=0.3),
        microsoft("Attention", x, w, bias, i32([1, 2]), num_heads=2, mask_filter_value=-1.0),
    ]
    xq, wq = integers(rng, np.uint8, 2, 4, 6), integers(rng, np.uint8, 6, 24)
    quantized = (xq, wq, bias, np.float32(0.01), scales(rng, 24) / 4)
    zeros = (np.uint8(120), integers(rng, np.uint8, 24))
    for mask, causal in itertools.product(padding_masks(rng, 4, 7), (0, 1)):
        options = {"num_heads": 2, "unidirectional": causal, "expected": 2}
        cases.append(microsoft("Attention", x, w, bias, mask, past, **options))
        cases.append(microsoft("QAttention", *quantized, mask, *zeros, past, **options))
    cases.append(microsoft("Attention", x, w, bias, None, None, added[..., :4], num_heads=2))
    check_every_way(minirt, cases, 1e-5)


def test_multi_head_attention(minirt, rng):
    q, k, v = normal(rng, 3, 2, 4, 8)
    past, added = normal(rng, 2, 2, 2, 3, 4), normal(rng, 2, 1, 4, 7)
    other_keys, other_values = normal(rng, 2, 5, 8), normal(rng, 2, 5, 12)
    cases = [
        microsoft("MultiHeadAttention", q, other_keys, other_values, normal(rng, 28), num_heads=2),
        microsoft("MultiHeadAttention", q, *past, num_heads=2, scale=0.3),
        microsoft("MultiHeadAttention", q, *past, normal(rng, 24), num_heads=2),
    ]
    masks = padding_masks(rng, 4, 7)
    for mask, causal in itertools.product(masks[:2] + masks[3:], (0, 1)):
        inputs = (q, k, v, normal(rng, 24), mask, added, *past)
        cases.append(
            microsoft("MultiHeadAttention", *inputs, num_heads=2, unidirectional=causal, expected=3)
        )
    check_every_way(minirt, cases, 1e-5)


def test_rotary_embedding(minirt, rng):
    x, tables = normal(rng, 2, 3, 16), normal(rng, 2, 9, 4)
    positions = rng.integers(9, size=(2, 3))
    cases = []
    for interleaved, where in itertools.product((0, 1), (positions, i64(4))):
        partial = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved}
        cases += [
            microsoft("RotaryEmbedding", x, where, *tables, interleaved=interleaved),
            microsoft(
                "RotaryEmbedding", x.reshape(2, 2, 3, 8), where, *tables, interleaved=interleaved
            ),
            microsoft("RotaryEmbedding", x, where, *tables[..., :2], **partial),
        ]
    check_every_way(minirt, cases, 1e-5)


def test_group_query_attention(minirt, rng):
    cases = []
    variants = [
        {},
        {"do_rotary": 1, "scale": 0.2},
        {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 1.5},
        {"local_window_size": 2},
    ]
    # New tokens, the cache's capacity, and each sequence's earlier tokens.
    steps = [(4, 0, [0, 0]), (1, 5, [5, 5]), (1, 9, [5, 2]), (3, 4, [4])]
    for attributes, (new, capacity, earlier) in itertools.product(variants, steps):
        batch, total = len(earlier), max(earlier) + new
        q, (k, v) = normal(rng, batch, new, 64), normal(rng, 2, batch, new, 32)
        past = normal(rng, 2, batch, 2, capacity, 16)
        past *= np.arange(capacity)[:, None] < np.reshape(earlier, (-1, 1, 1, 1))
        rest = [*past, i32(earlier) + new - 1, i32(total)]
        if "do_rotary" in attributes:
            rest += list(normal(rng, 2, 12, 8) / 2)
        elif not attributes:
            rest += [None, None, None, normal(rng, batch, 1, new, total)]
        options = {"num_heads": 4, "kv_num_heads": 2, "expected": 3, **attributes}
        packed = np.concatenate([q, k, v], -1)
        cases.append(microsoft("GroupQueryAttention", q, k, v, *rest, **options))
        cases.append(microsoft("GroupQueryAttention", packed, None, None, *rest, **options))
    check_every_way(minirt, cases, 1e-5)


# Weights are unsigned here: without VNNI, ONNX Runtime's products of mixed signs saturate.
def test_quantized_products(minirt, rng):
    x, bias = normal(rng, 2, 5, 33), normal(rng, 7)
    a, b = integers(rng, np.uint8, 5, 33), integers(rng, np.uint8, 33, 7)
    scale, zero = np.float32(0.02), np.uint8(120)
    columns = (scales(rng, 7), integers(rng, np.uint8, 7))
    sums = rng.integers(-9999, 9999, 7, np.int32)
    cases = [
        microsoft("DynamicQuantizeMatMul", x, b, scale),
        microsoft("DynamicQuantizeMatMul", x, b, *columns, bias),
        microsoft("MatMulIntegerToFloat", a, b, scale, scale),
        microsoft("MatMulIntegerToFloat", a, b, scale, columns[0], zero, columns[1], bias),
        microsoft("QGemm", a, scale, zero, b, *columns, sums, alpha=0.5),
        microsoft(
            "QGemm", a.T, scale, zero, b.T, *columns, sums, scale * 20, zero, transA=1, transB=1
        ),
    ]
    check_every_way(minirt, cases, 1e-5, steps=1)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_qlinear_family(minirt, rng, dtype):
    def operand(*shape):
        return integers(rng, dtype, *shape), scales(rng), integers(rng, dtype) // 2

    x, other = operand(2, 4, 6, 4), operand(2, 4, 6, 4)
    result = (np.float32(0.04), dtype(20))
    unit = (np.float32(1 / 256), dtype(np.iinfo(dtype).min))
    pool = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2]}
    filters = (integers(rng, dtype, 3, 4, 3, 3) // 4, scales(rng, 3) / 4, dtype(0))
    cases = [
        microsoft("QuantizeLinear", normal(rng, 3, 4), *result),
        microsoft("DequantizeLinear", x[0], scales(rng, 6), integers(rng, dtype, 6), axis=2),
        microsoft("QLinearAdd", *x, *operand(4), *result),
        # ONNX Runtime cannot take a zero point that is left out.
        microsoft("QLinearLeakyRelu", *x[:2], None, x[1], alpha=1.0, expected=[x[0]]),
        microsoft("QLinearMul", *x, *other, *result),
        microsoft("QLinearLeakyRelu", *x, *result, alpha=0.3),
        microsoft("QLinearSigmoid", *x, *unit),
        microsoft("QLinearSigmoid", *operand(37, 1001), *unit),  # So many go through a table.
        microsoft("QLinearSoftmax", *x, *unit, axis=2, opset=13),
        microsoft("QLinearSoftmax", *x, *unit, axis=2, opset=11),
        microsoft("QLinearConcat", *result, *x, *other, axis=1),
        microsoft("QLinearWhere", rng.random((6, 4)) < 0.5, *x, *other, *result),
    ]
    for last in (0, 1):
        cases += [
            microsoft("QLinearAveragePool", *x, *result, channels_last=last, **pool),
            microsoft("QLinearGlobalAveragePool", *x, *result, channels_last=last),
            microsoft("QLinearConv", *x, *filters, *result, channels_last=last, **pool),
        ]
    check_every_way(minirt, cases, 1e-6, steps=1)


def test_qlinear_reduce_mean(minirt):
    """ONNX Runtime defines it, but has no kernel for it."""
    inputs = (
        np.uint8([[2, 4, 6], [10, 10, 40]]),
        np.float32(0.5),
        np.uint8(2),
        np.float32(0.25),
        np.uint8(1),
    )
    one = microsoft(
        "QLinearReduceMean", *inputs, axes=[1], keepdims=0, expected=[np.uint8([5, 37])]
    )
    check_every_way(minirt, [one])


def test_matmul_n_bits(minirt, rng):
    cases = []
    for bits, k in itertools.product((2, 4, 8), (64, 41)):
        blocks = -(-k // 16)
        x, scale = normal(rng, 2, 3, k), scales(rng, 5, blocks)
        inputs = (x, integers(rng, np.uint8, 5, blocks, 2 * bits), scale)
        zeros = integers(rng, np.uint8, 5, -(-blocks * bits // 8))
        sizes = {"K": k, "N": 5, "bits": bits, "block_size": 16}
        cases.append(microsoft("MatMulNBits", *inputs, **sizes))
        cases.append(microsoft("MatMulNBits", *inputs, zeros, None, normal(rng, 5), **sizes))
        if bits == 4:
            cases.append(microsoft("MatMulNBits", *inputs, normal(rng, 5, blocks), **sizes))
        if bits == 4 and k == 64:
            groups = rng.permutation(k).astype(np.int32) // 16
            cases.append(microsoft("MatMulNBits", *inputs, None, groups, **sizes))
    check_every_way(minirt, cases, 1e-5)


def test_matmul_bnb4(minirt, rng):
    inputs = (normal(rng, 3, 41), integers(rng, np.uint8, 103), scales(rng, 13))
    sizes = {"K": 41, "N": 5, "block_size": 16}
    cases = [microsoft("MatMulBnb4", *inputs, quant_type=kind, **sizes) for kind in (0, 1)]
    check_every_way(minirt, cases, 1e-6)


def test_gather_block_quantized_bytes(minirt, rng):
    cases = []
    for bits in (2, 4, 8):
        inputs = (
            integers(rng, np.uint8, 7, 6 * bits),
            np.int64([[1, -1], [0, 3]]),
            scales(rng, 7, 3),
        )
        zeros = integers(rng, np.uint8, 7, -(-3 * bits // 8))
        cases.append(microsoft("GatherBlockQuantized", *inputs, bits=bits, block_size=16))
        cases.append(microsoft("GatherBlockQuantized", *inputs, zeros, bits=bits, block_size=16))
    check_every_way(minirt, cases, 1e-6)


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_gather_block_quantized_nibbles(minirt, rng, gather_axis, quantize_axis):
    shape = [40, 40]
    shape[quantize_axis] = 3
    int4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    data, zeros = (rng.integers(-8, 8, size).astype(int4) for size in ((40, 40), shape))
    inputs = (data, np.int64([[1, -1], [17, 33]]), scales(rng, *shape), zeros)
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    graph = Graph()
    (output,) = graph.add(microsoft("GatherBlockQuantized", *inputs, block_size=16, **axes))
    for name in ("n0x0", "n0x3"):
        graph.weights.append(onnx.numpy_helper.from_array(graph.feed.pop(name), name))
    minirt(model := graph.save(21), "-i", "in.npz", "-o", "out.npz")
    expected = onnxruntime_outputs(onnxruntime_session(model, 1), graph.feed)[output]
    np.testing.assert_allclose(np.load("out.npz")[output], expected, 1e-6, strict=True)


def test_what_is_not_understood_is_refused(minirt, rng):
    x, w = normal(rng, 1, 2, 4), normal(rng, 4, 12)
    assert "input 1 is missing" in error_of(minirt, microsoft("BiasGelu", x))
    assert "input 1 is not supported" in error_of(minirt, microsoft("Gelu", x, x))
    assert "'approximate'" in error_of(minirt, microsoft("Gelu", x, approximate="tanh"))
    assert "num_heads" in error_of(minirt, microsoft("Attention", x, w, num_heads=0))
    assert "do_rotary" in error_of(minirt, microsoft("Attention", x, w, num_heads=1, do_rotary=1))
    assert "'Loop'" in error_of(minirt, microsoft("FusedGemm", w, w.T, activation="Loop"))
    assert "use the original model" in error_of(
        minirt, case("com.microsoft.nchwc::ReorderInput", x)
    )
