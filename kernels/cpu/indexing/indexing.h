#pragma once

// Gathers and scatters whose indices are themselves an array.

#include <cstdint>
#include <vector>

#include "kernels/cpu/common/loop_nest.h"
#include "kernels/kernel.h"
#include "minirt/dtype.h"

namespace minirt::cpu {

/// Where the rows of a dense array lie in a table. Each step of `positions` stands for one row,
/// and moves by `source` in the table and by `target` in the int64 indices. The indices found
/// there, one for each of `axes`, move further in the table. One out of range is an error.
struct Addressing {
  struct Axis {
    std::int64_t length;
    std::int64_t stride;
  };

  LoopNest positions;
  std::vector<Axis> axes;
  /// In elements, which are adjacent in the table too.
  std::int64_t row = 1;
  bool counts_from_end = true;
};

enum class ScatterReduction : std::uint8_t { None, Add, Mul, Max, Min };

/// Inputs: table, indices. Outputs: rows.
Kernel prepare_indexed_gather(DType type, Addressing addressing);

/// Rows are applied in order. With `checks_first`, a bad index leaves the table as it was.
/// Inputs: rows, indices. Outputs: table, which is updated.
Kernel prepare_indexed_scatter(DType type, Addressing addressing, ScatterReduction reduction,
                               bool checks_first = false);

/// 0, 1, 2 and so on. Outputs: int64.
Kernel prepare_iota(std::int64_t count);

/// The indices that reverse the start of each sequence.
/// Inputs: a length for each sequence. Outputs: int64 of (sequences, steps).
Kernel prepare_reversal_indices(std::int64_t sequences, std::int64_t steps);

}  // namespace minirt::cpu
