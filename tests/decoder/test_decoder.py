"""Generation with a seeded decoder, in which each runtime goes on from its own tokens and cache."""

from functools import partial

import numpy as np
import onnx
import pytest
from decoder import CACHES, HEAD_SIZE, KEY_HEADS, VOCABULARY, Decoder

from bench.peers import onnxruntime_outputs, onnxruntime_session


def generate(run, prompt, cuts, count):
    """Feed the prompt in parts and then greedy tokens, and return the outputs of each step."""
    empty = np.zeros((len(prompt), KEY_HEADS, 0, HEAD_SIZE), np.float32)
    cache = {f"past.{name}": empty for name in CACHES}
    parts, steps, total = np.split(prompt, cuts, axis=1), [], 0
    for _ in range(len(parts) + count):
        tokens = parts.pop(0) if parts else steps[-1]["logits"][:, -1:].argmax(2)
        total += tokens.shape[1]
        mask = np.ones((len(prompt), total), np.int64)
        steps.append(run({"input_ids": tokens.copy(), "attention_mask": mask, **cache}))
        cache = {f"past.{name}": steps[-1][f"present.{name}"] for name in CACHES}
    return steps


def in_onnxruntime(decoder):
    return partial(onnxruntime_outputs, onnxruntime_session(decoder.model().SerializeToString(), 1))


def assert_agree(found, expected):
    for step, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        for name, array in theirs.items():
            bound = 1e-4 * np.abs(array).max()
            np.testing.assert_allclose(
                ours[name], array, 0, bound, False, f"{step}: {name}", strict=True
            )


@pytest.mark.parametrize(("shape", "cuts"), [((1, 75), [70]), ((3, 5), [])], ids=["long", "batch"])
@pytest.mark.parametrize("fused", [False, True], ids=["spelled-out", "GroupQueryAttention"])
@pytest.mark.parametrize("four_bit", [False, True], ids=["float32", "4-bit"])
def test_logits_and_caches_are_those_of_onnxruntime(minirt, four_bit, fused, shape, cuts):
    decoder = Decoder(four_bit=four_bit, fused=fused)
    onnx.save(decoder.model(), "model.onnx")

    def in_minirt(feed):
        np.savez("in.npz", **feed)
        minirt("model.onnx", "-i", "in.npz", "-o", "out.npz")
        with np.load("out.npz") as archive:
            return dict(archive)

    prompt = np.random.default_rng(1).integers(0, VOCABULARY, shape)
    plain = in_onnxruntime(Decoder(four_bit=False, fused=False))
    found, expected, original = (
        generate(run, prompt, cuts, 5) for run in (in_minirt, in_onnxruntime(decoder), plain)
    )
    assert len({step["logits"][0, -1].argmax() for step in expected}) > 3
    assert_agree(expected, original)
    assert_agree(found, expected)
