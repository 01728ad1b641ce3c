#pragma once

#include "runtime/bind/operations.h"
#include "runtime/ops/table.h"

namespace minirt {

/// The floating type in which elements are weighted and summed.
DType interpolation_type(DType stored);

/// The view in that type. An integer is an error if a sum of `terms` like it could lose digits.
View interpolable(Operations& operations, const View& x, std::int64_t terms = 1);

}  // namespace minirt
