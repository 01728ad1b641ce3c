// A classifier keeps one position of its last layer, and a decoder the last row of its logits. The
// work on the other rows is skipped, as far back as the rows do not meet.

#include <algorithm>
#include <map>
#include <ranges>

#include "graph/ops/elementwise.h"
#include "graph/ops/products/matrix.h"
#include "graph/ops/products/weights.h"
#include "graph/ops/quantization.h"
#include "optimizer/match.h"
#include "optimizer/rewriter.h"

namespace minirt {
namespace {

/// A Gather of one constant index, or a Slice along one axis.
struct RowSelection {
  const Node* node;
  /// Negative, so that it names the same axis in operands of a lower rank.
  std::int64_t axis;
  Dim extent;

  /// Nothing if the value has no such axis.
  std::optional<Dim> extent_in(const Value& value) const {
    const Dims& shape = *value.type.shape;
    return std::ssize(shape) >= -axis ? std::optional(shape.end()[axis]) : std::nullopt;
  }

  /// For a value that has the whole axis, or that is broadcast along it.
  Value* apply(Builder& builder, Value* value) const {
    if (value == nullptr || !extent_in(*value)) return value;
    const bool is_gather = node->op == "Gather";
    if (extent_in(*value) != extent) {
      const bool drops_axis = is_gather && node->input(1)->constant().shape().empty();
      return drops_axis ? builder.add("Squeeze", {value, builder.integers({axis})}) : value;
    }
    if (is_gather) return builder.add("Gather", {value, node->input(1)}, {{"axis", axis}});
    return builder.add(
        "Slice", {value, node->input(1), node->input(2), builder.integers({axis}), node->input(4)});
  }
};

std::optional<RowSelection> match_row_selection(const Node& node) {
  const std::optional<Dims>& shape = node.input(0)->type.shape;
  if (!shape || !are_constant(node, 1)) return {};
  const Tensor& first = node.input(1)->constant();
  if (first.size() != 1 || first.shape().size() > 1) return {};
  std::int64_t stated = node.attributes.get_or<std::int64_t>("axis", 0);
  if (node.input(3) != nullptr) stated = ShapeContext(node).integer(3);
  const auto axis = static_cast<std::int64_t>(normalize_axis(stated, shape->size()));
  if (axis + 1 == std::ssize(*shape) || (*shape)[axis] == 1) return {};
  return RowSelection{&node, axis - std::ssize(*shape), (*shape)[axis]};
}

bool is_product(const Node& node) {
  return node.op == "MatMul" || node.op == kFusedMatMulOp || node.op == kIntegerMatMulOp;
}

/// Whether it multiplies the rows of its first input by one constant matrix, and does no more.
bool is_plain_row_product(const Node& node) {
  if (!is_product(node) || node.attributes.has("epilogue") || node.attributes.flag("transA")) {
    return false;
  }
  const Value* matrix = node.input(1);
  return (matrix->is_constant() || produced_by(matrix, kWeightsOp) != nullptr) &&
         weight_input(node).has_value();
}

/// Whether each row of the result comes from the same row of the inputs alone.
bool keeps_rows_apart(const Node& node, const RowSelection& selection) {
  const auto has_rank = [](const Value* input) { return input == nullptr || input->type.shape; };
  if (node.outputs.size() != 1 || !std::ranges::all_of(node.inputs, has_rank)) return false;
  const auto lacks_axis = [&](const Value* input) {
    return input == nullptr || !selection.extent_in(*input);
  };
  if (is_elementwise(node)) {
    return std::ranges::all_of(node.inputs, [&](const Value* input) {
      return lacks_axis(input) || selection.extent_in(*input) == selection.extent ||
             selection.extent_in(*input) == Dim(1);
    });
  }
  const bool is_norm = node.op == "LayerNormalization" || node.op == "RMSNormalization";
  if (!is_norm && !is_plain_row_product(node)) return false;
  if (selection.extent_in(*node.input(0)) != selection.extent) return false;
  if (!is_norm) return true;
  return are_constant(node, 1) && node.attributes.integer("axis") == -1 &&
         std::ranges::all_of(node.inputs | std::views::drop(1), lacks_axis);
}

/// The nodes before the selection whose other rows nothing needs, each before those that feed it.
std::vector<const Node*> find_wasteful_nodes(const RowSelection& selection) {
  constexpr std::size_t kMostNodes = 64;  // Far more than one layer has.
  std::vector<const Node*> found;
  const auto is_selected_from = [&](const Use& use) {
    return use.node == selection.node || std::ranges::count(found, use.node) > 0;
  };
  std::vector<const Value*> pending = {selection.node->input(0)};
  while (!pending.empty() && found.size() < kMostNodes) {
    const Value* value = pending.back();
    pending.pop_back();
    if (value == nullptr || value->producer == nullptr) continue;
    const Node* node = value->producer;
    if (selection.extent_in(*value) != selection.extent || std::ranges::count(found, node) > 0 ||
        !std::ranges::all_of(value->uses, is_selected_from) ||
        !keeps_rows_apart(*node, selection)) {
      continue;
    }
    found.push_back(node);
    pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
  }
  return found;
}

Outcome select_rows_early(Rewriter& rewriter, const Node& node) {
  const std::optional<RowSelection> selection = match_row_selection(node);
  if (!selection) return {};
  const std::vector<const Node*> wasteful = find_wasteful_nodes(*selection);
  if (std::ranges::none_of(wasteful, [](const Node* found) { return is_product(*found); })) {
    return decline("it is not the only reader of a matrix product's rows");
  }
  std::map<const Value*, Value*> selected;
  for (const Node* old : std::views::reverse(wasteful)) {
    std::vector<Value*> inputs = old->inputs;
    for (Value*& input : std::span(inputs).first(is_elementwise(*old) ? inputs.size() : 1)) {
      if (!selected.contains(input)) selected[input] = selection->apply(rewriter, input);
      input = selected[input];
    }
    rewriter.start_at(*old);
    selected[old->output()] = rewriter.add(old->op, std::move(inputs), old->attributes);
  }
  return replace_with(selected.at(node.input(0)));
}

}  // namespace

void add_selection_rules(std::vector<Rule>& rules) {
  rules.push_back({"select-rows-early",
                   "Computes only the rows that a Gather or Slice keeps of the products before it",
                   Phase::Specializing,
                   {"Gather", "Slice"},
                   select_rows_early});
}

}  // namespace minirt
