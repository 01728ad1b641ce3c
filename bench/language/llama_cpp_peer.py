"""llama.cpp as a peer: built for this processor, with SmolLM2-135M in its format Q4_0."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from models import fetch

PACKAGE = "llama-cpp-python==0.3.38"
FOLDER = fetch.DOWNLOADS.absolute() / "llama.cpp"
MODEL = fetch.DOWNLOADS.absolute() / "smollm2-q4_0.gguf"
HEAD_SIZE = 64
CONTEXT = 2048


def write_model(path: Path) -> None:
    """Quantize every matrix, as in the ONNX file. It has no tokenizer, since it is only timed."""
    import gguf
    from safetensors.torch import load_file

    config = json.loads((fetch.smollm2_files() / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "head_count": config["num_attention_heads"],
        "head_count_kv": config["num_key_value_heads"],
        "layer_norm_rms_eps": config["rms_norm_eps"],
        "vocab_size": config["vocab_size"],
        "tokenizer_model": "none",
    }.items():
        getattr(writer, f"add_{key}")(value)
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(fetch.smollm2_files() / "model.safetensors").items():
        kind = gguf.GGMLQuantizationType["Q4_0" if tensor.ndim == 2 else "F32"]
        blocks = gguf.quantize(tensor.float().numpy(), kind)
        writer.add_tensor(names[name.removesuffix(".weight")] + ".weight", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def prepare() -> None:
    """Build the library and write the model, unless they are there."""
    if not FOLDER.exists():
        print("Building llama.cpp", file=sys.stderr)
        install = ["pip", "install", "--quiet", "--no-binary=llama-cpp-python", PACKAGE]
        native = {**os.environ, "CMAKE_ARGS": "-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF"}
        subprocess.run([sys.executable, "-m", *install, "--target", FOLDER], check=True, env=native)
    if not MODEL.exists():
        write_model(unfinished := MODEL.with_suffix(".part"))
        unfinished.replace(MODEL)


class LlamaCpp:
    """Calls the C functions, with the library's defaults. It computes the last row's logits."""

    def __init__(self, module: Any, _: Path, threads: int) -> None:
        self.api = module
        module.llama_backend_init()
        model = module.llama_model_load_from_file(bytes(MODEL), module.llama_model_default_params())
        params = module.llama_context_default_params()
        params.n_ctx, params.n_threads, params.n_threads_batch = CONTEXT, threads, threads
        self.context = module.llama_init_from_model(model, params)
        self.vocabulary = module.llama_vocab_n_tokens(module.llama_model_get_vocab(model))

    def start(self, prompt: list[int]) -> None:
        """Begin a new sequence."""
        self.api.llama_memory_clear(self.api.llama_get_memory(self.context), False)
        self.run(prompt)

    def step(self) -> None:
        """Choose the likeliest token, and run the model on it."""
        logits = self.api.llama_get_logits_ith(self.context, -1)
        self.run([int(np.ctypeslib.as_array(logits, (self.vocabulary,)).argmax())])

    def run(self, tokens: list[int]) -> None:
        """Run the model on more tokens."""
        array = (self.api.llama_token * len(tokens))(*tokens)
        if self.api.llama_decode(self.context, self.api.llama_batch_get_one(array, len(tokens))):
            sys.exit("llama.cpp could not decode")
