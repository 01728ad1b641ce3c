"""Seeded random graphs, rich in layout changes and shared values.

Every value is computed for several sets of extents at once, so that an operator is added only where
it is valid for all of them, and its numbers stay small.
"""

import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

# A named extent may be large, 1 or 0. Here no two are always equal, and none is always 1.
EXTENTS = [
    {"n": 5, "m": 7, "h": 9},
    {"n": 1, "m": 7, "h": 16},
    {"n": 6, "m": 1, "h": 4},
    {"n": 0, "m": 2, "h": 5},
]


class InvalidError(Exception):
    """The operator that was drawn does not fit its operands."""


@dataclass
class Value:
    name: str
    arrays: list  # One for each entry of EXTENTS.

    @property
    def rank(self):
        return self.arrays[0].ndim

    def fixed(self, axis):
        """The extent of an axis, if it is the same for all extents."""
        extents = {array.shape[axis] for array in self.arrays}
        return extents.pop() if len(extents) == 1 else None


class Generator:
    largest_size = 6000
    # Small magnitudes keep the rounding below the tolerance.
    largest_value = 200
    # Without this, it draws only what ONNX defines for NaN and infinity too.
    is_finite = True

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.random.choice([12, 14, 18, 22])
        self.extents = self.random.choice([EXTENTS, EXTENTS[:-1]])
        self.nodes, self.constants, self.inputs, self.declared = [], [], [], []
        self.values = []
        self.count = 0

    def kinds(self):
        """The ways to make a value of another, the likelier ones repeated."""
        kinds = [self.transpose] * 5 + [self.reduce, self.binary] * 3 + [self.reshape] * 2
        kinds += [self.unary, self.unary, self.unsqueeze, self.squeeze, self.slice, self.concat]
        return [*kinds, self.expand, self.matmul, self.cumsum, self.pad, self.cast, self.split]

    def input_dims(self):
        return self.random.choices(["n", "m", 1, 1, 2, 3, 4], k=self.random.randint(2, 4))

    def build(self):
        """Return the model, and its inputs for each set of extents."""
        for _ in range(self.random.randint(1, 2)):
            self.add_input()
        node_count, kinds = self.random.randint(5, 35), self.kinds()
        while len(self.nodes) < node_count:
            self.first_node, self.first_constant = len(self.nodes), len(self.constants)
            try:
                self.values.append(self.random.choice(kinds)(self.pick()))
            except (InvalidError, ValueError):
                del self.nodes[self.first_node :], self.constants[self.first_constant :]
        made = self.values[len(self.inputs) :]
        outputs = [value for value in made[:-1] if self.random.random() < 0.15] + made[-1:]
        declared = [self.declare(value.name, [None] * value.rank) for value in outputs]
        model = self.model(self.nodes, self.declared, declared, self.constants)
        return model, self.feeds(self.inputs)

    def model(self, nodes, inputs, outputs, constants):
        graph = helper.make_graph(nodes, "random", inputs, outputs, constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def feeds(self, values):
        return [
            {value.name: value.arrays[index].astype(np.float32) for value in values}
            for index in range(len(self.extents))
        ]

    def declare(self, name, dims):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims)

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def draw(self, shape):
        return self.numbers.integers(-16, 17, shape) / 8

    def add_input(self):
        dims = self.input_dims()
        shapes = [[extents.get(dim, dim) for dim in dims] for extents in self.extents]
        value = Value(self.name(), [self.draw(shape) for shape in shapes])
        self.declared.append(self.declare(value.name, dims))
        self.inputs.append(value)
        self.values.append(value)

    def pick(self):
        recent = self.random.random() < 0.75
        return self.values[-1] if recent else self.random.choice(self.values)

    def axis(self, value):
        if value.rank == 0:
            raise InvalidError
        return self.random.randrange(-value.rank, value.rank)

    def constant(self, array, dtype=np.int64):
        self.constants.append(numpy_helper.from_array(np.asarray(array, dtype), self.name()))
        return self.constants[-1].name

    def weights(self, shape):
        array = np.asarray(self.draw(shape))
        return Value(self.constant(array, np.float32), [array] * len(self.extents))

    def node(self, op, inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [self.name()], **attributes))
        return self.nodes[-1].output[0]

    def with_axes(self, op, x, axes, since, **attributes):
        if self.opset < since:
            return self.node(op, [x.name], axes=axes, **attributes)
        return self.node(op, [x.name, self.constant(axes)], **attributes)

    def result(self, name, function, *operands):
        columns = zip(*(operand.arrays for operand in operands), strict=True)
        return self.checked(name, [np.asarray(function(*column)) for column in columns])

    def checked(self, name, arrays):
        for array in arrays:
            is_small = array.size <= self.largest_size and np.all(
                np.abs(array) <= self.largest_value
            )
            if not is_small or array.ndim > 6 or array.ndim != arrays[0].ndim:
                raise InvalidError
        return Value(name, arrays)

    def transpose(self, x):
        if x.rank < 2:
            raise InvalidError
        order = self.random.sample(range(x.rank), x.rank)
        earlier = [n.attribute[0].ints for n in self.nodes if n.op_type == "Transpose"]
        if earlier and len(earlier[-1]) == x.rank and self.random.random() < 0.5:
            order = self.random.choice([np.argsort(earlier[-1]).tolist(), list(earlier[-1])])
        return self.result(
            self.node("Transpose", [x.name], perm=order), lambda a: a.transpose(order), x
        )

    def reduce(self, x):
        axes = sorted({self.axis(x) % x.rank for _ in range(self.random.randint(1, 2))})
        keep = self.random.random() < 0.6
        functions = {
            "Sum": np.sum,
            "Max": np.max,
            "Min": np.min,
            "Mean": np.mean,
            "L1": lambda a, **options: np.abs(a).sum(**options),
            "SumSquare": lambda a, **options: (a * a).sum(**options),
        }
        kind = self.random.choice(["Sum", "Sum", "Max", *functions])
        if kind == "Mean" and any(array.shape[axis] == 0 for array in x.arrays for axis in axes):
            raise InvalidError
        listed = [axis - x.rank * self.random.randint(0, 1) for axis in axes]
        name = self.with_axes(
            "Reduce" + kind, x, listed, 13 if kind == "Sum" else 18, keepdims=int(keep)
        )
        return self.result(name, lambda a: functions[kind](a, axis=tuple(axes), keepdims=keep), x)

    def unary(self, x):
        functions = {"Neg": np.negative, "Abs": np.abs, "Tanh": np.tanh, "Identity": np.copy}
        op, function = self.random.choice([*functions.items(), ("Relu", lambda a: a.clip(0))])
        return self.result(self.node(op, [x.name]), function, x)

    def binary(self, x):
        if self.random.random() < 0.35:
            shape = [self.random.choice([x.fixed(axis) or 1, 1]) for axis in range(x.rank)]
            other = self.weights(shape[self.random.randint(0, x.rank) :])
        else:
            other = self.random.choice(self.values[-6:])
        left, right = self.random.sample([x, other], 2)
        functions = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum}
        op, function = self.random.choice(list(functions.items()))
        return self.result(self.node(op, [left.name, right.name]), function, left, right)

    def extents_of(self, x, axes):
        """The product of some of a value's extents, computed as an exporter would."""
        shape = self.node("Shape", [x.name])
        total, *rest = [self.node("Gather", [shape, self.constant([axis])]) for axis in axes]
        for extent in rest:
            total = self.node("Mul", [total, extent])
        return total

    def reshape(self, x):
        """Regroup the extents, in any order."""
        may_be_zero = any(array.size == 0 for array in x.arrays)
        if x.rank == 0 or (may_be_zero and self.opset < 14):
            raise InvalidError
        axes = list(range(x.rank))
        if self.random.random() < 0.3:
            self.random.shuffle(axes)
        groups = [[]]
        for axis in axes:
            groups += [[]] * self.random.randint(0, 1)
            groups[-1] = [*groups[-1], axis]
        parts = [self.extents_of(x, group) if group else self.constant([1]) for group in groups]
        if not may_be_zero and self.random.random() < 0.4:
            parts[self.random.randrange(len(parts))] = self.constant([-1])
        attributes = {"allowzero": 1} if may_be_zero else {}
        name = self.node("Reshape", [x.name, self.node("Concat", parts, axis=0)], **attributes)

        def regroup(a):
            return a.reshape([np.prod([a.shape[axis] for axis in g], dtype=int) for g in groups])

        return self.result(name, regroup, x)

    def unsqueeze(self, x):
        axis = self.random.randint(-x.rank - 1, x.rank)
        return self.result(
            self.with_axes("Unsqueeze", x, [axis], 13), lambda a: np.expand_dims(a, axis), x
        )

    def squeeze(self, x):
        axis = self.axis(x)
        return self.result(self.with_axes("Squeeze", x, [axis], 13), lambda a: a.squeeze(axis), x)

    def slice(self, x):
        axis = self.axis(x)
        ranges = [
            (0, 2**63 - 1, 1),
            (1, 99, 1),
            (0, -1, 1),
            (-1, -(2**63), -1),
            (0, 99, 2),
            (-2, 99, 1),
            (0, 1, 1),
        ]
        start, end, step = self.random.choice(ranges)
        name = self.node("Slice", [x.name, *(self.constant([n]) for n in (start, end, axis, step))])
        return self.result(name, lambda a: a.swapaxes(0, axis)[start:end:step].swapaxes(0, axis), x)

    def split(self, x):
        axis = self.axis(x)
        if x.fixed(axis) is None or x.fixed(axis) < 2 or self.opset < 13:
            raise InvalidError
        sizes = self.constant([1, x.fixed(axis) - 1])
        self.node("Split", [x.name, sizes], axis=axis)
        self.nodes[-1].output.append(self.name())
        part = self.random.randint(0, 1)
        return self.result(self.nodes[-1].output[part], lambda a: np.split(a, [1], axis)[part], x)

    def concat(self, x):
        axis, other = self.axis(x), self.random.choice(self.values[-4:])
        name = self.node("Concat", [x.name, other.name], axis=axis)
        return self.result(name, lambda a, b: np.concatenate([a, b], axis), x, other)

    def expand(self, x):
        other = self.random.choice(self.values)
        name = self.node("Expand", [x.name, self.node("Shape", [other.name])])
        return self.result(name, lambda a, b: a + np.zeros_like(b), x, other)

    def matmul(self, x):
        other = self.random.choice(self.values[-4:])
        if x.rank > 0 and x.fixed(-1) and self.random.random() < 0.5:
            other = self.weights([x.fixed(-1), self.random.randint(1, 4)])
        return self.result(self.node("MatMul", [x.name, other.name]), np.matmul, x, other)

    def cumsum(self, x):
        axis = self.axis(x)
        return self.result(
            self.node("CumSum", [x.name, self.constant(axis)]), lambda a: a.cumsum(axis), x
        )

    def pad(self, x):
        self.axis(x)
        amounts = self.random.choices([0, 0, 0, 1, 2], k=2 * x.rank)
        mode = self.random.choice(["constant", "edge"])
        name = self.node("Pad", [x.name, self.constant(amounts)], mode=mode)
        return self.result(name, lambda a: np.pad(a, np.reshape(amounts, (2, -1)).T, mode), x)

    def cast(self, x):
        wide = self.node("Cast", [x.name], to=onnx.TensorProto.DOUBLE)
        return self.result(self.node("Cast", [wide], to=onnx.TensorProto.FLOAT), np.copy, x)
