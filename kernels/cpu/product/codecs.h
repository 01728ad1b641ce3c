#pragma once

// The vector code that reads narrow weights where they lie.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/weights/formats.h"
#include "kernels/cpu/product/gemm_tile.h"

namespace minirt::cpu {

/// The steps that are read together. Codes of up to 8 bits fill a word of 32 bits with them.
constexpr int steps_per_unit(int bits) {
  return std::max(4, 32 / bits);
}

/// A panel of TileKernels::panel_width columns is a sequence of blocks. Each has a row of scales
/// and a row of zero points, if there are any, and then its codes in whole units. Those of 16 bits
/// have a row for each step. Narrower ones have a row of words for each unit, whose first step is
/// in the lowest bits, so that a lane of a vector always has one column. Signed integers are stored
/// with their sign bit flipped, as unsigned ones.
struct CodeLayout {
  /// The steps of a whole panel, and of a block, which has whole units.
  std::int64_t depth = 0;
  std::int64_t block = 0;
  /// UInt8, or a float of 16 or 32 bits. Without a row, the scale is 1, and the zero point `zero`.
  DType scale_type = DType::Undefined;
  DType zero_type = DType::Undefined;
  float zero = 0;
  /// Of a code.
  int bits = 0;
  /// Within a block, in bytes.
  std::int64_t zeros_offset = 0;
  std::int64_t codes_offset = 0;
  std::int64_t block_bytes = 0;
  /// The last block has only the units that it needs.
  std::int64_t panel_bytes = 0;
  /// WeightFormat::values.
  const float* values = nullptr;
};

/// The most rows for which weights are decoded in registers.
constexpr std::int64_t kFewRows = 8;

struct Codec {
  /// Writes some steps of a panel as rows of floats. `first_step` begins a unit, the last unit is
  /// written whole, and `width` is a number of whole vectors.
  void (*decode)(const CodeLayout& layout, const std::byte* panel, std::int64_t first_step,
                 std::int64_t steps, float* target, std::int64_t width);
  /// output = a * the first columns of some panels, which are decoded in registers for every four
  /// rows. Those of a are contiguous, and at most kFewRows.
  void (*multiply_rows)(const CodeLayout& layout, MatrixView a, std::int64_t rows,
                        const std::byte* panels, std::int64_t columns, const TileOutput& output);
};

/// That of the best instruction set, for any format narrower than float32.
const Codec& codec_for(const WeightFormat& format);

}  // namespace minirt::cpu
