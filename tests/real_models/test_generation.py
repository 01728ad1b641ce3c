"""Text generation, in which each runtime goes on from its own tokens and its own cache."""

import numpy as np
import pytest

from bench.peers import onnxruntime_outputs, onnxruntime_session
from models import fetch
from models.samples import SENTENCES, tokenize


def generate(run, prompt, cache_names, count):
    cache = {name: np.zeros((1, 12, 0, 64), np.float32) for name in cache_names}
    tokens, new = list(prompt), len(prompt)
    for _ in range(count):
        feed = {
            "input_ids": np.int64([tokens[-new:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(len(tokens))[np.newaxis, -new:],
        }
        outputs = run(feed | cache)
        cache = {name: outputs[name.replace("past", "present")] for name in cache}
        tokens.append(outputs["logits"][0, -1].argmax())
        new = 1
    return tokens[len(prompt) :]


@pytest.mark.models("distilgpt2-cached")
def test_fifty_greedy_tokens_are_those_of_onnxruntime(minirt, name):
    model = fetch.obtain(name).absolute()
    session = onnxruntime_session(model)
    cache_names = [value.name for value in session.get_inputs() if value.name.startswith("past")]
    start = SENTENCES[4].partition(";")[0]
    (prompt,) = tokenize("distilbert/distilgpt2", [start], token_types=False)["input_ids"]

    def run(feed):
        np.savez("in.npz", **feed)
        minirt(model, "-i", "in.npz", "-o", "out.npz")
        return dict(np.load("out.npz"))

    expected = generate(lambda feed: onnxruntime_outputs(session, feed), prompt, cache_names, 50)
    assert len(set(expected)) > 10
    assert generate(run, prompt, cache_names, 50) == expected
