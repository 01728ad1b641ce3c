"""Tiny language models, as each exporter writes them, give the tokens that ONNX Runtime gives."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from bench.peers import onnxruntime_outputs

HERE = Path(__file__).parent
FAMILIES = ["llama", "qwen3", "gemma3", "phi2", "phi3", "phi3-long", "gpt-oss"]
WIDTHS = ["", "-fp16", "-int8", "-q4", "-q4f16"]
BUILT = [f"builder-{family}-{width}" for family in FAMILIES for width in ("fp32", "int4")]
PLAIN = [
    *(f"torch-llama-opset18{width}" for width in WIDTHS),
    "torch-llama-opset23",
    *(f"optimum-llama{width}" for width in WIDTHS),
    *(f"optimum-{family}" for family in ("qwen3", "gemma3", "phi2")),
]
MERGED = ["optimum-whisper", "optimum-t5"]
PROMPT = [5, 17, 80, 33, 9, 61, 2, 44, 70]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Give the file of a name. Each tool runs once."""
    folder = tmp_path_factory.mktemp("tiny")

    @functools.cache
    def export(tool):
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1"}
        if tool == "optimum":
            environment["PYTHONPATH"] = packages = str(folder / "packages")
            pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", packages]
            subprocess.run([*pip, "-r", HERE / "optimum_requirements.txt"], check=True)
        command = [sys.executable, HERE / "tiny_exports.py", tool, folder]
        subprocess.run(command, env=environment, check=True)

    def obtain(name):
        export(name.partition("-")[0])
        return folder / f"{name}.onnx"

    return obtain


def save_exact(path):
    """With activations rounded to bytes, near ties would fall either way."""
    model = onnx.load(path)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    onnx.save(model, "model.onnx")
    return model


def first_caches(model):
    extents = {"past_sliding_length": 8}
    for value in model.graph.input:
        if value.name.startswith("past"):
            kind = value.type.tensor_type
            heads, length, size = kind.shape.dim[1:]
            shape = (
                1,
                heads.dim_value,
                extents.get(length.dim_param, 0),
                size.dim_value or head_size(model),
            )
            yield value.name, np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))


def head_size(model):
    """The builder leaves it open in the inputs, but writes the usual scale."""
    attention = next(node for node in model.graph.node if node.op_type == "GroupQueryAttention")
    return round(onnx.helper.get_node_attr_value(attention, "scale") ** -2)


def generate(run, model, count=20):
    """Return the greedy tokens, and the logits that they came from."""
    names = {value.name for value in model.graph.input}
    caches = dict(first_caches(model))
    tokens, new, logits = list(PROMPT), len(PROMPT), []
    for step in range(count):
        feed = {
            "input_ids": np.int64([tokens[-new:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(len(tokens))[np.newaxis, -new:],
            "cache_position": np.arange(len(tokens))[-new:],
            "encoder_hidden_states": np.random.default_rng(0).normal(size=(1, 11, 64)).astype("f"),
            "encoder_attention_mask": np.int64([[1] * 9 + [0] * 2]),
            "use_cache_branch": np.array([step > 0]),
        }
        outputs = run({name: feed[name] for name in names & feed.keys()} | caches)
        for name in caches:
            if step == 0 or ".encoder." not in name:
                caches[name] = outputs[name.replace("past_key_values", "present")]
        logits.append(outputs["logits"][0, -1].astype(np.float32))
        tokens.append(int(logits[-1].argmax()))
        new = 1
    return tokens[len(PROMPT) :], np.array(logits)


@pytest.mark.parametrize("name", BUILT + PLAIN + MERGED)
def test_greedy_tokens_are_those_of_onnxruntime(minirt, exported, name):
    model = save_exact(exported(name))
    options = onnxruntime.SessionOptions()
    # Without VNNI, its products of bytes would saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession("model.onnx", options)

    def run(feed):
        np.savez("in.npz", **feed)
        minirt("model.onnx", "-i", "in.npz", "-o", "out.npz")
        return dict(np.load("out.npz"))

    expected_tokens, expected = generate(lambda feed: onnxruntime_outputs(session, feed), model)
    tokens, found = generate(run, model)
    assert tokens == expected_tokens
    # In int8, a last bit decides now and then to which byte an activation is rounded.
    tolerance = 2e-2 if name.endswith(("16", "int8")) else 1e-4
    np.testing.assert_allclose(found, expected, 0, tolerance * np.abs(expected).max())


@pytest.mark.parametrize("name", BUILT)
def test_both_layers_attend(minirt, exported, name):
    graph = minirt("inspect", exported(name), "--stop-after", 10**6).stdout
    assert graph.count("= minirt::Attention") == 2


@pytest.mark.parametrize("name", PLAIN + MERGED)
def test_attention_reads_each_cache_directly(minirt, exported, name):
    graph = minirt("inspect", exported(name), "--stop-after", 10**6).stdout
    assert "= Softmax" not in graph
    caches = re.findall(r"(\S+) = Concat<axis=-?2>\(past_key_values", graph)
    read = re.findall(r"= minirt::Attention<.*?>\(\S+, (\S+), ([^\s,)]+)", graph)
    assert len(caches) == 4
    assert set(caches) <= {value for pair in read for value in pair}
    assert graph.count("= minirt::Rotate") == (0 if name in MERGED else 4)
