#pragma once

// The vector code beneath direct products, for every element type.

#include <cstdint>

#include "minirt/dtype.h"

namespace minirt::cpu {

/// c = a * b, on the calling thread and with its scratch memory. Strides count elements, and
/// no extent is 0.
struct DirectProduct {
  struct Factor {
    const void* data;
    std::int64_t row_stride;
    std::int64_t column_stride;
  };

  Factor a;
  Factor b;
  void* c;
  std::int64_t c_row_stride;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
};

struct DirectKernels {
  static constexpr std::int64_t kTileRows = 6;

  /// Of the sums.
  std::int64_t lanes;
  std::int64_t panel_width;
  /// Each sum is taken in the order of its steps.
  void (*multiply)(const DirectProduct& product);
  /// For rows of a that are contiguous. Columns of b that are not must be few and short, since they
  /// are copied.
  void (*multiply_by_dots)(const DirectProduct& product);
};

/// Those of the best instruction set. Integers wrap around, and the sums of int16 are int32. Null
/// for a type that has none.
const DirectKernels* direct_kernels(DType type);

}  // namespace minirt::cpu
