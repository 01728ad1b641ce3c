#include "kernels/cpu/product/gemm_tile.h"

#include <algorithm>
#include <utility>

#include "core/extents.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/gemm_tile.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/product/gemm_store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE::tile {
namespace {

constexpr std::int64_t kCacheLine = 64;
/// Four tiles can fetch a whole panel.
constexpr int kStepsPerPrefetch = std::min<int>(4, 64 / kPanelWidth);

/// Walks through the upcoming memory at the pace that ends with the product.
struct Prefetcher {
  const char* next;
  std::int64_t pace;

  HWY_INLINE void advance() {
    __builtin_prefetch(next, 0, 2);
    next += pace;
  }
};

/// The operands of one tile, moving along the depth.
struct Cursor {
  const float* a;
  std::int64_t a_row_stride;
  std::int64_t a_step;
  const float* b;
  std::int64_t b_step;

  HWY_INLINE Cursor after(std::int64_t steps) const {
    return {a + steps * a_step, a_row_stride, a_step, b + steps * b_step, b_step};
  }

  template <int kRows, int kVectors>
  HWY_INLINE void multiply_add(Sums<kRows, kVectors>& sums) {
    Vector b_row[kVectors];
    HWY_UNROLL(8)
    for (int vector = 0; vector < kVectors; ++vector) {
      b_row[vector] = WholeVector::load(b + vector * kLanes);
    }
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) {
      const Vector factor = hn::Set(kFloats, a[row * a_row_stride]);
      HWY_UNROLL(8)
      for (int vector = 0; vector < kVectors; ++vector) {
        add_product(sums.at[row][vector], factor, b_row[vector]);
      }
    }
    a += a_step;
    b += b_step;
  }
};

/// Asks for the line as its only owner, which saves a second trip if another core has it.
HWY_INLINE void prefetch_for_writing(const float* address) {
#if HWY_ARCH_X86 && HWY_COMPILER_GCC_ACTUAL  // clang does not take this form of operand.
  asm volatile("prefetchw %a0" : : "p"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

template <int kRows, int kVectors>
HWY_INLINE void prefetch_tile(const float* corner, std::int64_t row_stride, bool is_written) {
  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row, corner += row_stride) {
    HWY_UNROLL(4)
    for (int column = 0; column < kVectors * kLanes; column += kCacheLine / sizeof(float)) {
      is_written ? prefetch_for_writing(corner + column) : __builtin_prefetch(corner + column);
    }
  }
}

template <int kRows, int kVectors>
HWY_NOINLINE void prefetch_output(const TileOutput& output, std::int64_t row, std::int64_t column) {
  prefetch_tile<kRows, kVectors>(output.data + row * output.row_stride + column, output.row_stride,
                                 true);
  if (const auto& [data, stride] = output.addends[1]; data != nullptr) {
    prefetch_tile<kRows, kVectors>(data + row * stride + column, stride, false);
  }
  if (const float* bias = output.addends[0].data; bias != nullptr) {
    prefetch_tile<1, kVectors>(bias + column, 0, false);
  }
}

/// Leaves fewer than four steps.
template <int kRows, int kVectors>
HWY_INLINE Cursor multiply_by_fours(Cursor cursor, std::int64_t& steps, Sums<kRows, kVectors>& sums,
                                    Prefetcher& prefetcher) {
  for (std::int64_t fours = steps / 4; fours != 0; --fours) {
    HWY_UNROLL(4)
    for (int step = 0; step < 4; ++step) {
      if (step % kStepsPerPrefetch == 0) prefetcher.advance();
      cursor.multiply_add(sums);
    }
  }
  steps &= 3;
  return cursor;
}

/// The micro-kernel: one register tile's sums.
template <int kRows, int kVectors>
HWY_INLINE Sums<kRows, kVectors> multiply_tile(Cursor cursor, std::int64_t steps,
                                               Prefetcher& prefetcher) {
  constexpr std::int64_t kWidth = kVectors * kLanes;
  Sums<kRows, kVectors> sums;
  sums.clear();
  if constexpr (kRows <= 2) {
    // Reading b sets the pace here, and memory delivers most to several streams at once. Each has
    // sums of its own, which also keeps the multiply-adds from waiting for each other.
    constexpr int kStreams = 4 / kRows;
    const std::int64_t length = steps / kStreams;
    Sums<kRows, kVectors> partial[kStreams];
    HWY_UNROLL(4)
    for (auto& stream : partial) stream.clear();
    for (std::int64_t step = 0; step < length; ++step) {
      HWY_UNROLL(4)
      for (int stream = 0; stream < kStreams; ++stream) {
        cursor.after(stream * length + step).multiply_add(partial[stream]);
      }
    }
    HWY_UNROLL(4)
    for (auto& stream : partial) {
      HWY_UNROLL(8)
      for (int index = 0; index < kRows * kVectors; ++index) {
        sums[index] = hn::Add(sums[index], stream[index]);
      }
    }
    cursor = cursor.after(kStreams * length);
    steps -= kStreams * length;
  } else if (kRows >= 4 && kVectors == kPanelVectors && cursor.b_step == kWidth) {
    // With constant steps, unrolling leaves little but loads and arithmetic. That matters when the
    // core's other hardware thread takes half of the instruction slots.
    if (cursor.a_step == 1) {
      cursor = multiply_by_fours({cursor.a, cursor.a_row_stride, 1, cursor.b, kWidth}, steps, sums,
                                 prefetcher);
    } else if (cursor.a_row_stride == 1) {
      cursor = multiply_by_fours({cursor.a, 1, cursor.a_step, cursor.b, kWidth}, steps, sums,
                                 prefetcher);
    }
  }
  for (; steps != 0; --steps) {
    prefetcher.advance();
    cursor.multiply_add(sums);
  }
  return sums;
}

/// For a tile whose last vector is not whole.
template <int kRows, int kVectors>
HWY_INLINE void finish_partial(Sums<kRows, kVectors>& sums, const TileOutput& output,
                               std::int64_t row, std::int64_t column, std::int64_t columns) {
  constexpr bool kHasMaskedMoves = HWY_MEM_OPS_MIGHT_FAULT == 0;
  constexpr std::int64_t kWidth = kVectors * kLanes;
  if constexpr (kHasMaskedMoves) {
    sums.finish(output, row, column, FirstLanes{columns - (kWidth - kLanes)});
  } else {
    HWY_ALIGN float spilled[kRows * kWidth];
    sums.store(spilled, kWidth);
    for (int index = 0; index < kRows; ++index) {
      finish_row(spilled + index * kWidth, columns, output, row + index, column);
    }
  }
}

/// A part of the product in which all tiles have one shape.
struct Region {
  std::int64_t row;
  std::int64_t end_row;
  std::int64_t column;
  std::int64_t end_column;
};

template <int kRows, int kVectors>
void multiply_region(const TileProduct& product, const Region& region,
                     Prefetcher& shared_prefetcher) {
  constexpr std::int64_t kWidth = kVectors * kLanes;
  const bool is_packed = product.panel_depth != 0;
  const float* b = product.b + product.first_step * kWidth;
  const std::int64_t b_step = is_packed ? kWidth : product.b_row_stride;
  const std::int64_t column_step = is_packed ? product.panel_depth : 1;
  const TileOutput& output = product.output;
  Prefetcher prefetcher = shared_prefetcher;
  for (std::int64_t row = region.row; row < region.end_row; row += kRows) {
    const MatrixView a = product.a.from(row, 0);
    for (std::int64_t column = region.column; column < region.end_column; column += kWidth) {
      if (product.prefetches_output) prefetch_output<kRows, kVectors>(output, row, column);
      Sums<kRows, kVectors> sums = multiply_tile<kRows, kVectors>(
          {a.data, a.row_stride, a.column_stride, b + column * column_step, b_step}, product.depth,
          prefetcher);
      if (HWY_LIKELY(column + kWidth <= region.end_column)) {
        sums.finish(output, row, column);
      } else {
        finish_partial(sums, output, row, column, region.end_column - column);
      }
    }
  }
  shared_prefetcher.next = prefetcher.next;
}

template <int... kIndex>
constexpr auto list_shapes(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{&multiply_region<kIndex / kPanelVectors + 1, kIndex % kPanelVectors + 1>...};
}

void multiply(const TileProduct& product) {
  static constexpr auto kShapes =
      list_shapes(std::make_integer_sequence<int, kTileRows * kPanelVectors>());
  const std::int64_t row_tiles = divide_up(product.rows, kTileRows);
  Prefetcher prefetcher = {reinterpret_cast<const char*>(product.b), 0};
  if (product.upcoming_count != 0) {
    const std::int64_t tiles = row_tiles * divide_up(product.columns, kPanelWidth);
    const std::int64_t pace =
        divide_up(product.upcoming_count * 4, tiles * product.depth / kStepsPerPrefetch + 1);
    prefetcher = {reinterpret_cast<const char*>(product.upcoming), std::min(pace, kCacheLine)};
  }
  const std::int64_t whole = product.columns / kPanelWidth * kPanelWidth;
  const auto multiply_rows = [&](std::int64_t height, std::int64_t row, std::int64_t end_row) {
    if (row == end_row) return;
    const auto* widths = &kShapes[(height - 1) * kPanelVectors];
    if (whole != 0) widths[kPanelVectors - 1](product, {row, end_row, 0, whole}, prefetcher);
    if (whole == product.columns) return;
    widths[(product.columns - whole - 1) / kLanes](product, {row, end_row, whole, product.columns},
                                                   prefetcher);
  };
  // Low tiles are slow, so the last few share the shortfall: 19 rows are 5 + 5 + 5 + 4.
  std::int64_t height = kTileRows;
  while ((height - 1) * row_tiles >= product.rows) --height;
  const std::int64_t high_rows = (product.rows - (height - 1) * row_tiles) * height;
  multiply_rows(height, 0, high_rows);
  multiply_rows(height - 1, high_rows, product.rows);
}

HWY_INLINE float dot(const float* left, const float* right, std::int64_t count) {
  constexpr int kChains = 4;
  const WholeVector whole;
  Sums<1, kChains> sums;
  sums.clear();
  std::int64_t done = 0;
  for (; done + kChains * kLanes <= count; done += kChains * kLanes) {
    HWY_UNROLL(4)
    for (int chain = 0; chain < kChains; ++chain) {
      const std::int64_t at = done + chain * kLanes;
      sums[chain] = hn::MulAdd(whole.load(left + at), whole.load(right + at), sums[chain]);
    }
  }
  for (; done + kLanes <= count; done += kLanes) {
    sums[0] = hn::MulAdd(whole.load(left + done), whole.load(right + done), sums[0]);
  }
  if (done < count) {
    const FirstLanes rest = {count - done};
    sums[1] = hn::MulAdd(rest.load(left + done), rest.load(right + done), sums[1]);
  }
  return hn::ReduceSum(kFloats, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

void multiply_by_dots(MatrixView a, MatrixView b, std::int64_t rows, std::int64_t columns,
                      std::int64_t depth, const TileOutput& output) {
  constexpr std::int64_t kBatch = 16;
  HWY_ALIGN float sums[kBatch] = {};
  for (std::int64_t column = 0; column < columns; column += kBatch) {
    const std::int64_t count = std::min(kBatch, columns - column);
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t index = 0; index < count; ++index) {
        sums[index] = dot(a.from(row, 0).data, b.from(0, column + index).data, depth);
      }
      finish_row(sums, count, output, row, column);
    }
  }
}

/// Transposes 4 x 4 elements.
HWY_INLINE void transpose_square(const float* source, std::int64_t source_stride, float* target,
                                 std::int64_t target_stride) {
  const hn::CappedTag<float, 4> four;
  const auto row0 = hn::LoadU(four, source);
  const auto row1 = hn::LoadU(four, source + source_stride);
  const auto row2 = hn::LoadU(four, source + 2 * source_stride);
  const auto row3 = hn::LoadU(four, source + 3 * source_stride);
  const auto low02 = hn::InterleaveLower(four, row0, row2);
  const auto low13 = hn::InterleaveLower(four, row1, row3);
  const auto high02 = hn::InterleaveUpper(four, row0, row2);
  const auto high13 = hn::InterleaveUpper(four, row1, row3);
  hn::StoreU(hn::InterleaveLower(four, low02, low13), four, target);
  hn::StoreU(hn::InterleaveUpper(four, low02, low13), four, target + target_stride);
  hn::StoreU(hn::InterleaveLower(four, high02, high13), four, target + 2 * target_stride);
  hn::StoreU(hn::InterleaveUpper(four, high02, high13), four, target + 3 * target_stride);
}

void copy_rows(MatrixView source, std::int64_t rows, std::int64_t columns, float* target,
               std::int64_t target_stride) {
  const std::int64_t whole = columns / kLanes * kLanes;
  const FirstLanes rest = {columns - whole};
  for (std::int64_t row = 0; row < rows; ++row, target += target_stride) {
    const float* from = source.from(row, 0).data;
    for (std::int64_t column = 0; column < whole; column += kLanes) {
      WholeVector::store(WholeVector::load(from + column), target + column);
    }
    if (rest.count != 0) WholeVector::store(rest.load(from + whole), target + whole);
  }
}

void copy(MatrixView source, std::int64_t rows, std::int64_t columns, float* target,
          std::int64_t target_stride) {
  if (source.column_stride == 1) return copy_rows(source, rows, columns, target, target_stride);
  constexpr std::int64_t kBand = 16;  // A cache line of each source column.
  for (std::int64_t first = 0; first < rows; first += kBand) {
    const std::int64_t end = std::min(rows, first + kBand);
    for (std::int64_t row = first; row < end && columns % kLanes != 0; ++row) {
      WholeVector::store(hn::Zero(kFloats),
                         target + row * target_stride + columns / kLanes * kLanes);
    }
    for (std::int64_t column = 0; column < columns; column += 4) {
      const std::int64_t width = std::min<std::int64_t>(4, columns - column);
      std::int64_t row = first;
      for (; source.row_stride == 1 && width == 4 && row + 4 <= end; row += 4) {
        transpose_square(source.from(row, column).data, source.column_stride,
                         target + row * target_stride + column, target_stride);
      }
      for (; row < end; ++row) {
        for (std::int64_t index = column; index < column + width; ++index) {
          target[row * target_stride + index] = *source.from(row, index).data;
        }
      }
    }
  }
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE::tile

namespace minirt::cpu::HWY_NAMESPACE {
namespace {

const TileKernels* tile_table() {
  static constexpr TileKernels kTable = {tile::kLanes, tile::kPanelWidth, tile::multiply,
                                         tile::multiply_by_dots, tile::copy};
  return &kTable;
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(tile_table);

const TileKernels& tile_kernels() {
  return *HWY_DYNAMIC_DISPATCH(tile_table)();
}

}  // namespace minirt::cpu
#endif
