#pragma once

#include "optimizer/lowering.h"

namespace minirt {

void add_recurrent_lowerings(LoweringTable& table);

}  // namespace minirt
