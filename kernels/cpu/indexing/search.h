#pragma once

// Selection and sorting. Numbers are compared by their keys: NaN is the largest, and -0 equals 0.

#include <cstdint>
#include <span>
#include <vector>

#include "core/memory.h"
#include "kernels/kernel.h"
#include "minirt/tensor.h"

namespace minirt::cpu {

/// For each element, a number that sorts as the element does. Strings too.
ChargedArray<std::uint64_t> sort_keys(const Tensor& tensor);

/// Where the k largest or smallest of each row are, in that order; of equal ones, the first.
/// Inputs: (rows, length). Outputs: int64 of (rows, k).
Kernel prepare_top_k(DType type, std::int64_t rows, std::int64_t length, std::int64_t k,
                     bool largest);

struct Suppression {
  std::int64_t most;
  float iou_threshold;
  /// Null lets every box take part.
  const float* score_threshold;
  /// Boxes are a centre and a size, rather than two corners.
  bool has_centres;
};

/// The boxes that no better one overlaps too much, the best first. A box is four numbers.
std::vector<std::int64_t> suppress_overlaps(const float* boxes, std::span<const float> scores,
                                            const Suppression& options);

}  // namespace minirt::cpu
