#pragma once

#include <optional>

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace minirt::cpu {

/// For images of one channel, with vectors along their lines. Nothing if the problem does not suit.
std::optional<Kernel> prepare_pool_of_planes(const PoolProblem& problem);

}  // namespace minirt::cpu
