#pragma once

// A tree ensemble on its way from ONNX's attributes to a Forest.

#include <cstdint>
#include <vector>

#include "core/forest.h"
#include "graph/attributes.h"

namespace minirt {

/// Every index is in range. Nodes may share a child, and may yet form a cycle.
struct Trees {
  static constexpr std::int32_t kLeaf = -1;

  /// It goes left if the feature is at most the threshold, or below it if that is strict.
  struct Node {
    double threshold = 0;
    std::int32_t feature = kLeaf;
    std::int32_t left = 0;
    std::int32_t right = 0;
    bool is_strict = false;
    bool nan_goes_left = false;
  };
  struct Vote {
    std::int32_t leaf;
    std::int32_t target;
    double weight;
  };

  std::vector<Node> nodes;
  std::vector<std::int32_t> roots;
  std::vector<Vote> votes;
  std::int64_t targets = 0;
  Forest::Aggregate aggregate = Forest::Aggregate::Sum;
};

/// From the attributes of TreeEnsemble, TreeEnsembleClassifier or TreeEnsembleRegressor.
Trees read_trees(const Attributes& attributes, std::int64_t targets);

/// The forest for inputs of `dtype`, without its base. That is float32 or float64, and becomes the
/// latter if the trees are too large for narrow nodes.
Forest pack_trees(Trees trees, DType& dtype);

}  // namespace minirt
