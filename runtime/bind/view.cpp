#include "runtime/bind/view.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include "core/axes.h"

namespace minirt {

bool View::is_dense_in(const Extents& order) const {
  std::int64_t expected = 1;
  for (const std::int64_t axis : std::views::reverse(order)) {
    if (shape[axis] != 1 && strides[axis] != expected) return size() == 0;
    expected *= shape[axis];
  }
  return true;
}

bool View::is_dense() const {
  return is_dense_in(identity_permutation(std::ssize(shape)));
}

bool View::runs_backwards() const {
  return std::ranges::any_of(strides, [](std::int64_t stride) { return stride < 0; });
}

Extents View::memory_order() const {
  const auto has_place = [&](std::int64_t axis) { return shape[axis] > 1 && strides[axis] != 0; };
  Extents order = identity_permutation(std::ssize(shape));
  Extents placed;
  std::ranges::copy_if(order, std::back_inserter(placed), has_place);
  std::ranges::sort(placed, {},
                    [&](std::int64_t axis) { return std::pair(-std::abs(strides[axis]), axis); });
  auto next = placed.begin();
  for (std::int64_t& axis : order) {
    if (has_place(axis)) axis = *next++;
  }
  return order;
}

View View::transposed(const Extents& permutation) const {
  return {buffer, dtype, offset, permuted(shape, permutation), permuted(strides, permutation)};
}

View View::broadcast_to(const Extents& target) const {
  View result{buffer, dtype, offset, target, Extents(target.size())};
  // Counted from the end. Axes beyond the target's rank have length 1.
  for (std::size_t back = 1; back <= std::min(rank(), target.size()); ++back) {
    if (shape[rank() - back] != 1) result.strides[target.size() - back] = strides[rank() - back];
  }
  return result;
}

View View::sliced(std::size_t axis, std::int64_t start, std::int64_t length,
                  std::int64_t step) const {
  View result = *this;
  result.offset += start * strides[axis];
  result.shape[axis] = length;
  result.strides[axis] *= step;
  return result;
}

std::optional<View> View::try_reshape(const Extents& target) const {
  if (target == shape) return *this;
  View result{buffer, dtype, offset, target, dense_strides(target)};
  if (size() == 0) return result;
  const auto adjacent = [&](std::size_t outer, std::size_t inner) {
    return strides[outer] == strides[inner] * shape[inner];
  };
  // Each run of merged axes must split into whole axes of the target.
  const std::vector<AxisRun<std::int64_t>> runs = merge_axes(shape, adjacent);
  std::size_t axis = target.size();
  for (const AxisRun<std::int64_t>& run : std::views::reverse(runs)) {
    std::int64_t covered = 1;
    while (covered < run.extent && axis > 0) {
      result.strides[--axis] = strides[run.last] * covered;
      covered *= target[axis];
    }
    if (covered != run.extent) return {};
  }
  return result;
}

Extents channels_last(std::size_t rank) {
  Extents order = identity_permutation(static_cast<std::int64_t>(rank));
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

}  // namespace minirt
