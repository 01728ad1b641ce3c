#pragma once

#include <any>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace minirt {

class Binder;
class NodeSetup;
class RunState;

/// A node whose inputs have been computed, and whose outputs' shapes depend on their values.
struct EagerCall {
  const Node& node;
  /// Null for an omitted one. They are valid only during the call, but copies of them, which share
  /// their elements, last for the run.
  std::span<const Tensor* const> inputs;
  /// One for each of the node's outputs, empty at first.
  std::vector<Tensor>& outputs;
  const std::any& state;
  /// Null while constants are folded, which skips the operators that have a setup.
  RunState* run;
};

/// How an operator runs. It has `bind` or `run`, or both and `is_eager` to choose.
struct Implementation {
  /// Records kernel calls, once for each set of shapes. It is skipped if all outputs are empty.
  void (*bind)(Binder&) = nullptr;
  /// Called once at load. It may prepare constant inputs for faster kernels, but `bind` must also
  /// work without it, as it does when constants are folded.
  std::any (*pack)(NodeSetup&) = nullptr;
  /// Computes the outputs at once, between segments. This is for shapes that depend on data, for
  /// control flow, sequences and new strings.
  void (*run)(EagerCall&) = nullptr;
  /// Called once at load, for state that the node cannot run without.
  std::any (*setup)(NodeSetup&) = nullptr;
  bool (*is_eager)(const Node&) = nullptr;
  /// Its first output is its first input with entries added or replaced, and `bind` lets the two
  /// share memory. See Operations::updatable.
  bool updates_input = false;

  bool runs_eagerly(const Node& node) const {
    return bind == nullptr || (is_eager != nullptr && is_eager(node));
  }
};

/// Null if the operator has none. runtime/ops has the table.
const Implementation* find_implementation(const Node& node);

}  // namespace minirt
