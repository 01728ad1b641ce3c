// Rules that make quantized models fast: products are done in integers, and the conversions in
// between fuse with their neighbours.

#include <algorithm>
#include <cmath>

#include "core/dtype.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/products/matrix.h"
#include "graph/ops/products/weights.h"
#include "graph/ops/quantization.h"
#include "optimizer/lowerings/quantization.h"
#include "optimizer/match.h"
#include "optimizer/rewriter.h"
#include "optimizer/rule.h"

namespace minirt {
namespace {

constexpr DType kFloat = DType::Float32;

/// The one number in a node's zero point, which is 0 if it has none.
std::optional<double> constant_zero(const Node& node) {
  return node.input(2) != nullptr ? scalar_value(node.input(2)) : 0.0;
}

/// Whether a QuantizeLinear's integers go only to a DequantizeLinear with the same zero point.
bool is_dequantized_at_once(const Node& node) {
  const Value* stored = node.output();
  if (node.op != "QuantizeLinear" || stored->uses.empty() || !is_integer(stored->type.dtype) ||
      node.input(0)->type.dtype != kFloat || node.attributes.flag("precision")) {
    return false;
  }
  const Node* reader = stored->uses.front().node;
  return reader != nullptr && reader->op == "DequantizeLinear" &&
         is_read_only_by(stored, *reader) && scalar_value(node.input(1)) &&
         scalar_value(reader->input(1)) && constant_zero(node) &&
         constant_zero(node) == constant_zero(*reader);
}

bool is_finite_constant(const Value* value) {
  if (!value->is_constant() || value->type.dtype != kFloat) return false;
  return std::ranges::all_of(value->constant().data<float>(),
                             [](float number) { return std::isfinite(number); });
}

/// Whether it is an integer product with a finite scale and bias, which is never NaN.
bool is_scaled_integer_product(const Value* value) {
  const Node* addition = produced_by(value, "Add");
  if (addition != nullptr && !is_finite_constant(addition->input(1))) return false;
  const Node* scaling = produced_by(addition != nullptr ? addition->input(0) : value, "Mul");
  return scaling != nullptr && is_integer_product(scaling->input(0)) &&
         is_finite_constant(scaling->input(1));
}

Outcome skip_quantized_storage(Rewriter& rewriter, const Node& node) {
  const Node* quantize = produced_by(node.input(0), "QuantizeLinear");
  if (quantize == nullptr) return {};
  if (!is_dequantized_at_once(*quantize)) {
    return decline("the integers are read elsewhere too, or a parameter is not one constant");
  }
  const auto number = [&](double value) { return rewriter.scalar(value, kFloat); };
  const auto [low, high] = integer_range(node.input(0)->type.dtype);
  const double zero = constant_zero(node).value();
  Value* x = quantize->input(0);
  const double step = scalar_value(quantize->input(1)).value();
  if (step != 1) x = rewriter.add("Div", {x, number(step)});
  // A NaN would have been stored as the code 0.
  if (!is_scaled_integer_product(x))
    x = rewriter.add("Where", {rewriter.add("IsNaN", {x}), number(-zero), x});
  x = rewriter.add("Clip", {rewriter.add("Round", {x}), number(low - zero), number(high - zero)});
  x = rewriter.add("Mul", {x, number(scalar_value(node.input(1)).value())});
  return replace_with(rewriter.cast(x, node.output()->type.dtype));
}

/// The DequantizeLinear that gives the value, if it reads integers of up to 8 bits.
const Node* from_small_integers(const Value* value) {
  const Node* node = produced_by(value, "DequantizeLinear");
  if (node == nullptr) return nullptr;
  const DType dtype = node->input(0)->type.dtype;
  return is_integer(dtype) && dtype_bits(dtype) <= 8 ? node : nullptr;
}

Outcome multiply_as_integers(Rewriter& rewriter, const Node& node) {
  // No sum of so many products overflows an int32.
  constexpr std::int64_t kMostDepth = 33'000;
  const Node* weights = from_small_integers(node.input(1));
  if (weights == nullptr || node.attributes.has("epilogue")) return {};
  const std::optional<Weights> stored = held_weights(weights->input(0), false);
  const bool is_conv = node.op == "Conv";
  const std::size_t rank = stored ? stored->shape.size() : 0;
  if ((is_conv ? rank < 3 : rank != 2) || node.attributes.flag("transA") ||
      node.output()->type.dtype != kFloat) {
    return decline("it is not a product of float32 with constant filters or a constant matrix");
  }
  const bool is_transposed = node.attributes.flag("transB");
  const std::size_t output_axis = is_conv || is_transposed ? 0 : 1;
  const std::optional<std::size_t> axis = quantization_axis(ShapeContext(*weights));
  if (axis && (axis != output_axis || weights->attributes.flag("block_size"))) {
    return decline("the weights' scale varies within a sum");
  }
  if (element_count(stored->shape) / stored->shape[output_axis] > kMostDepth) {
    return decline("a sum is too long");
  }
  const Node* input = from_small_integers(node.input(0));
  if (input == nullptr || quantization_axis(ShapeContext(*input))) {
    return decline("its input is not quantized to 8 bits with one scale");
  }

  const Quantized x = {input->input(0), input->input(1), input->input(2)};
  Quantized w = {weights->input(0), weights->input(1), weights->input(2)};
  if (is_transposed) w.values = rewriter.transpose(w.values, {1, 0});
  Value* sums =
      is_conv ? integer_conv(rewriter, node, x, w, kFloat) : integer_matmul(rewriter, x, w, kFloat);
  Value* alpha = rewriter.scalar(node.attributes.get_or("alpha", 1.0F), kFloat);
  Value* x_scale = rewriter.cast(aligned(rewriter, x.scale, 0), kFloat);
  Value* scale = rewriter.cast(aligned(rewriter, w.scale, rank - 2), kFloat);
  scale = rewriter.add("Mul", {rewriter.add("Mul", {x_scale, scale}), alpha});
  Value* result = rewriter.add("Mul", {sums, scale});
  if (node.input(2) == nullptr) return replace_with(result);
  return replace_with(rewriter.add("Add", {result, aligned(rewriter, node.input(2), rank - 2)}));
}

/// Makes of a QuantizeLinear after multiply-as-integers what QLinearConv is: one factor per output.
Outcome fold_quantization_scale(Rewriter& rewriter, const Node& node) {
  const Node* addition = produced_by(node.input(0), "Add");
  const Node* scaling =
      produced_by(addition != nullptr ? addition->input(0) : node.input(0), "Mul");
  if (scaling == nullptr || !is_integer_product(scaling->input(0)) ||
      node.input(0)->type.dtype != kFloat || scalar_value(node.input(1)) == 1)
    return {};
  const bool is_fixed = scaling->input(1)->is_constant() &&
                        (addition == nullptr || addition->input(1)->is_constant());
  const double step = scalar_value(node.input(1)).value_or(0);
  // A step near 0 could make infinities of both parts, and a NaN of their sum.
  if (!is_fixed || !(std::abs(step) > 0x1p-40) || node.attributes.flag("precision")) {
    return decline("the scales and the bias are not plain constants");
  }
  const auto in_steps = [&](Value* value) {
    return rewriter.add("Div", {value, rewriter.scalar(step, kFloat)});
  };
  Value* x = rewriter.add("Mul", {scaling->input(0), in_steps(scaling->input(1))});
  if (addition != nullptr) x = rewriter.add("Add", {x, in_steps(addition->input(1))});
  return replace_with(rewriter.add("QuantizeLinear", {x, rewriter.scalar(1, kFloat), node.input(2)},
                                   node.attributes));
}

/// Quantizing keeps the order of numbers, so the largest code is that of the largest number.
Outcome pool_quantized(Rewriter& rewriter, const Node& node) {
  const Node* pool = produced_by(node.input(0), "MaxPool");
  const Node* source = pool != nullptr ? from_small_integers(pool->input(0)) : nullptr;
  if (source == nullptr || pool->outputs.size() > 1 || pool->output()->type.dtype != kFloat)
    return {};
  if (!is_read_only_by(pool->output(), node)) return decline("the maxima are read elsewhere too");
  const DType dtype = source->input(0)->type.dtype;
  const double step = scalar_value(node.input(1)).value_or(0);
  // Such a step gives every code back.
  const bool is_ordinary = step > 0x1p-100 && step < 0x1p100 && !node.attributes.flag("precision");
  if (!is_ordinary || dtype_bits(dtype) != 8 || dtype != node.output()->type.dtype ||
      scalar_value(source->input(1)) != step || !constant_zero(node) ||
      constant_zero(node) != constant_zero(*source)) {
    return decline("the pool's input and output are not bytes with the same constant parameters");
  }
  return replace_with(rewriter.add("MaxPool", {source->input(0)}, pool->attributes));
}

Outcome fold_cast_into_integer_product(Rewriter& rewriter, const Node& node) {
  const Node* product = node.input(0)->producer;
  if (!is_integer_product(node.input(0)) || node.output()->type.dtype != kFloat) {
    return {};
  }
  if (!is_read_only_by(node.input(0), node)) return decline("the integers are read elsewhere too");
  Attributes attributes = product->attributes;
  attributes.set("to", static_cast<std::int64_t>(kFloat));
  return replace_with(rewriter.add(product->op, product->inputs, attributes));
}

Outcome quantization_to_program(Rewriter& rewriter, const Node& node) {
  const DType result = node.output()->type.dtype;
  if (is_dequantized_at_once(node)) return decline("its integers need not be stored");
  const ShapeContext context(node);
  if (result == DType::Undefined || context.dtype(0) == DType::Undefined) return {};
  ShapeContext checked(node);
  node.definition->shape_rule(checked);
  const std::optional<std::size_t> axis = quantization_axis(context);
  if (axis && node.attributes.flag("block_size")) return decline("it works in blocks");
  if (axis && !context.shape(0)[*axis].is_constant())
    return decline("the axis has no fixed length");
  const auto [program, bounds] = quantization_program(context, result);
  if (program.result_type() != result) return decline("a program cannot give narrow floats");
  std::vector<Value*> inputs = {node.input(0)};
  for (Value* parameter : {node.input(1), node.input(2)}) {
    if (parameter == nullptr) continue;
    Extents shape(axis ? context.rank(0) - *axis : 0, 1);
    if (axis) shape[0] = context.shape(0)[*axis].value();
    inputs.push_back(parameter->is_constant()
                         ? rewriter.constant(parameter->constant().cast(kFloat).reshaped(shape))
                         : rewriter.reshape(rewriter.cast(parameter, kFloat), shape));
  }
  for (const Tensor& bound : bounds) inputs.push_back(rewriter.constant(bound));
  return replace_with(rewriter.add(std::string(kMapOp), inputs, {{"program", program}}));
}

}  // namespace

void add_quantization_rules(std::vector<Rule>& rules) {
  rules.push_back({"skip-quantized-storage",
                   "Rounds and clips in floats, where a value is quantized and dequantized again",
                   Phase::Specializing,
                   {"DequantizeLinear"},
                   skip_quantized_storage});
  rules.push_back({"multiply-as-integers",
                   "Does a matrix product or a convolution of dequantized values in integers",
                   Phase::Private,
                   {"MatMul", kFusedMatMulOp, "Conv"},
                   multiply_as_integers});
  rules.push_back(
      {"fold-quantization-scale",
       "Divides an integer product's scale and bias, and not its results, by their step",
       Phase::Private,
       {"QuantizeLinear"},
       fold_quantization_scale});
  rules.push_back({"pool-quantized",
                   "Takes the maxima of bytes, where they are dequantized and quantized again",
                   Phase::Private,
                   {"QuantizeLinear"},
                   pool_quantized});
  rules.push_back({"fold-cast-into-integer-product",
                   "Has an integer product give floats, so that it can take an epilogue",
                   Phase::Private,
                   {"Cast"},
                   fold_cast_into_integer_product});
  rules.push_back({"quantization-to-program",
                   "Makes an elementwise program, which can fuse, of a (de)quantization",
                   Phase::Specializing,
                   {"QuantizeLinear", "DequantizeLinear"},
                   quantization_to_program});
}

}  // namespace minirt
