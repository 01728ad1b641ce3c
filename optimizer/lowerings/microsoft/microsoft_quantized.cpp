// ONNX Runtime's quantized operators.

#include <algorithm>
#include <array>

#include "core/dtype.h"
#include "graph/ops/window.h"
#include "optimizer/lowerings/microsoft/microsoft.h"
#include "optimizer/lowerings/quantization.h"

namespace minirt {
namespace {

using Values = std::vector<Value*>;

constexpr std::string_view kQLinearPrefix = "com.microsoft::QLinear";

Values lower_linear_quantization(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 3, 1, "axis");
  Values inputs = {call[0], call[1]};
  if (call.optional(2) != nullptr) inputs.push_back(call[2]);
  return {call.add(node.op.substr(node.op.rfind(':') + 1), inputs, node.attributes)};
}

/// QLinearX dequantizes its operands, does X, and quantizes the result.
struct QLinearOperator {
  std::string_view op;
  /// Where the first operand is among the inputs; each is followed by its scale and zero point.
  std::size_t first_operand;
  /// 0 for any number. The result's scale and zero point then come first instead of last.
  std::size_t operand_count;
  std::string_view attributes = {};
};

constexpr auto kQLinearOperators = std::to_array<QLinearOperator>({
    {"Add", 0, 2},
    {"AveragePool", 0, 1,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {"Concat", 2, 0, "axis"},
    {"GlobalAveragePool", 0, 1, "channels_last"},
    {"LeakyRelu", 0, 1, "alpha"},
    {"Mul", 0, 2},
    {"ReduceMean", 0, 1, "axes keepdims"},
    {"Sigmoid", 0, 1},
    {"Softmax", 0, 1, "axis opset"},
    {"Where", 1, 2},
});

/// Calls `compute` with the first input's channels on the second axis, wherever the node has them.
template <typename Compute>
Value* with_channels_second(const ContribCall& call, Values inputs, Compute compute) {
  const Node& node = call.node();
  if (!node.attributes.flag("channels_last") && !node.op.starts_with("com.microsoft::Nhwc"))
    return compute(std::move(inputs));
  Extents order = identity_permutation(known_rank(inputs[0]));
  require(order.size() >= 3, "the input has no spatial axis");
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  inputs[0] = call.builder().transpose(inputs[0], order);
  return call.builder().transpose(compute(std::move(inputs)), inverse_permutation(order));
}

Values lower_qlinear(Builder& builder, const Node& node) {
  const std::string op = node.op.substr(kQLinearPrefix.size());
  const auto [name, first, count, names] =
      *std::ranges::find(kQLinearOperators, op, &QLinearOperator::op);
  const std::size_t end = count != 0 ? first + 3 * count : node.inputs.size();
  const std::size_t result = count != 0 ? end : 0;
  const ContribCall call(builder, node, end + 2, 1, names);
  const auto output_dtype = static_cast<std::int64_t>(call[first]->type.dtype);
  Values operands = op == "Where" ? Values{call[0]} : Values{};
  for (std::size_t at = first; at < end; at += 3) {
    operands.push_back(
        call.add("DequantizeLinear", {call[at], call[at + 1], call.optional(at + 2)}));
  }
  if (op == "ReduceMean") operands.push_back(builder.integers(node.attributes.integers("axes")));
  Value* y = with_channels_second(call, operands, [&](Values inputs) {
    if (op != "Softmax" || call.integer("opset", 13) >= 13) {
      Attributes attributes = call.attributes_but({"axes", "channels_last", "opset"});
      if (op == "AveragePool") attributes.set(kCountsOverhang, std::int64_t{1});
      return call.add(op, std::move(inputs), std::move(attributes));
    }
    Value* rows = call.add("Flatten", inputs, {{"axis", call.integer("axis", -1)}});
    return call.add("Reshape", {call.add(op, {rows}), call.add("Shape", inputs)},
                    {{"allowzero", 1}});
  });
  return {call.add("QuantizeLinear", {y, call[result], call.optional(result + 1)},
                   {{"output_dtype", output_dtype}})};
}

Values lower_qlinear_conv_in_any_layout(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 9, 1,
                         "auto_pad channels_last dilations group kernel_shape pads strides");
  Values inputs;
  for (std::size_t index = 0; index < 8; ++index) inputs.push_back(call[index]);
  inputs.push_back(call.optional(8));
  return {with_channels_second(call, inputs, [&](Values moved) {
    return call.add("QLinearConv", std::move(moved), call.attributes_but({"channels_last"}));
  })};
}

Values lower_channels_last_max_pool(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 1, 1,
                         "auto_pad ceil_mode dilations kernel_shape pads strides");
  return {with_channels_second(call, {call[0]}, [&](Values moved) {
    return call.add("MaxPool", std::move(moved), node.attributes);
  })};
}

/// The weights are directions x inputs x gates, with parameters for each direction or each gate.
Value* recurrent_weights(const ContribCall& call, std::size_t input, std::size_t scale) {
  Builder& builder = call.builder();
  const Values parts = {call[input], call[scale], call[scale + 1]};
  require(known_rank(parts[0]) == 3, "input {} must have 3 axes", input);
  if (!std::ranges::all_of(parts, &Value::is_constant)) {
    const auto by_gate = [&](Value* parameter) {
      return builder.reshape(builder.cast(parameter, DType::Float32), {0, -1, 1});
    };
    Value* codes = builder.transpose(builder.cast(parts[0], DType::Float32), {0, 2, 1});
    return call.add("Mul", {call.add("Sub", {codes, by_gate(parts[2])}), by_gate(parts[1])});
  }
  // Folding would decline to make so large a constant, which the LSTM needs in order to pack it.
  const Shape& shape = parts[0]->constant().shape();
  const std::array arrays = {parts[0]->constant().cast(DType::Float32),
                             parts[1]->constant().cast(DType::Float32),
                             parts[2]->constant().cast(DType::Float32)};
  const bool is_by_gate = arrays[1].shape() == Shape{shape[0], shape[2]};
  require((is_by_gate || arrays[1].size() == shape[0]) && arrays[2].size() == arrays[1].size(),
          "input {} needs a scale and a zero point for each direction, or for each gate", input);
  const std::span codes = arrays[0].data<float>();
  Tensor weights = Tensor::uninitialized(DType::Float32, {shape[0], shape[2], shape[1]});
  float* next = weights.mutable_data<float>().data();
  for (std::int64_t row = 0; weights.size() > 0 && row < shape[0] * shape[2]; ++row) {
    const std::int64_t direction = row / shape[2];
    const float factor = arrays[1].data<float>()[is_by_gate ? row : direction];
    const float zero = arrays[2].data<float>()[is_by_gate ? row : direction];
    for (std::int64_t at = 0; at < shape[1]; ++at)
      *next++ = (codes[(direction * shape[1] + at) * shape[2] + row % shape[2]] - zero) * factor;
  }
  return builder.constant(weights);
}

/// Only the weights are quantized: the activations stay as exact as they are.
Values lower_dynamic_quantize_lstm(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 12, 3,
                         "activation_alpha activation_beta activations clip direction hidden_size "
                         "input_forget");
  Values inputs = {call[0], recurrent_weights(call, 1, 8), recurrent_weights(call, 2, 10)};
  while (inputs.size() < 8) inputs.push_back(call.optional(inputs.size()));
  return builder.add_with_outputs("LSTM", inputs, node.attributes, node.outputs.size());
}

Value* scaled_product(const ContribCall& call, const Quantized& a, const Quantized& b,
                      Value* bias) {
  Builder& builder = call.builder();
  Value* product = call.add(
      "Mul", {integer_matmul(builder, a, b, DType::Float32), product_scale(builder, a, b)});
  return call.plus(builder.cast(product, b.scale->type.dtype), bias);
}

Values lower_dynamic_quantize_matmul(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 5, 1);
  return {scaled_product(call, quantize_dynamically(builder, call[0]),
                         {call[1], call[2], call.optional(3)}, call.optional(4))};
}

Values lower_matmul_integer_to_float(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 7, 1);
  return {scaled_product(call, {call[0], call[2], call.optional(4)},
                         {call[1], call[3], call.optional(5)}, call.optional(6))};
}

Values lower_qgemm(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 9, 1, "alpha transA transB");
  const auto factor = [&](std::size_t first, std::string_view transposed) {
    const Extents order = node.attributes.flag(transposed) ? Extents{1, 0} : Extents{0, 1};
    return Quantized{builder.transpose(call[first], order), call[first + 1], call[first + 2]};
  };
  const Quantized a = factor(0, "transA");
  const Quantized b = factor(3, "transB");
  Value* sums = integer_matmul(builder, a, b, DType::Float32);
  if (call.optional(6) != nullptr) sums = call.plus(sums, builder.cast(call[6], DType::Float32));
  Value* scale = call.add(
      "Mul", {product_scale(builder, a, b), builder.scalar(call.real("alpha", 1), DType::Float32)});
  if (call.optional(7) == nullptr) return {call.add("Mul", {sums, scale})};
  return {requantize(builder, sums, scale, call[7], call[8])};
}

}  // namespace

void add_microsoft_quantized_lowerings(LoweringTable& table) {
  for (const QLinearOperator& entry : kQLinearOperators) {
    table[format("{}{}", kQLinearPrefix, entry.op)] = lower_qlinear;
  }
  table["com.microsoft::QuantizeLinear"] = lower_linear_quantization;
  table["com.microsoft::DequantizeLinear"] = lower_linear_quantization;
  table["com.microsoft::QLinearConv"] = lower_qlinear_conv_in_any_layout;
  table["com.microsoft::DynamicQuantizeMatMul"] = lower_dynamic_quantize_matmul;
  table["com.microsoft::MatMulIntegerToFloat"] = lower_matmul_integer_to_float;
  table["com.microsoft::DynamicQuantizeLSTM"] = lower_dynamic_quantize_lstm;
  table["com.microsoft::NhwcMaxPool"] = lower_channels_last_max_pool;
  table["com.microsoft::QGemm"] = lower_qgemm;
  add_microsoft_block_lowerings(table);
}

}  // namespace minirt
