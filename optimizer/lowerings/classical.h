#pragma once

#include "optimizer/lowering.h"

namespace minirt {

void add_classical_lowerings(LoweringTable& table);

}  // namespace minirt
