#pragma once

#include <algorithm>
#include <span>

#include "graph/graph.h"
#include "minirt/tensor.h"

namespace minirt {

/// The caller's buffer, at the start of which lie both a Concat's first input and its result.
struct CacheRoom {
  const Node* concat;
  std::size_t axis;
  Tensor buffer;

  /// Has the address and the shape of the first `length` entries. They are not dense, so only a
  /// plan that was bound for this room may read them.
  Tensor stand_in(std::int64_t length) const {
    Tensor writable = buffer;
    Shape shape = buffer.shape();
    shape[axis] = length;
    return Tensor::view(buffer.dtype(), writable.mutable_raw_data(), std::move(shape));
  }
};

using CacheRooms = std::span<const CacheRoom>;

/// Null if the value lies in none.
inline const CacheRoom* find_room(CacheRooms rooms, const Value* value) {
  const auto found = std::ranges::find_if(rooms, [&](const CacheRoom& room) {
    return value == room.concat->input(0) || value == room.concat->output();
  });
  return found != rooms.end() ? &*found : nullptr;
}

}  // namespace minirt
