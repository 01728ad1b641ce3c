"""Random graphs that also have the layers of neural networks, as exporters spell them."""

import math

import numpy as np
import onnx
from generator import Generator, InvalidError, Value
from onnx import helper
from oracles import onnxruntime_runner


def evaluated(add_nodes):
    """Make a kind of a method that only adds nodes. ONNX Runtime says whether they fit."""

    def kind(self, x):
        name = add_nodes(self, x)
        nodes = self.nodes[self.first_node :]
        read = {name for node in nodes for name in node.input}
        operands = [value for value in self.values if value.name in read]
        # A layer may meet an empty batch, but ONNX leaves the rest of emptiness open.
        if any(0 in array.shape[1:] for value in operands for array in value.arrays):
            raise InvalidError
        inputs = [self.declare(value.name, None) for value in operands]
        constants = self.constants[self.first_constant :]
        run = onnxruntime_runner(self.model(nodes, inputs, [self.declare(name, None)], constants))
        results = [run(feed) for feed in self.feeds(operands)]
        if None in results or any(0 in result[0].shape[1:] for result in results):
            raise InvalidError
        return self.checked(name, [result[0] for result in results])

    return kind


def require(condition):
    if not condition:
        raise InvalidError
    return condition


class NetworkGenerator(Generator):
    largest_size = 40_000

    def kinds(self):
        layers = [self.conv] * 5 + [self.activation, self.binary] * 3 + [self.pool] * 2
        layers += [self.conv_transpose, self.global_pool, self.gemm, self.linear, self.attention]
        layers += [self.channel_norm, self.layer_norm, self.spelled_layer_norm, self.spelled_gelu]
        layers += [self.softmax, self.gather, self.any_pad, self.resize, self.shuffle, self.tile]
        layers += [self.flatten, self.where, self.top_k, self.branch, self.has_extreme]
        layers += [] if self.is_finite else [self.scrub]
        return super().kinds() + layers * 2

    def input_dims(self):
        channels = self.random.choice([1, 2, 3, 4, 8, 12, 16, 17, 32])
        lengths = self.random.choices(
            ["h", "h", "m", 3, 6, 8], k=self.random.choice([1, 2, 2, 2, 3])
        )
        return [self.random.choice(["n", "n", 1, 2]), channels, *lengths]

    def flip(self, chance=0.5):
        return int(self.random.random() < chance)

    def number(self, value):
        return self.constant(value, np.float32)

    def parameter(self, *shape, terms=1):
        """Weights that keep a sum of so many terms at the size of one."""
        return self.number(self.draw(shape) / 2 ** round(math.log2(terms) / 2))

    def optional_bias(self, *shape):
        return [self.parameter(*shape)] * self.flip()

    def channels(self, x):
        return require(3 <= x.rank <= 5 and x.fixed(1))

    def window(self, x, may_dilate=True):
        """The attributes of a window that fits into x."""
        count = x.rank - 2
        if self.flip(0.4):
            size = self.random.choice([1, 3])
            return {"kernel_shape": [size] * count, "pads": [size // 2] * 2 * count}
        kernel = self.random.choices([1, 2, 3, 3, 5], k=count)
        strides = self.random.choices([1, 1, 2, 3], k=count)
        window = {"kernel_shape": kernel, "strides": strides}
        if self.flip(0.2) and all(np.less_equal(strides, kernel)):
            return window | {"auto_pad": self.random.choice(["SAME_UPPER", "SAME_LOWER"])}
        dilations = self.random.choices([1, 1, 2] if may_dilate else [1], k=count)
        pads = [self.random.randrange(size) for size in kernel * 2]
        for axis in range(count):
            length = min(array.shape[2 + axis] for array in x.arrays)
            require(length > (kernel[axis] - 1) * dilations[axis] or dilations[axis] == 1)
            require(length + pads[axis] + pads[count + axis] >= kernel[axis])
        return window | {"pads": pads} | ({"dilations": dilations} if may_dilate else {})

    def filters(self, x):
        """The number of groups, and the inputs and outputs of each."""
        channels = self.channels(x)
        divisors = [count for count in range(1, channels + 1) if channels % count == 0]
        groups = self.random.choice([1, 1, channels, self.random.choice(divisors)])
        inputs = channels // groups
        outputs = [1, 3, 8, 16, 20, 32] if groups == 1 else [1, 2, inputs, inputs]
        return groups, inputs, self.random.choice(outputs)

    @evaluated
    def conv(self, x):
        groups, inputs, outputs = self.filters(x)
        window = self.window(x)
        kernel = window["kernel_shape"]
        shape, terms = (groups * outputs, inputs, *kernel), inputs * math.prod(kernel)
        # Only filters with many digits take Winograd's method.
        if self.flip():
            weights = self.number(self.numbers.normal(0, terms**-0.5, shape))
        else:
            weights = self.parameter(*shape, terms=terms)
        bias = self.optional_bias(groups * outputs)
        return self.node("Conv", [x.name, weights, *bias], group=groups, **window)

    @evaluated
    def conv_transpose(self, x):
        groups, inputs, outputs = self.filters(x)
        window = self.window(x)
        if "strides" in window and "pads" in window:
            window["output_padding"] = [self.random.randrange(step) for step in window["strides"]]
        weights = self.parameter(
            groups * inputs, outputs, *window["kernel_shape"], terms=4 * inputs
        )
        bias = self.optional_bias(groups * outputs)
        return self.node("ConvTranspose", [x.name, weights, *bias], group=groups, **window)

    @evaluated
    def pool(self, x):
        self.channels(x)
        op = self.random.choice(["MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool"])
        window = self.window(x, may_dilate=op == "MaxPool" or self.opset >= 19)
        # Before opset 22, ONNX infers a last window that starts in the padding, and nobody runs it.
        if "pads" in window and self.opset >= 22:
            window["ceil_mode"] = self.flip(0.3)
        if op == "AveragePool":
            window["count_include_pad"] = self.flip()
        return self.node(op, [x.name], **window)

    @evaluated
    def global_pool(self, x):
        self.channels(x)
        pooled = self.node(self.random.choice(["GlobalAveragePool", "GlobalMaxPool"]), [x.name])
        return self.node("Mul", [x.name, self.node("Sigmoid", [pooled])]) if self.flip() else pooled

    @evaluated
    def gemm(self, x):
        trans_a, trans_b = self.flip(), self.flip()
        depth = require(x.rank == 2 and x.fixed(1 - trans_a))
        width = self.random.choice([1, 5, 16, 37])
        weights = self.parameter(*[depth, width][:: -1 if trans_b else 1], terms=depth)
        bias = self.optional_bias(*self.random.choice([(), (width,), (1, width), (1, 1)]))
        alpha, beta = self.random.choices([1.0, 1.0, -0.5, 0.0], k=2)
        inputs = [x.name, weights, *bias]
        return self.node("Gemm", inputs, alpha=alpha, beta=beta, transA=trans_a, transB=trans_b)

    def project(self, x, width):
        depth = require(x.rank > 0 and x.fixed(-1))
        product = self.node("MatMul", [x.name, self.parameter(depth, width, terms=depth)])
        return self.node("Add", [product, self.parameter(width)]) if self.flip(0.7) else product

    @evaluated
    def linear(self, x):
        return self.project(x, self.random.choice([1, 7, 8, 24, (x.rank and x.fixed(-1)) or 2]))

    @evaluated
    def attention(self, x):
        require(x.rank in (3, 4) and all(np.all(np.abs(array) < 8) for array in x.arrays))
        depth = self.random.choice([2, 8, 16])
        q, k, v = (self.project(x, depth) for _ in range(3))
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        scores = self.node("MatMul", [q, self.node("Transpose", [k], perm=order)])
        op, factor = self.random.choice([("Mul", 1 / depth), ("Div", depth)])
        scores = self.node(op, [scores, self.number(factor)])
        if length := self.flip() and self.is_finite and x.fixed(-2):
            scores = self.node("Add", [scores, self.number(-1e4 * np.tri(length, k=-1).T)])
        return self.node("MatMul", [self.node("Softmax", [scores], axis=-1), v])

    # A large epsilon keeps a norm from magnifying the rounding of equal values.
    @evaluated
    def channel_norm(self, x):
        channels = self.channels(x)
        inputs = [x.name, self.parameter(channels), self.parameter(channels)]
        if self.flip(0.3):
            return self.node("InstanceNormalization", inputs, epsilon=0.25)
        inputs += [self.parameter(channels), self.number(np.abs(self.draw([channels])))]
        return self.node("BatchNormalization", inputs, epsilon=0.25)

    @evaluated
    def layer_norm(self, x):
        axis = self.random.choice([-1, self.axis(x)]) % x.rank
        shape = [require(self.opset >= 17 and x.fixed(later)) for later in range(axis, x.rank)]
        inputs = [x.name, self.parameter(*shape), *self.optional_bias(*shape)]
        return self.node("LayerNormalization", inputs, axis=axis, epsilon=0.25)

    @evaluated
    def spelled_layer_norm(self, x):
        axes = [self.random.choice([-1, self.axis(x)])]

        def mean(name):
            if self.opset < 18:
                return self.node("ReduceMean", [name], axes=axes)
            return self.node("ReduceMean", [name, self.constant(axes)])

        centred = self.node("Sub", [x.name, mean(x.name)]) if self.flip(0.7) else x.name
        variance = mean(self.node("Pow", [centred, self.number(2)]))
        deviation = self.node("Sqrt", [self.node("Add", [variance, self.number(0.25)])])
        result = self.node("Div", [centred, deviation])
        for op in ["Mul", "Add"][: self.random.randint(0, 2)]:
            result = self.node(op, [result, self.parameter(x.fixed(-1) or 1)])
        return result

    @evaluated
    def spelled_gelu(self, x):
        # Now and then it only looks like one.
        root, half = self.random.choice([(math.sqrt(2), 0.5)] * 3 + [(1.5, 0.5), (math.sqrt(2), 2)])
        erf = self.node("Erf", [self.node("Div", [x.name, self.number(root)])])
        factors = [x.name, self.node("Add", [erf, self.number(1)]), self.number(half)]
        self.random.shuffle(factors)
        return self.node("Mul", [self.node("Mul", factors[:2]), factors[2]])

    @evaluated
    def activation(self, x):
        op = self.random.choice(
            ["Relu", "Relu", "Clip", "PRelu", "Sigmoid", "HardSigmoid", "LeakyRelu", "Elu", "Erf"]
        )
        if op == "Clip":
            return self.node(op, [x.name, self.number(-self.flip()), self.number(1.5)])
        if op == "PRelu":
            slopes = self.parameter(self.channels(x), *[1] * (x.rank - 2))
            return self.node(op, [x.name, slopes])
        result = self.node(op, [x.name])
        return self.node("Mul", [x.name, result]) if "Sigmoid" in op and self.flip() else result

    @evaluated
    def softmax(self, x):
        op = self.random.choice(["Softmax", "LogSoftmax"])
        return self.node(op, [x.name], axis=self.axis(x))

    @evaluated
    def gather(self, x):
        axis = self.axis(x)
        length = require(min(array.shape[axis] for array in x.arrays))
        indices = self.numbers.integers(
            -length, length, self.random.choice([(), (1,), (5,), (2, 3)])
        )
        dtype = self.random.choice([np.int32, np.int64])
        return self.node("Gather", [x.name, self.constant(indices, dtype)], axis=axis)

    @evaluated
    def any_pad(self, x):
        self.channels(x)
        mode = self.random.choice(["constant", "constant", "reflect", "edge", "wrap"])
        require(mode != "wrap" or self.opset >= 19)
        most = min(2, *(length - 1 for array in x.arrays for length in array.shape[2:]))
        amounts = self.numbers.integers(0, most + 1, (2, x.rank))
        amounts[:, :2] = 0
        value = [self.number(-1.5)] * (mode == "constant") * self.flip(0.3)
        return self.node("Pad", [x.name, self.constant(amounts.ravel()), *value], mode=mode)

    @evaluated
    def resize(self, x):
        self.channels(x)
        mappings = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
        attributes = {
            "mode": self.random.choice(
                ["nearest", "linear", "cubic"][: 3 if self.is_finite else 1]
            ),
            "nearest_mode": self.random.choice(["floor", "ceil", "round_prefer_floor"]),
        }
        # Aligned corners put positions on a pixel only to within rounding.
        mapping = self.random.choice(mappings[: 3 if attributes["mode"] == "nearest" else 4])
        scales = self.number([1, 1, *self.random.choices([0.5, 1, 2, 2, 4], k=x.rank - 2)])
        inputs = [x.name, self.number([]) if self.opset < 13 else "", scales]
        return self.node("Resize", inputs, coordinate_transformation_mode=mapping, **attributes)

    @evaluated
    def shuffle(self, x):
        if self.flip():
            return self.node("SpaceToDepth", [x.name], blocksize=2)
        mode = self.random.choice(["DCR", "CRD"])
        return self.node("DepthToSpace", [x.name], blocksize=2, mode=mode)

    @evaluated
    def tile(self, x):
        repeats = self.random.choices([1, 1, 1, 2, 3], k=require(x.rank))
        return self.node("Tile", [x.name, self.constant(repeats)])

    @evaluated
    def flatten(self, x):
        return self.node("Flatten", [x.name], axis=self.axis(x))

    @evaluated
    def where(self, x):
        """The result does not jump where the condition does, so rounding cannot show."""
        other = self.random.choice(self.values[-4:])
        condition = self.node(self.random.choice(["Greater", "Less"]), [x.name, other.name])
        return self.node("Where", [condition, x.name, other.name])

    @evaluated
    def has_extreme(self, x):
        """However x is rounded, each row has an element that equals its greatest."""

        def greatest(name):
            return self.with_axes("ReduceMax", Value(name, []), [axis], 18)

        axis = self.axis(x)
        is_greatest = self.node("Equal", [x.name, greatest(x.name)])
        found = greatest(self.node("Cast", [is_greatest], to=onnx.TensorProto.FLOAT))
        return self.node("Mul", [x.name, found])

    @evaluated
    def scrub(self, x):
        test = self.node(self.random.choice(["IsNaN", "IsInf"]), [x.name])
        return self.node("Where", [test, self.number(1), x.name])

    @evaluated
    def top_k(self, x):
        require(self.is_finite)
        count = self.constant([self.random.randint(1, 3)])
        values = self.node("TopK", [x.name, count], axis=self.axis(x), largest=self.flip())
        self.nodes[-1].output.append(self.name())
        return values

    @evaluated
    def branch(self, x):
        """An If on a size, which is known at load for some values and not for others."""
        remainder = self.node("Mod", [self.node("Size", [x.name]), self.constant(3)])
        branches = {}
        for key, op in (("then_branch", "Relu"), ("else_branch", "Neg")):
            node = helper.make_node(op, [x.name], [self.name()])
            branches[key] = helper.make_graph([node], key, [], [self.declare(node.output[0], None)])
        return self.node(
            "If", [self.node("Cast", [remainder], to=onnx.TensorProto.BOOL)], **branches
        )
