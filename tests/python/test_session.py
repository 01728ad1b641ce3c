"""The Python module, beside ONNX Runtime where that has the same feature."""

import multiprocessing
import pickle
import re
import signal
import subprocess
import sys
import threading
import tracemalloc
import types
import unittest
import warnings
from pathlib import Path

import minirt as ort
import numpy as np
import onnx
import onnx.backend.test
import onnxruntime
import pytest
from minirt import backend

from bench.harness import ROOT

X = np.arange(6, dtype=np.float32).reshape(2, 3)
DIGITS = ROOT / "models/digits/digits.onnx"
FOLDER = Path(ort.__file__).parent.parent


def model(graph):
    header = """<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3], producer_name: "us",
        domain: "lab", model_version: 3, doc_string: "A test", metadata_props: ["a": "b"]>"""
    return onnx.parser.parse_model(f"{header} main {graph}").SerializeToString()


NEGATE = model("""(float[batch, 3] x) => (float[batch, 3] y, float z) {
    y = Neg(x) z = ReduceSum <keepdims = 0> (x) }""")
ENDLESS = model("""(bool go, float x) => (float y) { y = Loop("", go, x) <body =
    b (int64 i, bool c, float v) => (bool d, float w) { d = Identity(c) w = Cos(v) }> }""")


def both(source):
    return ort.InferenceSession(source), onnxruntime.InferenceSession(source)


def described(values):
    return [(value.name, value.type, value.shape) for value in values]


def test_descriptions_are_spelt_as_onnxruntime_spells_them():
    ours, theirs = both(
        model("""(double[batch, 3, ?] x, seq(int64[2]) s, optional(float[1]) o, string t)
            => (double[batch, 3, ?] y, seq(int64[2]) r) { y = Neg(x) r = Identity(s) }""")
    )
    assert described(ours.get_inputs()) == described(theirs.get_inputs())
    assert described(ours.get_outputs()) == described(theirs.get_outputs())
    about = vars(ours.get_modelmeta())
    assert about == {name: getattr(theirs.get_modelmeta(), name) for name in about}
    assert all(about[name] for name in about if name != "graph_description")


def test_open_axes_are_described_as_the_file_states_them():
    proto = onnx.load_from_string(
        model("""(float[n, m] x) => (int64[2, 7] y, float[rows, m] z) {
        y = NonZero(x) z = Neg(x) }""")
    )
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "?"
    ours, theirs = both(proto.SerializeToString())
    assert described(ours.get_inputs()) == described(theirs.get_inputs())
    assert described(ours.get_outputs()) == described(theirs.get_outputs())


class OnlyDlpack:
    __dlpack__ = X.__dlpack__
    __dlpack_device__ = X.__dlpack_device__


def test_every_form_of_an_input_gives_the_same_result():
    misaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    strided = X.repeat(2, 1)[:, ::2]
    session = ort.InferenceSession(NEGATE)
    for x in (X, X.tolist(), X.T.copy().T, X.astype(">f4"), misaligned, strided, OnlyDlpack()):
        np.testing.assert_array_equal(session.run(["y"], {"x": x})[0], -X, strict=True)
    assert session.run(["y"], {"x": X[:0]})[0].shape == (0, 3)


def test_a_contiguous_array_is_not_copied():
    session, array = ort.InferenceSession(NEGATE), np.ones((100_000, 3), np.float32)
    peaks = []
    for x in (array, array[::-1]):
        tracemalloc.start()  # It sees what NumPy allocates.
        assert session.run(["z"], {"x": x}) == [array.size]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert 100 * peaks[0] < array.nbytes <= peaks[1]


def test_outputs_come_as_asked_and_belong_to_the_caller():
    total, negated = ort.InferenceSession(NEGATE).run(["z", "y"], {"x": X})
    negated += 1
    np.testing.assert_array_equal(negated, 1 - X)
    assert (total.shape, total) == ((), 15)
    session = ort.InferenceSession(NEGATE)
    first, second = session.run(("y", "y"), types.MappingProxyType({"x": X}))
    first += 1
    session.run(None, {"x": -X})
    np.testing.assert_array_equal([first, second], [1 - X, -X])


def test_strings_and_sequences():
    ours, theirs = both(
        model("""(string[2] t, seq(float[?, 3]) s) => (string[2] u, seq(float[?, 3]) r) {
            u = Identity(t) r = Identity(s) }""")
    )
    feed = {"t": np.array(["café", ""]), "s": [X, X[:1]]}
    np.testing.assert_equal(ours.run(None, feed), theirs.run(None, feed))


@pytest.mark.parametrize("last", ["", "é"])
@pytest.mark.parametrize("kind", [str, object, ">U40"])
def test_strings_come_back_as_they_went_in(kind, last):
    texts = ["cat", "cot", "", "cat", "a\0b", "longer than a string's own buffer", "cot", last]
    session = ort.InferenceSession(model("(string[n] x) => (string[n] y) { y = Identity(x) }"))
    for order in (slice(None), slice(None, None, -1)):
        assert session.run(None, {"x": np.array(texts, kind)[order]})[0].tolist() == texts[order]


@pytest.mark.parametrize(
    ("key", "labels"), [("int64", "int64s = [-1, 5, 7]"), ("string", 'strings = ["1", "2", "3"]')]
)
def test_zipmap_gives_a_list_of_dicts(key, labels):
    ours, theirs = both(
        model(f"""(float[n, 3] x) => (seq(map({key}, float)) y) {{
            y = ai.onnx.ml.ZipMap <classlabels_{labels}> (x) }}""")
    )
    assert ours.run(None, {"x": X}) == theirs.run(None, {"x": X})
    assert described(ours.get_outputs()) == described(theirs.get_outputs())
    assert ours.get_modelmeta().custom_metadata_map == {"a": "b"}


@pytest.mark.parametrize(
    ("outputs", "feed", "cause"),
    [
        (None, {"ex": X}, "its inputs are: x"),
        (None, {}, "x"),
        (None, {"x": X.astype(np.float64)}, "float64"),
        (None, {"x": X.astype(np.complex64)}, "complex64"),
        (None, {"x": X.T}, r"\(3,2\)"),
        (["why"], {"x": X}, "why"),
    ],
)
def test_errors_name_their_cause(outputs, feed, cause):
    with pytest.raises(ort.InvalidArgument, match=cause):
        ort.InferenceSession(NEGATE).run(outputs, feed)


def test_hints_are_accepted_and_other_options_refused():
    options = ort.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert ort.InferenceSession(NEGATE, options).run(["z"], {"x": X}) == [15]
    with pytest.raises(ValueError, match="writes only ONNX"):
        options.add_session_config_entry("session.save_model_format", "ORT")
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


def test_unavailable_providers_are_skipped_with_a_warning():
    wanted = ["TensorrtExecutionProvider", ("CUDAExecutionProvider", {"device_id": 999})]
    with pytest.warns(UserWarning, match="skipped") as caught:
        session = ort.InferenceSession(NEGATE, providers=wanted)
    assert len(caught) == 2
    assert session.get_providers() == ort.get_available_providers()[-1:] == ["CPUExecutionProvider"]


def test_another_thread_can_stop_a_run():
    options = ort.RunOptions()
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()  # It needs the GIL.
    with pytest.raises(ort.Error, match="stopped"):
        ort.InferenceSession(ENDLESS).run(None, {"go": True, "x": 1}, options)
    options.terminate = False
    assert ort.InferenceSession(NEGATE).run(["z"], {"x": X}, options) == [15]


def test_ctrl_c_stops_a_run():
    session = ort.InferenceSession(ENDLESS)
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            session.run(None, {"go": True, "x": 1})
    finally:
        signal.signal(signal.SIGINT, inherited)
    assert session.run(None, {"go": False, "x": 1}) == [1]


def test_a_session_survives_pickling_and_forking():
    feed = {"pixels": np.random.default_rng(0).random((20000, 8, 8), np.float32)}
    session = pickle.loads(pickle.dumps(ort.InferenceSession(DIGITS)))
    (expected,) = session.run(None, feed)

    def in_child():
        warnings.simplefilter("ignore")
        for candidate in (session, ort.InferenceSession(DIGITS)):
            np.testing.assert_array_equal(candidate.run(None, feed)[0], expected)

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_it_stands_in_for_onnxruntime_only_if_that_is_not_loaded():
    script = "import minirt; minirt.register_as_onnxruntime()\n"
    script += "import onnxruntime; assert onnxruntime.InferenceSession is minirt.InferenceSession"
    subprocess.check_call([sys.executable, "-c", script], cwd=FOLDER)
    with pytest.raises(ImportError):
        ort.register_as_onnxruntime()


def test_the_documented_code_runs(capsys, monkeypatch):
    page = (ROOT / "docs/python.md").read_text()
    monkeypatch.chdir(ROOT)
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)), {})
    assert capsys.readouterr().out == "[2 8 2 6 6 7 1 9]\n"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Some cases overflow on purpose.
def test_onnxs_own_runner_fails_only_the_listed_cases():
    lines = (ROOT / "tests/onnx_expected_failures.txt").read_text().splitlines()
    listed = {line.split(":")[0].split("/")[1] for line in lines if not line.startswith("#")}
    listed.add("test_loop16_seq_none")  # The runner cannot compare a scalar inside a sequence.
    groups = onnx.backend.test.BackendTest(backend).test_cases
    del groups["OnnxBackendRealModelTest"]  # These are not in the suite that we count.
    result = unittest.TestResult()
    for group in groups.values():
        unittest.TestSuite(group(name) for name in dir(group) if name.endswith("_cpu")).run(result)

    failed = {
        test.id().split(".")[-1].removesuffix("_cpu"): trace[-300:]
        for test, trace in result.failures + result.errors
    }
    assert (result.testsRun, result.skipped) == (2251, [])
    assert {name: trace for name, trace in failed.items() if name not in listed} == {}
    assert all("bernoulli" in name for name in listed - set(failed))  # These may pass by chance.
