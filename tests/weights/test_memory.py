"""A model's peak of memory stays near its file's size, in every format."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from spellings import EXACT, FLOAT, ROUNDING, Parts

MIB = 1 << 20


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_stays_small(minirt, model, *flags):
    onnx.save(model, "model.onnx")
    report = minirt("bench", "model.onnx", "--runs", "2", "--threads", "2", "--json", *flags)
    size = Path("model.onnx").stat().st_size / MIB
    assert json.loads(report.stdout)["peak_rss_mb"] <= 1.4 * size + 20


def file_size(rng, spell, n, k):
    parts = Parts()
    spell(parts, rng, "x", n, k)
    return sum(constant.ByteSize() for constant in parts.constants)


@pytest.mark.parametrize("name", [*EXACT, *ROUNDING])
def test_many_matrices(minirt, rng, name):
    """Those that a node decodes are so small that the budget for folding would cover them."""
    spell = (EXACT | ROUNDING)[name]
    side, count = (256, 160) if name in EXACT else (1024, 24)
    parts, y = Parts(), "x"
    for _ in range(count):
        y, _ = spell(parts, rng, y, side, side)
    assert_stays_small(
        minirt, parts.model([helper.make_tensor_value_info("x", FLOAT, [1, side])], [y])
    )


@pytest.mark.parametrize("name", ["float32", "float16", "int8 product", "MatMulNBits 8"])
def test_one_large_matrix(minirt, rng, name):
    spell, k = (EXACT | ROUNDING)[name], 4096
    parts = Parts()
    y, _ = spell(parts, rng, "x", 64 * (40 * MIB // file_size(rng, spell, 64, k)), k)
    assert_stays_small(
        minirt, parts.model([helper.make_tensor_value_info("x", FLOAT, [1, k])], [y])
    )


def test_a_tied_table_that_is_the_whole_model(minirt, rng):
    parts = Parts()
    table = parts.constant(rng.random((40_000, 512), np.float32).astype(np.float16))
    y = parts.add("MatMul", parts.add("Gather", table, "ids"), parts.add("Transpose", table))
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, [1])
    assert_stays_small(minirt, parts.model([ids], [y]))
