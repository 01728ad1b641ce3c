#pragma once

#include <string_view>

namespace minirt {

/// The float64 scores that a tree ensemble gives to each row of a float64 matrix. It has the
/// attributes of TreeEnsemble, or else of TreeEnsembleRegressor, and applies neither base values
/// nor a transform.
constexpr std::string_view kForestOp = "minirt::Forest";

}  // namespace minirt
