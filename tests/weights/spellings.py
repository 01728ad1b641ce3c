"""The ways in which a model may store a matrix of weights, each with the numbers that it means."""

import functools
from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto, helper, numpy_helper

FLOAT = TensorProto.FLOAT
# The values of bitsandbytes' NF4, from the paper on QLoRA.
NF4 = [-1, -0.6961928, -0.5250731, -0.3949175, -0.2844414, -0.1847734, -0.09105, 0]
NF4 += [0.0795803, 0.1609302, 0.2461123, 0.3379152, 0.4407098, 0.562617, 0.7229568, 1]
FP4 = [sign * x / 12 for sign in (1, -1) for x in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]


@dataclass
class Parts:
    """The nodes and constants of a model."""

    nodes: list = field(default_factory=list)
    constants: list = field(default_factory=list)

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def add(self, op, *inputs, **attributes):
        domain, _, op = op.rpartition("::")
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        output = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [output], domain=domain, **attributes))
        return output

    def graph(self, inputs, outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self.nodes, "g", inputs, results, self.constants)

    def model(self, inputs, outputs):
        opsets = [helper.make_opsetid("", 25), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(self.graph(inputs, outputs), opset_imports=opsets, ir_version=11)


def numpy_type(name):
    return helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(name))


def codes_of(rng, name, *shape):
    if name.startswith("FLOAT"):
        values = np.arange(16 if "4E2" in name else 64, dtype=np.uint8).view(numpy_type(name))
        return values[rng.integers(0, len(values), shape, np.uint8)]
    count = 1 << int(name[-1])
    lowest = 0 if name.startswith("U") else -count // 2
    return rng.integers(lowest, lowest + count, shape, np.int16).astype(numpy_type(name))


def scales_of(rng, *shape, dtype=np.float32):
    return (rng.random(shape, np.float32) / 50 + 0.01).astype(dtype)


def spread(parameters, block, length):
    return parameters.astype(np.float32).repeat(block, axis=1)[:, :length]


def pack(codes, bits):
    """Put several codes of each row in a byte, the first in its lowest bits."""
    count = 8 // bits
    codes = np.pad(codes.astype(np.uint8), [(0, 0), (0, -codes.shape[1] % count)])
    return functools.reduce(np.bitwise_or, (codes[:, i::count] << i * bits for i in range(count)))


# Each adds the product of x with a matrix of n outputs and k inputs. It returns the product's name,
# and a function that gives the matrix, with an output in each row.


def floats(parts, rng, x, n, k, *, name):
    matrix = (rng.random((k, n), np.float32) - 0.5).astype(numpy_type(name))
    weights = parts.add("Cast", matrix, to=FLOAT) if name != "FLOAT" else matrix
    return parts.add("MatMul", x, weights), lambda: matrix.T.astype(np.float32)


def halves_throughout(parts, rng, x, n, k, *, name):
    matrix = (rng.random((k, n), np.float32) - 0.5).astype(numpy_type(name))
    y = parts.add("MatMul", parts.add("Cast", x, to=TensorProto.DataType.Value(name)), matrix)
    return parts.add("Cast", y, to=FLOAT), lambda: matrix.T.astype(np.float32)


def scaled_bytes(parts, rng, x, n, k):
    codes, scales = codes_of(rng, "INT8", k, n), scales_of(rng, n)
    weights = parts.add("Mul", parts.add("Cast", codes, to=FLOAT), scales)
    return parts.add("MatMul", x, weights), lambda: (codes * scales).T


def dequantized(parts, rng, x, n, k, *, name, block=None, has_zeros=False, by_output=False):
    codes = codes_of(rng, name, n, k)
    blocks = -(-k // (block or k))
    parameters = [scales_of(rng, n, blocks)] + [codes_of(rng, name, n, blocks)] * has_zeros
    stored = [a if by_output else a.T for a in (codes, *parameters)]
    if block:
        weights = parts.add("DequantizeLinear", *stored, axis=int(by_output), block_size=block)
    else:
        vectors = [a.ravel() for a in parameters]
        weights = parts.add("DequantizeLinear", stored[0], *vectors, axis=int(not by_output))

    def matrix():
        scales, *zeros = (spread(a, block or k, k) for a in parameters)
        return (codes.astype(np.float32) - sum(zeros)) * scales

    return parts.add("MatMul", x, parts.add("Transpose", weights) if by_output else weights), matrix


def dynamic_bytes(parts, rng, x, n, k):
    codes, scales = codes_of(rng, "INT8", k, n), scales_of(rng, n)
    y = parts.add("com.microsoft::DynamicQuantizeMatMul", x, codes, scales)
    return y, lambda: (codes * scales).T


def n_bits(parts, rng, x, n, k, *, bits, block=32, has_zeros=False, **attributes):
    blocks = -(-k // block)
    codes = rng.integers(0, 1 << bits, (n, blocks * block), np.uint8)
    zeros = rng.integers(0, 1 << bits, (n, blocks), np.uint8)
    scales = scales_of(rng, n, blocks)
    inputs = [pack(codes, bits).reshape(n, blocks, -1), scales] + [pack(zeros, bits)] * has_zeros
    attributes |= {"K": k, "N": n, "bits": bits, "block_size": block}
    y = parts.add("com.microsoft::MatMulNBits", x, *inputs, **attributes)

    def matrix():
        middle = spread(zeros, block, k) if has_zeros else np.float32(1 << bits - 1)
        return (codes[:, :k] - middle) * spread(scales, block, k)

    return y, matrix


def bnb4(parts, rng, x, n, k, *, kind):
    codes = rng.integers(0, 16, (1, n * k), np.uint8)
    maxima = scales_of(rng, 1, -(-n * k // 64))
    inputs = (codes[0, ::2] << 4 | codes[0, 1::2], maxima[0])
    y = parts.add("com.microsoft::MatMulBnb4", x, *inputs, K=k, N=n, block_size=64, quant_type=kind)
    values = np.float32([FP4, NF4][kind])
    return y, lambda: (values[codes] * spread(maxima, 64, n * k)).reshape(n, k)


def spelling(function, **options):
    return functools.partial(function, **options)


# Those that multiply the input as it is.
EXACT = {
    "float32": spelling(floats, name="FLOAT"),
    "float16 Cast": spelling(floats, name="FLOAT16"),
    "bfloat16 Cast": spelling(floats, name="BFLOAT16"),
    "int8 Cast and Mul": scaled_bytes,
    "int8 by output": spelling(dequantized, name="INT8"),
    "uint8 by output": spelling(dequantized, name="UINT8", has_zeros=True, by_output=True),
    "int8 blocks": spelling(dequantized, name="INT8", block=32, has_zeros=True),
    "int4 blocks": spelling(dequantized, name="INT4", block=32),
    "uint4 blocks": spelling(dequantized, name="UINT4", block=16, has_zeros=True, by_output=True),
    "int2 blocks": spelling(dequantized, name="INT2", block=64, has_zeros=True),
    "float4 blocks": spelling(dequantized, name="FLOAT4E2M1", block=32),
    "float8 e4m3": spelling(dequantized, name="FLOAT8E4M3FN"),
    "float8 e5m2": spelling(dequantized, name="FLOAT8E5M2", by_output=True),
    "MatMulNBits 2": spelling(n_bits, bits=2, block=16, has_zeros=True),
    "MatMulNBits 4": spelling(n_bits, bits=4),
    "MatMulNBits 4 with zeros": spelling(n_bits, bits=4, block=128, has_zeros=True),
    "MatMulNBits 8": spelling(n_bits, bits=8),
    "fp4": spelling(bnb4, kind=0),
    "nf4": spelling(bnb4, kind=1),
}
# Those that round it first.
ROUNDING = {
    "float16": spelling(halves_throughout, name="FLOAT16"),
    "bfloat16": spelling(halves_throughout, name="BFLOAT16"),
    "int8 product": dynamic_bytes,
    "MatMulNBits at level 4": spelling(n_bits, bits=4, accuracy_level=4),
}
