#pragma once

// The innermost loops of the reduce engine. Each removes the middle axis of (batch, rows, width).

#include <cstdint>

#include "kernels/problems.h"

namespace minirt::cpu {

struct FoldShape {
  std::int64_t batch;
  std::int64_t rows;
  std::int64_t width;
  /// The elements from one row to the next, and likewise from a batch's last to the next's first.
  std::int64_t pitch;
};

/// Writes batch * width results, and may write over the 64 bytes after them. With one batch, the
/// results may replace the first row.
using Fold = void (*)(const void* x, const FoldShape& shape, void* results);

/// For Sum, L1 and SumSquare (the sums that they take) and Prod, in 32 or 64 bits.
Fold find_arithmetic_fold(ReduceOp op, DType type);

/// For Min and Max in 8 or 64 bits, float32 or int32, and for LogSumExp in floats.
Fold find_extreme_fold(ReduceOp op, DType type);

/// Writes `offset` plus the first or the last row in which each of a fold's extremes is found. It
/// too may write over 64 bytes more.
using Locate = void (*)(const void* x, const FoldShape& shape, const void* extremes, bool last,
                        std::int64_t offset, std::int64_t* rows);

/// For 32 or 64 bits.
Locate find_locate(DType type);

/// Turns sums of `terms` values each into results, in place. It may touch 64 bytes more.
using Finish = void (*)(void* sums, std::int64_t count, std::int64_t terms);

/// Null if the sums are the results.
Finish find_finish(ReduceOp op, DType type);

}  // namespace minirt::cpu
