#include "minirt/cache.h"

#include <algorithm>
#include <deque>

#include "api/model_impl.h"
#include "core/format.h"
#include "core/guard.h"
#include "core/storage.h"

namespace minirt {
namespace {

/// The output that an input has become, after the nodes that extend or update it.
struct Successor {
  std::size_t output;
  /// The axis that grows, which may count from the end.
  std::optional<std::int64_t> axis;
};

std::optional<std::int64_t> growing_axis(const Node& node) {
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

/// The nearest one, be it through a branch of an If.
std::optional<Successor> find_successor(const Graph& graph, const Value& input) {
  std::deque<std::pair<const Value*, std::optional<std::int64_t>>> pending = {{&input, {}}};
  for (; !pending.empty(); pending.pop_front()) {
    const auto [value, axis] = pending.front();
    const auto output = std::ranges::find(graph.outputs(), value);
    if (output != graph.outputs().end()) {
      return Successor{static_cast<std::size_t>(output - graph.outputs().begin()), axis};
    }
    for (const auto& [node, position] : value->uses) {
      const Implementation* implementation = find_implementation(*node);
      const bool updates = implementation != nullptr && implementation->updates_input;
      if (position == 0 && (updates || node->op == "Identity")) {
        pending.emplace_back(node->output(), axis ? axis : growing_axis(*node));
      }
      if (node->op != "If") continue;
      for (const Graph* branch : node->subgraphs()) {
        const std::size_t capture = position - node->first_capture(*branch);
        if (capture >= branch->capture_count()) continue;
        const std::optional<Successor> inner = find_successor(*branch, *branch->inputs()[capture]);
        if (!inner || inner->output >= node->outputs.size()) continue;
        pending.emplace_back(node->outputs[inner->output], axis ? axis : inner->axis);
      }
    }
  }
  return {};
}

Tensor part_in_use(const Cache& cache, std::optional<std::int64_t> stated_axis) {
  if (!stated_axis && holds_numbers(cache.buffer.dtype())) return cache.buffer;
  const Shape& shape = cache.buffer.shape();
  std::int64_t axis = stated_axis.value_or(0);
  if (axis < 0) axis += std::ssize(shape);
  const bool has_axis = axis >= 0 && axis < std::ssize(shape);
  if (!has_axis || cache.length < 0 || cache.length > shape[axis]) {
    fail(ErrorKind::InvalidInput, "the cache '{}' cannot hold {} on axis {} of its buffer of {}",
         cache.input, cache.length, stated_axis.value_or(0), shape_text(shape));
  }
  return cache.buffer.with_room(axis, cache.length);
}

TensorMap run_in_place(const Model::Impl& model, const TensorMap& inputs, std::span<Cache> caches,
                       const RunOptions& options) {
  // A cache that has a default is an input only of the variant that it is fed to.
  if (Overrides* overrides = model.overrides()) {
    TensorMap fed = inputs;
    for (const Cache& cache : caches) fed.set(cache.input, {});
    if (overrides->any_in(fed)) {
      RunOptions rest = options;
      const Overrides::Variant variant = overrides->variant_for(fed, rest, model.resident_bytes());
      return run_in_place(*variant, inputs, caches, rest);
    }
  }
  const Graph& graph = model.program().graph();
  std::vector<TensorMap::Entry> sources(inputs.begin(), inputs.end());
  TensorMap results = model.interface().empty_outputs();
  std::vector<Cache*> cache_of(results.size());
  for (Cache& cache : caches) {
    const Value& input = *graph.inputs()[model.interface().input_position(cache.input)];
    const std::optional<Successor> successor = find_successor(graph, input);
    if (!successor) {
      fail(ErrorKind::Unsupported,
           "the input '{}' cannot grow in place: no Concat or Scatter makes an output of it; pass "
           "it as an ordinary input",
           cache.input);
    }
    sources.push_back({cache.input, part_in_use(cache, successor->axis)});
    results.begin()[static_cast<std::ptrdiff_t>(successor->output)].tensor = sources.back().tensor;
    cache_of[successor->output] = &cache;
  }
  std::vector<TensorMap::Entry> others;
  others.reserve(results.size());  // Nothing may fail once the caches have changed.
  model.run(TensorMap(std::move(sources)), results, options);

  auto cache = cache_of.begin();
  for (TensorMap::Entry& result : results) {
    const std::optional<Tensor::Room> room = result.tensor.room();
    if (*cache == nullptr) {
      others.push_back(std::move(result));
    } else if (room) {
      (*cache)->length = result.tensor.shape()[room->axis];
    }
    ++cache;
  }
  return TensorMap(std::move(others));
}

}  // namespace

TensorMap run_with_caches(const Model& model, const TensorMap& inputs, std::span<Cache> caches,
                          const RunOptions& options) {
  return guard_memory([&] { return run_in_place(model.impl(), inputs, caches, options); });
}

}  // namespace minirt
