#pragma once

#include <any>
#include <memory>

#include "graph/graph.h"
#include "runtime/bind/implementation.h"
#include "runtime/run/weight_store.h"

namespace minirt {

class Program;

/// What the programs of one model share while they are compiled.
struct Compilation {
  /// Null for the CPU.
  DeviceContext* device = nullptr;
  /// Of all the weights in the file.
  std::size_t weight_bytes = 0;
  bool exact_activations = false;
  bool allow_bfloat16 = false;
  std::size_t program_count = 0;
  /// The first program packs them, once it is compiled with all its subgraphs.
  WeightStore weights;
};

/// One node at load, as an operator's `setup` or `pack` sees it.
class NodeSetup {
 public:
  NodeSetup(Graph& graph, Node& node, Compilation& compilation)
      : graph_(&graph), node_(&node), compilation_(&compilation) {}

  const Node& node() const { return *node_; }
  Graph& graph() const { return *graph_; }
  /// Whether the products' weights may be rounded to bfloat16 as they are packed.
  bool uses_bfloat16() const;
  bool has_device() const { return compilation_->device != nullptr; }

  /// The node's state. Weights that it has not packed are dense constants afterwards. Either way,
  /// their own node is removed once nothing reads it.
  std::any prepare(const Implementation& implementation);

  /// Has the weights in an input packed, and gives that input up. At bind, it still has its type
  /// and shape. Null, with nothing changed, if the device has no kernels for that use.
  PackedSlot pack(std::size_t input, Weights weights, const WeightUse& use,
                  WeightStore::Rearrange rearrange = nullptr);

  std::shared_ptr<const Program> compile(Graph& subgraph);

 private:
  Graph* graph_;
  Node* node_;
  Compilation* compilation_;
};

/// What `pack` has made for a node whose state is the slot. Null if nothing.
Packed packed_weights(const Binder& binder);

}  // namespace minirt
