#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/kernel.h"

namespace minirt::cpu {

/// Decision trees, with no cycles and every index in range.
struct Forest {
  /// Every kind of comparison is a test of whether a feature lies in a closed interval. A leaf
  /// leads to itself either way.
  struct Node {
    double low = 0;
    double high = 0;
    std::int32_t feature = 0;
    bool nan_is_inside = false;
    /// For a feature outside the interval, and for one inside.
    std::array<std::int32_t, 2> next = {};
  };
  struct Vote {
    std::int64_t target;
    double weight;
  };
  /// Numbered as in ONNX's TreeEnsemble.
  enum class Aggregate : std::uint8_t { Average, Sum, Min, Max };

  std::vector<Node> nodes;
  std::vector<std::int32_t> roots;
  std::vector<Vote> votes;
  /// For each node, and for the end: where its votes begin.
  std::vector<std::int32_t> first_votes;
  /// How many a row must have.
  std::int64_t features = 1;
  std::int64_t targets = 0;
  Aggregate aggregate = Aggregate::Sum;
};

/// Inputs: x, of rows x columns. Outputs: the scores, of rows x targets. Both are float64.
Kernel prepare(std::shared_ptr<const Forest> forest, std::int64_t rows, std::int64_t columns);

}  // namespace minirt::cpu
