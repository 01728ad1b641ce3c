#pragma once

// Exact products of small integers. Two int16 that follow each other along the depth take the place
// of one float32, so that packing, blocking and the gathering of windows are those of floats, and
// only the register tile differs.

#include <memory>

#include "kernels/problems.h"

namespace minirt::cpu {

/// Makes a GemmProblem or a ConvProblem that has these weights multiply pairs of int16. They must
/// be fresh from `pack`, and not depthwise. Sums are int32; `result` is that or float32, which
/// alone may have a bias or an epilogue.
std::shared_ptr<const PackedWeights> as_integer_pairs(
    const std::shared_ptr<const PackedWeights>& packed, DType result);

}  // namespace minirt::cpu
