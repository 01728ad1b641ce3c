#pragma once

#include <cstdint>

#include "kernels/kernel.h"

namespace minirt::cpu {

/// The kernel of minirt::Duels (graph/ops/classical/support_vectors.h), over dense arrays.
Kernel prepare_duels(std::int64_t rows, std::int64_t classes, bool gives_probabilities);

}  // namespace minirt::cpu
