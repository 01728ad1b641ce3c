#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu/image/blend.h"

namespace minirt::cpu {

/// Resamples float32 along an axis that has too few elements after it to fill a vector. With those
/// it makes a line. The axis before it can be resampled in the same pass.
struct LineFilter {
  struct Axis {
    std::int64_t input = 1;
    std::int64_t output = 1;
    /// For each output. 0 if the axis stays as it is.
    std::int64_t taps = 0;
  };

  /// The scratch memory holds a few lines, where they are blended.
  static constexpr std::int64_t kLongestBlendedLine = 1 << 14;
  /// Of the table, which has an entry for each tap of each element of a line.
  static constexpr std::int64_t kMostEntries = 1 << 24;

  std::int64_t outer;
  Axis across;
  Axis along;
  std::int64_t inner;
  /// Each output is a copy of its one tap, whose weight does not count.
  bool is_nearest;
};

/// `taps` are those along the line, with offsets in elements.
/// Inputs: x, then the Taps across the lines (or null). Outputs: y.
Kernel prepare_line_filter(const LineFilter& filter, std::span<const Tap> taps);

}  // namespace minirt::cpu
