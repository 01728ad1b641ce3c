#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace minirt {

using NodeId = std::size_t;

/// Where each node of a model came from, across all its subgraphs.
class History {
 public:
  NodeId add_node();

  /// Marks a node as one that the model file has.
  void set_original(NodeId node, std::string name);
  void record_replacement(std::vector<NodeId> removed, std::span<const NodeId> added);

  /// The names of the original nodes whose work this one does, in the order of the file.
  std::vector<std::string> original_names(NodeId node) const;

 private:
  static constexpr std::size_t kOriginal = -1;

  struct Record {
    std::string name;
    std::size_t replacement = kOriginal;
  };

  std::vector<Record> records_;
  /// The nodes that each replacement removed. Copying their origins instead would be quadratic.
  std::vector<std::vector<NodeId>> replacements_;
};

}  // namespace minirt
