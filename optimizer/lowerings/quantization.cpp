#include "optimizer/lowerings/quantization.h"

#include <utility>

#include "core/dtype.h"
#include "graph/ops/products/weights.h"
#include "graph/ops/quantization.h"
#include "optimizer/stored_weights.h"

namespace minirt {
namespace {

constexpr DType kFloat = DType::Float32;

bool is_single(const Value* value) {
  return value->type.shape && product(*value->type.shape) == 1;
}

/// values - zero as int16, for integers of up to 8 bits.
Value* centered(Builder& builder, Value* values, Value* zero) {
  if (zero == nullptr) return builder.cast(values, DType::Int16);
  return builder.add("Sub", {builder.cast(values, DType::Int16), builder.cast(zero, DType::Int16)});
}

/// The same for a second factor, which stays as it is stored if it is a constant.
Value* centered_weights(Builder& builder, const Quantized& factor, std::size_t filter_rank = 0) {
  const bool is_matrix = filter_rank == 0;
  std::optional<Weights> weights = find_stored_weights(factor.values, is_matrix);
  if (weights && factor.zero != nullptr) {
    weights->zeros = for_each_output(factor.zero, *weights).value_or(StoredArray());
    if (!weights->zeros.has_value()) weights.reset();
  }
  if (weights) return add_weights(builder, *weights, DType::Int16, is_matrix);
  return centered(builder, factor.values,
                  aligned(builder, factor.zero, is_matrix ? 0 : filter_rank - 1));
}

void check_factor(const Quantized& factor) {
  const DType dtype = factor.values->type.dtype;
  if (dtype == DType::Undefined) throw NotKnown{};
  require(is_integer(dtype) && dtype_bits(dtype) <= 8, "a quantized factor cannot be {}", dtype);
  require(factor.zero == nullptr || factor.zero->type.dtype == dtype,
          "a zero point must have its values' type");
}

Quantized triple_at(const Node& node, std::size_t first) {
  return {node.input(first), node.input(first + 1), node.input(first + 2)};
}

std::vector<Value*> lower_matmul_integer(Builder& builder, const Node& node) {
  return {integer_matmul(builder, {node.input(0), nullptr, node.input(2)},
                         {node.input(1), nullptr, node.input(3)}, DType::Int32)};
}

std::vector<Value*> lower_conv_integer(Builder& builder, const Node& node) {
  return {integer_conv(builder, node, {node.input(0), nullptr, node.input(2)},
                       {node.input(1), nullptr, node.input(3)}, DType::Int32)};
}

std::vector<Value*> lower_qlinear_matmul(Builder& builder, const Node& node) {
  const Quantized a = triple_at(node, 0);
  const Quantized b = triple_at(node, 3);
  const auto widened = [&](const Quantized& factor, std::size_t trailing) {
    Value* zero = builder.cast(aligned(builder, factor.zero, trailing), kFloat);
    return builder.add("Sub", {builder.cast(factor.values, kFloat), zero});
  };
  Value* sums = is_floating(a.values->type.dtype) || is_floating(b.values->type.dtype)
                    ? builder.add("MatMul", {widened(a, 1), widened(b, 0)})
                    : integer_matmul(builder, a, b, kFloat);
  Value* scale = aligned(builder, node.input(6), 1);
  return {requantize(builder, sums, product_scale(builder, a, b), scale, node.input(7))};
}

std::vector<Value*> lower_qlinear_conv(Builder& builder, const Node& node) {
  const Quantized x = triple_at(node, 0);
  const Quantized w = triple_at(node, 3);
  Value* sums = integer_conv(builder, node, x, w, kFloat);
  const std::size_t spatial_rank = ShapeContext(node).rank(3) - 2;
  if (Value* bias = node.input(8)) {
    sums = builder.add("Add", {sums, aligned(builder, builder.cast(bias, kFloat), spatial_rank)});
  }
  Value* factor =
      builder.add("Mul", {builder.reshape(x.scale, {}), aligned(builder, w.scale, spatial_rank)});
  return {requantize(builder, sums, factor, builder.reshape(node.input(6), {}), node.input(7))};
}

std::vector<Value*> lower_dynamic_quantize(Builder& builder, const Node& node) {
  const auto [values, scale, zero] = quantize_dynamically(builder, node.input(0));
  return {values, scale, zero};
}

}  // namespace

Quantized quantize_dynamically(Builder& builder, Value* x) {
  Value* zero = builder.scalar(0, kFloat);
  Value* top = builder.scalar(255, kFloat);
  const auto extreme = [&](const std::string& op) {
    Value* reduced = builder.add("Reduce" + op, {x}, {{"keepdims", 0}});
    return builder.add(op, {builder.reshape(reduced, {}), zero});
  };
  Value* low = extreme("Min");
  Value* step = builder.add("Div", {builder.add("Sub", {extreme("Max"), low}), top});
  Value* scale =
      builder.add("Where", {builder.add("Equal", {step, zero}), builder.scalar(1, kFloat), step});
  Value* offset = builder.add("Neg", {builder.add("Div", {low, scale})});
  Value* zero_point =
      builder.cast(builder.add("Round", {builder.add("Min", {offset, top})}), DType::UInt8);
  return {builder.add("QuantizeLinear", {x, scale, zero_point}), scale, zero_point};
}

Value* aligned(Builder& builder, Value* parameter, std::size_t trailing) {
  if (parameter == nullptr) return nullptr;
  if (!parameter->type.shape) throw NotKnown{};
  const std::size_t rank = parameter->type.shape->size();
  if (rank > 0 && is_single(parameter)) return builder.reshape(parameter, {});
  if (rank != 1 || trailing == 0) return parameter;
  Extents shape(trailing + 1, 1);
  shape[0] = -1;
  return builder.reshape(parameter, shape);
}

Value* integer_matmul(Builder& builder, const Quantized& a, const Quantized& b, DType result) {
  check_factor(a);
  check_factor(b);
  Value* values = a.values;
  Value* zero = aligned(builder, a.zero, 1);
  if (zero != nullptr && !is_single(zero))
    values = centered(builder, values, std::exchange(zero, nullptr));
  return builder.add(std::string(kIntegerMatMulOp),
                     {values, centered_weights(builder, b),
                      zero != nullptr ? zero : builder.scalar(0, values->type.dtype)},
                     {{"to", static_cast<std::int64_t>(result)}});
}

Value* integer_conv(Builder& builder, const Node& node, const Quantized& x, const Quantized& w,
                    DType result) {
  if (!w.values->type.shape) throw NotKnown{};
  const std::size_t rank = w.values->type.shape->size();
  require(rank >= 3, "the filters must have at least 3 axes, not {}", rank);
  check_factor(x);
  check_factor(w);
  Value* zero =
      x.zero != nullptr ? builder.reshape(x.zero, {}) : builder.scalar(0, x.values->type.dtype);
  Attributes attributes = node.attributes;
  attributes.set("to", static_cast<std::int64_t>(result));
  return builder.add(std::string(kIntegerConvOp),
                     {x.values, centered_weights(builder, w, rank), nullptr, zero}, attributes);
}

bool is_integer_product(const Value* value) {
  const Node* node = value->producer;
  return node != nullptr && (node->op == kIntegerMatMulOp || node->op == kIntegerConvOp);
}

Value* product_scale(Builder& builder, const Quantized& a, const Quantized& b) {
  return builder.add("Mul", {builder.cast(aligned(builder, a.scale, 1), kFloat),
                             builder.cast(aligned(builder, b.scale, 0), kFloat)});
}

Value* requantize(Builder& builder, Value* sums, Value* factor, Value* scale, Value* zero) {
  Value* ratio = builder.add("Div", {factor, builder.cast(scale, kFloat)});
  Value* one = builder.scalar(1, kFloat);
  if (zero != nullptr && !is_single(zero)) {
    one = builder.add("Expand", {one, builder.add("Shape", {zero})});
  }
  return builder.add("QuantizeLinear", {builder.add("Mul", {sums, ratio}), one, zero},
                     {{"axis", -2}});
}

void add_quantization_lowerings(LoweringTable& table) {
  table["MatMulInteger"] = lower_matmul_integer;
  table["ConvInteger"] = lower_conv_integer;
  table["QLinearMatMul"] = lower_qlinear_matmul;
  table["QLinearConv"] = lower_qlinear_conv;
  table["DynamicQuantizeLinear"] = lower_dynamic_quantize;
}

}  // namespace minirt
