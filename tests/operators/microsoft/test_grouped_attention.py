"""What current families of language models ask of GroupQueryAttention."""

import numpy as np
import pytest
from comparison import Graph, case, error_of, expected_outputs, normal
from quantized import check_every_way

HEADS, KEY_HEADS, SIZE = 6, 2, 16


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def step(rng, tokens, lengths, past, new_keys=None, dtype=np.float32, more=None, **attributes):
    """`lengths` count the new tokens, and `more` has further inputs by their places."""
    batch = len(lengths)
    inputs = {
        0: normal(rng, batch, tokens, HEADS * SIZE, dtype=dtype),
        5: np.int32(lengths) - 1,
        6: np.array(max(*lengths, tokens), np.int32),
    }
    count = tokens if new_keys is None else new_keys
    inputs[1], inputs[2] = normal(rng, 2, batch, count, KEY_HEADS * SIZE, dtype=dtype)
    inputs[3], inputs[4] = normal(rng, 2, batch, KEY_HEADS, past, SIZE, dtype=dtype)
    if attributes.get("do_rotary"):
        inputs[7], inputs[8] = normal(rng, 2, 64, SIZE // 2, dtype=dtype)
    inputs |= more or {}
    attributes = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "expected": 3} | attributes
    listed = [inputs.get(index) for index in range(max(inputs) + 1)]
    return case("com.microsoft::GroupQueryAttention", *listed, **attributes)


def outputs_of(minirt, one):
    graph = Graph()
    names = graph.add(one)
    minirt(graph.save(21), "-i", "in.npz", "-o", "out.npz")
    found = np.load("out.npz")
    return [found[name] for name in names]


def test_sinks_and_smooth_softmax(minirt, rng):
    sinks = {11: 3 * normal(rng, HEADS)}
    cases = [
        step(rng, tokens, [tokens + past], past, **options)
        for tokens, past in [(1, 40), (3, 5), (20, 0)]
        for options in (
            {"more": sinks},
            {"smooth_softmax": 1},
            {"more": sinks, "smooth_softmax": 1},
        )
    ]
    check_every_way(minirt, cases, 1e-5)
    half = step(rng, 1, [9], 8, dtype=np.float16, more={11: np.float16(sinks[11])}, do_rotary=1)
    check_every_way(minirt, [half], 4e-3)


def test_attributes_at_their_defaults(minirt, rng):
    defaults = {
        "causal": 1,
        "k_quant_type": "NONE",
        "v_quant_type": "NONE",
        "qk_norm_epsilon": 1e-6,
        "qk_output": 0,
        "sliding_window_cache": 0,
        "smooth_softmax": -1,
    }
    check_every_way(
        minirt, [step(rng, 2, [5], 3, **defaults), step(rng, 4, [4], 0, causal=0)], 1e-5
    )
    assert "k_quant_type" in error_of(minirt, step(rng, 2, [5], 3, k_quant_type="PER_TENSOR"))


def test_a_layer_that_shares_the_cache_of_another(minirt, rng):
    cases = [
        step(rng, tokens, [length], length, new_keys=0, do_rotary=rotary)
        for tokens, length in [(1, 7), (3, 7), (4, 4)]
        for rotary in (0, 1)
    ]
    check_every_way(minirt, cases, 1e-5)


def test_packed_heads_are_turned_together(minirt, rng):
    def packed(tokens, lengths, past, **attributes):
        more = {
            0: normal(rng, len(lengths), tokens, (HEADS + 2 * KEY_HEADS) * SIZE),
            1: None,
            2: None,
        }
        return step(rng, tokens, lengths, past, more=more, do_rotary=1, **attributes)

    check_every_way(
        minirt, [packed(1, [5, 5], 4), packed(9, [9, 9], 0, rotary_interleaved=1)], 1e-5
    )


def test_normalized_queries_and_keys(minirt, rng):
    """ONNX Runtime has this only on a GPU, so it is given what is normalized already."""
    one = step(rng, 3, [7], 4, do_rotary=1)
    weights, inputs = normal(rng, 2, SIZE), list(one.inputs)
    for index, epsilon in enumerate([0.5, 0.25]):
        heads = inputs[index].reshape(-1, SIZE)
        heads = heads / np.sqrt((heads**2).mean(1, keepdims=True) + epsilon) * weights[index]
        inputs[index] = heads.reshape(inputs[index].shape)
    expected = list(expected_outputs(case(one.op, *inputs, expected=3, **one.attributes), 21))
    attributes = one.attributes | {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.25}
    fused = case(one.op, *one.inputs, *[None] * 5, *weights, expected=expected, **attributes)
    check_every_way(minirt, [fused], 1e-5)


def compare_what_is_specified(minirt, one, valid_tokens, held):
    """For each sequence, only so many rows of the result and of the caches have a meaning."""
    expected, found = list(expected_outputs(one, 21)), outputs_of(minirt, one)
    assert [x.shape for x in found] == [x.shape for x in expected]
    for batch, counts in enumerate(zip(valid_tokens, held, held, strict=True)):
        for ours, theirs, count in zip(found, expected, counts, strict=True):
            pair = ours[batch][..., :count, :], theirs[batch][..., :count, :]
            np.testing.assert_allclose(*pair, 1e-5, 1e-5)


def test_chunks_that_are_padded(minirt, rng):
    one = step(rng, 4, [9, 2, 6], 16, more={16: np.int32([4, 2, 1])}, do_rotary=1)
    compare_what_is_specified(minirt, one, [4, 2, 1], [9, 2, 6])


@pytest.mark.parametrize("capacity", [5, 8])
def test_a_sliding_cache(minirt, rng, capacity):
    def check(tokens, lengths, valid=None, more=None):
        options = {"sliding_window_cache": 1, "local_window_size": 5, "do_rotary": 1}
        one = step(rng, tokens, lengths, capacity, more=more, **options)
        period = capacity - 4
        held = [n if n <= capacity else n - period * -((capacity - n) // period) for n in lengths]
        compare_what_is_specified(minirt, one, valid or [tokens] * len(lengths), held)

    check(1, list(range(1, 20)))
    for tokens, length in [(3, 3), (3, 9), (2, 14), (20, 20), (12, 31)]:
        check(tokens, [length])
    check(11, [11, 11])
    check(4, [21, 9, 2], [4, 1, 2], {16: np.int32([4, 1, 2])})


def test_a_sliding_cache_may_start_empty(minirt, rng):
    def sliding(tokens, length, past):
        return step(rng, tokens, [length], past, sliding_window_cache=1, local_window_size=8)

    empty = sliding(13, 13, 0)
    found = outputs_of(minirt, empty)
    inputs = [*empty.inputs[:3], *np.zeros((2, 1, KEY_HEADS, 10, SIZE), "f"), *empty.inputs[5:]]
    expected = expected_outputs(case(empty.op, *inputs, expected=3, **empty.attributes), 21)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5, strict=True)
    for one, reason in [(sliding(1, 3, 0), "empty cache"), (sliding(1, 5, 4), "is full")]:
        graph = Graph()
        graph.add(one)
        assert reason in minirt(graph.save(21), "-i", "in.npz", code=range(3, 5)).stderr
