#pragma once

#include <cstdint>

#include "kernels/kernel.h"

namespace minirt::cpu {

/// In float64. Inputs: (matrices, size, size). Outputs: (matrices).
Kernel prepare_determinant(std::int64_t matrices, std::int64_t size);

}  // namespace minirt::cpu
