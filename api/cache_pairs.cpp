#include "api/cache_pairs.h"

#include <algorithm>
#include <deque>
#include <unordered_set>

#include "graph/ops/append.h"
#include "runtime/bind/implementation.h"

namespace minirt {
namespace {

std::optional<std::int64_t> growing_axis(const Node& node) {
  if (node.op == kAppendOp) return 2;
  if (node.op == "Concat") return node.attributes.integer("axis");
  if (node.op != "Pad") return {};
  if (const Value* axes = node.input(3); axes != nullptr && axes->constant().size() == 1) {
    return axes->constant().cast(DType::Int64).data<std::int64_t>().front();
  }
  const std::optional<Dims>& before = node.input(0)->type.shape;
  const std::optional<Dims>& after = node.output()->type.shape;
  if (!before || !after || before->size() != after->size()) return {};
  Extents changed = identity_permutation(std::ssize(*before));
  std::erase_if(changed, [&](std::int64_t axis) { return (*before)[axis] == (*after)[axis]; });
  return changed.size() == 1 ? std::optional(changed.front()) : std::nullopt;
}

/// What has become of the input after `earlier`, and then `later`.
Successor followed_by(const Successor& earlier, const Successor& later) {
  return {0, earlier.axis ? earlier.axis : later.axis, earlier.is_changed || later.is_changed,
          later.is_changed ? later.shape : earlier.shape};
}

}  // namespace

std::optional<Successor> find_successor(const Graph& graph, const Value& input) {
  std::deque<std::pair<const Value*, Successor>> pending = {
      {&input, {0, {}, false, input.type.shape}}};
  std::unordered_set<const Value*> seen;
  std::optional<Successor> unchanged;
  for (; !pending.empty(); pending.pop_front()) {
    auto [value, so_far] = pending.front();
    if (!seen.insert(value).second) continue;
    if (graph.is_output(*value)) {
      so_far.output = std::ranges::find(graph.outputs(), value) - graph.outputs().begin();
      if (so_far.is_changed) return so_far;
      if (!unchanged) unchanged = so_far;
    }
    for (const auto& [node, position] : value->uses) {
      const Implementation* implementation = find_implementation(*node);
      const bool updates = implementation != nullptr && implementation->updates_input;
      if (position == 0 && (updates || node->op == "Identity")) {
        const Successor step = {0, growing_axis(*node), updates, node->output()->type.shape};
        pending.emplace_back(node->output(), followed_by(so_far, step));
      }
      if (node->op != "If") continue;
      for (const Graph* branch : node->subgraphs()) {
        const std::size_t capture = position - node->first_capture(*branch);
        if (capture >= branch->capture_count()) continue;
        const std::optional<Successor> inner = find_successor(*branch, *branch->inputs()[capture]);
        if (!inner || inner->output >= node->outputs.size()) continue;
        // A branch that changes it comes before one that hands it on.
        const auto place = inner->is_changed ? pending.begin() + 1 : pending.end();
        pending.emplace(place, node->outputs[inner->output], followed_by(so_far, *inner));
      }
    }
  }
  return unchanged;
}

}  // namespace minirt
