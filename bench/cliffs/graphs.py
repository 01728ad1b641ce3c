"""A short way to write small models: nodes whose operands are inputs, constants or other nodes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from bench.peers import Feed

OPSETS = {"": 21, "ai.onnx.ml": 3, "com.microsoft": 1}


@dataclass(frozen=True, eq=False)
class Drawn:
    """Random elements: between bounds, or else normal floats, or integers below 100."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    bounds: tuple[float, float] | None = None
    is_constant: bool = False

    def draw(self, random: np.random.Generator) -> NDArray[Any]:
        """Make the array. Bools are true where a number is positive, and strings are words."""
        values: Any
        if self.bounds or "int" in self.dtype or self.dtype == "string":
            low, high = self.bounds or (0, 100)
            values = random.uniform(low, high, self.shape)
        else:
            values = random.standard_normal(self.shape, np.float32)
        if self.dtype == "string":
            return np.char.add("a word ", values.astype(int).astype(str)).astype(object)
        return np.asarray(values > 0 if self.dtype == "bool" else values, self.dtype)

    def __str__(self) -> str:
        extents = "x".join(map(str, self.shape))
        return extents if self.dtype == "float32" else f"{self.dtype} {extents}".strip()


def x(*shape: int, t: str = "float32", of: tuple[float, float] | None = None) -> Drawn:
    """Describe an input."""
    return Drawn(shape, t, of)


def w(*shape: int, t: str = "float32", of: tuple[float, float] = (-0.06, 0.06)) -> Drawn:
    """Describe weights."""
    return Drawn(shape, t, of, is_constant=True)


@dataclass(frozen=True, eq=False)
class Node:
    """An operator. A float among its operands is a float32 constant, and None is omitted."""

    op: str
    operands: tuple[Any, ...]
    outputs: int = 1
    attributes: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        parts = [describe(operand) for operand in self.operands]
        parts += [f"{name}={describe(value)}" for name, value in self.attributes.items()]
        shown = [part for part in parts if part and not part.endswith("=")]
        return f"{self.op.rpartition(':')[2]}({', '.join(shown)})"


def node(op: str, /, *operands: Any, outputs: int = 1, **attributes: Any) -> Node:
    """Describe a node. An operator of another domain is DOMAIN::NAME."""
    return Node(op, operands, outputs, attributes)


def describe(value: Any) -> str:
    """Write what is short enough for a case's name."""
    if isinstance(value, Drawn | Node):
        return str(value)
    if value is None or isinstance(value, onnx.GraphProto) or np.size(value) > 4:
        return ""
    return str(value).replace(" ", "")


def operators_in(graph: onnx.GraphProto) -> set[str]:
    """Name the operators of a graph and its subgraphs, as docs/operators.md does."""
    names = {f"{each.domain}::{each.op_type}".removeprefix("::") for each in graph.node}
    for each in graph.node:
        names = names.union(*(operators_in(attribute.g) for attribute in each.attribute))
    return names


def build(root: Node, seed: int) -> tuple[onnx.ModelProto, Feed]:
    """Return the model whose outputs are the node's, and its inputs."""
    random = np.random.default_rng(seed)
    graph = onnx.GraphProto(name="case")
    opsets = dict(OPSETS)
    feed: Feed = {}
    names: dict[Drawn | Node, str] = {}

    def add_node(part: Node, name: str) -> None:
        domain, _, op = part.op.rpartition("::")
        while not domain and onnx.defs.has(op) and not onnx.defs.has(op, opsets[""]):
            opsets[""] += 1
        outputs = [name, *(f"{name}_{index}" for index in range(1, part.outputs))]
        inputs = [add(operand) for operand in part.operands]
        graph.node.append(helper.make_node(op, inputs, outputs, domain=domain, **part.attributes))

    def add_constant(value: Any) -> str:
        array = np.asarray(value, np.float32 if type(value) is float else None)
        graph.initializer.append(numpy_helper.from_array(array, f"c{len(graph.initializer)}"))
        return str(graph.initializer[-1].name)

    def add(part: Any) -> str:
        if not isinstance(part, Drawn | Node):
            return "" if part is None else add_constant(part)
        if part not in names:
            name = names[part] = f"v{len(names)}"
            if isinstance(part, Node):
                add_node(part, name)
            elif part.is_constant:
                names[part] = add_constant(part.draw(random))
            else:
                feed[name] = part.draw(random)
                number = helper.np_dtype_to_tensor_dtype(feed[name].dtype)
                graph.input.append(helper.make_tensor_value_info(name, number, part.shape))
        return names[part]

    add(root)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in graph.node[-1].output)
    imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feed
