#include "optimizer/rounding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <ranges>
#include <span>
#include <string_view>
#include <vector>

#include "core/dtype.h"
#include "graph/inference.h"
#include "graph/ops/decoders/decoders.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/layout.h"
#include "graph/ops/products/attention.h"
#include "graph/ops/products/matrix.h"
#include "graph/ops/reduction.h"
#include "optimizer/match.h"

namespace minirt {
namespace {

constexpr auto kSelectingOps = std::to_array<std::string_view>(
    {"Transpose", "Slice", "Split", "Shape", "Size", "Cast", "Abs", "Neg", "Relu", "Clip", "Min",
     "Max", "Where", "MaxPool", "GlobalMaxPool", "ReduceMin", "ReduceMax"});
constexpr auto kSummingOps = std::to_array<std::string_view>(
    {"MatMul", kFusedMatMulOp, "Conv", kAttentionOp, kRotateOp, "LayerNormalization",
     "RMSNormalization", "InstanceNormalization", "GroupNormalization", "Softmax", "LogSoftmax",
     "AveragePool", "GlobalAveragePool"});
/// Their results jump, although they are floats.
constexpr auto kSteppingOps = std::to_array<std::string_view>(
    {"Floor", "Ceil", "Round", "Sign", "Mod", "Shrink", "ThresholdedRelu", "BitCast"});
/// They give NaN just beyond a number that a difference or a quotient can meet exactly.
constexpr auto kEdgedOps =
    std::to_array<std::string_view>({"Sqrt", "Log", "Acos", "Asin", "Acosh", "Atanh"});

/// How closely a model looks at a value. Each asks for all that those before it do.
enum class Scrutiny {
  None,
  /// The value, or a copy of it, is stored in 16 bits.
  Stored,
  /// Its last bit may decide whether a result is NaN, so all since the last sum is rounded.
  AtEdge,
  /// The model tests it, or what is made of it, and might find an overflow however far back.
  Tested,
};

bool is_among(const Node& node, std::span<const std::string_view> ops) {
  return std::ranges::find(ops, node.op) != ops.end();
}

/// Whether the node compares or classifies floats, or makes steps of them.
bool tests_floats(const Node& node) {
  if (!node.subgraphs().empty() || reads_only_shape(node)) return false;
  const auto may_be_float = [](const Value* value) {
    return value != nullptr &&
           (is_floating(value->type.dtype) || value->type.dtype == DType::Undefined);
  };
  return std::ranges::any_of(node.inputs, may_be_float) &&
         (!may_be_float(node.output()) || is_among(node, kSteppingOps));
}

bool has_edge(const Node& node) {
  if (node.op != "Pow") return is_among(node, kEdgedOps);
  const std::optional<double> exponent = scalar_value(node.input(1));
  return !exponent || *exponent != std::round(*exponent);
}

Scrutiny scrutiny_of_input(const Node& node, const Value* input, Scrutiny of_results) {
  if (reads_only_shape(node)) return Scrutiny::None;
  if (of_results == Scrutiny::Tested || tests_floats(node)) return Scrutiny::Tested;
  const FloatRole role = float_role(node);
  if (role == FloatRole::Sums) return Scrutiny::None;
  if (of_results == Scrutiny::AtEdge || has_edge(node)) return Scrutiny::AtEdge;
  if (node.op == "Cast" && is_half(node.output()) && !rounds_result(node)) return Scrutiny::Stored;
  if (role == FloatRole::Selects) return of_results;
  return role == FloatRole::Opaque && is_half(input) ? Scrutiny::Stored : Scrutiny::None;
}

bool holds_test(const Node& node) {
  return std::ranges::any_of(node.subgraphs(), [](const Graph* subgraph) {
    return std::ranges::any_of(nested_nodes(*subgraph),
                               [](const Node* inner) { return tests_floats(*inner); });
  });
}

/// `of_outputs` is what the graph's owner asks of its outputs.
void add_unseen_roundings(const Graph& graph, Scrutiny of_outputs, ValueSet& found) {
  std::vector<Scrutiny> scrutiny(graph.value_count());
  for (const Value* output : graph.outputs()) {
    scrutiny[output->index] =
        std::max(of_outputs, is_half(output) ? Scrutiny::Stored : Scrutiny::None);
  }
  const std::vector<Node*> nodes = graph.sorted_nodes();
  for (const Node* node : std::views::reverse(nodes)) {
    Scrutiny of_results = Scrutiny::None;
    for (const Value* output : node->outputs) {
      const Scrutiny own = scrutiny[output->index];
      of_results = std::max(of_results, own);
      // A lone reader either takes the rounded number, or passes on one that is rounded later.
      const bool is_unseen =
          own == Scrutiny::None || (own == Scrutiny::Stored && output->uses.size() == 1);
      if (is_half(output) && is_unseen) found.insert(output);
    }
    const Scrutiny with_inner = holds_test(*node) ? Scrutiny::Tested : of_results;
    for (const Graph* subgraph : node->subgraphs()) {
      // A loop's body reads its own outputs again.
      add_unseen_roundings(*subgraph, node->op == "If" ? of_results : with_inner, found);
    }
    for (const Value* input : node->inputs) {
      if (input == nullptr) continue;
      Scrutiny& own = scrutiny[input->index];
      own = std::max(own, scrutiny_of_input(*node, input, with_inner));
    }
  }
}

}  // namespace

bool is_half(const Value* value) {
  return value != nullptr &&
         (value->type.dtype == DType::Float16 || value->type.dtype == DType::BFloat16);
}

Value* round_result(Builder& builder, Value* wide, DType dtype) {
  if (wide->type.dtype == dtype || dtype == DType::Undefined) return wide;
  return builder.add("Cast", {wide}, {{"to", static_cast<std::int64_t>(dtype)}, {"of_result", 1}});
}

bool rounds_result(const Node& node) {
  return node.op == "Cast" && node.attributes.flag("of_result");
}

FloatRole float_role(const Node& node) {
  if (is_reshaping(node) || is_among(node, kSelectingOps)) return FloatRole::Selects;
  if (is_reduction(node) || is_among(node, kSummingOps)) return FloatRole::Sums;
  // A program has its types written in.
  return is_elementwise(node) && node.op != kMapOp ? FloatRole::Maps : FloatRole::Opaque;
}

ValueSet find_unseen_roundings(const Graph& graph) {
  ValueSet found;
  add_unseen_roundings(graph, Scrutiny::None, found);
  return found;
}

}  // namespace minirt
