#pragma once

// Most tensor operators are one of a few loops in disguise. Dropping the axes of length 1 and
// merging those that are adjacent in memory shows which. Extents may be numbers or symbols.

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "core/extents.h"

namespace minirt {

/// The axes from `first` to `last`, seen as one.
template <typename Extent>
struct AxisRun {
  Extent extent;
  std::size_t first;
  std::size_t last;
};

/// Drops the axes that are known to have length 1, and merges each remaining one into the run
/// before it if `can_merge(outer_axis, inner_axis)`.
template <typename Extent, typename CanMerge>
std::vector<AxisRun<Extent>> merge_axes(const std::vector<Extent>& extents, CanMerge can_merge) {
  std::vector<AxisRun<Extent>> runs;
  runs.reserve(extents.size());
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] == 1) continue;
    if (!runs.empty() && can_merge(runs.back().last, axis)) {
      runs.back().extent = runs.back().extent * extents[axis];
      runs.back().last = axis;
    } else {
      runs.push_back({extents[axis], axis, axis});
    }
  }
  return runs;
}

/// A reduction as alternating runs of kept (K) and reduced (R) axes.
template <typename Extent>
struct ReduceForm {
  /// One letter per extent, such as "RKR". Empty for a single element.
  std::string pattern;
  std::vector<Extent> extents;
  /// The axis at which each extent ends.
  Extents last_axes;
};

template <typename Extent>
ReduceForm<Extent> merge_reduction(const std::vector<Extent>& extents,
                                   const std::vector<bool>& reduced) {
  const auto alike = [&](std::size_t outer, std::size_t inner) {
    return reduced[outer] == reduced[inner];
  };
  ReduceForm<Extent> form;
  for (const AxisRun<Extent>& run : merge_axes(extents, alike)) {
    form.pattern += reduced[run.first] ? 'R' : 'K';
    form.extents.push_back(run.extent);
    form.last_axes.push_back(static_cast<std::int64_t>(run.last));
  }
  return form;
}

/// True if a Transpose keeps the order of all axes not known to have length 1.
template <typename Extent>
bool moves_no_data(const std::vector<Extent>& extents, const Extents& permutation) {
  const auto in_order = [&](std::size_t outer, std::size_t inner) {
    return permutation[outer] < permutation[inner];
  };
  return merge_axes(permuted(extents, permutation), in_order).size() <= 1;
}

/// A loop nest that walks several arrays at once.
struct StridedLoops {
  Extents extents;
  /// strides[array][axis], in elements.
  std::vector<Extents> strides;
};

/// The same walk, in the same order, with the fewest loops. A single element needs none.
inline StridedLoops merge_loops(const StridedLoops& loops) {
  const auto adjacent = [&](std::size_t outer, std::size_t inner) {
    return std::all_of(loops.strides.begin(), loops.strides.end(), [&](const Extents& strides) {
      return strides[outer] == strides[inner] * loops.extents[inner];
    });
  };
  StridedLoops merged{{}, std::vector<Extents>(loops.strides.size())};
  for (const AxisRun<std::int64_t>& run : merge_axes(loops.extents, adjacent)) {
    merged.extents.push_back(run.extent);
    for (std::size_t array = 0; array < loops.strides.size(); ++array) {
      merged.strides[array].push_back(loops.strides[array][run.last]);
    }
  }
  return merged;
}

}  // namespace minirt
