"""Time one runtime's decoding as its users call it from Python, and print the figures as JSON."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from bench.harness import Figures
from bench.language import llama_cpp_peer
from bench.peers import Feed, memory_mb

WHISPER_FRAMES = (1, 1500, 384)


class Runtime(Protocol):
    """A loaded model, with one sequence."""

    def start(self, prompt: list[int]) -> None:
        """Begin a new sequence."""

    def step(self) -> None:
        """Choose the likeliest token, and run the model on it."""


class UsualLoop:
    """An InferenceSession whose presents are fed back as its pasts."""

    def __init__(self, module: Any, model: Path, threads: int) -> None:
        options = module.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Otherwise ONNX Runtime gives a present the buffer of a past that it has cast, and fails.
        options.enable_mem_reuse = "float16" not in model.parent.name
        self.session = module.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self.inputs = {x.name: x for x in self.session.get_inputs()}
        names = [x.name for x in self.session.get_outputs()]
        self.outputs = ["logits", *(x for x in names if x.startswith("present"))]
        self.feed: Feed = {}
        self.length = self.token = 0

    def start(self, prompt: list[int]) -> None:
        """Begin a new sequence."""
        for name, info in self.inputs.items():
            if name.startswith("past"):
                dtype = np.float16 if "float16" in info.type else np.float32
                self.feed[name] = np.zeros((1, info.shape[1], 0, llama_cpp_peer.HEAD_SIZE), dtype)
        if "encoder_hidden_states" in self.inputs:
            states = np.random.default_rng(0).standard_normal(WHISPER_FRAMES, np.float32)
            self.feed["encoder_hidden_states"] = states
        self.length = 0
        self.run(prompt)

    def step(self) -> None:
        """Choose the likeliest token, and run the model on it."""
        self.run([self.token])

    def run(self, tokens: list[int]) -> None:
        """Run the model on more tokens."""
        is_first = self.length == 0
        self.length += len(tokens)
        self.feed["input_ids"] = np.array([tokens])
        if "attention_mask" in self.inputs:
            self.feed["attention_mask"] = np.ones((1, self.length), np.int64)
        if "position_ids" in self.inputs:
            self.feed["position_ids"] = np.arange(self.length - len(tokens), self.length)[None]
        if "use_cache_branch" in self.inputs:
            self.feed["use_cache_branch"] = np.array([not is_first])
        logits, *presents = self.session.run(self.outputs, self.feed)
        for name, present in zip(self.outputs[1:], presents, strict=True):
            if is_first or "encoder" not in name:
                self.feed[name.replace("present", "past_key_values")] = present
        self.token = int(logits[0, -1].argmax())


class Genai:
    """onnxruntime-genai, whose caches stay where they are."""

    def __init__(self, module: Any, model: Path, threads: int) -> None:
        config = module.Config(str(model.parent))
        options = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        self.module, self.model = module, module.Model(config)
        self.generator: Any = None

    def start(self, prompt: list[int]) -> None:
        """Begin a new sequence."""
        params = self.module.GeneratorParams(self.model)
        length = len(prompt) + 64
        params.set_search_options(max_length=length, min_length=length, do_sample=False)
        self.generator = self.module.Generator(self.model, params)
        self.generator.append_tokens(prompt)

    def step(self) -> None:
        """Choose the likeliest token, and run the model on it."""
        self.generator.generate_next_token()


RUNTIMES: dict[str, tuple[str, Callable[[Any, Path, int], Runtime]]] = {
    "minirt": ("minirt", UsualLoop),
    "onnxruntime": ("onnxruntime", UsualLoop),
    "genai": ("onnxruntime_genai", Genai),
    "llama.cpp": ("llama_cpp", llama_cpp_peer.LlamaCpp),
}


def seconds_of(work: Callable[[], object]) -> float:
    """Time one call."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(args: argparse.Namespace) -> Figures:
    """Load the model, and time its tokens after each length, and then a prompt."""
    name, make = RUNTIMES[args.runtime]
    module = importlib.import_module(name)
    memory_before, start = memory_mb("VmRSS"), time.perf_counter()
    runtime = make(module, args.model, args.threads)
    load = {
        "load, ms": (time.perf_counter() - start) * 1e3,
        "MiB at load": memory_mb("VmHWM") - memory_before,
    }
    tokens = np.random.default_rng(0).integers(100, 30000, 4096).tolist()
    figures = {}
    for length in args.lengths:
        runtime.start(tokens[:length])
        seconds = [seconds_of(runtime.step) for _ in range(args.tokens)]
        figures[f"after {length}"] = 1 / statistics.median(seconds)
    if args.prompt:
        seconds = [seconds_of(lambda: runtime.start(tokens[: args.prompt])) for _ in range(3)]
        figures["prompt"] = args.prompt / min(seconds)
    return figures | load


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=[*RUNTIMES, "genai-on-minirt"])
    parser.add_argument("model", type=Path)
    parser.add_argument("--build", type=Path, required=True, help="minirt's build folder")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--tokens", type=int, required=True)
    parser.add_argument("--lengths", type=int, nargs="*", required=True)
    parser.add_argument("--prompt", type=int)
    args = parser.parse_args()
    if args.runtime == "genai-on-minirt":
        again = [sys.executable, "-m", "bench.language.loops", "genai", *sys.argv[2:]]
        sys.exit(subprocess.call([args.build / "bin/minirt", "exec", "--", *again]))
    sys.path += map(os.fspath, [args.build / "python", llama_cpp_peer.FOLDER])
    print(json.dumps(measure(args)))


if __name__ == "__main__":
    main()
