#pragma once

// The vector code beneath matrix products, convolution and attention. What is built on it sees
// only this table, and so is the same for every instruction set.

#include <array>
#include <cstdint>

namespace minirt::cpu {

struct MatrixView {
  const float* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;

  MatrixView from(std::int64_t row, std::int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  MatrixView transposed() const { return {data, column_stride, row_stride}; }
};

enum class Activation : std::uint8_t { None, Clamp, HardSwish };

/// What happens to sums on their way from the registers to memory:
/// target = activation(alpha * sum + (accumulate ? target : 0) + addends).
struct TileOutput {
  /// A row stride of 0 makes it a bias.
  struct Addend {
    const float* data = nullptr;
    std::int64_t row_stride = 0;
  };

  float* data = nullptr;
  std::int64_t row_stride = 0;
  float alpha = 1;
  bool accumulate = false;
  Activation activation = Activation::None;
  float low = 0;
  float high = 0;
  std::array<Addend, 2> addends = {};

  TileOutput from(std::int64_t row, std::int64_t column) const {
    TileOutput part = *this;
    part.data += row * row_stride + column;
    for (Addend& addend : part.addends) {
      if (addend.data != nullptr) addend.data += row * addend.row_stride + column;
    }
    return part;
  }
};

/// output = a * b, for a of rows x depth.
///
/// A packed b is a sequence of panels. Each is a dense matrix of `panel_depth` rows and
/// TileKernels::panel_width columns, except that the last has only as many whole vectors as it
/// needs. The product uses their rows from `first_step` on.
struct TileProduct {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  MatrixView a;
  const float* b;
  /// For a b that is not packed, whose rows must be readable in whole vectors.
  std::int64_t b_row_stride = 0;
  /// 0 if b is not packed.
  std::int64_t panel_depth = 0;
  std::int64_t first_step = 0;
  TileOutput output = {};
  /// Memory that the next product will read, to be fetched bit by bit during this one.
  const float* upcoming = nullptr;
  std::int64_t upcoming_count = 0;
  /// For an output that is not in the cache yet.
  bool prefetches_output = false;
};

constexpr std::int64_t kFloatsPerLine = 16;

/// A stride for rows of `columns` floats and a spare vector. An odd number of cache lines spreads
/// them over all sets of the cache.
constexpr std::int64_t spread_stride(std::int64_t columns) {
  return (((columns + kFloatsPerLine - 1) / kFloatsPerLine + 1) | 1) * kFloatsPerLine;
}

/// The rows of a register tile.
constexpr std::int64_t kTileRows = 6;

struct TileKernels {
  std::int64_t lanes;
  /// The columns of a register tile.
  std::int64_t panel_width;

  /// Each sum's order depends only on the depth, provided that there are three rows or more.
  void (*multiply)(const TileProduct& product);

  /// output = a * b as dot products: the rows of a and the columns of b are contiguous.
  void (*multiply_by_dots)(MatrixView a, MatrixView b, std::int64_t rows, std::int64_t columns,
                           std::int64_t depth, const TileOutput& output);

  /// Copies a matrix into contiguous rows, and fills each with zeros up to a whole vector.
  void (*copy)(MatrixView source, std::int64_t rows, std::int64_t columns, float* target,
               std::int64_t target_stride);
};

/// Those of the best instruction set.
const TileKernels& tile_kernels();

}  // namespace minirt::cpu
