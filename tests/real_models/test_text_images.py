"""PaddleOCR's models find and read text. test_real_models.py compares them with ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest

from models import fetch
from models.samples import LINES, drawn_text


def output_for(minirt, name, image):
    np.save("x.npy", image)
    minirt(fetch.obtain(name).absolute(), "-i", "x.npy", "-o", "out.npz")
    (output,) = np.load("out.npz").values()
    return output


@pytest.mark.models("ocr-detector")
def test_each_line_is_found(minirt, name):
    ((chances,),) = output_for(minirt, name, drawn_text([LINES], 256, 384, size=24))
    has_text = (chances > 0.3).any(1)  # RapidOCR's own threshold.
    assert [key for key, _ in itertools.groupby(has_text)] == [False, *[True, False] * len(LINES)]


@pytest.mark.models("ocr-reader")
def test_each_line_is_read(minirt, name):
    metadata = {entry.key: entry.value for entry in onnx.load(fetch.obtain(name)).metadata_props}
    alphabet = ["", *metadata["character"].splitlines(), " "]
    images = drawn_text([[line] for line in LINES], 48, 448, size=32)
    for line, chances in zip(LINES, output_for(minirt, name, images), strict=True):
        read = "".join(alphabet[index] for index, _ in itertools.groupby(chances.argmax(1)))
        assert read.split() == line.split()
