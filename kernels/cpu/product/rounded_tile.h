#pragma once

// The vector code that multiplies integer codes by rows that are rounded to bytes.
//
// A row is cut into groups, which lie within the weights' blocks and each have a scale of their
// own. A group's sums are exact integers, and those of the groups are added in their order. So the
// bits of a row's result depend neither on the other rows nor on the dot product that is used.

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/extents.h"
#include "kernels/cpu/product/codecs.h"
#include "kernels/cpu/product/gemm_tile.h"

namespace minirt::cpu {

struct RoundedGroup {
  static constexpr std::int64_t kSteps = 32;
  /// For blocks that do not consist of whole groups, a group has only that many.
  static constexpr std::int64_t kHalf = kSteps / 2;

  /// From -127 to 127, in the order in which masks take the codes out of their words.
  std::array<std::int8_t, kSteps> bytes;
  /// NaN if the group has a NaN or an infinity.
  float scale;
  /// Of the bytes.
  float sum;
};

/// The steps of a group, or 0 if the blocks are too odd for any.
constexpr std::int64_t group_steps(const CodeLayout& layout) {
  if (layout.block >= layout.depth || layout.block % RoundedGroup::kSteps == 0) {
    return RoundedGroup::kSteps;
  }
  return layout.block % RoundedGroup::kHalf == 0 ? RoundedGroup::kHalf : 0;
}

constexpr std::int64_t groups_in_row(const CodeLayout& layout) {
  return divide_up(layout.depth, group_steps(layout));
}

/// The rows of a tile. Its groups lie by step, and then by row. The last tile may have fewer rows.
constexpr std::int64_t kRoundedTileRows = 4;

struct RoundedKernels {
  /// Makes a tile of up to kRoundedTileRows contiguous rows.
  void (*round)(const CodeLayout& layout, MatrixView a, std::int64_t rows, RoundedGroup* tile);
  /// output = the tiles of a * the first columns of some panels. It reads whole groups, and so may
  /// read beyond the last panel. What it finds there is multiplied by 0.
  void (*multiply)(const CodeLayout& layout, const RoundedGroup* a, std::int64_t rows,
                   const std::byte* panels, std::int64_t columns, const TileOutput& output);
};

/// Those of the best instruction set, for integers of 2, 4 or 8 bits.
const RoundedKernels& rounded_kernels(int bits);

}  // namespace minirt::cpu
