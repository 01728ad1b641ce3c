"""Collects first inputs for the fuzzers: the project's models, and all that its tests build."""

import hashlib
import os
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

ROOT = Path(__file__).parents[2]
LARGEST_SEED = 8192
# Of those that have the same operators, attributes and types.
MOST_OF_A_KIND = 2


def names_read(node):
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from names_read(inner)
        yield from (output.name for output in attribute.g.output)


def part_for(model, last):
    """Return the model that ends in this node. Many tests put hundreds of cases into one."""
    graph = model.graph
    needed = set(last.output) - {""}
    nodes = []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            nodes.insert(0, node)
            needed.update(filter(None, names_read(node)))
    part = helper.make_graph(
        nodes,
        "seed",
        [value for value in graph.input if value.name in needed],
        [helper.make_empty_tensor_value_info(name) for name in last.output if name],
        [tensor for tensor in graph.initializer if tensor.name in needed],
    )
    return helper.make_model(
        part, opset_imports=model.opset_import, functions=model.functions, ir_version=10
    )


def feed(model, arrays):
    """Give the inputs their values as initializers, which model_fuzzer.cpp takes out again."""
    for value in model.graph.input:
        declared = value.type.tensor_type
        array = arrays.get(value.name)
        if array is None and declared.HasField("shape") and declared.elem_type in (1, 6, 7, 11):
            shape = [dim.dim_value or 2 for dim in declared.shape.dim]
            if 0 < np.prod(shape, dtype=float) <= LARGEST_SEED:
                dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type)
                array = np.resize(np.arange(3, dtype=dtype), shape)
        if array is not None and array.dtype.isnative and array.dtype.kind in "biufU":
            array = array.astype(object) if array.dtype.kind == "U" else array
            model.graph.initializer.append(numpy_helper.from_array(array, value.name))
            value.ClearField("type")


class Seeds:
    def __init__(self, folder):
        self.folder = folder
        self.kinds = Counter()
        self.seen = set()

    def keep(self, target, data, kind):
        if len(data) > LARGEST_SEED or self.kinds[kind] >= MOST_OF_A_KIND:
            return
        self.kinds[kind] += 1
        (self.folder / target).mkdir(parents=True, exist_ok=True)
        (self.folder / target / hashlib.sha1(data).hexdigest()).write_bytes(data)

    def add_model(self, model, arrays):
        feed(model, arrays)
        read = {name for node in model.graph.node for name in names_read(node)}
        for last in model.graph.node:
            if read.isdisjoint(filter(None, last.output)):
                part = part_for(model, last)
                nodes = [
                    (n.op_type, *((a.name, a.s) for a in n.attribute)) for n in part.graph.node
                ]
                types = [tensor.data_type for tensor in part.graph.initializer]
                self.keep("model", part.SerializeToString(), (*nodes, *types))

    def add_files(self, paths):
        """Take the files of one run of the command. Some tests damage theirs on purpose."""
        arrays = {}
        for path in sorted(paths, key=lambda path: path.suffix.startswith(".onnx")):
            if not path.is_file() or path.stat().st_size > 20e6:
                continue
            data = path.read_bytes()
            try:
                if path.suffix in (".npy", ".npz", ".pb"):
                    self.keep("array", data, (path.suffix, len(data)))
                    arrays.update(np.load(path) if path.suffix == ".npz" else {})
                elif data not in self.seen and path.suffix == ".onnxtxt":
                    self.keep("model", data, len(data) // 100)
                    self.add_model(onnx.parser.parse_model(data.decode()), arrays)
                elif data not in self.seen and path.suffix == ".onnx":
                    self.add_model(onnx.load_from_string(data), arrays)
            except (DecodeError, EOFError, ValueError, onnx.parser.ParseError, zipfile.BadZipFile):
                self.keep("model", data, len(data))
            self.seen.add(data)


def collect(folder, build):
    seeds = Seeds(folder)
    seeds.add_files([*ROOT.glob("models/*.onnxtxt"), *ROOT.glob("models/digits/*")])

    with tempfile.TemporaryDirectory() as written:
        for layer in ("graph", "optimizer"):
            environment = os.environ | {"MINIRT_SAVE_MODELS": written}
            subprocess.run([build / f"bin/{layer}_tests", "--gtest_brief=1"], env=environment)
        seeds.add_files(Path(written).iterdir())

    def watch(event, details):
        if event == "subprocess.Popen" and details[2] is not None:
            named = [Path(details[2], str(word).rpartition("=")[2][:200]) for word in details[1]]
            cases = Path(details[2]).glob("cases/*/model.onnx")
            seeds.add_files([*named, *cases])

    sys.addaudithook(watch)
    os.environ.update(MINIRT=str(build / "bin/minirt"), MINIRT_RANDOM_GRAPHS="100")
    folders = [ROOT / "tests" / name for name in ("command", "operators", "random_graphs")]
    pytest.main(["-q", *map(str, folders)])


if __name__ == "__main__":
    collect(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute())
