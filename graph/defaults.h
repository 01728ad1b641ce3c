#pragma once

// An input that has an initializer may be fed. Until it is, it is a constant like any other.

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "graph/model_graph.h"

namespace minirt {

/// The inputs that have defaults, in the graph's order.
std::vector<ValueInfo> overridable_inputs(const Graph& graph);

/// A copy of a graph that no rule has touched, in which the inputs that have defaults are
/// constants, apart from those in `fed`, which must be given. The two share their weights.
std::unique_ptr<Graph> with_defaults_as_constants(Graph& source,
                                                  const std::set<std::string>& fed = {});

/// Puts such a copy in place of the model's graph, if any input has a default.
void fix_defaults(ModelGraph& model);

}  // namespace minirt
