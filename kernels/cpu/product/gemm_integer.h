#pragma once

// Exact products of bytes with constant weights. A matrix product is a convolution with no window.

#include <cstdint>
#include <memory>

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace minirt::cpu {

/// Weights less their zero point. Those of one output differ by at most 255.
struct IntegerWeights {
  const std::int16_t* data;
  std::int64_t groups;
  /// Per group.
  std::int64_t outputs;
  std::int64_t inputs;
  /// They have a stride of 1.
  std::int64_t taps;
  std::int64_t output_stride;
  std::int64_t input_stride;
};

std::shared_ptr<const PackedWeights> pack_integers(const IntegerWeights& weights);

/// Convolves x - zero, which are uint8 or int8, with filters from pack_integers. Sums are int32.
/// `result` is that or float32, or else what an epilogue gives, which may be of any type.
/// Inputs: x, zero (one element), then the epilogue's. Outputs: y.
Kernel prepare_integers(const ConvProblem& problem, DType result);

}  // namespace minirt::cpu
