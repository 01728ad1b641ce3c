#pragma once

// The innermost loops of the copy engine. Strides count bytes.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/loop_nest.h"

namespace minirt::cpu {

/// What one call of an inner loop copies.
struct CopyPattern {
  struct Offsets {
    std::int64_t source;
    std::int64_t target;
  };

  /// The bytes that are contiguous in both arrays, and move as one element.
  std::int64_t unit = 0;
  /// True if the source is unlikely to be in a cache close to the core.
  bool is_distant = false;
  /// Around the plane or the table.
  Loop repeat = {};
  /// A plane. `along_target` is contiguous in the target, and `along_source` in the source.
  Loop along_target = {};
  Loop along_source = {};
  /// Or a table of units, whose first `tail` entries are used once more after the last repeat.
  std::vector<Offsets> table = {};
  std::int64_t tail = 0;
};

/// `ahead` may be null.
using CopyLoop = void (*)(const CopyPattern& pattern, const std::byte* source, std::byte* target,
                          Lookahead* ahead);

/// Transposes the plane in registers. Null if it is too small, or has no such unit.
CopyLoop find_transpose_loop(const CopyPattern& pattern);

/// Repeats one unit `along_target`. Null if that is too short, or has no such unit.
CopyLoop find_fill_loop(const CopyPattern& pattern);

/// Follows the table, so it serves any strides and any unit.
CopyLoop find_table_loop(std::int64_t unit);

}  // namespace minirt::cpu
