#include "minirt/cache.h"

#include <algorithm>

#include "api/model_impl.h"
#include "core/format.h"
#include "graph/shape_context.h"

namespace minirt {
namespace {

CacheRoom make_room(const Model::Impl& model, const Cache& cache) {
  const Node* concat =
      model.program().find_extension(model.interface().input_position(cache.input));
  if (concat == nullptr) {
    fail(ErrorKind::Unsupported,
         "the input '{}' cannot grow in place: on the CPU, one Concat outside any subgraph must "
         "extend it and give an output; pass it as an ordinary input",
         cache.input);
  }
  const Shape& shape = cache.buffer.shape();
  const std::int64_t stated_axis = concat->attributes.integer("axis");
  const std::int64_t axis = stated_axis < 0 ? stated_axis + std::ssize(shape) : stated_axis;
  const bool has_axis = axis >= 0 && axis < std::ssize(shape);
  if (!has_axis || cache.length < 0 || cache.length > shape[axis]) {
    fail(ErrorKind::InvalidInput, "the cache '{}' cannot hold {} on axis {} of its buffer of {}",
         cache.input, cache.length, stated_axis, shape_text(shape));
  }
  return {concat, static_cast<std::size_t>(axis), cache.buffer};
}

}  // namespace

TensorMap run_with_caches(const Model& model, const TensorMap& inputs, std::span<Cache> caches,
                          const RunOptions& options) {
  std::vector<TensorMap::Entry> sources(inputs.begin(), inputs.end());
  std::vector<CacheRoom> rooms;
  for (Cache& cache : caches) {
    const CacheRoom& room = rooms.emplace_back(make_room(model.impl(), cache));
    const auto overlaps = [&](const auto& entry) { return overlap(entry.tensor, cache.buffer); };
    if (std::ranges::any_of(sources, overlaps)) {
      fail(ErrorKind::InvalidInput, "the cache '{}' overlaps an input or another cache",
           cache.input);
    }
    sources.push_back({cache.input, room.buffer});
  }
  for (std::size_t index = 0; index < caches.size(); ++index) {
    sources[inputs.size() + index].tensor = rooms[index].stand_in(caches[index].length);
  }
  TensorMap results = model.impl().interface().empty_outputs();
  model.impl().run(TensorMap(std::move(sources)), results, options, {.rooms = rooms});

  std::vector<TensorMap::Entry> others;
  std::size_t position = 0;
  for (TensorMap::Entry& result : results) {
    const Node* producer = model.impl().program().graph().outputs()[position++]->producer;
    const auto room = std::ranges::find(rooms, producer, &CacheRoom::concat);
    if (room == rooms.end()) {
      others.push_back(std::move(result));
    } else {
      caches[room - rooms.begin()].length = result.tensor.shape()[room->axis];
    }
  }
  return TensorMap(std::move(others));
}

}  // namespace minirt
