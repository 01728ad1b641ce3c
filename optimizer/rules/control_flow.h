#pragma once

#include <vector>

#include "optimizer/rule.h"

namespace minirt {

void add_control_flow_rules(std::vector<Rule>& rules);

}  // namespace minirt
