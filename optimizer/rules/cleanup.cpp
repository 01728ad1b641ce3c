// Rules that remove what does nothing, or what is done twice.

#include <algorithm>

#include "core/dtype.h"
#include "graph/inference.h"
#include "graph/ops/layout.h"
#include "graph/ops/slicing.h"
#include "optimizer/match.h"
#include "optimizer/rewriter.h"

namespace minirt {
namespace {

Outcome remove_dead(Rewriter&, const Node& node) {
  if (!node.is_unused()) return {};
  return replace_with(std::vector<Value*>(node.outputs.size()));
}

Outcome remove_identity(Rewriter&, const Node& node) {
  if (node.op == "Dropout") {
    if (node.outputs.size() > 1 && !node.outputs[1]->uses.empty())
      return decline("its mask is read");
    if (!is_inactive_dropout(ShapeContext(node))) return decline("it is in training mode");
  }
  return replace_with(node.input(0));
}

/// For a node whose result has the shape of its first input: whether it has its elements too.
bool keeps_elements(const Node& node) {
  if (node.op == "Slice") {
    const auto goes_forwards = [](const AxisSlice& range) { return range.step == 1; };
    return std::ranges::all_of(slice_ranges(ShapeContext(node)), goes_forwards);
  }
  if (node.op == "Pad") {
    return std::ranges::all_of(pad_amounts(ShapeContext(node)),
                               [](const Dim& pad) { return pad == 0; });
  }
  return node.op != "Split" || node.outputs.size() == 1;
}

Outcome remove_no_op(Rewriter&, const Node& node) {
  if (!have_same_shape(node.input(0), node.output()) || !keeps_elements(node)) {
    return decline("it may change its input");
  }
  return replace_with(node.input(0));
}

Outcome remove_neutral_operand(Rewriter&, const Node& node) {
  const double neutral = node.op == "Add" || node.op == "Sub" ? 0 : 1;
  const bool commutes = node.op == "Add" || node.op == "Mul";
  for (const auto& [kept, operand] : either_order(node)) {
    if (scalar_value(operand) == neutral && have_same_shape(kept, node.output()))
      return replace_with(kept);
    if (!commutes) break;
  }
  return {};
}

Outcome remove_cast(Rewriter& rewriter, const Node& node) {
  Value* x = node.input(0);
  const DType target = node.output()->type.dtype;
  if (target == DType::Undefined) return {};
  if (x->type.dtype == target) return replace_with(x);
  if (node.op == "CastLike") {
    Attributes attributes = node.attributes;
    attributes.set("to", static_cast<std::int64_t>(target));
    return replace_with(rewriter.add("Cast", {x}, attributes));
  }
  const Node* first = produced_by(x, "Cast");
  if (first == nullptr) return decline("it changes the type");
  const DType source = first->input(0)->type.dtype;
  const DType middle = x->type.dtype;
  if (!converts_exactly(source, middle)) return decline("the Cast before it loses information");
  if (source == target) return replace_with(first->input(0));
  // Floats and integers leave a narrower integer's range differently, and are printed differently.
  const bool changes_family = is_floating(source) != is_floating(middle);
  if (changes_family && !is_floating(target)) return decline("the way through a float matters");
  return replace_with(rewriter.add("Cast", {first->input(0)}, node.attributes));
}

Outcome merge_duplicates(Rewriter& rewriter, const Node& node) {
  if (!is_deterministic(node)) return {};
  std::string key = node.op;
  for (const Value* input : node.inputs) {
    key += '|';
    if (input == nullptr) continue;
    key += input->is_constant() ? tensor_key(input->constant()) : std::to_string(input->index);
  }
  for (const Value* output : node.outputs) key += output->is_omitted ? '_' : '>';
  for (const auto& [name, value] : node.attributes) key += '|' + name + attribute_key(value);
  const Node& first = rewriter.first_with_key(std::move(key), node);
  return &first != &node ? replace_with(first.outputs) : Outcome{};
}

}  // namespace

void add_cleanup_rules(std::vector<Rule>& rules) {
  rules.push_back(
      {kRemoveDeadRule, "Removes a node that nothing reads", Phase::Portable, {}, remove_dead});
  rules.push_back({"remove-identity",
                   "Removes Identity, and Dropout outside training",
                   Phase::Portable,
                   {"Identity", "Dropout"},
                   remove_identity});
  rules.push_back(
      {"remove-no-op",
       "Removes a Reshape, Expand, Slice, Pad or the like that changes nothing",
       Phase::Portable,
       {"Reshape", "Flatten", "Squeeze", "Expand", "Tile", "Slice", "Pad", "Concat", "Split"},
       remove_no_op});
  rules.push_back({"remove-neutral-operand",
                   "Removes adding 0, and multiplying or dividing by 1",
                   Phase::Portable,
                   {"Add", "Sub", "Mul", "Div", "Pow"},
                   remove_neutral_operand});
  rules.push_back({"remove-cast",
                   "Removes a Cast to the same type, and a lossless one before another",
                   Phase::Portable,
                   {"Cast", "CastLike"},
                   remove_cast});
  rules.push_back({"merge-duplicates",
                   "Computes once what two nodes compute alike",
                   Phase::Portable,
                   {},
                   merge_duplicates});
}

}  // namespace minirt
