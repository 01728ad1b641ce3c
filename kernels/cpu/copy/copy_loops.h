#pragma once

// The innermost loops of the copy engine. Strides count bytes.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/cpu/common/loop_nest.h"
#include "kernels/cpu/copy/lookahead.h"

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
  /// A plane, whose rows are contiguous in the source and whose columns are in the target: where
  /// each starts there. Several short axes can thus act as one.
  Extents rows = {};
  Extents columns = {};
  /// Or a plane of just two axes, contiguous in the target and in the source.
  Loop along_target = {};
  Loop along_source = {};
  /// Or a table of units, whose first `tail` entries are used once more after the last repeat.
  std::vector<Offsets> table = {};
  std::int64_t tail = 0;
};

/// `ahead` may be null.
using CopyLoop = void (*)(const CopyPattern& pattern, const std::byte* source, std::byte* target,
                          Lookahead* ahead);

/// Calls `choose(T{})` with the unsigned integer of the unit's size. Null if there is none.
template <typename Choose>
CopyLoop choose_by_unit(std::int64_t unit, const Choose& choose) {
  switch (unit) {
    case 1: return choose(std::uint8_t{});
    case 2: return choose(std::uint16_t{});
    case 4: return choose(std::uint32_t{});
    case 8: return choose(std::uint64_t{});
    default: return nullptr;
  }
}

/// Transposes rows and columns in registers. Null if they are too few, or have no such unit.
CopyLoop find_transpose_loop(std::int64_t rows, std::int64_t columns, const CopyPattern& pattern);

/// For two axes, one of which has 2 to 4 interleaved channels. Null for any others.
CopyLoop find_channel_loop(const CopyPattern& pattern);

/// Repeats one unit `along_target`. Null if that is too short, or has no such unit.
CopyLoop find_fill_loop(const CopyPattern& pattern);

/// Follows the table, so it serves any strides and any unit.
CopyLoop find_table_loop(std::int64_t unit);

}  // namespace minirt::cpu
