"""minirt under ONNX Runtime's name, whether that is installed or not."""

import importlib.util
import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import minirt
import numpy as np
import onnxruntime
import pytest

from bench.harness import ROOT

DROPIN = Path(minirt.__file__).parent / "dropin"
DIGITS = ROOT / "models/digits/digits.onnx"


def python(*arguments, path=(DROPIN,), **options):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path))}
    words = [sys.executable, *map(str, arguments)]
    done = subprocess.run(words, env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def only_numpy(tmp_path):
    """A folder of packages for `python -S`, which lacks ONNX Runtime, minirt and ml_dtypes."""
    (folder := tmp_path / "packages").mkdir()
    for package in Path(np.__file__).parent.parent.glob("numpy*"):
        (folder / package.name).symlink_to(package)
    return folder


CLIENT = f"""
import importlib.metadata, importlib.util, numpy, onnxruntime
from onnxruntime.capi import _pybind_state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile
from onnxruntime.transformers.io_binding_helper import TypeHelper

assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__ == "1.32.0"
assert InferenceSession is onnxruntime.InferenceSession is _pybind_state.InferenceSession
assert onnxruntime.get_build_info().startswith("minirt")
session = InferenceSession({str(DIGITS)!r})
types = TypeHelper.get_io_numpy_type_map(session)
assert session.run(None, {{"pixels": numpy.ones((1, 8, 8), types["pixels"])}})[0].shape == (1, 10)
try:
    InferenceSession("absent.onnx")
except NoSuchFile:
    print(importlib.util.find_spec("onnxruntime.quantization") is not None)
"""


def test_it_works_whether_onnxruntime_is_installed_or_not(only_numpy):
    assert python("-c", CLIENT) == "True\n"
    assert python("-S", "-c", CLIENT, path=[DROPIN, only_numpy]) == "False\n"


def test_registering_reaches_spawned_children_and_keeps_minirts_own_version(tmp_path):
    (tmp_path / "parent.py").write_text("""import multiprocessing, sys
def child():
    import onnxruntime
    print(onnxruntime.get_build_info())
if __name__ == "__main__":
    import minirt
    first = sys.path[0]
    minirt.register_as_onnxruntime()
    minirt.register_as_onnxruntime()
    import onnxruntime
    print(sys.path[0] == first, minirt.__version__, onnxruntime.__version__, flush=True)
    multiprocessing.get_context("spawn").Process(target=child).start()""")
    printed = python(tmp_path / "parent.py", path=[DROPIN.parent.parent])
    assert printed == f"True {minirt.__version__} 1.32.0\nminirt {minirt.__version__}\n"


def test_onnxruntimes_quantizers_go_on_working(tmp_path):
    script = """
import numpy, onnx, onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import matmul_bnb4_quantizer as bnb4

rng = numpy.random.default_rng(0)
model = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["": 21]>
    g (float[n, 64] x) => (float[n, 32] y) { same = Identity(x) y = MatMul(same, w) }''')
w, x = rng.normal(size=(64, 32)).astype("f"), rng.normal(size=(16, 64)).astype("f")
model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
onnx.save(model, "float.onnx")

class Reader(quantization.CalibrationDataReader):
    batches = iter([{"x": x}])
    def get_next(self):
        return next(self.batches, None)

quantization.quant_pre_process("float.onnx", "ready.onnx", skip_symbolic_shape=True)
assert len(onnx.load("ready.onnx").graph.node) == 1
quantization.quantize_static("ready.onnx", "static.onnx", Reader())
quantization.quantize_dynamic("ready.onnx", "dynamic.onnx")
quantizer = bnb4.MatMulBnb4Quantizer(model, bnb4.MatMulBnb4Quantizer.NF4, 32)  # In C++.
quantizer.process()
onnx.save(quantizer.model.model, "blocks.onnx")
for name in ("static", "dynamic", "blocks"):
    session = onnxruntime.InferenceSession(name + ".onnx")
    assert type(session).__module__.startswith("minirt")
    print(numpy.std(session.run(None, {"x": x})[0] - x @ w) / numpy.std(x @ w))
"""
    static, dynamic, blocks = map(float, python("-c", script, cwd=tmp_path).split()[-3:])
    assert 1e-3 < static < 0.03 and 1e-3 < dynamic < 0.03 and 0.03 < blocks < 0.15


# Plugins, compiled models and their packages, graph capture, tuning, sparse tensors and LoRA.
ABSENT = """
    ModelPackage ModelPackageComponentContext ModelPackageContext ModelPackageOptions
    ModelPackageWriteMode OrtCompileApiFlags OrtDeviceMemoryType OrtDeviceVendorId OrtEpAssignedNode
    OrtEpAssignedSubgraph OrtEpContextData OrtEpContextDataBuffer OrtExternalInitializerInfo
    OrtMemoryInfoDeviceType OrtSparseFormat OrtSyncStream register_execution_provider_library
    unregister_execution_provider_library get_input_epdevices get_provider_graph_assignment_info
    get_tuning_results set_tuning_results release_captured_graph run_with_ortvaluevector
    as_sparse_tensor ort_value_from_sparse_tensor add_active_adapter clear_ep_context_data_read_func
    set_ep_context_data_read_func set_provider_selection_policy_delegate import_capi_exception
"""


def test_only_the_listed_parts_of_the_interface_are_absent():
    script = "import json, onnxruntime; print(json.dumps(dir(onnxruntime)))"
    names = {name for name, value in vars(onnxruntime).items() if not inspect.ismodule(value)}
    missing = names - set(json.loads(python("-c", script)))
    for name in ("InferenceSession", "IOBinding", "OrtValue", "RunOptions", "SessionOptions"):
        missing |= set(dir(getattr(onnxruntime, name))) - set(dir(getattr(minirt, name)))
    assert {name for name in missing if name[0] != "_"} <= set(ABSENT.split())


def compare_runtimes(library, tmp_path):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    script = Path(__file__).with_name("published_code.py")
    assert python(script, library, tmp_path / "ours").endswith("minirt\n")
    assert python(script, library, tmp_path / "theirs", path=[]).endswith("onnxruntime\n")
    found, expected = (np.load(tmp_path / f"{name}.npy") for name in ("ours", "theirs"))
    np.testing.assert_allclose(found, expected, 0, 1e-3 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("library", ["magika", "onnx_asr"])
def test_a_package_that_carries_its_models_runs_unchanged(library, tmp_path):
    compare_runtimes(library, tmp_path)


@pytest.mark.parametrize("library", ["silero_vad", "piper", "fastembed"])
def test_published_code_runs_unchanged(library, tmp_path):
    compare_runtimes(library, tmp_path)
