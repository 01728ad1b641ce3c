#pragma once

#include <cstdint>

#include "core/forest.h"
#include "kernels/kernel.h"

namespace minirt::cpu {

/// Inputs: x, of rows x width. Outputs: the scores, of rows x targets. Each is float32 or float64.
Kernel prepare_forest(const Forest& forest, std::int64_t rows, std::int64_t width, DType input,
                      DType output);

}  // namespace minirt::cpu
