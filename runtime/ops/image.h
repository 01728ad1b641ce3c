#pragma once

#include "runtime/implementation.h"

namespace minirt {

/// The floating type in which elements are weighted and summed.
DType interpolation_type(DType stored);

void implement_image_operators(ImplementationTable& table);
void implement_resize_operators(ImplementationTable& table);
void implement_signal_operators(ImplementationTable& table);

}  // namespace minirt
