"""What a session's options and its less common methods do, beside ONNX Runtime."""

import json
import os
import pickle
import queue
import shutil
import subprocess
import sys
from pathlib import Path

import minirt
import numpy as np
import onnx
import onnxruntime
import pytest

X = np.arange(6, dtype=np.float32).reshape(2, 3)
FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"
on_both = pytest.mark.parametrize("ort", [minirt, onnxruntime])


def model(graph, **weights):
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'
    parsed = onnx.parser.parse_model(f"{header} main {graph}")
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    return parsed


def scaling(factor=2):
    graph = "(float[batch, 3] x) => (float[batch, 3] y) { same = Identity(x) y = Mul(same, w) }"
    return model(graph, w=np.full(3, factor, np.float32))


def save_with_data(proto, folder):
    folder.mkdir(exist_ok=True)
    (folder / "data").unlink(missing_ok=True)
    path = folder / "model.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="data", size_threshold=0)
    return path


def factor_of(session):
    return session.run(None, {"x": X})[0][0, 1]


SCALING = scaling().SerializeToString()


@on_both
@pytest.mark.parametrize("way", ["name", "denotation"])
def test_a_free_dimension_can_be_fixed(ort, way):
    proto = scaling()
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options = ort.SessionOptions()
    fix = getattr(options, f"add_free_dimension_override_by_{way}")
    fix("batch" if way == "name" else "DATA_BATCH", 2)
    fix("absent", 5)
    session = ort.InferenceSession(proto.SerializeToString(), options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 3]
    with pytest.raises(Exception, match="x"):
        session.run(None, {"x": X[:1]})


@on_both
@pytest.mark.parametrize("way", ["folder", "initializers", "files"])
def test_bytes_can_have_external_data(ort, way, tmp_path):
    source = save_with_data(scaling(), tmp_path).read_bytes()
    options, weight = ort.SessionOptions(), np.full(3, 5, np.float32)
    value, contents = ort.OrtValue.ortvalue_from_numpy(weight), weight.tobytes()
    if way == "folder":
        options.add_session_config_entry(FOLDER_ENTRY, str(tmp_path))
    elif way == "initializers":
        options.add_external_initializers(["w"], [value])
    else:
        options.add_external_initializers_from_files_in_memory(["data"], [contents], [12])
    assert factor_of(ort.InferenceSession(source, options)) == (2 if way == "folder" else 5)


def test_external_data_that_does_not_fit_is_refused(tmp_path, monkeypatch):
    source = save_with_data(scaling(), tmp_path).read_bytes()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(minirt.Error, match=FOLDER_ENTRY):
        minirt.InferenceSession(source)
    options = minirt.SessionOptions()
    options.add_external_initializers_from_files_in_memory(["./data"], [bytes(12)], [8])
    with pytest.raises(minirt.Error, match="cut short at 8"):
        minirt.InferenceSession(source, options)
    for name, cause in {"w": r"given as float32 \(2,3\)", "v": "no initializer named 'v'"}.items():
        options = minirt.SessionOptions()
        options.add_initializer(name, minirt.OrtValue.ortvalue_from_numpy(X))
        with pytest.raises(minirt.InvalidArgument, match=cause):
            minirt.InferenceSession(SCALING, options)


def test_a_session_copies_the_weights_that_it_is_given():
    options, weight = minirt.SessionOptions(), np.full(3, 7, np.float32)
    options.add_initializer("w", minirt.OrtValue.ortvalue_from_numpy(weight))
    session = minirt.InferenceSession(SCALING, options)
    weight[:] = 0
    assert factor_of(session) == 7
    with pytest.raises(minirt.Error, match="has not kept the weights"):
        pickle.dumps(session)


@pytest.mark.parametrize("is_bytes", [False, True])
def test_the_optimized_model_is_standard_and_whole(is_bytes, tmp_path):
    path = save_with_data(scaling(), tmp_path / "source")
    options = minirt.SessionOptions()
    options.optimized_model_filepath = target = str(tmp_path / "optimized.onnx")
    if is_bytes:
        options.add_session_config_entry(FOLDER_ENTRY, str(path.parent))
    minirt.InferenceSession(path.read_bytes() if is_bytes else path, options)
    shutil.rmtree(path.parent)
    assert [node.op_type for node in onnx.load(target).graph.node] == ["Mul"]
    assert factor_of(onnxruntime.InferenceSession(target)) == 2


@on_both
def test_a_profile_has_each_run_and_its_nodes(ort, tmp_path):
    assert ort.InferenceSession(SCALING).end_profiling() == ""
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = ort.InferenceSession(SCALING, options)
    assert [factor_of(session), factor_of(session)] == [2, 2]
    path = Path(session.end_profiling())
    assert list(tmp_path.glob("trace_*.json")) == [path]
    events = json.loads(path.read_text())
    runs = [event for event in events if event["name"] == "model_run"]
    nodes = [event for event in events if event["name"].endswith("_kernel_time")]
    assert [(node["cat"], node["args"]["op_name"]) for node in nodes] == [("Node", "Mul")] * 2
    for run, node in zip(runs, nodes, strict=True):
        assert run["ts"] <= node["ts"] <= run["ts"] + run["dur"] + 1


def test_a_profile_that_is_not_ended_is_written_with_the_sessions_end(tmp_path):
    options = minirt.SessionOptions(enable_profiling=True, profile_file_prefix=f"{tmp_path}/trace")
    factor_of(minirt.InferenceSession(SCALING, options))
    (path,) = tmp_path.iterdir()
    assert "model_run" in path.read_text()


@on_both
def test_run_async_reports_to_its_callback(ort):
    options, calls = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(SCALING, options)
    session.run_async(None, {"x": X}, lambda *arguments: calls.put(arguments), "mine")
    np.testing.assert_equal(calls.get(timeout=30), ([2 * X], "mine", ""))
    wrong = X.astype(np.float64)
    session.run_async(["y"], {"x": wrong}, lambda *arguments: calls.put(arguments), None)
    results, _, error = calls.get(timeout=30)
    assert results == [] and error


def test_a_seed_repeats_the_random_numbers(monkeypatch):
    draws = "a = RandomNormal <shape = [8]> () b = RandomNormal <shape = [8]> ()"
    source = model(f"() => (float[8] a, float[8] b) {{ {draws} }}").SerializeToString()

    def draw():
        return np.array(minirt.InferenceSession(source).run(None, {}))

    assert (draw() != draw()).any()
    monkeypatch.setattr(minirt._environment, "random_seed", None)  # To be put back.
    minirt.set_seed(3)
    first = draw()
    assert (first == draw()).all() and (first[0] != first[1]).any()
    minirt.set_seed(4)
    assert (first != draw()).any()


def test_a_load_can_be_cancelled():
    options = minirt.SessionOptions()
    options.set_load_cancellation_flag(True)
    with pytest.raises(minirt.Error, match="stopped"):
        minirt.InferenceSession(SCALING, options)
    options.set_load_cancellation_flag(False)
    assert factor_of(minirt.InferenceSession(SCALING, options)) == 2


@on_both
@pytest.mark.parametrize(
    ("key", "vocabulary", "entries"),
    [
        ("string", 'string_vocabulary = ["a", "b"]', {"b": 2.5}),
        ("int64", "int64_vocabulary = [4, 9]", {9: 2.5}),
    ],
)
def test_a_map_is_given_as_a_dict(ort, key, vocabulary, entries):
    graph = f"""(map({key}, float) x) => (float[1, 2] y) {{
        y = ai.onnx.ml.DictVectorizer <{vocabulary}> (x) }}"""
    session = ort.InferenceSession(model(graph).SerializeToString())
    assert session.get_inputs()[0].type == f"map({key},tensor(float))"
    assert session.run(None, {"x": entries})[0].tolist() == [[0, 2.5]]
    if ort is minirt:
        assert session.run(None, {"x": {}})[0].tolist() == [[0, 0]]
        for wrong in ({9.5: 1}, X):
            with pytest.raises(minirt.InvalidArgument, match="'x'"):
                session.run(None, {"x": wrong})


@pytest.mark.parametrize("changed", ["model.onnx", "data"])
def test_a_pickle_never_becomes_another_model(changed, tmp_path):
    path = save_with_data(scaling(2), tmp_path / "ours")
    other = scaling(3)
    other.graph.node[1].op_type = "Add"
    save_with_data(other, tmp_path / "other")
    pickled = pickle.dumps(minirt.InferenceSession(path))
    session = minirt.InferenceSession(path)

    victim = path.with_name(changed)
    original, times = victim.read_bytes(), victim.stat()
    shutil.copyfile(tmp_path / "other" / changed, victim)
    os.utime(victim, ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(minirt.Error, match="not the model that was pickled"):
        pickle.loads(pickled)
    victim.unlink()
    with pytest.raises(minirt.Error, match="has changed or gone"):
        pickle.dumps(session)
    with pytest.raises(minirt.Error, match="has changed or gone"):
        session.set_providers(["CUDAExecutionProvider"])
    session.set_providers(["CPUExecutionProvider"])
    assert factor_of(session) == 2

    victim.write_bytes(original)  # As on another machine: the same contents, in another file.
    assert factor_of(pickle.loads(pickled)) == 2


class PickledItsOwnWay(minirt.InferenceSession):
    def __init__(self, *, factor):
        super().__init__(scaling(factor).SerializeToString())
        self.factor = factor

    def __getstate__(self):
        return {"factor": self.factor}

    def __setstate__(self, state):
        self.__init__(**state)


def test_a_subclass_can_pickle_itself():
    assert factor_of(pickle.loads(pickle.dumps(PickledItsOwnWay(factor=4)))) == 4


def test_a_daemon_thread_may_be_running_at_exit():
    script = """import minirt, sys, threading, time
session = minirt.InferenceSession(sys.stdin.buffer.read())
def serve():
    while True:
        session.run(None, {"x": [[1, 2, 3]]})
threading.Thread(target=serve, daemon=True).start()
time.sleep(0.05)"""
    folder = Path(minirt.__file__).parent.parent
    subprocess.run(
        [sys.executable, "-c", script], input=SCALING, cwd=folder, check=True, timeout=60
    )
