"""Quantized layers, hybrid decoders' operators and retired ones, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from comparison import Graph, case, check, expected_outputs, f32, i64, normal
from quantized import check_every_way, integers, scales


def microsoft(op, *inputs, **attributes):
    return case(f"com.microsoft::{op}", *inputs, **attributes)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_quantized_lstm(minirt, rng):
    """It is the LSTM of its decoded weights. ONNX Runtime also rounds the activations."""
    rounded, exact = [], []
    for dtype, ways, by_gate in itertools.product((np.int8, np.uint8), (1, 2), (False, True)):
        shape = (ways, 24) if by_gate else (ways,)
        zero = np.full(shape, 0 if dtype == np.int8 else 130, dtype)
        # Seven bits, which ONNX Runtime's sums hold on any processor.
        w, r = ((rng.integers(-60, 60, (ways, n, 24)) + zero.flat[0]).astype(dtype) for n in (7, 6))
        w_scale, r_scale = scales(rng, 2, *shape) / 3
        state, lengths = normal(rng, 2, ways, 3, 6) / 2, np.array([5, 2, 4], np.int32)
        x, rest = (
            normal(rng, 5, 3, 7),
            (normal(rng, ways, 48), lengths, *state, normal(rng, ways, 18)),
        )
        how = {
            "hidden_size": 6,
            "direction": "bidirectional" if ways == 2 else "reverse",
            "expected": 3,
        }
        inputs = x, w, r, *rest, w_scale, zero, r_scale, zero
        rounded.append(microsoft("DynamicQuantizeLSTM", *inputs, **how))
        decoded = (
            (codes.swapaxes(1, 2) - np.float32(zero.flat[0])) * scale.reshape(ways, -1, 1)
            for codes, scale in ((w, w_scale), (r, r_scale))
        )
        how["expected"] = list(expected_outputs(case("LSTM", x, *decoded, *rest, **how), 21))
        exact.append(microsoft("DynamicQuantizeLSTM", *inputs, **how))
    check_every_way(minirt, exact, 1e-5)
    check(minirt, rounded, 21, 0.03)


def test_quantized_embeddings(minirt, rng):
    ids = rng.integers(9, size=(2, 5), dtype=np.int32)
    mask = np.array([[1] * 5, [1, 1, 1, 0, 0]], np.int32)
    cases = []
    for dtype, has_segments in itertools.product((np.uint8, np.int8), (True, False)):
        tables = [*integers(rng, dtype, 3, 9, 8), *integers(rng, dtype, 2, 8)]
        factors, zeros = list(scales(rng, 5)), list(integers(rng, dtype, 5))
        if not has_segments:
            tables[2] = factors[2] = zeros[2] = None
        more = (ids // 2, *tables, mask) if has_segments else (None, *tables, None)
        cases.append(
            microsoft("QEmbedLayerNormalization", ids, *more, *factors, *zeros, expected=2)
        )
    check_every_way(minirt, cases, 1e-5)


def test_a_pool_with_channels_last(minirt, rng):
    windows = [
        {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]},
        {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1},
        {"kernel_shape": [2, 2], "auto_pad": "SAME_UPPER"},
    ]
    images = [integers(rng, dtype, 2, 7, 8, 5) for dtype in (np.uint8, np.int8)]
    check(minirt, [microsoft("NhwcMaxPool", x, **how) for x in images for how in windows], 21)


def test_retired_operators(minirt, rng):
    x = normal(rng, 2, 3, 5, 6)
    cases = [
        case("Affine", x, alpha=2.0, beta=-1.0),
        case("Scale", x, scale=3.0),
        case("ScaledTanh", x, alpha=2.0, beta=0.5),
        case("ParametricSoftplus", x, alpha=2.0, beta=0.5),
        case("ImageScaler", x, scale=0.5, bias=[1.0, 2.0, 3.0]),
        case("Crop", x, border=[1, 2, 0, 1]),
        case("Crop", x, border=[1, 2, 0, 0], scale=[3, 2]),
        case("DynamicSlice", x, i64(1, -4), i64(9, -1), i64(1, 3)),
    ]
    check(minirt, cases, 9, 1e-5)
    graph = Graph()
    graph.add(case("Crop", x, border=[1, 2, 0, 0], scale=[4, 2]))
    assert "beyond the image" in minirt(graph.save(9), "-i", "in.npz", code=range(3, 5)).stderr


def test_namesakes_of_standard_operators(minirt, rng):
    x, grid = normal(rng, 2, 3, 5, 6), normal(rng, 2, 4, 4, 2)
    matrix = x[0, 0]
    cases = [
        microsoft("GatherND", x, np.array([[1, 2], [0, 1]], np.int32)),
        microsoft("GridSample", x, grid),
        microsoft("GridSample", x, grid, mode="bicubic", padding_mode="border", align_corners=1),
        microsoft("Range", f32(1)[0], f32(5)[0]),
        microsoft("Range", *i64(9, 1, -3)),
        microsoft("Trilu", x, np.int64(1), upper=0),
        microsoft("TransposeMatMul", x, x, transB=1, alpha=0.5),
        *(
            microsoft(
                "FusedGemm",
                matrix,
                matrix,
                transB=1,
                activation=name,
                activation_alpha=2.0,
                activation_beta=0.5,
            )
            for name in ("ScaledTanh", "ParametricSoftplus")
        ),
    ]
    check(minirt, cases, 21, 1e-4)


def test_linear_attention_and_its_gates(minirt, rng):
    q, k, v = normal(rng, 3, 2, 5, 8) / 3
    rates, state = rng.random((2, 2, 5, 2), np.float32), normal(rng, 2, 2, 4, 4)
    filters = normal(rng, 5, 1, 4), normal(rng, 5), normal(rng, 2, 5, 3)
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "expected": 2}
    cases = [
        microsoft(
            "LinearAttention",
            q,
            k,
            v,
            state,
            -rates[0],
            rates[1],
            scale=1.0,
            state_window=0,
            **heads,
        ),
        microsoft("LinearAttention", q, k, v, update_rule="linear", **heads),
        microsoft(
            "CausalConvWithState",
            q,
            *filters,
            ndim=1,
            activation="silu",
            state_window=0,
            expected=2,
        ),
        microsoft("CausalConvWithState", q, filters[0], expected=2),
        microsoft("LinearAttentionGate", q, *normal(rng, 2, 8), k, expected=2),
        microsoft("GatedRMSNorm", q, normal(rng, 4), k),
        microsoft("GatedRMSNorm", q, normal(rng, 8), k, activation="sigmoid", epsilon=0.1),
        microsoft("GatedAdd", q, k, v[..., :1]),
    ]
    check_every_way(minirt, cases, 1e-5)


def test_positions_in_time_height_and_width(minirt, rng):
    ids, tables = rng.integers(9, size=(3, 2, 5)), normal(rng, 2, 9, 8)
    layouts = [
        (normal(rng, 2, 3, 5, 16), {"mrope_section": [2, 3, 3]}),
        (
            normal(rng, 2, 5, 48),
            {"mrope_section": [4, 2, 2], "mrope_layout": 1, "scale": 0.5, "num_heads": 3},
        ),
        (
            normal(rng, 2, 5, 48),
            {
                "mrope_section": [3, 3, 2],
                "mrope_layout": 1,
                "num_heads": 2,
                "rotary_embedding_dim": 16,
                "interleaved": 1,
            },
        ),
    ]
    check_every_way(
        minirt, [microsoft("MRotaryEmbedding", x, ids, *tables, **how) for x, how in layouts], 1e-5
    )
