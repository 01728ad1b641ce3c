#pragma once

// The vector code beneath products whose factors are rounded to bfloat16. Two steps of k share a
// word of 32 bits, the first in its low half, and one instruction adds both products to a float32.

#include <cstdint>

#include "kernels/cpu/product/gemm_tile.h"

namespace minirt::cpu {

/// Words are addressed as floats, and an odd depth ends with a zero.
struct Bfloat16Kernels {
  /// Rounds contiguous rows, and writes each in whole vectors. They may stay where they are.
  void (*round_rows)(MatrixView rows, std::int64_t count, std::int64_t depth, float* target,
                     std::int64_t target_stride);
  /// Makes a whole panel of one of floats, which has `width` columns, in whole vectors.
  void (*round_panel)(const float* panel, std::int64_t depth, std::int64_t width, float* target);
  /// For such rows and panels. The product's depths count steps, and its first is even.
  void (*multiply)(const TileProduct& product);
};

/// Those of the best instruction set. They emulate the instruction if the processor lacks it.
const Bfloat16Kernels& bfloat16_kernels();

}  // namespace minirt::cpu
