// Recognizes softmax(q * k) * v with its scales and masks, however it was spelled.

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "graph/ops/products/attention.h"
#include "graph/ops/products/matrix.h"
#include "optimizer/match.h"
#include "optimizer/rewriter.h"
#include "optimizer/rule.h"

namespace minirt {
namespace {

/// Adding any score to a number this low leaves it as it is.
constexpr double kAbsorbing = -1e20;
/// No exporter takes more steps from the product to the Softmax.
constexpr int kMostSteps = 6;

/// The number in a constant that broadcasts to `other` without changing its shape.
std::optional<double> number_in(const Value* value, const Value* other) {
  const std::optional<double> number = scalar_value(value);
  const std::size_t rank = other->type.shape ? other->type.shape->size() : 0;
  return number && value->constant().shape().size() <= rank ? number : std::nullopt;
}

struct Scaled {
  Value* value;
  double factor = 1;
};

/// Sees through multiplications and divisions by constants.
Scaled without_scale(Value* value) {
  Scaled result = {value};
  for (int step = 0; step < kMostSteps; ++step) {
    const Node* node = result.value->producer;
    if (node == nullptr || (node->op != "Mul" && node->op != "Div")) break;
    const std::size_t side = node->op == "Mul" && node->input(0)->is_constant() ? 0 : 1;
    const std::optional<double> number = number_in(node->input(side), node->input(1 - side));
    if (!number || !std::isnormal(*number)) break;
    result = {node->input(1 - side),
              node->op == "Mul" ? result.factor * *number : result.factor / *number};
  }
  return result;
}

/// An Add or a Where on the way from the product to the Softmax.
struct MaskStep {
  const Node* node;
  /// Which of its inputs the scores are.
  std::size_t scores;
  /// What its result is then multiplied by.
  double factor;
};

struct Scores {
  const Node* product;
  double factor;
  std::vector<MaskStep> steps = {};
};

std::optional<Scores> match_scores(Value* value, double factor = 1, int steps_left = kMostSteps) {
  const Scaled scaled = without_scale(value);
  const Node* node = scaled.value->producer;
  factor *= scaled.factor;
  if (node == nullptr || steps_left == 0) return {};
  if (node->op == "MatMul") return Scores{node, factor};
  if (node->op != "Add" && node->op != "Where") return {};
  const std::size_t first = node->op == "Where" ? 1 : 0;
  for (const std::size_t side : {first, first + 1}) {
    if (node->op == "Where") {
      const std::optional<double> filler = number_in(node->input(3 - side), node->input(side));
      if (!filler || !(*filler * factor < kAbsorbing)) continue;
    }
    if (std::optional<Scores> scores = match_scores(node->input(side), factor, steps_left - 1)) {
      scores->steps.push_back({node, side, factor});
      return scores;
    }
  }
  return {};
}

/// What the steps make of scores that are zero, which is what they add to any. Null if none.
Value* build_mask(Rewriter& rewriter, const std::vector<MaskStep>& steps, DType dtype) {
  Value* mask = nullptr;
  for (const MaskStep& step : steps) {
    const bool is_where = step.node->op == "Where";
    Value* other = step.node->input((is_where ? 3 : 1) - step.scores);
    if (step.factor != 1) other = rewriter.add("Mul", {other, rewriter.scalar(step.factor, dtype)});
    if (is_where) {
      std::vector<Value*> inputs = {step.node->input(0), other, other};
      inputs[step.scores] = mask != nullptr ? mask : rewriter.scalar(0, dtype);
      mask = rewriter.add("Where", std::move(inputs));
    } else {
      mask = mask != nullptr ? rewriter.add("Add", {mask, other}) : other;
    }
  }
  return mask;
}

/// The x of Where(IsNaN(x), 0, x), which PyTorch writes for rows that are wholly masked.
Value* without_nan_guard(Value* value) {
  const Node* where = produced_by(value, "Where");
  if (where == nullptr) return value;
  const Node* test = produced_by(where->input(0), "IsNaN");
  const bool is_guard = test != nullptr && test->input(0) == where->input(2) &&
                        number_in(where->input(1), where->input(2)) == 0.0;
  return is_guard ? where->input(2) : value;
}

bool holds_matrices(const Value* value) {
  return value->type.shape && value->type.shape->size() >= 2;
}

Outcome fuse_attention(Rewriter& rewriter, const Node& node) {
  const Value* weights = without_nan_guard(node.input(0));
  const bool is_guarded = weights != node.input(0);
  const Node* softmax = produced_by(weights, "Softmax");
  if (softmax == nullptr) return {};
  const std::optional<Scores> scores = match_scores(softmax->input(0));
  if (!scores) return {};
  const Scaled q = without_scale(scores->product->input(0));
  const Scaled k = without_scale(scores->product->input(1));
  Value* v = node.input(1);
  const DType dtype = weights->type.dtype;
  if (!is_floating(dtype) || dtype == DType::Float64) return decline("it is not in float32");
  if (!std::ranges::all_of(std::array<const Value*, 4>{q.value, k.value, v, weights},
                           holds_matrices)) {
    return decline("an operand is a vector, or its rank is unknown");
  }
  const std::int64_t axis = softmax->attributes.integer("axis");
  if (axis != -1 && axis != std::ssize(*weights->type.shape) - 1) {
    return decline("the Softmax is not over the keys");
  }
  if (weights->uses.size() != (is_guarded ? 2 : 1) || node.input(0)->uses.size() != 1) {
    return decline("the attention weights have another reader");
  }
  if (k.value->is_constant() || v->is_constant()) {
    return decline("constant keys or values are faster as packed weights");
  }
  const auto scale = static_cast<float>(scores->factor * q.factor * k.factor);
  if (!std::isnormal(scale)) return decline("the scales together are out of range");
  return replace_with(
      rewriter.add(std::string(kFusedAttentionOp),
                   {q.value, k.value, v, build_mask(rewriter, scores->steps, dtype)},
                   {{"scale", scale}, {"zero_masked_rows", std::int64_t{is_guarded ? 1 : 0}}}));
}

}  // namespace

void add_attention_rules(std::vector<Rule>& rules) {
  rules.push_back({"fuse-attention",
                   "Makes one step, which stores no scores, of two products around a Softmax",
                   Phase::Specializing,
                   {"MatMul"},
                   fuse_attention});
}

}  // namespace minirt
