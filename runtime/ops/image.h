#pragma once

#include "runtime/ops/table.h"

namespace minirt {

/// The floating type in which elements are weighted and summed.
DType interpolation_type(DType stored);

}  // namespace minirt
