// ONNX Runtime's fused activations, normalizations and products.

#include "optimizer/lowerings/microsoft/microsoft.h"

#include <algorithm>

#include "graph/shape_context.h"

namespace minirt {
namespace {

using Values = std::vector<Value*>;

Values lower_gelu(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 1, 1);
  return {call.add("Gelu", {call[0]})};
}

Values lower_bias_gelu(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 2, 1);
  return {call.add("Gelu", {call.plus(call[0], call[1])})};
}

Values lower_fast_gelu(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 2, 1);
  return {call.add("Gelu", {call.plus(call[0], call.optional(1))}, {{"approximate", "tanh"}})};
}

Values lower_quick_gelu(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 1, 1, "alpha");
  return {call.add("Swish", {call[0]}, {{"alpha", call.real("alpha", 1.702F)}})};
}

Values lower_simplified_normalization(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 2, 1, "axis epsilon stash_type");
  return {call.add("RMSNormalization", {call[0], call[1]}, node.attributes)};
}

/// The statistics, which lie between the result and the sum, are not computed on a CPU.
Values lower_skip_normalization(Builder& builder, const Node& node) {
  const bool is_simplified = node.op.ends_with("SimplifiedLayerNormalization");
  const std::size_t bias = is_simplified ? 3 : 4;
  const ContribCall call(builder, node, bias + 1, 4, "epsilon");
  if (call.is_read(1) || call.is_read(2)) {
    fail(ErrorKind::Unsupported, "its statistics, which only training needs, are not supported");
  }
  // The bias comes first, so that it follows the product that it belongs to.
  Value* sum = call.plus(call.plus(call[0], call.optional(bias)), call[1]);
  Values inputs = {sum, call[2]};
  if (!is_simplified && call.optional(3) != nullptr) inputs.push_back(call[3]);
  return {call.add(is_simplified ? "RMSNormalization" : "LayerNormalization", inputs,
                   {{"epsilon", call.real("epsilon", 1e-12F)}}),
          nullptr, nullptr, sum};
}

/// `read(input, indices)` gives those rows of a table, or with no indices all of it, as floats.
template <typename Read>
Values embed_and_normalize(const ContribCall& call, Value* positions, Read read) {
  Builder& builder = call.builder();
  if (positions == nullptr) positions = builder.positions(call[0], 1);
  Value* sum = call.plus(read(2, call[0]), read(3, positions));
  if (call.optional(1) != nullptr || call.optional(4) != nullptr)
    sum = call.plus(sum, read(4, call[1]));
  Value* lengths = nullptr;
  if (Value* mask = call.optional(7)) {
    Value* ones = builder.cast(call.add("Equal", {mask, call.number(1, mask)}), DType::Int32);
    lengths = call.add("ReduceSum", {ones, builder.integers({1})}, {{"keepdims", 0}});
  } else {
    lengths = call.add("Expand", {builder.scalar(0, DType::Int32), call.extent(call[0], 0)});
  }
  return {call.add("LayerNormalization", {sum, read(5, nullptr), read(6, nullptr)},
                   {{"epsilon", call.real("epsilon", 1e-12F)}}),
          lengths, sum};
}

Value* rows_of(const ContribCall& call, std::size_t input, Value* indices) {
  return indices != nullptr ? call.add("Gather", {call[input], indices}) : call[input];
}

Values lower_embed_normalization(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 9, 3, "epsilon mask_index_type");
  return embed_and_normalize(call, call.optional(8), [&](std::size_t input, Value* indices) {
    return rows_of(call, input, indices);
  });
}

/// The five tables' scales follow the mask, and their zero points follow those.
Values lower_quantized_embedding(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 18, 2, "epsilon mask_index_type");
  return embed_and_normalize(call, nullptr, [&](std::size_t input, Value* indices) {
    return call.add("DequantizeLinear",
                    {rows_of(call, input, indices), call[input + 6], call[input + 11]});
  });
}

Values lower_fused_matmul(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 2, 1, "alpha transA transB transBatchA transBatchB");
  const auto factor = [&](std::size_t index, const std::string& letter) {
    const bool moves_batch = node.attributes.flag("transBatch" + letter);
    const bool swaps = node.attributes.flag("trans" + letter);
    if ((!moves_batch && !swaps) || known_rank(call[index]) < 2) return call[index];
    Extents order = identity_permutation(known_rank(call[index]));
    if (moves_batch) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (swaps) std::iter_swap(order.rbegin(), order.rbegin() + 1);
    return builder.transpose(call[index], order);
  };
  Value* product = call.add("MatMul", {factor(0, "A"), factor(1, "B")});
  return {call.add("Mul", {product, call.number(call.real("alpha", 1), call[0])})};
}

/// `parameters` stand for as many of the activation's attributes, or for the bounds of a Clip.
Value* activate(const ContribCall& call, Value* x, const std::vector<float>& parameters) {
  static const std::map<std::string, std::vector<std::string_view>> names_by_op = {
      {"Clip", {"min", "max"}},
      {"Elu", {"alpha"}},
      {"HardSigmoid", {"alpha", "beta"}},
      {"HardSwish", {}},
      {"LeakyRelu", {"alpha"}},
      {"ParametricSoftplus", {"alpha", "beta"}},
      {"Relu", {}},
      {"ScaledTanh", {"alpha", "beta"}},
      {"Selu", {"alpha", "gamma"}},
      {"Sigmoid", {}},
      {"Softplus", {}},
      {"Softsign", {}},
      {"Tanh", {}},
      {"ThresholdedRelu", {"alpha"}}};
  const std::string op = call.node().attributes.get_or<std::string>("activation", "");
  if (op.empty()) return x;
  const auto found = names_by_op.find(op);
  if (found == names_by_op.end()) {
    fail(ErrorKind::Unsupported, "the activation '{}' is not supported", op);
  }
  Attributes attributes;
  for (std::size_t index = 0; const std::string_view name : found->second) {
    const AttributeValue* named = call.node().attributes.find(format("activation_{}", name));
    if (named != nullptr) attributes.set(name, *named);
    if (index < parameters.size()) attributes.set(name, parameters[index++]);
  }
  if (op != "Clip") return call.add(op, {x}, attributes);
  return call.add(op, {x, call.number(attributes.real("min"), call[0]),
                       call.number(attributes.real("max"), call[0])});
}

Values lower_fused_gemm(Builder& builder, const Node& node) {
  const ContribCall call(
      builder, node, 3, 1,
      "alpha beta transA transB activation activation_alpha activation_beta activation_gamma");
  const Attributes attributes = call.attributes_but(
      {"activation", "activation_alpha", "activation_beta", "activation_gamma"});
  return {activate(call, call.add("Gemm", {call[0], call[1], call.optional(2)}, attributes), {})};
}

Values lower_fused_conv(Builder& builder, const Node& node) {
  const ContribCall call(
      builder, node, 4, 1,
      "auto_pad dilations group kernel_shape pads strides activation activation_params");
  Value* y = call.add("Conv", {call[0], call[1], call.optional(2)},
                      call.attributes_but({"activation", "activation_params"}));
  return {activate(call, call.plus(y, call.optional(3)),
                   node.attributes.get_or("activation_params", std::vector<float>{}))};
}

}  // namespace

ContribCall::ContribCall(Builder& builder, const Node& node, std::size_t inputs,
                         std::size_t outputs, std::string_view attributes)
    : builder_(&builder), node_(&node) {
  for (std::size_t index = inputs; index < node.inputs.size(); ++index) {
    if (node.input(index) != nullptr)
      fail(ErrorKind::Unsupported, "input {} is not supported", index);
  }
  for (std::size_t index = outputs; index < node.outputs.size(); ++index) {
    if (is_read(index)) fail(ErrorKind::Unsupported, "output {} is not supported", index);
  }
  const std::string known = format(" {} ", attributes);
  for (const Attribute& attribute : node.attributes) {
    if (known.find(format(" {} ", attribute.name)) != std::string::npos) continue;
    fail(ErrorKind::Unsupported, "the attribute '{}' is not supported", attribute.name);
  }
}

Value* ContribCall::operator[](std::size_t index) const {
  Value* value = optional(index);
  require(value != nullptr, "input {} is missing", index);
  require(value->type.is_tensor(), "input {} must be a tensor", index);
  if (value->type.dtype == DType::Undefined) throw NotKnown{};
  return value;
}

bool ContribCall::is_read(std::size_t output) const {
  return output < node_->outputs.size() && !node_->outputs[output]->uses.empty();
}

std::int64_t ContribCall::count(std::string_view name) const {
  const std::int64_t value = node_->attributes.integer(name);
  require(value > 0 && std::in_range<std::int32_t>(value), "'{}' cannot be {}", name, value);
  return value;
}

void ContribCall::require_default(std::string_view name, const AttributeValue& value) const {
  const AttributeValue* own = node_->attributes.find(name);
  if (own == nullptr || attribute_key(*own) == attribute_key(value)) return;
  fail(ErrorKind::Unsupported, "the attribute '{}' is supported only as {}", name,
       attribute_text(value));
}

Attributes ContribCall::attributes_but(std::initializer_list<std::string_view> names) const {
  Attributes attributes = node_->attributes;
  for (const std::string_view name : names) attributes.erase(name);
  return attributes;
}

Value* ContribCall::plus(Value* left, Value* right) const {
  if (left == nullptr || right == nullptr) return left != nullptr ? left : right;
  return add("Add", {left, right});
}

Value* ContribCall::number(double value, const Value* like) const {
  if (like->type.dtype == DType::Undefined) throw NotKnown{};
  return builder_->scalar(value, like->type.dtype);
}

Value* ContribCall::slice(Value* value, std::int64_t axis, std::int64_t start,
                          std::int64_t end) const {
  return add("Slice", {value, builder_->integers({start}), builder_->integers({end}),
                       builder_->integers({axis})});
}

std::int64_t known_rank(const Value* value) {
  if (!value->type.shape) throw NotKnown{};
  return std::ssize(*value->type.shape);
}

void add_microsoft_lowerings(LoweringTable& table) {
  table["com.microsoft::Gelu"] = lower_gelu;
  table["com.microsoft::BiasGelu"] = lower_bias_gelu;
  table["com.microsoft::FastGelu"] = lower_fast_gelu;
  table["com.microsoft::QuickGelu"] = lower_quick_gelu;
  table["SimplifiedLayerNormalization"] = lower_simplified_normalization;
  table["com.microsoft::SimplifiedLayerNormalization"] = lower_simplified_normalization;
  table["com.microsoft::SkipLayerNormalization"] = lower_skip_normalization;
  table["com.microsoft::SkipSimplifiedLayerNormalization"] = lower_skip_normalization;
  table["com.microsoft::EmbedLayerNormalization"] = lower_embed_normalization;
  table["com.microsoft::FusedMatMul"] = lower_fused_matmul;
  table["com.microsoft::FusedGemm"] = lower_fused_gemm;
  table["com.microsoft::FusedConv"] = lower_fused_conv;
  table["com.microsoft::QEmbedLayerNormalization"] = lower_quantized_embedding;
  table["com.microsoft::TransposeMatMul"] = lower_fused_matmul;
  add_hybrid_decoder_lowerings(table);
  add_retired_lowerings(table);
  add_microsoft_attention_lowerings(table);
  add_microsoft_decoder_lowerings(table);
  add_microsoft_expert_lowerings(table);
  add_microsoft_quantized_lowerings(table);
}

}  // namespace minirt
