#pragma once

#include <vector>

#include "optimizer/rule.h"

namespace minirt {

void add_quantization_rules(std::vector<Rule>& rules);
void add_precision_rules(std::vector<Rule>& rules);

}  // namespace minirt
