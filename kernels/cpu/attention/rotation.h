#pragma once

#include <array>
#include <cstdint>

#include "kernels/kernel.h"

namespace minirt::cpu {

/// Turns pairs of float32 features, a and b, into a * cos - b * sin and b * cos + a * sin.
/// Inputs: x, cosines, sines. Outputs: y, which is dense.
struct Rotation {
  /// The axes that count the rows, whose features are contiguous.
  std::array<std::int64_t, 3> extents;
  /// For each input.
  std::array<std::array<std::int64_t, 3>, 3> strides;
  std::int64_t depth;
  /// The features after these are copied.
  std::int64_t pairs;
  bool is_interleaved;
  /// For halves: how many columns after those of a the tables have the cosines and sines of b.
  std::int64_t second_column;
};

Kernel prepare_rotation(const Rotation& rotation);

}  // namespace minirt::cpu
