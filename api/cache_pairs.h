#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "graph/graph.h"

namespace minirt {

/// The output that an input has become, after the nodes that extend or update it.
struct Successor {
  std::size_t output;
  /// The axis that grows, which may count from the end.
  std::optional<std::int64_t> axis = {};
  /// False if the input is only handed on.
  bool is_changed = false;
  /// All that is known of its extents.
  std::optional<Dims> shape = {};
};

/// The nearest one, be it through a branch of an If. One that is changed comes before any other.
std::optional<Successor> find_successor(const Graph& graph, const Value& input);

}  // namespace minirt
