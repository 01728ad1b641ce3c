"""The cases of bench/cliffs.py, by family. `n` gives a size near the one that it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from bench.cliffs.graphs import Drawn, Node, node, w, x

Size = Callable[[int], int]
Cases = Iterator[Node]
MS, ML = "com.microsoft::", "ai.onnx.ml::"
F16, F32, F64, I32, I64, U8, I8 = "float16", "float32", "float64", "int32", "int64", "uint8", "int8"

# The operators of one operand, by the range that they are tried on.
UNARY: dict[tuple[float, float] | None, str] = {
    None: "Abs Neg Sign Floor Ceil Round Exp Expm1 Erf Sin Cos Tan Atan Sinh Cosh Tanh Asinh Relu "
    "LeakyRelu ThresholdedRelu Elu Celu Selu Shrink Sigmoid HardSigmoid HardSwish Swish Softplus "
    "Softsign Mish Gelu IsNaN IsInf",
    (-0.99, 0.99): "Asin Acos Atanh Log1p",
    (1, 50): "Reciprocal Sqrt Log Acosh",
}
BINARY = "Add Sub Mul Div Min Max Equal Less LessOrEqual Greater GreaterOrEqual"


def elementwise(n: Size) -> Cases:
    """Try every function on one size, and then ways to broadcast."""
    size = (n(200), 1024)
    for bounds, names in UNARY.items():
        for op in names.split():
            yield from (node(op, x(*size, t=t, of=bounds)) for t in (F32, F64))
    for op in ("Abs", "Neg", "Sign", "Relu", "BitwiseNot"):
        yield from (node(op, x(*size, t=t, of=(-90, 90))) for t in (I8, I32, I64))
    for op in BINARY.split():
        for t in (F32, I64) if op != "Div" else (F32, F64, I32, I64, U8):
            yield node(op, x(*size, t=t), x(*size, t=t, of=(1, 50)))
    for t in (F16, F32, F64, I32, I64):
        yield node("Mod", x(*size, t=t), np.array(7, t), fmod=int("float" in t))
        yield node("Pow", x(*size, t=t, of=(1, 9)), x(*size, t=t, of=(0, 5)))
        yield node("Clip", x(*size, t=t), np.array(1, t), np.array(6, t))
        yield node("Where", x(*size, t="bool"), x(*size, t=t), x(*size, t=t))
    yield node("Mod", x(*size, t=I64, of=(0, 2**62)), 1_000_003)
    yield from (node("Pow", x(*size, of=(0.1, 4)), power) for power in (2.0, -0.75, 4))
    yield from (node(op, x(*size, t=F16)) for op in ("Tanh", "Sigmoid", "Relu"))
    for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        yield node(op, x(*size, t=I32), x(*size, t=I32))
    for t, way in ((U8, "RIGHT"), ("uint32", "LEFT"), ("uint64", "RIGHT")):
        yield node("BitShift", x(*size, t=t), np.array(3, t), direction=way)
    yield from (node(op, x(*size, t="bool"), x(*size, t="bool")) for op in ("And", "Or", "Xor"))
    yield node("Not", x(*size, t="bool"))
    yield from (node(op, x(*size), x(*size), x(*size)) for op in ("Sum", "Mean"))
    yield node("Gelu", x(*size), approximate="tanh")
    yield node("PRelu", x(1, 64, n(56), 56), w(64, 1, 1))
    yield node("Add", x(n(300), 400, 3), w(3))
    yield node("Mul", x(n(9000), 20), x(n(9000), 1))
    yield node("Sub", x(n(500), 1, 3), x(1, 200, 3))
    yield node("Max", x(n(500), 1, 2), x(400, 2))
    yield node("Add", x(n(500), 1), x(800))
    for source, target in (
        *((F32, t) for t in (F16, F64, I32, U8, "bool")),
        *((t, F32) for t in (F16, F64, I64, U8, "bool")),
        *((t, I64) for t in (I32, U8, "bool", F64)),
        (I64, I32),
        (F64, F16),
        (U8, F16),
    ):
        number = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(target))
        yield node("Cast", x(*size, t=source, of=(0, 99)), to=number)
    yield node("Cast", node("Cast", x(*size), to=TensorProto.FLOAT8E4M3FN), to=TensorProto.FLOAT)
    yield node("CastLike", x(*size), np.float64(0))
    yield from (node(MS + op, x(*size)) for op in ("Gelu", "FastGelu", "QuickGelu"))
    yield node(MS + "BiasGelu", x(*size), w(1024))


def quantization(n: Size) -> Cases:
    """Convert to and from bytes, and compute on them."""
    size, image = (n(600), 1024), x(1, 64, n(56), 56, t=U8)
    scales, q = w(1024, of=(0.02, 0.05)), (0.05, np.uint8(120))
    for zero in (np.uint8(128), np.int8(0), np.int16(0)):
        yield node("QuantizeLinear", x(*size), 0.03, zero)
        yield node("DequantizeLinear", x(*size, t=zero.dtype.name), 0.03, zero)
    yield node("QuantizeLinear", x(*size), scales, np.zeros(1024, I8))
    yield node("QuantizeLinear", x(1024, n(600)), scales, axis=0)
    yield node("DequantizeLinear", x(*size, t=I8), scales)
    yield node("DequantizeLinear", x(*size, t=I8), w(size[0], 32), block_size=32)
    yield node("DequantizeLinear", node("QuantizeLinear", x(*size), *q), *q)
    yield node("DynamicQuantizeLinear", x(*size), outputs=3)
    rows, weights = x(n(128), 768, t=U8), w(768, 768, t=I8, of=(-60, 60))
    yield node("MatMulInteger", rows, weights)
    yield node("QLinearMatMul", rows, *q, weights, 0.001, np.int8(0), *q)
    yield node(MS + "DynamicQuantizeMatMul", x(n(128), 768), weights, 0.01)
    yield node(MS + "MatMulIntegerToFloat", rows, weights, 0.05, 0.001)
    yield node(MS + "QGemm", rows, *q, weights, 0.001, np.int8(0))
    yield node(MS + "DequantizeLinear", node(MS + "QuantizeLinear", x(*size), *q), *q)
    yield node("ConvInteger", image, w(64, 64, 3, 3, t=U8, of=(0, 99)))
    for filters, group in (((64, 64, 1, 1), 1), ((64, 1, 3, 3), 64), ((128, 1, 3, 3), 64)):
        kernel = (w(*filters, t=I8, of=(-60, 60)), 0.002, np.int8(0))
        yield node("QLinearConv", image, *q, *kernel, *q, group=group)
    for op in ("QLinearAdd", "QLinearMul"):
        yield node(MS + op, image, *q, x(*image.shape, t=U8), *q, *q)
    for op in ("QLinearSigmoid", "QLinearLeakyRelu", "QLinearGlobalAveragePool"):
        yield node(MS + op, image, *q, *q)
    yield node(MS + "QLinearAveragePool", image, *q, *q, kernel_shape=[2, 2], strides=[2, 2])
    yield node(MS + "QLinearSoftmax", rows, *q, 1 / 256, np.uint8(0), axis=-1, opset=13)
    yield node(MS + "QLinearConcat", *q, image, 0.04, np.uint8(9), image, *q, axis=1)


def reductions(n: Size) -> Cases:
    """Reduce, scan and normalize along first, middle, last and short axes."""
    forms = [((n(500), 768), 1), ((8, n(200), 384), 1), ((n(90_000), 4), 1), ((n(4000), 100), 0)]
    for shape, axis in forms:
        for op in ("Sum", "Mean", "Max", "L2", "LogSumExp"):
            yield node(f"Reduce{op}", x(*shape), [axis])
        for op in ("ArgMax", "Softmax", "LogSoftmax", "LpNormalization"):
            yield node(op, x(*shape), axis=axis)
        yield node("CumSum", x(*shape), axis)
    rows, image = forms[0][0], x(2, 64, n(56), 56)
    for op in ("Min", "Prod", "L1", "SumSquare", "LogSum"):
        yield node(f"Reduce{op}", x(*rows, of=(0.9, 1.1)), [1])
    for t in (F16, F64, I32, I64):
        yield from (node(op, x(*rows, t=t), [1]) for op in ("ReduceMean", "ReduceMax"))
        yield node("ArgMin", x(*rows, t=t), axis=1)
    yield node("ArgMax", x(1, 21, n(200), 200), axis=1)
    yield from (node("Softmax", x(*rows, t=t)) for t in (F16, F64))
    yield from (node("Softmax", x(n(20_000), length)) for length in (10, 17))
    yield node("Softmax", x(1, n(128_000)))
    yield node("Hardmax", x(*rows))
    yield node("CumProd", x(*rows, of=(0.9, 1.1)), 1)
    for op in ("LayerNormalization", "RMSNormalization"):
        yield node(op, x(*rows), w(768))
    yield node("LayerNormalization", x(n(20_000), 16), w(16), w(16))
    yield node("LayerNormalization", x(*rows, t=F16), w(768, t=F16))
    for op in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"):
        yield node(MS + op, x(1, *rows), x(1, *rows), w(768))
    yield node("InstanceNormalization", image, w(64), w(64))
    yield node("GroupNormalization", image, w(64), w(64), num_groups=8)
    yield node("BatchNormalization", image, w(64), w(64), w(64), w(64, of=(1, 2)))
    yield node("MeanVarianceNormalization", image)
    yield node("LRN", image, size=5)
    for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
        yield node(op, x(*rows), x(rows[0], t=I64))


def layout(n: Size) -> Cases:
    """Move elements."""
    image, rows = x(1, 64, n(40) * 2, 80), x(n(500), 768)
    for order in ([0, 2, 3, 1], [0, 2, 1, 3], [0, 1, 3, 2]):
        yield node("Transpose", image, perm=order)
    yield node("Transpose", x(n(480), 640, 3, t=U8), perm=[2, 0, 1])
    yield from (node("Concat", image, image, axis=axis) for axis in (1, 3))
    yield node("Concat", *(x(n(50_000), 1) for _ in range(4)), axis=1)
    yield node("Split", rows, axis=1, num_outputs=3, outputs=3)
    yield node("Split", x(n(50_000), 4), axis=1, num_outputs=4, outputs=4)
    yield node("Slice", image, [0, 0], [999, 999], [2, 3], [2, 2])
    yield node("Slice", rows, [-1], [-999], [1], [-1])
    yield node("Slice", x(n(8400), 84), [0], [4], [1])
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield node("Pad", image, [0, 0, 1, 1] * 2, mode=mode)
    yield node("Pad", x(n(300), 300, 3), [0, 0, 0, 0, 0, 1])
    yield from (node("Tile", x(n(200), 256), times) for times in ([4, 1], [1, 4]))
    yield node("Expand", x(n(100_000), 1), [1, 3])
    yield node("Expand", x(1, 768), [n(500), 1])
    yield from (node(op, image, blocksize=2) for op in ("DepthToSpace", "SpaceToDepth"))
    yield node("CenterCropPad", image, [64, 64], axes=[2, 3])
    yield from (node(op, image) for op in ("Identity", "Flatten", "Squeeze", "Dropout"))
    yield node("Reshape", node("Unsqueeze", image, [0]), [64, -1])
    yield node("Add", rows, node("ConstantOfShape", node("Shape", rows)))
    yield node("Range", 0, node("Add", node("Size", rows), x(t=I64)), 1)
    yield from (node("Trilu", x(*shape), upper=0) for shape in ((n(700), 700), (24, 128, 128)))
    yield node("Add", rows, node("EyeLike", rows))
    yield node("OneHot", x(n(4000), t=I64), 100, np.array([0, 1], F32))
    yield node("ReverseSequence", x(100, 16, n(256)), x(16, t=I64, of=(1, 100)))


def indexing(n: Size) -> Cases:
    """Gather, scatter, sort and search."""
    count = n(100_000)

    def places(*shape: int, below: int = 100) -> Drawn:
        return x(*shape, t=I64, of=(0, below))

    yield node("Gather", w(30_000, 256), places(4, n(256), below=30_000))
    tables = w(30_000, 384), w(512, 384), None, w(384), w(384)
    yield node(MS + "EmbedLayerNormalization", x(2, n(200), t=I32), None, *tables, outputs=2)
    yield node("Gather", x(n(2000), 100), places(60), axis=1)
    yield node("Gather", x(50_000), places(count, below=50_000))
    yield node("Gather", x(count, 4), 2, axis=1)
    yield node("GatherElements", x(n(1000), 100), places(n(1000), 100), axis=1)
    yield node("GatherElements", x(100, n(1000)), x(100, n(1000), t=I32))
    yield node("GatherElements", x(n(20_000), 100), places(n(20_000), 1), axis=1)
    yield node("GatherElements", x(100, 256), node("Expand", places(n(900), 1), [1, 256]))
    yield node("GatherND", x(100, 100, 100), places(count, 3))
    yield node("GatherND", x(8, 100, 256), places(8, n(100), 1), batch_dims=1)
    # Adding gives one result, whatever the order of updates that meet.
    yield node("ScatterND", x(100, 100, 64), places(n(3000), 2), x(n(3000), 64), reduction="add")
    yield node("ScatterND", x(100, 100, 16), np.arange(50)[:, None], x(50, 100, 16))
    for reduction in ("none", "add", "max"):
        updates = places(n(1000), 50), x(n(1000), 50)
        yield node("ScatterElements", x(n(1000), 100), *updates, axis=1, reduction=reduction)
    yield node("TensorScatter", x(1, 8, 512, 64), x(1, 8, 1, 64), places(1))
    for shape, k in (((1, count), 1), ((1, count), 300), ((n(400), 1000), 5), ((n(9000), 8), 2)):
        yield node("TopK", x(*shape), [k], outputs=2)
    yield node("TopK", x(n(100), 500), [500], largest=0, outputs=2)
    yield node("TopK", x(1000, n(200)), [10], axis=0, outputs=2)
    yield from (node("TopK", x(n(200), 1000, t=t), [50], outputs=2) for t in (F64, I64))
    yield from (node("NonZero", x(n(60), 64, 64, t="bool", of=(low, 1))) for low in (-1, -99))
    yield node("NonZero", x(count))
    yield node("Compress", x(count), x(count, t="bool"))
    yield node("Compress", x(n(4000), 85), x(n(4000), t="bool"), axis=0)
    yield from (node("Unique", places(count // 4, below=top), outputs=4) for top in (20, 10**6))
    yield node("Unique", places(n(5000), 3, below=10), axis=0)
    for classes, least in ((1, 0.0), (80, 0.995)):
        boxes, scores = x(1, n(5000), 4, of=(0, 99)), x(1, classes, n(5000), of=(0, 1))
        yield node("NonMaxSuppression", boxes, scores, [100], 0.5, least)


def randomness(n: Size) -> Cases:
    """Draw numbers, of which only the shapes can be compared."""
    shape = (n(100), 1000)
    yield from (node(op, shape=shape) for op in ("RandomNormal", "RandomUniform"))
    for op in ("RandomNormalLike", "RandomUniformLike", "Bernoulli"):
        yield node(op, x(*shape, of=(0, 1)))
    yield node("Multinomial", x(4, n(32_000)))


def recurrent(n: Size) -> Cases:
    """Run layers on one stream and on batches, with and without padding."""
    for op, gates in (("LSTM", 4), ("GRU", 3), ("RNN", 1)):
        for steps, batch, width, ways in ((n(200), 1, 64, 1), (n(50), 1, 256, 2), (20, 32, 128, 1)):
            factors = [w(ways, gates * width, width) for _ in range(2)]
            operands = [x(steps, batch, width), *factors, w(ways, 2 * gates * width)]
            options: dict[str, Any] = {"hidden_size": width, "outputs": 2}
            options |= {"direction": "bidirectional"} if ways == 2 else {}
            yield node(op, *operands, **options)
            if batch > 1:
                yield node(op, *operands, x(batch, t=I32, of=(1, steps / 2)), **options)
            if op == "GRU":
                yield node(op, *operands, linear_before_reset=1, **options)
    layer = (x(n(100), 4, 64), w(1, 256, 64), w(1, 256, 64))
    yield node("LSTM", *layer, None, None, None, None, w(1, 192), hidden_size=64, clip=3.0)
    yield node("LSTM", *layer, hidden_size=64, activations=["HardSigmoid", "Tanh", "Tanh"])
    yield node("LSTM", x(1, 1, 128), w(1, 512, 128), w(1, 512, 128), hidden_size=128)


def control_flow(n: Size) -> Cases:
    """Run subgraphs and sequences."""
    parse, rows = onnx.parser.parse_graph, x(n(300), 64)
    trip = "g (int64 i, bool c, float[64] s) => (bool d, float[64] t) { d=Identity(c) t=Cos(s) }"
    yield node("Loop", n(300), True, x(64), body=parse(trip))
    step = "g (float[64] s, float[64] r) => (float[64] t, float[64] u) { t=Add(s, r) u=Tanh(t) }"
    yield node("Scan", x(64), rows, body=parse(step), num_scan_inputs=1, outputs=2)
    branch = parse("g () => (float[1] y) { y = Constant <value_floats = [1.0]> () }")
    yield node("Add", rows, node("If", x(t="bool"), then_branch=branch, else_branch=branch))
    items = node("SplitToSequence", rows)
    mapped = node("SequenceMap", items, body=parse("g (float[] a) => (float[] b) { b = Exp(a) }"))
    yield node("ConcatFromSequence", mapped, axis=0)
    yield node("SequenceLength", node("SequenceErase", items))
    yield node("SequenceAt", node("SequenceInsert", node("SequenceEmpty"), rows), 0)
    yield node("SequenceAt", node("SequenceConstruct", rows, rows), 1)
    yield node("OptionalGetElement", node("Optional", rows))
    yield node("OptionalHasElement", node("Optional", rows))


def products(n: Size) -> Cases:
    """Multiply matrices, and attend."""
    for rows in (1, 8, n(200)):
        yield node("MatMul", x(rows, 768), w(768, 1024))
    for t in (F32, F16, F64, I32, I64):
        yield node("MatMul", x(n(100), 200, t=t), x(200, 100, t=t))
    yield node("MatMul", x(n(5000), 4, 4), x(n(5000), 4, 4))
    yield node("MatMul", x(n(50_000), 16), w(16, 2))
    yield node("MatMul", x(3, n(50_000)), x(n(50_000), 3))
    yield node("Gemm", x(512, n(64)), x(256, 512), w(256), transA=1, transB=1)
    yield node("Einsum", x(8, n(100), 64), x(8, 100, 64), equation="bid,bjd->bij")
    yield node("Einsum", x(n(500)), x(600), equation="i,j->ij")
    yield node(MS + "FusedMatMul", x(12, n(128), 64), x(12, 128, 64), transB=1, alpha=0.125)
    yield node(MS + "FusedGemm", x(n(64), 512), w(512, 256), w(256), activation="Relu")
    yield node("Det", x(n(2000), 3, 3))
    for rows in (1, 32):
        codes = w(2048, 32, 16, t=U8, of=(0, 256)), w(2048 * 32)
        yield node(MS + "MatMulNBits", x(rows, 1024), *codes, K=1024, N=2048, block_size=32)
    for queries in (1, n(200)):
        yield node("Attention", x(1, 8, queries, 64), x(1, 2, 500, 64), x(1, 2, 500, 64))
    tokens = [x(1, n(128), 512) for _ in range(3)]
    yield node(MS + "MultiHeadAttention", *tokens, num_heads=8)
    yield node(MS + "Attention", tokens[0], w(512, 1536), w(1536), num_heads=8)
    angles = w(512, 32), w(512, 32), x(1, n(128), t=I64)
    yield node("RotaryEmbedding", x(1, 16, n(128), 64), *angles)
    yield node(MS + "RotaryEmbedding", x(1, 16, n(128), 64), angles[2], *angles[:2])
    lengths = np.array([n(128) - 1], I32), np.array(n(128), I32)
    heads = {"num_heads": 8, "kv_num_heads": 8, "outputs": 3}
    yield node(MS + "GroupQueryAttention", *tokens, None, None, *lengths, **heads)


def images(n: Size) -> Cases:
    """Slide windows over few channels and over many, sample images, and transform signals."""
    for channels, side in ((1, n(400)), (3, n(224)), (64, n(56))):
        image = x(1, channels, side, side)
        window: dict[str, Any] = {"kernel_shape": [3, 3], "pads": [1] * 4}
        yield node("Conv", image, w(16, channels, 3, 3), pads=[1] * 4)
        yield node("Conv", image, w(2 * channels, 1, 3, 3), group=channels)
        yield node("ConvTranspose", image, w(channels, 3, 4, 4), strides=[2, 2])
        yield from (node(op, image, **window) for op in ("MaxPool", "AveragePool"))
        yield node("GlobalAveragePool", image)
        for mode in ("nearest", "linear"):
            yield node("Resize", image, None, np.array([1, 1, 2, 2], F32), mode=mode)
        yield node("GridSample", image, x(1, side, side, 2, of=(-1, 1)))
    yield node("Conv", x(1, 1, n(16_000)), w(64, 1, 10), strides=[5])
    yield node("Conv", x(1, 8, 16, n(32), 32), w(8, 8, 3, 3, 3))
    yield node(MS + "FusedConv", image, w(64, 64, 1, 1), activation="Relu")
    yield node("LpPool", image, kernel_shape=[2, 2])
    yield from (node(op, image) for op in ("GlobalMaxPool", "GlobalLpPool"))
    yield node("MaxPool", image, kernel_shape=[2, 2], strides=[2, 2], outputs=2)
    spots = np.arange(64 * 400).reshape(1, 64, 20, 20) * 4
    yield node("MaxUnpool", x(1, 64, 20, 20), spots, kernel_shape=[2, 2], strides=[2, 2])
    yield node("Resize", x(1, 3, n(480), 640), None, None, [1, 3, 224, 224], mode="cubic")
    yield node("Resize", x(1, 3, 480, 640), None, None, [1, 3, 99, 99], mode="linear", antialias=1)
    corners = node("Add", x(50, 4, of=(0, 15)), np.array([0, 0, 20, 20], F32))
    yield node("RoiAlign", image, corners, np.zeros(50, I64), output_height=7, output_width=7)
    yield node("MaxRoiPool", image, w(50, 5, of=(0, 0.9)), pooled_shape=[7, 7])
    yield node("DeformConv", x(1, 32, 30, 30), w(32, 32, 3, 3), x(1, 18, 28, 28))
    yield node("Col2Im", x(1, 32 * 9, 900), [32, 32], [3, 3])
    yield node("AffineGrid", x(4, 2, 3), [4, 3, n(128), 128])
    yield node("DFT", x(n(100), 400, 2))
    yield node("STFT", x(1, n(16_000), 1), 160, node("HannWindow", 512), 512)
    for op in ("HammingWindow", "BlackmanWindow"):
        yield node(op, x(t=I64, of=(2000, 4000)))
    yield node("MelWeightMatrix", x(t=I64, of=(64, 80)), 512, 16_000, 0.0, 8000.0)


def classical(n: Size) -> Cases:
    """Run the operators of ai.onnx.ml, and those on strings."""
    rows, words = x(n(5000), 20), x(n(5000), t="string")
    numbers, keys = np.linspace(1, 2, 20).tolist(), [f"a word {key}" for key in range(50)]
    yield node(ML + "Scaler", rows, offset=numbers, scale=numbers)
    yield node(ML + "Imputer", rows, imputed_value_floats=numbers)
    yield node(ML + "Normalizer", rows, norm="L2")
    yield node(ML + "Binarizer", rows)
    yield node(ML + "ArrayFeatureExtractor", rows, [1, 5, 7])
    yield node(ML + "LinearRegressor", rows, coefficients=numbers, intercepts=[1.0])
    classes = {"coefficients": numbers + numbers[::-1], "intercepts": [0.0, 1.0]}
    yield node(ML + "LinearClassifier", rows, **classes, classlabels_ints=[0, 1], outputs=2)
    yield node(ML + "ZipMap", x(n(1000), 3), classlabels_int64s=[0, 1, 2])
    yield node(ML + "LabelEncoder", words, keys_strings=keys, values_int64s=range(50))
    codes = x(n(50_000), t=I64)
    yield node(ML + "LabelEncoder", codes, keys_int64s=range(20), values_floats=numbers)
    yield node(ML + "CategoryMapper", words, cats_strings=keys, cats_int64s=range(50))
    yield node(ML + "OneHotEncoder", x(n(5000), t=I64), cats_int64s=range(100))
    tree, place = np.divmod(np.arange(100 * 127), 127)
    is_leaf = place >= 63
    forest = {
        "nodes_treeids": tree,
        "nodes_nodeids": place,
        "nodes_featureids": (tree + 7 * place) % 20,
        "nodes_values": np.sin(tree * place),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_truenodeids": ~is_leaf * (2 * place + 1),
        "nodes_falsenodeids": ~is_leaf * (2 * place + 2),
        "target_treeids": tree[is_leaf],
        "target_nodeids": place[is_leaf],
        "target_ids": np.zeros(is_leaf.sum(), I64),
        "target_weights": np.cos(place[is_leaf]),
    }
    lists = {name: column.tolist() for name, column in forest.items()}
    for count in (1, n(1000)):
        yield node(ML + "TreeEnsembleRegressor", x(count, 20), n_targets=1, **lists)
    yield node("StringConcat", words, words)
    yield node("StringSplit", words, outputs=2)
    yield node("StringNormalizer", words, case_change_action="UPPER", locale="C")
    yield node("RegexFullMatch", words, pattern=r".*1\d")
    yield node("Equal", words, x(n(5000), t="string"))
    grams: dict[str, Any] = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    grams |= {"ngram_counts": [0], "pool_int64s": range(50), "ngram_indexes": range(50)}
    yield node("TfIdfVectorizer", x(n(100), 200, t=I64), mode="TF", **grams)


FAMILIES = [
    elementwise,
    quantization,
    reductions,
    layout,
    indexing,
    randomness,
    recurrent,
    control_flow,
    products,
    images,
    classical,
]
