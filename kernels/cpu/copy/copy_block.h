#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "kernels/cpu/common/loop_nest.h"
#include "kernels/cpu/copy/copy_loops.h"

namespace minirt::cpu {

/// The same walk with the fewest loops.
LoopNest merged(const LoopNest& loops);

/// Orders loops by their strides in the source, the greatest first and broadcasts before all.
bool is_outer_in_source(const Loop& first, const Loop& second);

/// A strided copy of one shape that is small enough for the cache, on the calling thread.
class BlockCopy {
 public:
  /// The loops are in the target's order, with strides in bytes. A source that is distant from the
  /// core is read in its own order as far as possible.
  BlockCopy(const LoopNest& loops, std::int64_t element_size, bool is_distant = false);

  void operator()(const std::byte* source, std::byte* target, Lookahead* ahead = nullptr) const {
    if (outer_.empty()) return inner_(pattern_, source, target, ahead);
    Odometer at(outer_);
    do {
      inner_(pattern_, source + at.source(), target + at.target(), ahead);
    } while (at.advance());
  }

  /// How far its reads stray from the order of their addresses, in bytes read.
  std::int64_t disorder() const { return disorder_; }

  std::string_view name() const { return name_; }

 private:
  // Each of these takes the loops that its pattern covers out of `outer_`.
  bool try_fill();
  bool try_transpose();
  void use_table();

  void take_repeat();

  LoopNest outer_;
  CopyPattern pattern_;
  CopyLoop inner_ = nullptr;
  std::int64_t disorder_ = 0;
  std::string_view name_;
};

}  // namespace minirt::cpu
