#pragma once

#include "runtime/implementation.h"

namespace minirt {

void implement_einsum_operator(ImplementationTable& table);
void implement_indexing_operators(ImplementationTable& table);
void implement_selection_operators(ImplementationTable& table);

}  // namespace minirt
