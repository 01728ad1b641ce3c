#include "optimizer/lowerings/quantization.h"

#include "core/dtype.h"
#include "graph/ops/quantization.h"
#include "optimizer/match.h"

namespace minirt {
namespace {

constexpr DType kFloat = DType::Float32;

bool is_single(const Value* value) {
  return value->type.shape && product(*value->type.shape) == 1;
}

Value* integer_conv(Builder& builder, const Node& node, const Quantized& x, const Quantized& w,
                    DType result) {
  if (!w.values->type.shape) throw NotKnown{};
  const std::size_t rank = w.values->type.shape->size();
  require(rank >= 3, "the filters must have at least 3 axes, not {}", rank);
  Value* x_zero = x.zero == nullptr || is_single(x.zero) ? aligned(builder, x.zero, 0)
                                                         : builder.reshape(x.zero, {});
  Attributes attributes = node.attributes;
  attributes.set("to", static_cast<std::int64_t>(result));
  return builder.add(std::string(kIntegerConvOp),
                     {centered(builder, x.values, x_zero),
                      centered(builder, w.values, aligned(builder, w.zero, rank - 1))},
                     attributes);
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

bool is_same_zero(const Value* left, const Value* right) {
  const auto number = [](const Value* zero) { return zero != nullptr ? scalar_value(zero) : 0.0; };
  return left == right || (number(left) && number(left) == number(right));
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

Value* try_steps_before_storage(Builder& builder, const Value* values, const Value* zero) {
  const Node* node = produced_by(values, "QuantizeLinear");
  if (node == nullptr || !is_integer(values->type.dtype) || node->attributes.flag("precision") ||
      node->input(0)->type.dtype != kFloat || !is_single(node->input(1)) ||
      !is_same_zero(node->input(2), zero)) {
    return nullptr;
  }
  const auto bound = [&](double stored) {
    if (node->input(2) == nullptr) return builder.scalar(stored, kFloat);
    Value* own_zero = builder.cast(builder.reshape(node->input(2), {}), kFloat);
    return builder.add("Sub", {builder.scalar(stored, kFloat), own_zero});
  };
  const auto [low, high] = integer_range(values->type.dtype);
  Value* scale = builder.cast(aligned(builder, node->input(1), 0), kFloat);
  Value* steps = builder.add("Round", {builder.add("Div", {node->input(0), scale})});
  return builder.add("Clip", {steps, bound(low), bound(high)});
}

Value* centered(Builder& builder, Value* values, Value* zero) {
  const DType dtype = values->type.dtype;
  if (dtype == DType::Undefined) throw NotKnown{};
  require(is_integer(dtype) && dtype_bits(dtype) <= 8, "a quantized factor cannot be {}", dtype);
  require(zero == nullptr || zero->type.dtype == dtype, "a zero point must have its values' type");
  if (Value* steps = try_steps_before_storage(builder, values, zero)) {
    // With a constant scale they may come from the epilogue of a product, which gives only floats.
    return values->producer->input(1)->is_constant() ? steps : builder.cast(steps, DType::Int16);
  }
  if (zero == nullptr) return builder.cast(values, DType::Int16);
  return builder.add("Sub", {builder.cast(values, DType::Int16), builder.cast(zero, DType::Int16)});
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
  return builder.add(std::string(kIntegerMatMulOp),
                     {centered(builder, a.values, aligned(builder, a.zero, 1)),
                      centered(builder, b.values, aligned(builder, b.zero, 0))},
                     {{"to", static_cast<std::int64_t>(result)}});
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
