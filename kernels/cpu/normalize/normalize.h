#pragma once

#include <cstdint>

#include "kernels/kernel.h"

namespace minirt::cpu {

/// Normalizes planes of float32, with a scale and a bias for each channel.
/// Inputs: x, scale, bias, then the channels' means (or null). Outputs: y.
struct PlaneNormalization {
  std::int64_t batch;
  std::int64_t channels;
  std::int64_t pixels;
  /// The channels that share a mean and a variance. If it is 0, the means are given, and the scales
  /// include the variances.
  std::int64_t group_size;
  double epsilon = 0;
};

Kernel prepare_plane_normalization(const PlaneNormalization& problem);

}  // namespace minirt::cpu
