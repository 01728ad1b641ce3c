"""Real models on real inputs, against ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from bench.peers import onnxruntime_outputs, onnxruntime_session
from models import fetch
from models.samples import SAMPLES, minilm_sentences

ESPRESSO = 967  # ImageNet's class numbers.
CATS = range(281, 286)


def write_values(folder, prefix, arrays):
    for index, array in enumerate(arrays):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / f"{prefix}_{index}.pb")


@pytest.mark.models(*SAMPLES)
def test_one_loaded_model_agrees_with_onnxruntime_on_every_sample(minirt, name):
    model = fetch.obtain(name).absolute()
    session = onnxruntime_session(model)
    Path("model.onnx").symlink_to(model)
    largest = []
    for number, feed in enumerate(SAMPLES[name]()):
        outputs = onnxruntime_outputs(session, feed).values()
        (folder := Path(f"test_data_set_{number}")).mkdir()
        write_values(folder, "input", [feed[value.name] for value in session.get_inputs()])
        write_values(folder, "output", outputs)
        largest += [np.abs(output).max() for output in outputs]

    result = minirt("test", ".", "--rtol", 0, "--atol", 1e-3 * min(largest))
    assert result.stdout.endswith("1 passed, 0 failed\n")


@pytest.mark.models("minilm")
def test_sentences_of_like_meaning_are_closest(minirt, name):
    feed = minilm_sentences()[1]
    np.savez("in.npz", **feed)
    minirt(fetch.obtain(name).absolute(), "-i", "in.npz", "-o", "out.npz")

    states = np.load("out.npz")["last_hidden_state"]
    embeddings = (states * feed["attention_mask"][..., np.newaxis]).sum(1)
    guitar, music, budget = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    assert guitar @ music > guitar @ budget + 0.2


@pytest.mark.models("resnet50", "resnet50-dynamo", "vit")
def test_photographs_are_recognized(minirt, name):
    np.savez("in.npz", **SAMPLES[name]()[1])
    result = minirt(fetch.obtain(name).absolute(), "-i", "in.npz", "--top", 1, "--json")

    (cat,), (cup,) = json.loads(result.stdout)["outputs"][0]["top"]
    assert cat["index"] in CATS
    assert cup["index"] == ESPRESSO
