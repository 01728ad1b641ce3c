#pragma once

#include <string_view>

namespace minirt {

/// One row of a map's values: for each of the attribute `keys`, with the attribute `filler` where
/// the map has none. Without those, it has all values in the order of their keys, which are int64.
constexpr std::string_view kReadMapOp = "minirt::ReadMap";

}  // namespace minirt
