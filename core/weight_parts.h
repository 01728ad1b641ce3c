#pragma once

#include <cstdint>
#include <vector>

#include "core/weights.h"

namespace minirt {

/// Cuts weights into some eight parts, each of a multiple of `unit` outputs but for the last.
/// Memory that nothing else holds goes back to the system as it is copied. Whoever then frees each
/// part as it is used up never holds much more than one copy of the weights.
std::vector<Weights> split_by_outputs(Weights weights, std::int64_t unit);

}  // namespace minirt
