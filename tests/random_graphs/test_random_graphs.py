"""Optimized, plain and exported runs of random graphs all agree with NumPy.

MINIRT_RANDOM_GRAPHS sets how many graphs are tried.
"""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from generator import Generator

BATCH = 100
COUNT = int(os.environ.get("MINIRT_RANDOM_GRAPHS", "300"))
TOLERANCE = ("--rtol", "1e-3", "--atol", "2e-3")


def write_case(seed):
    model, data_sets = Generator(seed, opset=(12, 14, 18)[seed % 3]).build(5 + seed % 30)
    folder = Path(f"cases/{seed}")
    for number, (inputs, outputs) in enumerate(data_sets):
        (data := folder / f"test_data_set_{number}").mkdir(parents=True)
        for kind, arrays in (("input", inputs), ("output", outputs)):
            for index, (name, array) in enumerate(arrays.items()):
                tensor = onnx.numpy_helper.from_array(array, name)
                onnx.save_tensor(tensor, data / f"{kind}_{index}.pb")
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx", data_sets


def check_elsewhere(path, data_sets):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    for inputs, outputs in data_sets:
        # ONNX Runtime has faults of its own with empty tensors.
        if all(array.size for array in (*inputs.values(), *outputs.values())):
            for name, found in zip(outputs, session.run(list(outputs), inputs), strict=True):
                np.testing.assert_allclose(found, outputs[name], 1e-3, 2e-3, err_msg=str(path))


@pytest.mark.parametrize("first_seed", range(0, COUNT, BATCH))
def test_random_graphs(minirt, first_seed):
    cases = [write_case(seed) for seed in range(first_seed, first_seed + BATCH)]
    assert f"{BATCH} passed" in minirt("test", "cases", "--no-opt", *TOLERANCE).stdout
    minirt("test", "cases", *TOLERANCE)
    for path, data_sets in cases:
        minirt("optimize", path, "-o", path)
        check_elsewhere(path, data_sets)
    minirt("test", "cases", *TOLERANCE)
