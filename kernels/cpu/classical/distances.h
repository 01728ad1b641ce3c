#pragma once

#include <cstdint>

#include "kernels/kernel.h"
#include "minirt/dtype.h"

namespace minirt::cpu {

/// Inputs: rows x depth, and depth x columns. Outputs: the squared distance of each row from each
/// column. All are float32 or float64. The differences are taken first, so nothing cancels.
Kernel prepare_squared_distances(DType type, std::int64_t rows, std::int64_t depth,
                                 std::int64_t columns);

}  // namespace minirt::cpu
