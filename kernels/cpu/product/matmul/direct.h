#pragma once

// Products that read their factors as they lie: those of float64 and of integers, and those of
// float32 that are too small, too thin or too deep for the driver's register tile.

#include <optional>

#include "kernels/cpu/product/matmul/matrices.h"
#include "kernels/kernel.h"

namespace minirt::cpu {

/// Nothing if the product is the driver's. The kernel's estimates of work are left to the caller.
std::optional<Kernel> prepare_direct(const GemmProblem& problem, const Matrices& matrices);

}  // namespace minirt::cpu
