#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "minirt/dtype.h"

namespace minirt {

/// One number per axis: extents, strides (in elements) or a permutation.
using Extents = std::vector<std::int64_t>;

/// The most axes that a tensor may have.
constexpr std::int64_t kMaxRank = 64;

constexpr std::int64_t divide_up(std::int64_t value, std::int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

/// The product of the extents. Throws if one is negative, or if the nonzero ones multiply to more
/// than any memory holds, so that arithmetic on offsets and byte counts cannot overflow later.
std::int64_t element_count(std::span<const std::int64_t> extents);

std::size_t byte_count(DType dtype, std::span<const std::int64_t> extents);

/// The strides of a row-major array.
Extents dense_strides(std::span<const std::int64_t> extents);

/// The items in the given order: result[i] is items[order[i]].
template <typename T>
std::vector<T> permuted(const std::vector<T>& items, std::span<const std::int64_t> order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const std::int64_t index : order) result.push_back(items[index]);
  return result;
}

Extents identity_permutation(std::int64_t rank);
Extents inverse_permutation(std::span<const std::int64_t> permutation);

}  // namespace minirt
