"""Quantized and float16 models, measured against their float32 originals."""

import numpy as np
import pytest

from bench.peers import onnxruntime_outputs, onnxruntime_session
from models import fetch
from models.samples import ORIGINALS, SAMPLES


@pytest.mark.models(*ORIGINALS)
def test_it_stays_about_as_close_to_the_original_as_in_onnxruntime(minirt, name):
    original = ORIGINALS[name]
    sessions = [onnxruntime_session(fetch.obtain(each)) for each in (original, name)]
    for feed in SAMPLES[original]():
        exact, theirs = (onnxruntime_outputs(session, feed) for session in sessions)
        np.savez("in.npz", **feed)
        minirt(fetch.obtain(name).absolute(), "-i", "in.npz", "-o", "out.npz")
        for output, ours in np.load("out.npz").items():
            for order in (2, np.inf):
                far, allowed = (
                    np.linalg.norm((y - exact[output]).ravel(), order)
                    for y in (ours, theirs[output])
                )
                print(f"{name} {ours.shape}, norm {order}: {far / allowed:.2f}")
                assert far <= 1.5 * allowed
