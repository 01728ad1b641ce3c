#pragma once

// For the property tests of the copy, reduce and scan engines.

#include <algorithm>
#include <cmath>
#include <random>

#include "core/extents.h"

namespace minirt::testing {

template <typename Items>
auto pick(const Items& items, std::mt19937& random) {
  return items[random() % items.size()];
}

/// Up to `max_rank` extents whose product is at most `max_count`. Most are small, many are 1.
inline Extents random_extents(int max_rank, std::int64_t max_count, std::mt19937& random) {
  Extents extents(random() % (max_rank + 1));
  std::uniform_real_distribution<double> share(0, 1);
  for (std::size_t left = extents.size(); left > 0; --left) {
    const double exponent = std::min(1.0, 2 * share(random) / static_cast<double>(left));
    extents[left - 1] = static_cast<std::int64_t>(std::pow(max_count, exponent));
    max_count /= extents[left - 1];
  }
  std::ranges::shuffle(extents, random);
  return extents;
}

/// Calls `visit` with the offsets in two arrays of each index, in row-major order.
template <typename Visit>
void for_each_offset(const Extents& extents, const Extents& strides_a, const Extents& strides_b,
                     const Visit& visit, std::size_t axis = 0, std::int64_t a = 0,
                     std::int64_t b = 0) {
  if (axis == extents.size()) return visit(a, b);
  for (std::int64_t index = 0; index < extents[axis]; ++index) {
    for_each_offset(extents, strides_a, strides_b, visit, axis + 1, a + index * strides_a[axis],
                    b + index * strides_b[axis]);
  }
}

}  // namespace minirt::testing
