#pragma once

// Elementwise nodes as programs, and how those are joined.

#include <optional>
#include <vector>

#include "core/map_program.h"
#include "graph/graph.h"

namespace minirt {

/// A program, with the values that it takes.
struct Chain {
  MapProgram program;
  std::vector<Value*> inputs;

  /// Adds those of the values that it does not have yet, but for `inner`.
  void add_inputs(const std::vector<Value*>& values, const Value* inner);
  /// Appends the instructions of a chain, whose inputs this one has, but for `inner`: that is the
  /// result of the instructions so far.
  void append(const Chain& part, const Value* inner);
};

/// Nothing unless the node is elementwise.
std::optional<Chain> chain_of(const Node& node);

/// The same chain, with one of its inputs made the first.
Chain starting_with(Value* first, const Chain& chain);

}  // namespace minirt
