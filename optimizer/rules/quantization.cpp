// Rules that make quantized models fast: products are done in integers, weights are prepared at
// load, and the conversions in between fuse with their neighbours.

#include <algorithm>
#include <array>
#include <cmath>

#include "core/dtype.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/matrix.h"
#include "graph/ops/quantization.h"
#include "optimizer/lowerings/quantization.h"
#include "optimizer/match.h"
#include "optimizer/rewriter.h"
#include "optimizer/rule.h"

namespace minirt {
namespace {

constexpr DType kFloat = DType::Float32;

Outcome skip_quantized_storage(Rewriter& rewriter, const Node& node) {
  if (rewriter.is_portable() || produced_by(node.input(0), "QuantizeLinear") == nullptr) return {};
  if (quantization_axis(ShapeContext(node))) return decline("its scale varies along an axis");
  Value* steps = try_steps_before_storage(rewriter, node.input(0), node.input(2));
  if (steps == nullptr) return decline("the QuantizeLinear has other types or another zero point");
  Value* scale = rewriter.cast(aligned(rewriter, node.input(1), 0), kFloat);
  return replace_with(
      rewriter.cast(rewriter.add("Mul", {steps, scale}), node.output()->type.dtype));
}

/// The DequantizeLinear that gives the value, if it reads integers of up to 8 bits.
const Node* from_small_integers(const Value* value) {
  const Node* node = produced_by(value, "DequantizeLinear");
  if (node == nullptr) return nullptr;
  const DType dtype = node->input(0)->type.dtype;
  return is_integer(dtype) && dtype_bits(dtype) <= 8 ? node : nullptr;
}

bool is_small_bound(const Value* bound) {
  const std::optional<double> number = bound != nullptr ? scalar_value(bound) : std::nullopt;
  return number && std::abs(*number) <= 255 && *number == std::round(*number);
}

/// The value as whole numbers from -255 to 255, and one scale.
std::optional<std::pair<Value*, Value*>> as_scaled_integers(Builder& builder, const Value* value) {
  if (const Node* node = from_small_integers(value)) {
    if (quantization_axis(ShapeContext(*node))) return {};
    return std::pair(centered(builder, node->input(0), aligned(builder, node->input(2), 0)),
                     builder.cast(aligned(builder, node->input(1), 0), kFloat));
  }
  // What skip-quantized-storage leaves. A NaN has no integer, so a model's own Round is not taken.
  const Node* scaling = produced_by(value, "Mul");
  if (scaling == nullptr || scaling->input(1)->type.shape != Dims{}) return {};
  const Node* clip = produced_by(scaling->input(0), "Clip");
  const Node* round = clip != nullptr ? produced_by(clip->input(0), "Round") : nullptr;
  if (round == nullptr || round->opset != 0) return {};
  if (!is_small_bound(clip->input(1)) || !is_small_bound(clip->input(2))) return {};
  return std::pair(scaling->input(0), scaling->input(1));
}

Outcome multiply_as_integers(Rewriter& rewriter, const Node& node) {
  // No sum of so many products overflows an int32.
  constexpr std::int64_t kMostDepth = 33'000;
  const Node* weights = from_small_integers(node.input(1));
  if (rewriter.is_portable() || weights == nullptr || node.attributes.has("epilogue")) return {};
  const Tensor& stored = weights->input(0)->constant();
  const bool is_conv = node.op == "Conv";
  const std::size_t rank = stored.shape().size();
  if (!stored.has_value() || (is_conv ? rank < 3 : rank != 2) || node.attributes.flag("transA") ||
      node.output()->type.dtype != kFloat) {
    return decline("it is not a product of float32 with constant filters or a constant matrix");
  }
  const bool is_transposed = node.attributes.flag("transB");
  const std::size_t output_axis = is_conv || is_transposed ? 0 : 1;
  const std::optional<std::size_t> axis = quantization_axis(ShapeContext(*weights));
  if (axis && (axis != output_axis || weights->attributes.flag("block_size"))) {
    return decline("the weights' scale varies within a sum");
  }
  if (stored.size() > kMostDepth * stored.shape()[output_axis]) return decline("a sum is too long");
  const auto input = as_scaled_integers(rewriter, node.input(0));
  if (!input) return decline("its input is not quantized to 8 bits with one scale");

  Value* factor = centered(rewriter, weights->input(0),
                           aligned(rewriter, weights->input(2), rank - 1 - output_axis));
  if (is_transposed) factor = rewriter.transpose(factor, {1, 0});
  Attributes attributes = is_conv ? node.attributes : Attributes{};
  attributes.set("to", static_cast<std::int64_t>(kFloat));
  Value* sums = rewriter.add(std::string(is_conv ? kIntegerConvOp : kIntegerMatMulOp),
                             {input->first, factor}, attributes);
  Value* alpha = rewriter.scalar(node.attributes.get_or("alpha", 1.0F), kFloat);
  Value* scale = rewriter.cast(aligned(rewriter, weights->input(1), rank - 2), kFloat);
  scale = rewriter.add("Mul", {rewriter.add("Mul", {input->second, scale}), alpha});
  Value* result = rewriter.add("Mul", {sums, scale});
  if (node.input(2) == nullptr) return replace_with(result);
  return replace_with(rewriter.add("Add", {result, aligned(rewriter, node.input(2), rank - 2)}));
}

Outcome fold_cast_into_integer_product(Rewriter& rewriter, const Node& node) {
  const Node* product = node.input(0)->producer;
  if (product == nullptr || (product->op != kIntegerMatMulOp && product->op != kIntegerConvOp) ||
      node.output()->type.dtype != kFloat) {
    return {};
  }
  if (!is_read_only_by(node.input(0), node)) return decline("the integers are read elsewhere too");
  Attributes attributes = product->attributes;
  attributes.set("to", static_cast<std::int64_t>(kFloat));
  return replace_with(rewriter.add(product->op, product->inputs, attributes));
}

/// The operators that stored weights pass through on their way to a product.
constexpr auto kWeightOps =
    std::to_array<std::string_view>({"DequantizeLinear", "Cast", "Sub", "Mul", "Gather", "Expand",
                                     "Reshape", "Slice", "Transpose"});
constexpr auto kProductOps = std::to_array<std::string_view>(
    {"MatMul", "Conv", kFusedMatMulOp, kIntegerMatMulOp, kIntegerConvOp});

/// `budget` bounds the uses that are looked at.
bool becomes_weights(const Value* value, int& budget) {
  for (const Use& use : value->uses) {
    if (--budget < 0) return false;
    const std::string& op = use.node->op;
    if (use.input == 1 && std::ranges::count(kProductOps, op) > 0) return true;
    if (std::ranges::count(kWeightOps, op) == 0) continue;
    // A table that an input picks rows from is best left small.
    if (op == "Gather" && use.input == 0 && !use.node->input(1)->is_constant()) continue;
    if (becomes_weights(use.node->output(), budget)) return true;
  }
  return false;
}

Outcome precompute_weights(Rewriter& rewriter, const Node& node) {
  const auto is_fixed = [](const Value* input) { return input == nullptr || input->is_constant(); };
  if (!std::ranges::all_of(node.inputs, is_fixed) || !rewriter.backend().can_run(node)) return {};
  if (int budget = 64; node.op != "DequantizeLinear" && !becomes_weights(node.output(), budget)) {
    return decline("no product takes it as weights");
  }
  try {
    return replace_with(rewriter.constant(rewriter.backend().evaluate(node).at(0)));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::RunFailed && error.kind() != ErrorKind::Unsupported) throw;
    return decline("it fails on its inputs, which is an error only if it runs");
  }
}

Outcome quantization_to_program(Rewriter& rewriter, const Node& node) {
  const DType result = node.output()->type.dtype;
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
                   Stage::Portable,
                   {"DequantizeLinear"},
                   skip_quantized_storage});
  rules.push_back({"multiply-as-integers",
                   "Does a matrix product or a convolution of dequantized values in integers",
                   Stage::Portable,
                   {"MatMul", kFusedMatMulOp, "Conv"},
                   multiply_as_integers});
  rules.push_back({"fold-cast-into-integer-product",
                   "Has an integer product give floats, so that it can take an epilogue",
                   Stage::Portable,
                   {"Cast"},
                   fold_cast_into_integer_product});
  rules.push_back({"precompute-weights",
                   "Dequantizes or widens constant weights at load, whatever their size",
                   Stage::Specializing,
                   {kWeightOps.begin(), kWeightOps.end()},
                   precompute_weights});
  rules.push_back({"quantization-to-program",
                   "Makes an elementwise program, which can fuse, of a (de)quantization",
                   Stage::Specializing,
                   {"QuantizeLinear", "DequantizeLinear"},
                   quantization_to_program});
}

}  // namespace minirt
