"""Inputs with defaults, denormals and forks, from Python."""

import subprocess
import sys
from pathlib import Path

import minirt as ort
import numpy as np
import onnx
import onnxruntime
import pytest

FOLDER = Path(ort.__file__).parent.parent


def model(graph, ir_version=10, **weights):
    parsed = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": 9]> g {graph}')
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    return parsed.SerializeToString()


def in_a_new_process(script, *arguments):
    words = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(words, cwd=FOLDER, capture_output=True, text=True, timeout=60, check=True)


@pytest.mark.parametrize("ir_version", [3, 4])
def test_inputs_with_defaults_are_as_in_onnxruntime(ir_version):
    source = model(
        "(float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }",
        ir_version,
        w=np.float32([2, 3]),
    )
    x = np.float32([1, 2])
    for runtime in (ort, onnxruntime):
        session = runtime.InferenceSession(source)
        assert [value.name for value in session.get_inputs()] == ["x"]
        listed = [(v.name, v.type, v.shape) for v in session.get_overridable_initializers()]
        assert listed == ([("w", "tensor(float)", [2])] if ir_version > 3 else [])
        if ir_version > 3:
            assert session.run(None, {"x": x, "w": -x})[0].tolist() == [-1, -4]
        else:
            with pytest.raises(Exception, match="w"):
                session.run(None, {"x": x, "w": -x})
        assert session.run(None, {"x": x})[0].tolist() == [2, 6]


def test_unfed_defaults_take_no_more_memory_than_weights(tmp_path):
    weights = {f"w{index}": np.full((512, 512), index, np.float32) for index in range(48)}
    body = " ".join(f"v{index + 1} = MatMul(v{index}, w{index})" for index in range(48))
    script = """import minirt, re, sys
minirt.InferenceSession(sys.argv[1]).run(None, {"v0": [[1.0] * 512]})
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""
    peaks = []
    for inputs in ("", "".join(f", float[512, 512] {name}" for name in weights)):
        graph = f"(float[1, 512] v0{inputs}) => (float[1, 512] v48) {{ {body} }}"
        (tmp_path / "model.onnx").write_bytes(model(graph, **weights))
        peaks.append(int(in_a_new_process(script, tmp_path / "model.onnx").stdout) >> 10)
    assert peaks[1] < peaks[0] + 8


@pytest.mark.parametrize(("setting", "expected"), [(None, 2), ("0", 2), ("1", 0)])
def test_denormals_are_flushed_only_on_request(setting, expected):
    options = ort.SessionOptions()
    if setting:
        options.add_session_config_entry("session.set_denormal_as_zero", setting)
    session = ort.InferenceSession(model("(float x) => (float y) { y = Add(x, x) }"), options)
    tiny = np.array(1e-40, np.float32)
    assert session.run(None, {"x": tiny})[0] == expected * tiny
    assert tiny + tiny > 0


def test_cudas_libraries_are_not_loaded_without_its_driver():
    script = """import minirt
minirt.get_available_providers()
mapped = open("/proc/self/maps").read()
print("libcuda.so" in mapped or "libminirt_cuda" not in mapped)"""
    assert in_a_new_process(script).stdout == "True\n"


def test_a_forked_child_keeps_the_model_whatever_became_of_its_file(tmp_path):
    graph = "(float[n] x, float w) => (float[n] y) { y = Mul(x, w) }"
    for name, factor in {"old": 2, "new": 3}.items():
        (tmp_path / name).write_bytes(model(graph, w=np.array(factor, np.float32)))
    script = """import minirt, numpy, os, sys
session = minirt.InferenceSession(sys.argv[1], minirt.SessionOptions(intra_op_num_threads=2))
feed = {"x": numpy.ones(1 << 20, numpy.float32)}
session.run(None, feed)
os.replace(sys.argv[2], sys.argv[1])
if os.fork() == 0:
    print(session.run(None, feed)[0].mean(), session.run(None, {**feed, "w": 5})[0].mean())
else:
    sys.exit(os.wait()[1])"""
    result = in_a_new_process(script, tmp_path / "old", tmp_path / "new")
    assert result.stdout == "2.0 5.0\n"
    assert result.stderr.count("minirt uses one thread after a fork") == 1
