#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "graph/graph.h"
#include "kernels/problems.h"

namespace minirt {

class DeviceContext;
class Program;

/// What the programs of one model share while they are compiled.
struct Compilation {
  /// Null for the CPU.
  DeviceContext* device = nullptr;
  std::size_t program_count = 0;
  /// By the address of the constant, and a text that tells its layouts apart.
  std::map<std::pair<const void*, std::string>, std::shared_ptr<const PackedWeights>> packed;
};

/// One node at load, as an operator's `setup` or `pack` sees it.
class NodeSetup {
 public:
  using Packer = std::function<std::shared_ptr<const PackedWeights>(const Tensor&)>;

  NodeSetup(Graph& graph, Node& node, Compilation& compilation)
      : graph_(&graph), node_(&node), compilation_(&compilation) {}

  const Node& node() const { return *node_; }
  Graph& graph() const { return *graph_; }

  /// Packs a constant input, once for each layout, and releases it.
  std::shared_ptr<const PackedWeights> pack(std::size_t input, const std::string& layout,
                                            const Packer& packer);
  /// As pack, for any node's constant.
  std::shared_ptr<const PackedWeights> packed(const Tensor& weights, const std::string& layout,
                                              const Packer& packer);
  /// The node gives up a constant input, which is freed unless others read it. At bind, it still
  /// has its type and shape.
  void release(std::size_t input);

  std::shared_ptr<const Program> compile(Graph& subgraph);

 private:
  Graph* graph_;
  Node* node_;
  Compilation* compilation_;
};

}  // namespace minirt
