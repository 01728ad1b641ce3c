"""DequantizePacked, in each of its formats."""

import numpy as np
import pytest
from comparison import Graph, case, check, error_of
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Some scales are NaN, or overflow.
def test_random_blocks_decode_as_in_onnxs_reference(minirt):
    rng = np.random.default_rng(0)
    cases = []
    for name, kind in GGUF_FORMATS.items():
        elements, size = GGUF_BLOCK_SIZES[kind]
        packed = rng.integers(0, 256, 12 * size, np.uint8)
        one = case("DequantizePacked", packed, format=name, shape=[6, 2 * elements])
        alone = Graph()
        alone.add(one)
        one.expected = ReferenceEvaluator(str(alone.save(29))).run(None, alone.feed)
        cases.append(one)
    assert len(cases) == 27
    check(minirt, cases, 29)


@pytest.mark.parametrize(
    ("size", "attributes", "message"),
    [
        (18, {"format": "gguf:q4_9"}, "no format 'gguf:q4_9'"),
        (17, {}, "17 bytes for 1 blocks of 18"),
        (36, {}, "36 bytes for 1 blocks of 18"),
        (18, {"shape": [2, 16]}, "does not divide into blocks of 32"),
        (18, {"shape": [-1, 32]}, "the shape cannot be"),
        (18, {"shape": [0, 32]}, "an empty result"),
        (18, {"output_dtype": 6}, "dequantized to int32"),
    ],
)
def test_bytes_that_do_not_fit_are_refused(minirt, size, attributes, message):
    attributes = {"format": "gguf:q4_0", "shape": [32], **attributes}
    one = case("DequantizePacked", np.zeros(size, np.uint8), **attributes)
    assert message in error_of(minirt, one, 29)
