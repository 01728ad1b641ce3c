#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "kernels/cpu/copy_loops.h"
#include "kernels/cpu/loop_nest.h"

namespace minirt::cpu {

/// The same walk with the fewest loops.
LoopNest merged(const LoopNest& loops);

/// A strided copy of one shape that is small enough for the cache, on the calling thread.
class BlockCopy {
 public:
  /// The loops are in the target's order, with strides in bytes.
  BlockCopy(const LoopNest& loops, std::int64_t element_size);

  void operator()(const std::byte* source, std::byte* target) const {
    if (outer_.empty()) return inner_(pattern_, source, target);
    Odometer at(outer_);
    do {
      inner_(pattern_, source + at.source(), target + at.target());
    } while (at.advance());
  }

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
  std::string_view name_;
};

}  // namespace minirt::cpu
