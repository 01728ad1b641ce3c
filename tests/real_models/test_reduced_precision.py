"""Quantized and float16 models, measured against their float32 originals."""

import numpy as np
import pytest

from bench.peers import onnxruntime_outputs, onnxruntime_session
from models import fetch
from models.samples import SAMPLES


@pytest.mark.models(
    "minilm-quantized", "minilm-float16", "minilm-4-bit", "resnet50-qdq", "resnet50-qoperator"
)
def test_it_stays_about_as_close_to_the_original_as_in_onnxruntime(minirt, name):
    original = name.partition("-")[0]
    sessions = [onnxruntime_session(fetch.obtain(each)) for each in (original, name)]
    for feed in SAMPLES[original]():
        exact, theirs = (onnxruntime_outputs(session, feed) for session in sessions)
        np.savez("in.npz", **feed)
        minirt(fetch.obtain(name).absolute(), "-i", "in.npz", "-o", "out.npz")
        for output, ours in np.load("out.npz").items():
            distances = [np.linalg.norm(y - exact[output]) for y in (ours, theirs[output])]
            print(f"{name} {ours.shape}: {distances[0] / distances[1]:.3f}")
            assert distances[0] <= 1.5 * distances[1]
