"""MoE and QMoE, beside ONNX Runtime or, for what only its GPU kernels have, a plain loop."""

import numpy as np
import pytest
from comparison import case, error_of, expected_outputs, normal
from quantized import WeightedGraph, check_every_way, integers, scales

EXPERTS, WIDTH, HIDDEN = 5, 64, 96
SWIGLU = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "activation_alpha": 1.702,
    "activation_beta": 1.0,
    "swiglu_limit": 2.0,
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def routed(rng, *tokens):
    """The logits are coarse, so that some are equal."""
    return normal(rng, *tokens, WIDTH), np.round(2 * normal(rng, np.prod(tokens), EXPERTS))


def layer(rng, outputs, inputs):
    return normal(rng, EXPERTS, outputs, inputs) / 8, normal(rng, EXPERTS, outputs)


def check_as_weights(minirt, cases, tolerance):
    expected = [expected_outputs(one, 21) for one in cases]
    graph = WeightedGraph()
    names = [graph.add(one) for one in cases]
    minirt(graph.save(21), "-i", "in.npz", "-o", "out.npz")
    found = np.load("out.npz")
    for one, (name,), (array,) in zip(cases, names, expected, strict=True):
        room = tolerance * np.abs(array).max()
        np.testing.assert_allclose(
            found[name], array, 0, room, err_msg=f"{one.attributes}", strict=True
        )


def test_experts_of_floats(minirt, rng):
    def mixture(tokens, fusion=1, **attributes):
        weights = (*layer(rng, fusion * HIDDEN, WIDTH), *layer(rng, WIDTH, HIDDEN))
        return case("com.microsoft::MoE", *routed(rng, *tokens), *weights, **attributes)

    cases = [
        mixture([1]),
        mixture([2, 3], k=2, activation_type="gelu", normalize_routing_weights=1),
        mixture([300], k=5, activation_type="silu"),
        mixture([4], k=3, activation_type="identity"),
        mixture([1, 30], 2, k=2, normalize_routing_weights=1, **SWIGLU),
    ]
    check_every_way(minirt, cases, 1e-5)


def quantized(rng, tokens, bits, block=0, has_zeros=False, shares=None, dtype=np.float32, **more):
    def parts(outputs, inputs):
        shape = (outputs, inputs // block) if block else (outputs,)
        codes = integers(rng, np.uint8, EXPERTS, outputs, inputs * bits // 8)
        zeros = integers(rng, np.uint8, EXPERTS, *shape[:-1], -(-shape[-1] * bits // 8))
        scale = (scales(rng, EXPERTS, *shape) * 16 / 2**bits).astype(dtype)
        return (
            codes,
            scale,
            normal(rng, EXPERTS, outputs, dtype=dtype),
        ), zeros if has_zeros else None

    (up, up_zeros), (down, down_zeros) = parts(2 * HIDDEN, WIDTH), parts(WIDTH, HIDDEN)
    inputs = [x.astype(dtype) for x in routed(rng, tokens)]
    inputs += [*up, *down, None, None, None, up_zeros, down_zeros, None, shares]
    attributes = SWIGLU | more | ({"block_size": block} if block else {})
    return case("com.microsoft::QMoE", *inputs, k=2, expert_weight_bits=bits, **attributes)


def test_quantized_experts(minirt, rng):
    shares = np.abs(normal(rng, 3, EXPERTS))
    cases = [
        quantized(rng, 1, 4, 32),
        quantized(rng, 40, 4, 32, has_zeros=True, normalize_routing_weights=1),
        quantized(rng, 3, 4),
        quantized(rng, 3, 4, has_zeros=True),
        quantized(rng, 3, 8),
        quantized(rng, 3, 4, 16, shares=shares),
        quantized(rng, 3, 4, 16, shares=shares, normalize_routing_weights=1),
    ]
    check_as_weights(minirt, cases, 1e-5)
    check_as_weights(minirt, [quantized(rng, 3, 4, 32, dtype=np.float16)], 4e-3)
    # ONNX Runtime rounds the activations of these to bytes.
    cases = [
        quantized(rng, 9, 8, 32),
        quantized(rng, 9, 2, 32),
        quantized(rng, 9, 4, 32, accuracy_level=4),
    ]
    check_as_weights(minirt, cases, 2e-2)


@pytest.mark.parametrize(("activation", "fusion"), [("silu", 0), ("swiglu", 0), ("swiglu", 2)])
def test_gates_that_are_not_interleaved(minirt, rng, activation, fusion):
    x, logits = routed(rng, 6)
    gate, linear, down = (
        layer(rng, HIDDEN, WIDTH),
        layer(rng, HIDDEN, WIDTH),
        layer(rng, WIDTH, HIDDEN),
    )
    expected = np.zeros_like(x)
    for token, expert in enumerate(EXPERTS - 1 - logits[:, ::-1].argmax(1)):
        g, other = (weights[expert] @ x[token] + bias[expert] for weights, bias in (gate, linear))
        expected[token] = down[0][expert] @ (g / (1 + np.exp(-g)) * other) + down[1][expert]
    fused = [np.concatenate(pair, 1) for pair in zip(gate, linear, strict=True)]
    weights = (*fused, *down) if fusion else (*gate, *down, *linear)
    attributes = {
        "activation_type": activation,
        "swiglu_fusion": fusion,
        "normalize_routing_weights": 1,
    }
    one = case("com.microsoft::MoE", x, logits, *weights, expected=[expected], **attributes)
    check_every_way(minirt, [one], 1e-5)


def test_an_expert_that_is_not_chosen_takes_no_part(minirt, rng):
    x, logits = routed(rng, 4)
    logits[:, 2] = -100
    up, down = layer(rng, HIDDEN, WIDTH), layer(rng, WIDTH, HIDDEN)
    for array in (*up, *down):
        array[2] = np.nan
    check_as_weights(minirt, [case("com.microsoft::MoE", x, logits, *up, *down, k=4)], 1e-5)
    assert np.isfinite(next(iter(np.load("out.npz").values()))).all()


def test_quantized_experts_stay_narrow(minirt, rng):
    codes = [integers(rng, np.uint8, 32, 1024, 512) for _ in range(2)]
    weights = [part for one in codes for part in (one, scales(rng, 32, 1024, 8), None)]
    graph = WeightedGraph()
    graph.add(
        case(
            "com.microsoft::QMoE",
            normal(rng, 1, 1024),
            normal(rng, 1, 32),
            *weights,
            block_size=128,
        )
    )
    # As float32, they would take 256 MiB.
    minirt(graph.save(21), "-i", "in.npz", "--max-memory", "80M")


def test_what_does_not_fit_is_refused(minirt, rng):
    x, logits = routed(rng, 2)
    weights = (*layer(rng, HIDDEN, WIDTH), *layer(rng, WIDTH, HIDDEN))

    def error(*inputs, **attributes):
        return error_of(minirt, case("com.microsoft::MoE", *inputs, *weights, **attributes))

    assert "cannot be chosen" in error(x, logits, k=6)
    assert "for each expert" in error(x, logits[:, :4])
    assert "use_sparse_mixer" in error(x, logits, use_sparse_mixer=1)
    assert "third projection" in error(x, logits, activation_type="swiglu")
    assert "constants" in error_of(minirt, quantized(rng, 1, 4))
