#include <algorithm>

#include "graph/inference.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/layout.h"
#include "optimizer/match.h"
#include "optimizer/rewriter.h"

namespace minirt {
namespace {

/// Where a Reshape's own target has its -1.
std::optional<std::size_t> inferred_axis(const Node& node) {
  const std::optional<Dims> target =
      node.op == "Reshape" ? node.input(1)->type.elements() : std::nullopt;
  if (!target) return {};
  const auto found = std::ranges::find(*target, Dim(-1));
  return found != target->end() ? std::optional(found - target->begin()) : std::nullopt;
}

Outcome fold_reshape_target(Rewriter& rewriter, const Node& node) {
  if (node.input(1)->is_constant()) return {};
  // Without the target's contents, the result's symbols would say nothing about the input's.
  if (!node.input(1)->type.contents || !node.output()->type.shape) {
    return decline("its target depends on values that are computed in the run");
  }
  Value* result = try_constant_reshape(rewriter, node.input(0), *node.output()->type.shape,
                                       inferred_axis(node));
  if (result == nullptr) return decline("no constant target is right for every size of the inputs");
  return replace_with(result);
}

Outcome merge_reshapes(Rewriter& rewriter, const Node& node) {
  const Node* first = node.input(0)->producer;
  if (first == nullptr || !is_reshaping(*first)) return {};
  const std::optional<Dims>& shape = node.output()->type.shape;
  if (!shape) return decline("the rank of its result is not known");
  Value* source = first->input(0);
  const std::optional<Dims> target =
      node.op == "Reshape" ? node.input(1)->type.elements() : std::nullopt;
  if (node.op == "Reshape" && !target)
    return decline("its target depends on values that are computed in the run");
  if (Value* result = try_constant_reshape(rewriter, source, *shape, inferred_axis(node))) {
    return replace_with(result);
  }
  // A computed target that spells out every extent does not refer to the shape before it.
  if (target != shape || !rewriter.allows_opset(14)) {
    return decline("no constant target is right for every size of the inputs");
  }
  return replace_with(rewriter.add("Reshape", {source, node.input(1)}, {{"allowzero", 1}}));
}

/// An operator with one array among its inputs does not mind that array's shape, so it can go
/// before the first Reshape, which then meets the second.
Outcome merge_reshapes_around(Rewriter& rewriter, const Node& node) {
  std::vector<Value*> inputs = node.inputs;
  const auto is_array = [](const Value* input) {
    return input != nullptr && input->type.shape != Dims{};
  };
  const auto array = std::ranges::find_if(inputs, is_array);
  const Node* first = array != inputs.end() ? (*array)->producer : nullptr;
  const auto reshapes = [&](const Use& use) {
    return use.node != nullptr && is_reshaping(*use.node) && use.node->input(0) == node.output();
  };
  const std::vector<Use>& uses = node.output()->uses;
  if (first == nullptr || !is_reshaping(*first) || std::ranges::none_of(uses, reshapes)) return {};
  if (std::ranges::count_if(inputs, is_array) > 1)
    return decline("it has a second array for input");
  const auto reads_elements = [&](const Use& use) {
    return !reshapes(use) && (use.node == nullptr || !reads_only_shape(*use.node));
  };
  if (!is_read_only_by(*array, node) || std::ranges::any_of(uses, reads_elements)) {
    return decline("a value between the two is read elsewhere too");
  }
  *array = first->input(0);
  std::vector<Value*> reshaped = first->inputs;
  reshaped[0] = rewriter.add(node.op, std::move(inputs), node.attributes);
  return replace_with(rewriter.add(first->op, std::move(reshaped), first->attributes));
}

}  // namespace

void add_reshape_rules(std::vector<Rule>& rules) {
  rules.push_back({"merge-reshapes",
                   "Makes one Reshape of a chain of Reshape, Flatten, Squeeze and Unsqueeze",
                   Phase::Portable,
                   {"Reshape", "Flatten", "Squeeze", "Unsqueeze"},
                   merge_reshapes});
  rules.push_back({"merge-reshapes-around",
                   "Merges two Reshapes that have an elementwise node between them",
                   Phase::Portable, elementwise_operators(), merge_reshapes_around});
  rules.push_back({"fold-reshape-target",
                   "Gives a Reshape a constant target in place of a computed one",
                   Phase::Portable,
                   {"Reshape"},
                   fold_reshape_target});
}

}  // namespace minirt
