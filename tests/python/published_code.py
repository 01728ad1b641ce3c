"""Run a published library unchanged, and name the runtime that it got: LIBRARY OUTPUT.npy."""

import sys
from pathlib import Path

import numpy as np


def magika():
    from magika import Magika

    texts = [Path(__file__).read_bytes(), b'{"name": "minirt", "threads": [1, 2], "device": null}']
    results = list(map(Magika().identify_bytes, texts))
    assert results[0].output.label == "python"
    return [result.score for result in results]


def onnx_asr():
    from onnx_asr.preprocessors.preprocessor import OnnxPreprocessor
    from onnx_asr.preprocessors.resampler import Resampler

    options = {"providers": ["CPUExecutionProvider"]}
    noise = np.random.default_rng(0).normal(0, 0.1, (1, 8000)).astype(np.float32)
    resampled = Resampler(16000, options)(noise, np.array([noise.size]), 22050)
    return OnnxPreprocessor("gigaam_v2", options)(*resampled)[0]


def silero_vad():
    import torch
    from silero_vad import load_silero_vad

    time = torch.arange(16000) / 16000
    vowel = sum(torch.sin(2 * torch.pi * 140 * k * time) / k for k in range(1, 20))
    return load_silero_vad(onnx=True).audio_forward(0.2 * vowel * time, 16000).numpy()


def piper():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    files = [hf_hub_download("rhasspy/piper-voices", file) for file in (name, f"{name}.json")]
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    (speech,) = PiperVoice.load(*files).synthesize("Good morning.", without_noise)
    return speech.audio_float_array


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import snapshot_download

    name = "Xenova/all-MiniLM-L6-v2"
    folder = snapshot_download(name, allow_patterns=["*.json", "onnx/model.onnx"])
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
    embedder = TextEmbedding(name, specific_model_path=folder)
    return np.stack(list(embedder.embed(["Rain.", "A man is playing the guitar."])))


if __name__ == "__main__":
    library, output = sys.argv[1:]
    np.save(output, globals()[library]())
    print(sys.modules["onnxruntime"].InferenceSession.__module__.split(".")[0])
