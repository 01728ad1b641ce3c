#pragma once

#include <vector>

#include "graph/graph.h"

namespace minirt {

/// A node as some opset spells them.
struct NodeSpelling {
  std::string op;
  std::vector<const Value*> inputs;
  Attributes attributes;
};

/// The first opset from `source_opset` on in which every node can be written with its meaning.
/// Throws if there is none.
int lowest_export_opset(const Graph& graph, int source_opset);

/// Undoes `upgrade`, and leaves out the attributes that only repeat a default.
NodeSpelling spell_node(const Node& node, int opset);

}  // namespace minirt
