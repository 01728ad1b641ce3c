"""Inputs for the models that fetch.py obtains, mostly real sentences and photographs."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feed = dict[str, NDArray[Any]]

SENTENCES = [
    "A man is playing the guitar on a street corner.",
    "Someone plays music outside.",
    "The committee postponed its vote on the budget until the spring.",
    "Rain.",
    "Before the railway reached the valley, the journey to the coast took four days by cart, and "
    "most of the people who lived there had never seen the sea; within ten years of its opening, "
    "fresh fish was on sale in the market square every Friday morning.",
]
# One short text, then other lengths and batch sizes with padding, then one long text.
BATCHES = [SENTENCES[:1], SENTENCES[:3], SENTENCES[3:4], SENTENCES, [" ".join(SENTENCES * 2)]]
# "Rain." and "Someone plays music outside."
PHONEMES = ["ɹˈeɪn.", "sˈʌmwʌn plˈeɪz mjˈuːzɪk aʊtsˈaɪd."]  # noqa: RUF001
LINES = ["Platform 4 at noon", "Fresh fish on Friday", "Keep your ticket"]


def tokenize(repository: str, texts: Sequence[str], *, token_types: bool) -> Feed:
    """Encode texts as one batch, padded on the right."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(texts)
    feed = {
        "input_ids": np.array([text.ids for text in encodings], np.int64),
        "attention_mask": np.array([text.attention_mask for text in encodings], np.int64),
    }
    if token_types:
        feed["token_type_ids"] = np.zeros_like(feed["input_ids"])
    return feed


def sentences(repository: str, *, token_types: bool) -> list[Feed]:
    """Return text in several lengths and batch sizes."""
    return [tokenize(repository, texts, token_types=token_types) for texts in BATCHES]


def photographs(name: str, **normalization: Any) -> list[Feed]:
    """Return a cup of espresso, and then a cat and the cup as one batch.

    Both ship with scikit-image under CC0: the cup by Rachel Michetti, the cat by Stefan van der
    Walt.
    """
    import skimage.data
    from PIL import Image

    from examples.image_to_npy import to_array

    cup, cat = (
        to_array(Image.fromarray(photograph()), **normalization)
        for photograph in (skimage.data.coffee, skimage.data.chelsea)
    )
    return [{name: cup}, {name: np.concatenate([cat, cup])}]


def drawn_text(
    pages: Sequence[Sequence[str]], height: int, width: int, size: int
) -> NDArray[np.float32]:
    """Draw each page's lines, evenly spaced, black on white, and scale them as PaddleOCR does."""
    from PIL import Image, ImageDraw, ImageFont

    images = [Image.new("RGB", (width, height), "white") for _ in pages]
    for image, lines in zip(images, pages, strict=True):
        for number, line in enumerate(lines):
            start = (size // 2, (number + 0.5) * height / len(lines))
            ImageDraw.Draw(image).text(start, line, "black", ImageFont.load_default(size), "lm")
    pixels = np.array(images, np.float32).transpose(0, 3, 1, 2)
    return np.ascontiguousarray(pixels / 127.5 - 1, np.float32)


def pages_of_text() -> list[Feed]:
    """Return pages of several sizes, the last two as one batch."""
    return [
        {"x": drawn_text([LINES], 256, 384, size=24)},
        {"x": drawn_text([LINES[:1]], 32, 224, size=18)},
        {"x": drawn_text([LINES, LINES[1:]], 160, 288, size=20)},
    ]


def lines_of_text() -> list[Feed]:
    """Return lines at the height that the reader was trained on, and at a smaller one."""
    return [
        {"x": drawn_text([LINES[:1]], 48, 320, size=32)},
        {"x": drawn_text([[line] for line in LINES], 48, 411, size=32)},
        {"x": drawn_text([LINES[1:2]], 32, 250, size=22)},
    ]


def phonemes() -> list[Feed]:
    """Return two sentences for a Piper voice, with its noise set to zero."""
    from huggingface_hub import hf_hub_download

    settings = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx.json"
    path = Path(hf_hub_download("rhasspy/piper-voices", settings))
    numbers = json.loads(path.read_text(encoding="utf-8"))["phoneme_id_map"]
    feeds: list[Feed] = []
    for sentence in PHONEMES:
        ids = [number for sound in "_".join(f"^{sentence}$") for number in numbers[sound]]
        feeds.append(
            {
                "input": np.array([ids], np.int64),
                "input_lengths": np.array([len(ids)], np.int64),
                "scales": np.array([0, 1, 0], np.float32),
            }
        )
    return feeds


def decoding_step(past: int) -> Feed:
    """Return one token for distilgpt2, after a cache of made-up keys and values."""
    random = np.random.default_rng(0)
    names = [f"past.{layer}.{kind}" for layer in range(6) for kind in ("key", "value")]
    return {
        "input_ids": np.array([[262]]),
        "attention_mask": np.ones((1, past + 1), np.int64),
        "position_ids": np.array([[past]]),
        **{name: random.standard_normal((1, 12, past, 64), np.float32) for name in names},
    }


def noise(name: str, *shape: int) -> list[Feed]:
    """Return seeded values between -1 and 1."""
    return [{name: np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)}]


minilm_sentences = partial(sentences, "Xenova/all-MiniLM-L6-v2", token_types=True)
imagenet_photographs = partial(photographs, "image")

# The float32 models, each with inputs on which it must agree with ONNX Runtime.
SAMPLES: dict[str, Callable[[], list[Feed]]] = {
    "minilm": minilm_sentences,
    "minilm-fused": minilm_sentences,
    "minilm-torchscript": minilm_sentences,
    "minilm-dynamo": minilm_sentences,
    "resnet50": imagenet_photographs,
    "resnet50-dynamo": imagenet_photographs,
    "distilgpt2": partial(sentences, "distilbert/distilgpt2", token_types=False),
    "vit": partial(photographs, "pixel_values", mean=[0.5] * 3, std=[0.5] * 3),
    "whisper-encoder": partial(noise, "input_features", 1, 80, 3000),
    "mobilenetv3-seeded": imagenet_photographs,
    "lraspp-seeded": imagenet_photographs,
    "detr": imagenet_photographs,
    "t5": partial(sentences, "google-t5/t5-small", token_types=False),
    "piper": phonemes,
    "ocr-detector": pages_of_text,
    "ocr-reader": lines_of_text,
}

# The models of reduced precision, each with its float32 original, whose samples it takes.
ORIGINALS = {
    "minilm-quantized": "minilm",
    "minilm-float16": "minilm",
    "minilm-4-bit": "minilm",
    "resnet50-qdq": "resnet50",
    "resnet50-qoperator": "resnet50",
}
