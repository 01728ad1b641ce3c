#pragma once

#include "runtime/implementation.h"

namespace minirt {

void implement_quantization_operators(ImplementationTable& table);
void implement_integer_products(ImplementationTable& table);

}  // namespace minirt
