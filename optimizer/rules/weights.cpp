// Rules that decide how constant weights are held: in the format that the file has them in, once
// for all who read them, and as floats only where no kernel reads that format.

#include "graph/ops/products/weights.h"

#include "core/dtype.h"
#include "graph/ops/products/matrix.h"
#include "optimizer/match.h"
#include "optimizer/rewriter.h"
#include "optimizer/stored_weights.h"

namespace minirt {
namespace {

bool is_float_weight(const Value* value) {
  return is_floating(value->type.dtype) && compute_type(value->type.dtype) == DType::Float32;
}

/// For a Gather or an embedding that picks rows of a table of floats as it runs.
std::optional<Weights> embedding_table(const Node& node) {
  const bool picks_rows = node.op == kEmbeddingOp || node.attributes.integer("axis") == 0 ||
                          node.attributes.integer("axis") == -2;
  if (!picks_rows || !is_float_weight(node.input(0)) || node.input(1)->is_constant()) return {};
  const std::optional<Weights> table = find_stored_weights(node.input(0), false);
  return table && table->shape.size() == 2 ? table : std::nullopt;
}

Outcome embed(Rewriter& rewriter, const Node& node, const Weights& table, Attributes attributes) {
  Value* weights = add_weights(rewriter, table, node.input(0)->type.dtype);
  return replace_with(
      rewriter.add(std::string(kEmbeddingOp), {weights, node.input(1)}, std::move(attributes)),
      std::string(table.format->name));
}

Outcome keep_weight_format(Rewriter& rewriter, const Node& node) {
  if (node.op == "Gather") {
    if (node.input(0)->producer == nullptr) return {};
    const std::optional<Weights> table = embedding_table(node);
    return table ? embed(rewriter, node, *table, {}) : Outcome();
  }
  const std::optional<WeightInput> input = weight_input(node);
  const Value* value = node.input(1);
  if (!input || value->producer == nullptr || !is_float_weight(value)) return {};
  if (value->producer->op == kWeightsOp) return {};
  const std::optional<Weights> weights = find_stored_weights(value, input->is_transposed);
  if (!weights) {
    return decline("its weights are not constants with a scale for each output, or in blocks");
  }
  std::vector<Value*> inputs = node.inputs;
  inputs[1] = add_weights(rewriter, *weights, value->type.dtype, input->is_transposed);
  return replace_with(rewriter.add(node.op, std::move(inputs), node.attributes),
                      std::string(weights->format->name));
}

/// A language model's table of embeddings is often the weights of its output layer too, and may be
/// a third of the model.
Outcome tie_weights(Rewriter& rewriter, const Node& node) {
  constexpr std::size_t kLeastBytes = 1 << 20;  // Below that, the search is not worth its time.
  const std::optional<Weights> table = embedding_table(node);
  if (!table || table->byte_size() < kLeastBytes || node.attributes.flag("tied")) return {};
  for (const Node& product : rewriter.graph().all_nodes()) {
    if (product.is_removed || (product.op != "MatMul" && product.op != kFusedMatMulOp)) continue;
    const std::optional<Weights> weights = weights_read_by(product);
    if (weights && are_equal(*table, *weights)) {
      return embed(rewriter, node, *weights, {{"tied", 1}});
    }
  }
  return decline("no product has the same weights");
}

Outcome precompute_weights(Rewriter& rewriter, const Node& node) {
  if (!are_constant(node) || !rewriter.backend().can_run(node)) return {};
  if (node.op == kWeightsOp) {
    // Those of a narrow type are a file's own constants, which no product has come to take.
    if (dtype_bits(node.output()->type.dtype) >= 8) return {};
  } else if (node.op != "DequantizeLinear" && !becomes_weights(node.output())) {
    return decline("no product takes it as weights");
  }
  try {
    return replace_with(rewriter.constant(rewriter.backend().evaluate(node).at(0)));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::RunFailed && error.kind() != ErrorKind::Unsupported) throw;
    return decline("it fails on its inputs, which is an error only if it runs");
  }
}

}  // namespace

void add_weight_rules(std::vector<Rule>& rules) {
  rules.push_back({"keep-weight-format",
                   "Has a product or a Gather read narrow weights as the file stores them",
                   Phase::Formats,
                   {"MatMul", kFusedMatMulOp, "Conv", "Gather"},
                   keep_weight_format});
  rules.push_back({"tie-weights",
                   "Has a Gather read its table from a product that has the same weights",
                   Phase::Specializing,
                   {"Gather", kEmbeddingOp},
                   tie_weights});
  rules.push_back({"precompute-weights",
                   "Computes at load, whatever their size, weights in a form that no kernel reads",
                   Phase::Specializing,
                   {kWeightsOp, "DequantizeLinear", "Cast", "Sub", "Mul", "Gather", "Expand",
                    "Reshape", "Slice", "Transpose"},
                   precompute_weights});
}

}  // namespace minirt
