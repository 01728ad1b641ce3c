#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "graph/graph.h"
#include "minirt/model.h"

namespace minirt {

/// A model's graph, with what the file says about it.
struct ModelGraph {
  std::unique_ptr<Graph> graph;
  /// By domain; the default one is "".
  std::map<std::string, int> opsets;
  std::int64_t ir_version = 0;
  ModelDescription description;
  std::map<std::string, std::string> metadata;
  /// The ModelProto without its nodes and weights, for export to start from.
  std::string header;
  /// Nodes per operator, as the file has them.
  std::map<std::string, std::int64_t> operator_counts;
  std::int64_t weight_bytes = 0;
};

}  // namespace minirt
