#pragma once

// Pictures of graphs, through Graphviz.

#include <map>
#include <string>
#include <vector>

#include "minirt/inspect.h"

namespace minirt::tools {

/// The type of each value, as text, by its name.
using ValueTypes = std::map<std::string, std::string>;

ValueTypes value_types(const std::vector<ValueInfo>& inputs, const Inspection& log);

/// A whole graph in the DOT language, with its values' names.
std::string graph_dot(const std::vector<NodeInfo>& nodes, const ValueTypes& types);

struct RewriteDot {
  std::string before;
  std::string after;
};

/// Values get letters in place of names, so that the rewrites of a repeated layer look the same
/// and are laid out only once.
RewriteDot rewrite_dot(const Rewrite& rewrite, const ValueTypes& types);

/// An SVG document for each graph. Throws if Graphviz is missing.
std::vector<std::string> lay_out(const std::vector<std::string>& graphs);

}  // namespace minirt::tools
