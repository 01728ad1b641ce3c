"""Model files as people bring them: untidy ones run, and broken ones are named."""

import os
import resource
import signal
import stat
import subprocess
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from support import HEADER, NEGATE, X, assert_same, outputs_of, parse, save

from bench.harness import MINIRT

W = np.arange(3 * 100, dtype=np.float32).reshape(3, 100) % 7
Y = np.maximum(X @ W, 0)
DENSE = "(float[n, 3] x) => (float[n, 100] y) { p = MatMul(x, w) y = Relu(p) }"


def result_of(minirt, path):
    np.save("x.npy", X)
    return outputs_of(minirt, path, "-i", "x.npy")["y"]


def with_external_weights(location, offset=0):
    model = parse(DENSE, w=W)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset)
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)
    return path


def test_external_data_is_beside_the_model_at_any_offset(minirt):
    write("w.bin", bytes(2000))
    write("my modèle/w.bin", b"odd" + W.tobytes())
    model = write("my modèle/MODEL.ONNX", with_external_weights("w.bin", offset=3))
    assert_same(result_of(minirt, model), Y)


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_a_cache_of_links_into_blobs_runs(minirt, link):
    Path("snapshots/main").mkdir(parents=True)
    files = {"model.onnx": with_external_weights("model.data"), "model.data": W.tobytes()}
    for number, (name, content) in enumerate(files.items()):
        link(Path("snapshots/main", name), Path(write(f"blobs/{number}", content)).absolute())
    assert_same(result_of(minirt, "snapshots/main/model.onnx"), Y)


@pytest.mark.parametrize("location", ["../w.bin", "inner/../../w.bin", "{}/w.bin"])
def test_external_data_outside_the_models_folder_is_not_read(minirt, location):
    write("w.bin", W.tobytes())
    Path("folder/inner").mkdir(parents=True)
    model = write("folder/model.onnx", with_external_weights(location.format(Path.cwd())))
    assert "outside the model's folder" in minirt(model, code=3).stderr


def stale_shapes(model):
    model.graph.value_info.append(helper.make_tensor_value_info("p", onnx.TensorProto.INT8, [9]))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 5


def unsorted_nodes(model):
    model.graph.node.reverse()


def newer_ir_version(model):
    model.ir_version = 99


def unused_domains(model):
    model.opset_import.extend(
        [helper.make_opsetid("a.b", 1), helper.make_opsetid("ai.onnx.ml", 99)]
    )


def weights_in_a_node(model):
    weights = helper.make_tensor("w", onnx.TensorProto.FLOAT, W.shape, W.ravel())
    model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=weights))
    model.graph.ClearField("initializer")


def weights_among_the_inputs(model):
    model.graph.input.insert(0, helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, W.shape))


def open_extents(model):
    rows, columns = model.graph.input[0].type.tensor_type.shape.dim
    rows.dim_value, columns.dim_value = -1, -1


def extents_named_alike(model):
    for dimension in model.graph.input[0].type.tensor_type.shape.dim:
        dimension.dim_param = "?"


@pytest.mark.parametrize(
    "untidy",
    [
        *(stale_shapes, unsorted_nodes, newer_ir_version, unused_domains, weights_in_a_node),
        *(weights_among_the_inputs, open_extents, extents_named_alike),
    ],
)
def test_an_untidy_model_runs(minirt, untidy):
    untidy(model := parse(DENSE, w=W))
    assert_same(result_of(minirt, write("model.onnx", model.SerializeToString())), Y)


def test_text_may_be_saved_as_windows_does(minirt):
    text = (HEADER + NEGATE + "\n").replace("\n", "\r\n")
    assert_same(result_of(minirt, write("model.onnxtxt", text.encode("utf-8-sig"))), -X)


def test_no_rows_in_gives_no_rows_out(minirt):
    outputs = outputs_of(minirt, save(parse(DENSE, w=W)), "--dim", "n=0")
    assert outputs["y"].shape == (0, 100)


@pytest.mark.parametrize("dims", [[3, 99], [3, 101], [-3, -100], [2**62 + 75, 4]])
def test_a_weights_shape_must_match_its_bytes(minirt, dims):
    model = parse(DENSE, w=W)
    model.graph.initializer[0].dims[:] = dims
    assert "tensor 'w'" in minirt(write("model.onnx", model.SerializeToString()), code=3).stderr


def test_a_download_that_stops_anywhere_is_refused(minirt):
    content = parse(DENSE, w=W).SerializeToString()
    for length in [*range(0, len(content), 61), len(content) - 6, len(content) - 1]:
        said = minirt(write("model.onnx", content[:length]), code=3).stderr
        assert any(word in said for word in ("empty", "truncated", "incomplete", "damaged"))


def nested_ifs(depth):
    """Built as bytes, since protobuf's own limit on nesting is lower."""

    def field(number, content):
        length, size = bytearray(), len(content)
        while size >= 128:
            length.append(size % 128 + 128)
            size //= 128
        return bytes([number * 8 + 2, *length, size]) + content

    def branch(name, graph):
        head = onnx.AttributeProto(name=name, type=onnx.AttributeProto.GRAPH)
        return field(5, head.SerializeToString() + field(6, graph))

    def graph_of(node):
        return field(1, node) + field(12, onnx.ValueInfoProto(name="y").SerializeToString())

    graph = leaf = graph_of(helper.make_node("Not", ["x"], ["y"]).SerializeToString())
    for _ in range(depth):
        node = helper.make_node("If", ["x"], ["y"]).SerializeToString()
        graph = graph_of(node + branch("then_branch", graph) + branch("else_branch", leaf))
    x = helper.make_tensor_value_info("x", onnx.TensorProto.BOOL, [])
    head = onnx.ModelProto(ir_version=10, opset_import=[helper.make_opsetid("", 21)])
    return head.SerializeToString() + field(7, graph + field(11, x.SerializeToString()))


def test_the_limit_on_nested_subgraphs(minirt):
    assert not outputs_of(minirt, write("model.onnx", nested_ifs(30)), "-i", "x=true")["y"]
    for depth in (40, 3000):
        assert (
            "nested more than 30" in minirt(write("model.onnx", nested_ifs(depth)), code=3).stderr
        )


def calls(levels, body):
    """A model whose function F0 has that body, in which NEXT calls the next level's."""
    imports = 'opset_import: ["": 21, "lab": 1]'
    text = f"<ir_version: 10, {imports}> main (float x) => (float y) {{ y = lab.F0(x) }}"
    for level in range(levels + 1):
        nodes = body.replace("NEXT", f"lab.F{level + 1}") if level < levels else "c = Neg(a)"
        text += f'<domain: "lab", {imports}> F{level} (a) => (c) {{ {nodes} }}'
    return write("model.onnxtxt", text.encode())


def test_the_limits_on_functions(minirt):
    assert outputs_of(minirt, calls(98, "c = NEXT(a)"), "-i", "x=2")["y"] == -2
    assert "nested more than 100" in minirt(calls(99, "c = NEXT(a)"), code=3).stderr
    assert "recursive" in minirt(calls(1, "c = lab.F0(a)"), code=3).stderr
    assert "more than 1000000" in minirt(calls(60, "b = NEXT(a) c = NEXT(b)"), code=3).stderr


def test_the_limit_on_rank(minirt):
    def model(rank, body="y = Neg(x)"):
        return save(f"(float[{','.join('1' * rank)}] x) => (float y) {{ {body} }}")

    minirt(model(64))
    assert "limit of 64" in minirt(model(65), code=3).stderr
    one_more = "a = Constant <value_ints = [0]> () y = Unsqueeze(x, a)"
    assert "limit of 64" in minirt(model(64, one_more), code=range(3, 5)).stderr


@pytest.mark.parametrize(
    "command", [["run"], ["bench"], ["info"], ["inspect"], ["optimize", "-o", "out.onnx"]]
)
def test_every_command_that_loads_a_model_heeds_the_limits(minirt, command):
    model = save(parse(DENSE, w=W))
    assert "memory limit" in minirt(*command, model, "--max-memory", "1K", code=4).stderr
    assert "time limit" in minirt(*command, model, "--timeout", "1e-9", code=4).stderr


def test_a_full_disk_leaves_a_model_that_is_optimized_in_place(minirt):
    content = Path(save(parse(DENSE, w=W))).read_bytes()

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    result = minirt("optimize", "model.onnx", "-o", "model.onnx", code=4, preexec_fn=fill_disk)
    assert "cannot write" in result.stderr
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"model.onnx": content}


@pytest.mark.parametrize("command", ["run", "optimize"])
def test_an_output_stays_as_private_as_it_was_and_a_pipe_stays_a_pipe(minirt, command):
    Path("private").touch(0o600)
    minirt(command, save(NEGATE), "-o", "private")
    assert stat.S_IMODE(Path("private").stat().st_mode) == 0o600

    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(
        target=lambda: received.append(Path("pipe").read_bytes()), daemon=True
    )
    reader.start()
    minirt(command, "model.onnx", "-o", "pipe")
    assert Path("pipe").is_fifo()
    reader.join(60)
    assert len(received[0]) == Path("private").stat().st_size


def test_a_run_that_fails_leaves_the_earlier_output(minirt):
    write("out.npz", b"earlier")
    model = save(parse("(int64 i) => (float y) { [lookup] y = Gather(w, i) }", w=W))
    said = minirt(model, "-i", "i=4321", "-o", "out.npz", code=4).stderr
    assert "'lookup' (Gather): the index 4321" in said
    assert Path("out.npz").read_bytes() == b"earlier"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_while_saving_leaves_the_earlier_output(minirt, number):
    write("out.npz", b"earlier")
    words = [MINIRT.absolute(), save(NEGATE), "--dim", "batch=4000000", "-o", "out.npz"]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(Path().glob(".minirt-*")):
            pass
        process.send_signal(number)
    # On a busy machine the command may have got there first.
    if Path("out.npz").read_bytes() != b"earlier":
        assert np.load("out.npz")["y"].shape == (4000000, 3)
    assert number == signal.SIGKILL or not any(Path().glob(".minirt-*"))
