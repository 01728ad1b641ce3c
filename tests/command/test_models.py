"""Model files as people bring them: untidy ones run, and broken ones are named."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from support import HEADER, NEGATE, X, assert_same, json_of, outputs_of, parse, save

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


@pytest.mark.parametrize("location", ["w.bin", "inner/w.bin", "chain.bin"])
@pytest.mark.parametrize("command", [["run"], ["info"], ["optimize", "-o", "out.onnx"]])
def test_a_link_out_of_the_models_folder_is_not_followed(minirt, location, command):
    write("folder-private/w.bin", W.tobytes())
    model = write("folder/model.onnx", with_external_weights(location))
    Path("folder/w.bin").symlink_to("../folder-private/w.bin")
    Path("folder/inner").symlink_to(Path("folder-private").absolute())
    Path("folder/chain.bin").symlink_to("w.bin")
    assert "outside the model's folder" in minirt(*command, model, code=3).stderr


def test_links_that_stay_with_the_model_are_followed(minirt):
    write("real/store/1", W.tobytes())
    write("real/model.onnx", with_external_weights("w.bin"))
    Path("real/w.bin").symlink_to("store/1")
    Path("folder").symlink_to("real")
    Path("latest.onnx").symlink_to("real/model.onnx")
    for model in ("real/model.onnx", "folder/model.onnx", "latest.onnx"):
        assert_same(result_of(minirt, model), Y)


def test_an_external_length_of_zero_stands_for_none(minirt):
    write("w.bin", W.tobytes())
    model = onnx.load_from_string(with_external_weights("w.bin"))
    length = model.graph.initializer[0].external_data.add(key="length", value="0")
    assert_same(result_of(minirt, write("model.onnx", model.SerializeToString())), Y)
    length.value = "4"
    said = minirt(write("model.onnx", model.SerializeToString()), code=3).stderr
    assert "takes 1200 bytes, but it has 4" in said


def test_a_model_whose_external_data_was_loaded_and_saved_again_runs(minirt):
    onnx.save(parse(DENSE, w=W), "parts.onnx", save_as_external_data=True)
    model = onnx.load("parts.onnx")
    assert model.graph.initializer[0].HasField("data_location")
    assert_same(result_of(minirt, save(model)), Y)


def test_what_quantize_dynamic_writes_runs(minirt):
    quantize_dynamic(save(parse(DENSE, w=W)), "small.onnx")
    # Each of three factors is off by up to half a step of 5/255, and of 6/127.
    bound = 3 * (6 * 2.5 / 255 + 3 * 3 / 127)
    np.testing.assert_allclose(result_of(minirt, "small.onnx"), Y, atol=bound)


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


def repeated_weights(model):
    model.graph.initializer.insert(0, numpy_helper.from_array(-W, "w"))


def sparse_weights(kind, is_flat):
    def untidy(model):
        indices = np.flatnonzero(W) if is_flat else np.argwhere(W)
        parts = numpy_helper.from_array(W[W != 0], "w"), numpy_helper.from_array(kind(indices))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, W.shape))
        model.graph.ClearField("initializer")

    return untidy


def domain_without_an_import(model):
    model.graph.node[0].domain, model.graph.node[0].op_type = "com.microsoft", "FusedMatMul"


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
        *(repeated_weights, domain_without_an_import, sparse_weights(np.int32, True)),
        *(sparse_weights(np.int8, False), sparse_weights(np.int64, False)),
    ],
)
def test_an_untidy_model_runs(minirt, untidy):
    untidy(model := parse(DENSE, w=W))
    assert_same(result_of(minirt, write("model.onnx", model.SerializeToString())), Y)


@pytest.mark.parametrize(
    ("domain", "version", "node"),
    [("", 30, "Abs"), ("ai.onnx.ml", 6, "Binarizer"), ("com.microsoft", 2, "Gelu")],
)
def test_an_unknown_opset_is_refused_unless_asked_for(minirt, domain, version, node):
    model = parse("(float[n, 3] x) => (float[n, 3] y) { y = Abs(x) }")
    model.graph.node[0].domain, model.graph.node[0].op_type = domain, node
    model.opset_import.append(helper.make_opsetid(domain, version - 1))
    known = result_of(minirt, save(model))
    model.opset_import[-1].version = version
    said = minirt(save(model), code=3).stderr
    assert f"{node}): its opset {version} is newer than {version - 1}" in said
    minirt("optimize", "model.onnx", "-o", "out.onnx", code=3)
    (listed,) = json_of(minirt, "info", "model.onnx", code=3)["unsupported_operators"]
    assert f"after opset {version - 1}" in listed

    lenient = ["model.onnx", "--allow-newer-opsets"]
    assert_same(outputs_of(minirt, *lenient, "-i", "x.npy")["y"], known)
    minirt("optimize", *lenient, "-o", "out.onnx")
    assert_same(result_of(minirt, "out.onnx"), known)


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


def test_a_graph_passed_to_a_function_reads_the_names_of_its_caller(minirt):
    imports = 'opset_import: ["": 21, "lab": 1]'
    text = f"""<ir_version: 10, {imports}> main (float x, bool c, bool d) => (float y) {{
          y = lab.Outer <work = g () => (float r) {{
            r = lab.Choose <yes = h () => (float s) {{ s = Mul(x, ten) }}> (d, x) }}> (c, ten)
          ten = Constant <value_float = 10.0> () }}
        <domain: "lab", {imports}> Outer <work> (c, x) => (y) {{
          y = If(c) <
            then_branch = a () => (float t) {{ t = lab.Choose <yes: graph = @work> (c, x) }},
            else_branch = b () => (float u) {{ u = lab.Choose (c, x) }}> }}
        <domain: "lab", {imports}> Choose <yes = k () => (float v) {{ v = Abs(x) }}>
          (c, x) => (y) {{
          y = If(c) <then_branch: graph = @yes,
                     else_branch = e () => (float w) {{ w = Neg(x) }}> }}"""
    minirt("optimize", save(onnx.parser.parse_model(text)), "-o", "out.onnx")
    for model in ("model.onnx", "out.onnx"):
        for c, d, y in [("true", "true", 30), ("true", "false", -3), ("false", "true", -10)]:
            assert outputs_of(minirt, model, "-i", "x=3", "-i", f"c={c}", "-i", f"d={d}")["y"] == y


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
