#pragma once

#include <cstddef>

#include "graph/operator.h"

namespace minirt {

/// How the inputs and outputs of a Loop or a Scan, and those of its body, divide up.
struct LoopLayout {
  /// The values that pass from one trip to the next.
  std::size_t carried;
  /// The inputs of a Scan of which each trip gets a slice.
  std::size_t sliced;
  /// The outputs to which each trip adds a slice.
  std::size_t stacked;
};

/// Throws if the node and its body do not agree.
LoopLayout loop_layout(const Node& node);

/// Requires that a subgraph takes that many inputs, and gives all of the node's outputs.
void require_arity(const Node& node, const Graph& subgraph, std::size_t input_count);

/// An entry of one of Scan's lists of axes or directions, which are zeros if they are absent.
std::int64_t scan_setting(const Node& node, std::string_view name, std::size_t index);

}  // namespace minirt
