#pragma once

#include <vector>

#include "optimizer/rule.h"

namespace minirt {

void add_attention_rules(std::vector<Rule>& rules);

}  // namespace minirt
