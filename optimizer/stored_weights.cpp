#include "optimizer/stored_weights.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "core/dtype.h"
#include "graph/ops/layout.h"
#include "graph/ops/products/weights.h"
#include "graph/ops/quantization.h"
#include "optimizer/match.h"

namespace minirt {
namespace {

/// A constant's elements in row-major order, with no strides yet.
std::optional<StoredArray> stored_elements_of(const Value* value) {
  if (value->is_constant()) {
    const bool fits_float = converts_exactly(value->type.dtype, DType::Float32);
    return fits_float ? std::optional(StoredArray{value->constant(), value->type.dtype})
                      : std::nullopt;
  }
  // Only the importer's have a type that is narrower than a byte, and those are dense.
  const std::optional<Weights> packed = held_weights(value, false);
  if (!packed || dtype_bits(value->type.dtype) >= 8) return {};
  return StoredArray{packed->codes.memory, packed->codes.type};
}

/// Gives the weights the parameters of a DequantizeLinear.
bool add_quantization(Weights& weights, const Node& node, bool is_transposed) {
  ShapeContext context(node);
  node.definition->shape_rule(context);
  const std::optional<std::size_t> axis = quantization_axis(context);
  const std::int64_t block = axis ? node.attributes.integer("block_size") : 0;
  const std::size_t output_axis = is_transposed ? 1 : 0;
  std::pair<std::int64_t, std::int64_t> strides = {axis ? 1 : 0, 0};
  if (block > 0) {
    if (weights.shape.size() != 2 || axis == output_axis) return false;
    weights.block = std::min(block, weights.inputs());
    strides = {weights.blocks(), 1};
    if (is_transposed) strides = {1, weights.outputs()};
  } else if (axis && axis != output_axis) {
    return false;
  }
  for (const auto& [input, array] : {std::pair(1, &weights.scales), std::pair(2, &weights.zeros)}) {
    if (node.input(input) == nullptr) continue;
    std::optional<StoredArray> elements = stored_elements_of(node.input(input));
    if (!elements) return false;
    std::tie(elements->output_stride, elements->input_stride) = strides;
    *array = *std::move(elements);
  }
  return true;
}

/// For the second input of a Sub or a Mul.
std::optional<StoredArray> broadcast_by_output(const Node& node, const Weights& weights,
                                               bool is_transposed) {
  const Tensor& operand = node.input(1)->constant();
  const auto rank = std::ssize(weights.shape);
  if (!operand.has_value() || std::ssize(operand.shape()) > rank) return {};
  const std::int64_t axis = std::ssize(operand.shape()) - (is_transposed ? 1 : rank);
  const bool is_by_output = axis >= 0 && operand.shape()[axis] == weights.outputs();
  if (operand.size() != 1 && !(is_by_output && operand.size() == weights.outputs())) return {};
  std::optional<StoredArray> array = stored_elements_of(node.input(1));
  if (array) array->output_stride = operand.size() == 1 ? 0 : 1;
  return array;
}

std::optional<Weights> follow_spelling(const Value* value, bool is_transposed, int depth) {
  constexpr int kMostDepth = 8;
  const Node* node = value->producer;
  if (node == nullptr || node->op == kWeightsOp) return held_weights(value, is_transposed);
  if (depth == kMostDepth) return {};
  const auto source = [&](bool transposed) {
    return follow_spelling(node->input(0), transposed, depth + 1);
  };
  if (node->op == "Transpose") {
    const bool is_matrix = value->type.shape && value->type.shape->size() == 2;
    if (!is_matrix) return {};
    return source(is_transposed != (transpose_permutation(*node, 2)[0] == 1));
  }
  if (node->op == "Cast") {
    const DType from = node->input(0)->type.dtype;
    if (from == DType::Undefined || !converts_exactly(from, value->type.dtype)) return {};
    return source(is_transposed);
  }
  const bool dequantizes = node->op == "DequantizeLinear";
  if (!dequantizes && node->op != "Sub" && node->op != "Mul") return {};
  std::optional<Weights> weights = source(is_transposed);
  if (!weights || weights->format->bits() > 8 || weights->scales.has_value()) return {};
  if (node->op != "Mul" && weights->zeros.has_value()) return {};
  if (dequantizes) return add_quantization(*weights, *node, is_transposed) ? weights : std::nullopt;
  // In any other type, the model's arithmetic may round or wrap around.
  if (value->type.dtype != DType::Float32) return {};
  const std::optional<StoredArray> operand = broadcast_by_output(*node, *weights, is_transposed);
  if (!operand) return {};
  (node->op == "Mul" ? weights->scales : weights->zeros) = *operand;
  return weights;
}

/// `budget` bounds the uses that are looked at.
bool leads_to_product(const Value* value, int& budget) {
  static constexpr auto kOnTheWay =
      std::to_array<std::string_view>({"DequantizeLinear", "Cast", "Sub", "Mul", "Gather", "Expand",
                                       "Reshape", "Slice", "Transpose"});
  for (const Use& use : value->uses) {
    if (--budget < 0) return false;
    const std::string& op = use.node->op;
    if (use.input == 1 && (op.ends_with("MatMul") || op.ends_with("Conv") || op == "Gemm")) {
      return true;
    }
    if (std::ranges::count(kOnTheWay, op) == 0) continue;
    // A table that an input picks rows from is best left small.
    if (op == "Gather" && use.input == 0 && !use.node->input(1)->is_constant()) continue;
    if (leads_to_product(use.node->output(), budget)) return true;
  }
  return false;
}

}  // namespace

std::optional<Weights> find_stored_weights(const Value* value, bool is_transposed) {
  return follow_spelling(value, is_transposed, 0);
}

std::optional<StoredArray> for_each_output(const Value* parameter, const Weights& weights) {
  const Tensor& tensor = parameter->constant();
  if (tensor.size() != 1 && tensor.shape() != Shape{weights.outputs()}) return {};
  return StoredArray{tensor, tensor.dtype(), tensor.size() == 1 ? 0 : 1};
}

bool becomes_weights(const Value* value) {
  int budget = 64;
  return leads_to_product(value, budget);
}

bool decodes_weights(const Node& node) {
  // Smaller weights are not worth decoding on each run, and a smaller copy does not show in the
  // peak.
  constexpr std::int64_t kLeastDecoded = 1 << 12;
  constexpr std::int64_t kLeastTransposed = 1 << 20;
  if (node.op == kWeightsOp) return true;
  const bool is_cast = node.op == "Cast";
  if (!is_cast && node.op != "Transpose" && node.op != "DequantizeLinear") return false;
  const Tensor& stored = node.input(0)->constant();
  if (node.op == "DequantizeLinear") return stored.shape().size() > 1;
  return stored.size() >= (is_cast ? kLeastDecoded : kLeastTransposed) &&
         find_stored_weights(node.output(), false) && becomes_weights(node.output());
}

}  // namespace minirt
