#pragma once

// The vector code beneath integer products.
//
// One step multiplies four signed bytes of a row by four unsigned weights of each column. Where no
// instruction does just that, x86 has one that adds two such products in 16 bits, and saturates.
// It cannot if the two bytes add up to at most 128 in magnitude, so rows are moved to lie around
// zero, and what is still too large is taken out and multiplied in steps of its own. Rows
// that would have many such steps are widened to 16 bits instead, which is a little slower.

#include <cstdint>
#include <span>

#include "kernels/cpu/product/tile_steps.h"
#include "minirt/dtype.h"

namespace minirt::cpu {

constexpr std::int64_t kStepBytes = 4;

/// Four bytes that are to be multiplied by a step's weights, besides the row's own.
struct Excess {
  std::int32_t step;
  std::int32_t bytes;
};

/// Rows of the left-hand side, less a center, as the tiles read them.
struct CenteredRows {
  /// Each row has room for whole vectors.
  std::uint8_t* data;
  std::int64_t stride;
  /// Of each row, with its excess.
  std::int32_t* sums;
  /// Those of row i are from excess_starts[i] to excess_starts[i + 1], at most two for each step.
  Excess* excess;
  std::int32_t* excess_starts;
  /// Room like `data`. Widened rows have their even bytes there, and their odd ones here.
  std::uint8_t* odd_data;
};

struct Centering {
  /// The center less the zero point.
  std::int32_t shift;
  bool is_widened;
};

struct ByteRows {
  const std::uint8_t* data;
  std::int64_t stride;
  std::int64_t rows;
  std::int64_t length;
  bool is_signed;
  std::uint8_t zero;
};

/// What becomes of a block of sums.
struct IntegerOutput {
  std::span<const TileStep> epilogue;
  /// The block's corner, in the epilogue's matrices.
  std::int64_t row;
  std::int64_t column;
  std::int64_t columns;
  /// Int32, which has no epilogue, Float32, or bytes, for which the values must fit in an int32.
  DType type;
  void* data;
  std::int64_t stride;
};

/// All rows times some panels.
///
/// A panel is a sequence of rows of IntegerKernels::panel_width times four bytes. The first has
/// each column's least weight, and the second its sum, as int32. Then comes one for each step, with
/// the weights less the least. The number of steps is even.
struct IntegerProduct {
  CenteredRows a;
  std::int64_t rows;
  Centering centering;
  const std::uint8_t* b;
  std::int64_t steps;
  std::int64_t panels;
  IntegerOutput output;
};

struct IntegerKernels {
  std::int64_t tile_rows;
  std::int64_t panel_width;

  /// The source may be the target's data. With `has_narrow_weights`, those of
  /// each column differ by at most 128, and no sum of two products saturates.
  Centering (*center)(const ByteRows& source, const CenteredRows& target, bool has_narrow_weights);
  void (*multiply)(const IntegerProduct& product);
  /// For sums that were made elsewhere, in dense rows of one panel. They may be the output.
  void (*finish)(const std::int32_t* sums, std::int64_t rows, const IntegerOutput& output);
};

/// Those of the best instruction set.
const IntegerKernels& integer_kernels();

}  // namespace minirt::cpu
