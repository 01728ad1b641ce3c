#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/extents.h"

namespace minirt::cpu {

/// One loop over two arrays, and how far each of its steps moves in them.
struct Loop {
  std::int64_t extent = 1;
  std::int64_t source = 0;
  std::int64_t target = 0;
};

/// The outermost loop comes first.
using LoopNest = std::vector<Loop>;

inline std::int64_t step_count(std::span<const Loop> loops) {
  std::int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.extent;
  return count;
}

/// The size of the equal parts, the last perhaps shorter, that are closest below `limit`.
inline std::int64_t even_part(std::int64_t extent, std::int64_t limit) {
  return extent <= limit ? extent : divide_up(extent, divide_up(extent, limit));
}

/// Walks a loop nest by additions alone.
class Odometer {
 public:
  explicit Odometer(std::span<const Loop> loops, std::int64_t first_step = 0) : loops_(loops) {
    for (std::size_t axis = loops.size(); axis-- > 0;) {
      index_[axis] = 0;
      if (first_step == 0) continue;
      index_[axis] = first_step % loops[axis].extent;
      first_step /= loops[axis].extent;
      source_ += index_[axis] * loops[axis].source;
      target_ += index_[axis] * loops[axis].target;
    }
  }

  /// False, and back at the start, after the last step.
  bool advance() {
    for (std::size_t axis = loops_.size(); axis-- > 0;) {
      const Loop& loop = loops_[axis];
      if (++index_[axis] < loop.extent) {
        source_ += loop.source;
        target_ += loop.target;
        return true;
      }
      index_[axis] = 0;
      source_ -= (loop.extent - 1) * loop.source;
      target_ -= (loop.extent - 1) * loop.target;
    }
    return false;
  }

  std::int64_t source() const { return source_; }
  std::int64_t target() const { return target_; }
  std::int64_t index(std::size_t axis) const { return index_[axis]; }
  bool at_last(std::size_t axis) const { return index_[axis] + 1 == loops_[axis].extent; }

 private:
  std::span<const Loop> loops_;
  std::int64_t source_ = 0;
  std::int64_t target_ = 0;
  std::array<std::int64_t, kMaxRank> index_;
};

}  // namespace minirt::cpu
