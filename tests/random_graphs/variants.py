"""What tools and users make of a float32 model and its feeds.

Each variant takes a generator, a model that it may change and its feeds, and returns the last two.
"""

import contextlib
import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from generator import InvalidError
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.capi import _pybind_state as native
from onnxruntime.quantization import QuantFormat, QuantType


def unchanged(_, model, feeds):
    return model, feeds


def with_nan_and_infinity(rng, model, feeds):
    for array in (array for feed in feeds for array in feed.values() if array.size):
        for _ in range(rng.randint(1, 2)):
            array.flat[rng.randrange(array.size)] = rng.choice([np.nan, np.inf, -np.inf])
    return model, feeds


def narrow(graph):
    always_wide = {name for n in graph.node if n.op_type == "Resize" for name in n.input[1:]}
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and tensor.name not in always_wide:
            half = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(half, tensor.name))
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.elem_type = TensorProto.FLOAT16
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.FLOAT16
        if attribute.HasField("g"):
            narrow(attribute.g)


def in_float16(_, model, feeds):
    narrow(model.graph)
    return model, [{name: x.astype(np.float16) for name, x in feed.items()} for feed in feeds]


def quantized_by(quantize, model, *arguments, **options):
    logging.disable()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        stack.callback(logging.disable, logging.NOTSET)
        onnx.save(model, source := Path(folder, "float.onnx"))
        try:
            quantize(source, target := Path(folder, "quantized.onnx"), *arguments, **options)
        except Exception as error:
            raise InvalidError from error
        result = onnx.load(target)
    if not any("Quantize" in node.op_type for node in result.graph.node):
        raise InvalidError
    return result


def quantized_dynamically(rng, model, feeds):
    options = {
        "weight_type": rng.choice([QuantType.QInt8, QuantType.QUInt8]),
        "per_channel": rng.random() < 0.5,
    }
    return quantized_by(quantization.quantize_dynamic, model, **options), feeds


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = (feed for feed in feeds if all(x.size for x in feed.values()))

    def get_next(self):
        return next(self.feeds, None)


def quantized_statically(rng, model, feeds, spelling):
    activations = rng.choice([QuantType.QInt8, QuantType.QUInt8])
    # ONNX Runtime referees its own QGemm, which saturates on int8 weights unless they have 7 bits.
    has_gemm = any(node.op_type == "Gemm" for node in model.graph.node)
    options = {
        "quant_format": spelling,
        "activation_type": activations,
        "weight_type": rng.choice([QuantType.QInt8, activations]),
        "per_channel": model.opset_import[0].version >= 13 and rng.random() < 0.5,
        "reduce_range": has_gemm and spelling == QuantFormat.QOperator,
    }
    return quantized_by(quantization.quantize_static, model, Samples(feeds), **options), feeds


def as_qdq(rng, model, feeds):
    return quantized_statically(rng, model, feeds, QuantFormat.QDQ)


def as_qoperator(rng, model, feeds):
    return quantized_statically(rng, model, feeds, QuantFormat.QOperator)


def quantize_in_blocks(weights, bits, block, is_symmetric):
    """The codes, scales and zero points, as ONNX Runtime's MatMulNBitsQuantizer makes them."""
    depth, width = weights.shape
    blocks = -(-depth // block)
    padded = np.pad(weights, [(0, blocks * block - depth), (0, 0)])
    codes = np.zeros((width, blocks, block * bits // 8), np.uint8)
    scales = np.zeros((width, blocks), np.float32)
    zeros = np.zeros((width, -(-blocks * bits // 8)), np.uint8)
    quantize = getattr(native, f"quantize_matmul_{bits}bits")
    quantize(codes, padded, scales, zeros, block, width, depth, is_symmetric)
    return [codes, scales] if is_symmetric else [codes, scales, zeros]


def as_matmul_nbits(rng, model, feeds):
    graph = model.graph
    matrices = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    products = [n for n in graph.node if n.op_type == "MatMul" and n.input[1] in matrices]
    if not products:
        raise InvalidError
    for node in products:
        weights = numpy_helper.to_array(matrices[node.input[1]])
        bits, block = rng.choice([4, 4, 8]), rng.choice([16, 32, 128])
        parts = [
            numpy_helper.from_array(part, f"{node.output[0]}_{index}")
            for index, part in enumerate(
                quantize_in_blocks(weights, bits, block, rng.random() < 0.5)
            )
        ]
        graph.initializer.extend(parts)
        inputs = [node.input[0], *(part.name for part in parts)]
        sizes = {"K": weights.shape[0], "N": weights.shape[1], "bits": bits, "block_size": block}
        node.CopyFrom(
            helper.make_node("MatMulNBits", inputs, node.output, domain="com.microsoft", **sizes)
        )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, feeds


def share_names(model):
    """Give all open axes one name, whatever their lengths."""
    for value in (*model.graph.input, *model.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = "n"
    del model.graph.value_info[:]


def save(rng, model, path):
    """Write it plainly, with external data, or as it is once that has been loaded again."""
    way = rng.choice(["plain", "plain", "external", "reloaded"])
    if way == "plain":
        onnx.save(model, path)
        return
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    threshold = rng.choice([0, 100])
    onnx.save(copy, path, save_as_external_data=True, location="data", size_threshold=threshold)
    if way == "reloaded":
        onnx.save(onnx.load(path), path)
