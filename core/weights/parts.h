#pragma once

#include <cstdint>
#include <vector>

#include "core/weights/weights.h"

namespace minirt {

/// Cuts weights into some eight parts, each of a multiple of `unit` outputs but for the last.
/// Memory that nothing else holds goes back to the system as it is copied. Whoever then frees each
/// part as it is used up never holds much more than one copy of the weights.
std::vector<Weights> split_by_outputs(Weights weights, std::int64_t unit);

/// Lets go of weights, and gives back the pages that nothing else holds. Left to malloc, they would
/// stay as holes that the packed weights, of other sizes, do not fit.
void give_back(Weights& weights);

}  // namespace minirt
