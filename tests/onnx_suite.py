"""Write ONNX's backend suite in the layout that `minirt test` reads.

ONNX's package has the node cases only as the code that makes them. The cases that came from PyTorch
are in no package since 1.22, so they are taken from that one.
"""

import argparse
import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases


def as_message(value, declared):
    """Wrap a case's value in the message that its declared type asks for."""
    if declared.type.HasField("sequence_type"):
        return numpy_helper.from_list(value, declared.name)
    if declared.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, declared.name)
    if declared.type.HasField("map_type"):
        return numpy_helper.from_dict(value, declared.name)
    if isinstance(value, onnx.TensorProto):
        return value
    return numpy_helper.from_array(np.asarray(value), declared.name)


def write_case(case, folder):
    """Write a case's model, its tolerance and each of its data sets."""
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(case.model.SerializeToString())
    (folder / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
    graph = case.model.graph
    for number, (inputs, outputs) in enumerate(case.data_sets):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir()
        sides = [("input", inputs, graph.input), ("output", outputs, graph.output)]
        for side, values, declared in sides:
            for index, value in enumerate(values):
                message = as_message(value, declared[index])
                (data_set / f"{side}_{index}.pb").write_bytes(message.SerializeToString())


def main():
    """Fill the folder anew."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("old_package", type=Path, help="the onnx/ folder of ONNX 1.22's package")
    args = parser.parse_args()

    shutil.rmtree(args.folder, ignore_errors=True)
    warnings.simplefilter("ignore")  # Some cases overflow on purpose.
    for case in collect_testcases(None):
        write_case(case, args.folder / "node" / case.name)
    stored = {
        "simple": Path(onnx.__file__).parent,
        "pytorch-converted": args.old_package,
        "pytorch-operator": args.old_package,
    }
    for kind, package in stored.items():
        shutil.copytree(package / "backend/test/data" / kind, args.folder / kind)


if __name__ == "__main__":
    main()
