"""Small models from x to y, each with the same work written for NumPy and for PyTorch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from bench.native import Array, aligned_zeros

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Work:
    """A model, with functions that do the same from x into y."""

    name: str
    shape: Shape
    dtype: str
    nodes: Sequence[onnx.NodeProto]
    expected: Callable[[Array], Array]
    """The right result, in the output's type."""
    numpy: Callable[[Array, Array], object] | None = None
    pytorch: Callable[[Any, Any], object] | None = None
    opset: int = 18
    dynamic_batch: bool = False
    values: tuple[float, ...] = ()
    """The only values that x may hold, if it matters."""

    def model(self, y: Array) -> bytes:
        """Serialize the model."""
        x_shape = ("batch", *self.shape[1:]) if self.dynamic_batch else self.shape
        x_type, y_type = (
            helper.np_dtype_to_tensor_dtype(np.dtype(t)) for t in (self.dtype, y.dtype)
        )
        inputs = [helper.make_tensor_value_info("x", x_type, x_shape)]
        outputs = [helper.make_tensor_value_info("y", y_type, y.shape)]
        graph = helper.make_graph(self.nodes, "work", inputs, outputs)
        opsets = [helper.make_opsetid("", self.opset)]
        return bytes(
            helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
        )

    def make_input(self) -> Array:
        """Repeat a seeded block of prime length, which is much quicker than drawing it all."""
        random = np.random.default_rng(0)
        count = min(1_000_003, math.prod(self.shape))
        if self.values:
            block = random.choice(self.values, count)
        elif np.issubdtype(self.dtype, np.floating):
            block = random.random(count)
        else:
            block = random.integers(0, 50, count)
        block = block.astype(self.dtype)
        x = aligned_zeros(self.shape, self.dtype)
        for part in np.split(x.reshape(-1), range(count, x.size, count)):
            part[:] = block[: part.size]
        return x


def label(dtype: str, shape: Shape) -> str:
    """Name an input, leaving out the usual type."""
    extents = "x".join(map(str, shape))
    return extents if dtype == "float32" else f"{dtype} {extents}"


def listed(numbers: Sequence[int]) -> str:
    """Write axes without spaces."""
    return f"({','.join(map(str, numbers))})"


def constant(name: str, value: Any) -> onnx.NodeProto:
    """Make a Constant node."""
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(value)))


def transpose(shape: Shape, order: Shape, dtype: str = "float32", to: str = "") -> Work:
    """Transpose, and then Cast if a second type is given."""
    nodes = [helper.make_node("Transpose", ["x"], ["t" if to else "y"], perm=order)]
    if to:
        number = helper.np_dtype_to_tensor_dtype(np.dtype(to))
        nodes.append(helper.make_node("Cast", ["t"], ["y"], to=number))
    return Work(
        f"Transpose {label(dtype, shape)} by {listed(order)}" + (f", Cast to {to}" if to else ""),
        shape,
        dtype,
        nodes,
        expected=lambda x: x.transpose(order).astype(to or dtype, order="C"),
        numpy=lambda x, y: np.copyto(y, x.transpose(order)),
        pytorch=lambda x, y: y.copy_(x.permute(order)),
    )


def cumsum(
    shape: Shape, axis: int, dtype: str = "float32", exclusive: bool = False, reverse: bool = False
) -> Work:
    """CumSum. The peers' functions have only its plain form."""

    def expected(x: Array) -> Array:
        x = np.flip(x, axis) if reverse else x
        sums = np.cumsum(x, axis, dtype=np.float64 if x.dtype.kind == "f" else x.dtype)
        sums = sums - x if exclusive else sums
        return (np.flip(sums, axis) if reverse else sums).astype(dtype)

    node = helper.make_node("CumSum", ["x", "axis"], ["y"], exclusive=exclusive, reverse=reverse)
    flags = ", exclusive" * exclusive + ", reverse" * reverse
    return Work(
        f"CumSum {label(dtype, shape)} on {axis}{flags}",
        shape,
        dtype,
        [constant("axis", axis), node],
        expected,
        numpy=None if flags else lambda x, y: np.cumsum(x, axis, out=y),
        pytorch=None if flags else lambda x, y: torch.cumsum(x, axis, out=y),
    )


# Each in float64 or in integers, where float32 would drift.
REDUCTIONS: dict[str, Callable[[Array, Any], Any]] = {
    "ReduceSum": lambda x, axes: x.sum(axes, np.float64),
    "ReduceMean": lambda x, axes: x.mean(axes, np.float64),
    "ReduceProd": lambda x, axes: x.prod(axes, np.float64),
    "ReduceMin": lambda x, axes: x.min(axes),
    "ReduceMax": lambda x, axes: x.max(axes),
    "ReduceL1": lambda x, axes: np.abs(x).sum(axes, np.float64),
    "ReduceL2": lambda x, axes: np.sqrt(np.square(x).sum(axes, np.float64)),
    "ReduceSumSquare": lambda x, axes: np.square(x).sum(axes, np.float64),
    "ReduceLogSum": lambda x, axes: np.log(x.sum(axes, np.float64)),
    "ReduceLogSumExp": lambda x, axes: np.log(np.exp(x).sum(axes, np.float64)),
    "ArgMin": lambda x, axes: x.argmin(axes[0]),
    "ArgMax": lambda x, axes: x.argmax(axes[0]),
}
PEER_REDUCTIONS: dict[str, tuple[Any, Any]] = {
    "ReduceSum": (np.sum, torch.sum),
    "ReduceMean": (np.mean, torch.mean),
    "ReduceMin": (np.min, torch.amin),
    "ReduceMax": (np.max, torch.amax),
}


def reduce(
    shape: Shape, axes: Shape, op: str = "ReduceSum", dtype: str = "float32", dynamic: bool = False
) -> Work:
    """Reduce in opset 11, or in 12 for the 8-bit types that it added."""
    finds_index = op.startswith("Arg")
    attributes: dict[str, Any] = {"axis": axes[0]} if finds_index else {"axes": axes}
    in_numpy, in_pytorch = PEER_REDUCTIONS.get(op, (None, None))
    return Work(
        f"{op} {label(dtype, shape)} over {listed(axes)}",
        shape,
        dtype,
        [helper.make_node(op, ["x"], ["y"], keepdims=0, **attributes)],
        lambda x: np.asarray(REDUCTIONS[op](x, axes)).astype(np.int64 if finds_index else dtype),
        numpy=in_numpy and (lambda x, y: in_numpy(x, axes, out=y)),
        pytorch=in_pytorch and (lambda x, y: in_pytorch(x, axes, out=y)),
        opset=12 if np.dtype(dtype).itemsize == 1 else 11,
        dynamic_batch=dynamic,
        values=(-1, 1) if op == "ReduceProd" else (),
    )


def slice_with_step(length: int, step: int) -> Work:
    """Slice a vector."""
    bounds = {"starts": 0, "ends": length, "axes": 0, "steps": step}
    nodes = [constant(name, [value]) for name, value in bounds.items()]
    return Work(
        f"Slice {length} with step {step}",
        (length,),
        "float32",
        [*nodes, helper.make_node("Slice", ["x", *bounds], ["y"])],
        expected=lambda x: x[::step],
        numpy=lambda x, y: np.copyto(y, x[::step]),
        pytorch=lambda x, y: y.copy_(x[::step]),
    )


def expand(shape: Shape, to: Shape) -> Work:
    """Expand."""
    return Work(
        f"Expand {label('float32', shape)} to {label('float32', to)}",
        shape,
        "float32",
        [constant("shape", to), helper.make_node("Expand", ["x", "shape"], ["y"])],
        expected=lambda x: np.broadcast_to(x, to),
        numpy=lambda x, y: np.copyto(y, x),
        pytorch=lambda x, y: y.copy_(x),
    )


def tiny_chain(length: int) -> Work:
    """Alternate Transpose and CumSum on 2x2x2, so that no optimizer can fuse or cancel them."""
    names = ["x", *(f"v{index}" for index in range(1, length)), "y"]
    nodes = [constant("axis", 0)]
    for index in range(0, length, 2):
        source, middle, target = names[index : index + 3]
        nodes.append(helper.make_node("Transpose", [source], [middle], perm=(2, 0, 1)))
        nodes.append(helper.make_node("CumSum", [middle, "axis"], [target]))

    def expected(x: Array) -> Array:
        for _ in range(length // 2):
            x = x.transpose(2, 0, 1).cumsum(0)
        return x

    return Work(f"{length} nodes on 2x2x2", (2, 2, 2), "float32", nodes, expected)


def branches(count: int, depth: int, size: int) -> Work:
    """Sum independent chains of MatMul and Softmax on square matrices."""
    weights = np.random.default_rng(0).standard_normal((count, depth, size, size), np.float32)
    nodes, ends = [], []
    for chain in range(count):
        value = "x"
        for step in range(depth):
            weight, product, result = (f"{letter}{chain}_{step}" for letter in "wps")
            nodes.append(constant(weight, weights[chain, step]))
            nodes.append(helper.make_node("MatMul", [value, weight], [product]))
            nodes.append(helper.make_node("Softmax", [product], [result]))
            value = result
        ends.append(value)
    nodes.append(helper.make_node("Sum", ends, ["y"]))

    def expected(x: Array) -> Array:
        values = torch.from_numpy(x)
        for step in range(depth):
            values = (values @ torch.from_numpy(weights[:, step])).softmax(-1)
        return np.asarray(values.sum(0))

    name = f"{count} chains of {depth} MatMul and Softmax on {size}x{size}"
    return Work(name, (size, size), "float32", nodes, expected)
