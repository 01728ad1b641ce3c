// Products and normalizations of float16 are computed in float32. Rounding each result, only for
// the next operator to widen it again, would cost both accuracy and the epilogue.

#include <algorithm>

#include "graph/ops/elementwise.h"
#include "graph/ops/products/matrix.h"
#include "optimizer/match.h"
#include "optimizer/rewriter.h"
#include "optimizer/rule.h"

namespace minirt {
namespace {

/// Marks a Cast that only stores a result, unlike one that the model asks for.
constexpr std::string_view kOptional = "optional";

bool is_half(const Value* value) {
  return value != nullptr &&
         (value->type.dtype == DType::Float16 || value->type.dtype == DType::BFloat16);
}

Value* before_rounding(const Value* value) {
  const Node* cast = value != nullptr ? produced_by(value, "Cast") : nullptr;
  return cast != nullptr && cast->attributes.flag(kOptional) ? cast->input(0) : nullptr;
}

/// Up to `sums` Adds that lead to the value are widened too.
Value* widened(Rewriter& rewriter, Value* value, int sums = 4) {
  if (!is_half(value)) return value;
  if (Value* exact = before_rounding(value)) return exact;
  if (const Node* sum = produced_by(value, "Add"); sum && sums > 0 && value->uses.size() == 1) {
    Value* wide = rewriter.add("Add", {widened(rewriter, sum->input(0), sums - 1),
                                       widened(rewriter, sum->input(1), sums - 1)});
    if (value->type.shape) wide->type.shape = value->type.shape;
    return wide;
  }
  // Larger constants are left to precompute-weights.
  constexpr std::int64_t kSmall = 1 << 14;
  if (value->is_constant() && value->constant().size() <= kSmall) {
    return rewriter.constant(value->constant().cast(DType::Float32));
  }
  const Value* wide = rewriter.cast(value, DType::Float32);
  return rewriter.first_with_key(format("widened {}", value->index), *wide->producer).output();
}

Outcome keep_float32(Rewriter& rewriter, const Node& node) {
  const bool starts = node.op == "MatMul" || node.op == kFusedMatMulOp || node.op == "Conv" ||
                      node.op.ends_with("Normalization");
  if (starts ? !is_half(node.output()) : std::ranges::none_of(node.inputs, before_rounding)) {
    return {};
  }
  std::vector<Value*> inputs;
  for (Value* input : node.inputs) inputs.push_back(widened(rewriter, input));
  std::vector<Value*> results =
      rewriter.add_with_outputs(node.op, inputs, node.attributes, node.outputs.size());
  for (std::size_t index = 0; index < results.size(); ++index) {
    const ValueType& type = node.outputs[index]->type;
    if (type.shape) results[index]->type.shape = type.shape;
    if (results[index]->type.dtype == type.dtype) continue;
    results[index] =
        rewriter.add("Cast", {results[index]},
                     {{"to", static_cast<std::int64_t>(type.dtype)}, {std::string(kOptional), 1}});
  }
  return replace_with(std::move(results));
}

}  // namespace

void add_precision_rules(std::vector<Rule>& rules) {
  std::vector<std::string_view> ops = elementwise_operators();
  std::erase(ops, kMapOp);  // A program has its types written in.
  ops.insert(ops.end(),
             {"MatMul", kFusedMatMulOp, "Conv", "LayerNormalization", "RMSNormalization", "Softmax",
              "MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMean", "Reshape", "Flatten",
              "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Shape"});
  rules.push_back({"keep-float32",
                   "Leaves the result of a float16 product unrounded for the operators after it",
                   Phase::Specializing, std::move(ops), keep_float32});
}

}  // namespace minirt
