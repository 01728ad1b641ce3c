#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/bind/segment.h"
#include "runtime/run/node_setup.h"
#include "runtime/run/run_state.h"

namespace minirt {

/// A graph, cut into stages that run one after another: segments, and between them the nodes that
/// run eagerly. Most models are one segment. It never changes, and its graph must outlive it.
class Program {
 public:
  Program(Graph& graph, Compilation& compilation);

  /// An output that holds a tensor is written into. An empty one is replaced: with a tensor of its
  /// own if `own_outputs`, and otherwise possibly with one that shares an input's elements.
  void run(std::span<const Tensor* const> inputs, std::span<Tensor* const> outputs, RunState& run,
           bool own_outputs = false) const;

  /// True if kernels alone read its inputs and write its outputs.
  bool is_one_plain_segment() const;

  /// The Concat that could extend an input where it lies: no other node reads the input's elements,
  /// and the result is an output that only its own segment reads. Null if there is none.
  const Node* find_extension(std::size_t input) const;

  const Graph& graph() const { return *graph_; }

 private:
  using Slot = std::size_t;
  static constexpr Slot kNoSlot = -1;

  struct Stage {
    /// Null for an eager node.
    std::unique_ptr<Segment> segment;
    CompiledNode eager = {};
    std::vector<Slot> inputs = {};
    std::vector<Slot> outputs = {};
    /// The slots that no later stage reads.
    std::vector<Slot> last_reads = {};
  };

  Slot slot_of(const Value* value);
  void add_segment(std::vector<CompiledNode> nodes, const std::vector<std::size_t>& stage_of);
  void add_eager(CompiledNode compiled);
  void find_last_reads();
  void run_segment(std::size_t index, std::span<Tensor* const> outputs, Frame& frame,
                   RunState& run) const;
  void run_eager(const Stage& stage, Frame& frame, RunState& run) const;

  std::size_t id_;
  std::vector<Stage> stages_;
  /// The first slots are the graph's inputs.
  std::vector<const Value*> slot_values_;
  std::unordered_map<const Value*, Slot> slots_;
  std::vector<Slot> output_slots_;
  /// By slot: the graph output that a segment writes it straight into, if there is one.
  std::vector<std::optional<std::size_t>> direct_outputs_;
  const Graph* graph_;
  DeviceContext* device_;
  std::unique_ptr<Placement> placement_;
};

}  // namespace minirt
