"""SmolLM2-135M in 4 bits, whose activations each runtime rounds in its own way."""

import os
import subprocess
import sys
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
import pytest
from tokenizers import Tokenizer

from bench.harness import MINIRT, ROOT
from models import fetch

MODULES = MINIRT.absolute().parents[1] / "python"


def perplexity(session, tokens, step):
    """Feed the tokens in parts of `step`, each with the presents of the one before."""
    pasts = [x.name for x in session.get_inputs() if x.name.startswith("past")]
    names = ["logits", *(x.replace("past_key_values", "present") for x in pasts)]
    caches, rows = [np.zeros((1, 3, 0, 64), np.float32)] * len(pasts), []
    for start in range(0, len(tokens) - 1, step):
        part = tokens[:-1][start : start + step]
        feed = {
            "input_ids": part[None],
            "attention_mask": np.ones((1, start + len(part)), np.int64),
        }
        logits, *caches = session.run(names, feed | dict(zip(pasts, caches, strict=True)))
        rows.append(logits[0])
    logits = np.concatenate(rows).astype(np.float64)
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), tokens[1:]]
    return np.exp(losses.mean())


@pytest.mark.parametrize("step", [1, 4, 600], ids=["one-row", "few-rows", "many-rows"])
def test_the_perplexity_of_a_page_is_that_of_onnxruntime(step, monkeypatch):
    monkeypatch.syspath_prepend(MODULES)
    import minirt

    path = fetch.obtain("smollm2-4-bit")
    tokenizer = Tokenizer.from_file(str(path.with_name("tokenizer.json")))
    tokens = np.array(tokenizer.encode(topics["objects"]).ids[:601])
    expected = perplexity(onnxruntime.InferenceSession(path), tokens, 600)
    found = perplexity(minirt.InferenceSession(path), tokens, step)
    print(f"{found:.3f} against {expected:.3f}")
    assert 3 < expected < 100
    assert found == pytest.approx(expected, rel=0.01)


def test_the_chat_example_answers_each_turn():
    command = [sys.executable, ROOT / "examples/chat.py", fetch.obtain("smollm2-4-bit").parent]
    questions = "What is the capital of France?\nAnd what is the capital of Italy?\n"
    environment = {**os.environ, "PYTHONPATH": str(MODULES)}
    answers = subprocess.check_output(command, input=questions, text=True, env=environment)
    assert "Paris" in answers
    assert "Rome" in answers
