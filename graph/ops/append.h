#pragma once

#include <string_view>

namespace minirt {

// Writes new entries into a cache with the axes (batch, head, position, feature). Its inputs are
//  - the cache and the entries,
//  - for each batch, where the entries go, and how many positions are then in use,
//  - the least length of the result, as a vector of one. The cache grows to that with zeros.
constexpr std::string_view kAppendOp = "minirt::Append";

}  // namespace minirt
