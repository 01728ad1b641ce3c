#pragma once

#include <cstdint>

#include "kernels/kernel.h"

namespace minirt::cpu {

/// Discrete Fourier transforms of any length, in float64.
/// Inputs: (signals, input_length, input_parts). Outputs: (signals, output_length, 2).
struct Fourier {
  std::int64_t signals;
  /// The input is cut or padded to this.
  std::int64_t length;
  std::int64_t input_length;
  /// 1 if it is real, and 2 if it is complex.
  std::int64_t input_parts;
  std::int64_t output_length;
  bool is_inverse;
  /// The input is the first half of a real signal's spectrum, and the output has one part.
  bool is_half_spectrum;
};

Kernel prepare_fourier(const Fourier& problem);

}  // namespace minirt::cpu
