#include "kernels/cpu/gemm_integer.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/gemm_blocks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm_integer.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/gemm_store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE::tile {
namespace {

constexpr hn::RebindToSigned<Floats> kIntegers;
constexpr hn::Repartition<std::int16_t, Floats> kHalves;
using Integers = hn::Vec<hn::RebindToSigned<Floats>>;

/// What all tiles of one product share.
struct Slice {
  const TileProduct* product;
  /// It never accumulates: the sums of earlier slices wait there as integers.
  TileOutput output;
  bool gives_floats;
  const char* upcoming;
  std::int64_t prefetch_pace;
};

HWY_INLINE Integers multiply_add(Vector a, Vector b, Integers sum) {
  const Integers products =
      hn::WidenMulPairwiseAdd(kIntegers, hn::BitCast(kHalves, a), hn::BitCast(kHalves, b));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // Left to itself, GCC moves the sums from register to register, or spills them.
  asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(products.raw));
  return sum;
#else
  return hn::Add(sum, products);
#endif
}

template <int kRows, int kVectors>
void multiply_tile(Slice& slice, std::int64_t row, std::int64_t column) {
  constexpr std::int64_t kWidth = kVectors * kLanes;
  const TileProduct& product = *slice.product;
  const TileOutput& output = slice.output;
  const float* a = product.a.from(row, 0).data;
  const float* b = product.b + column * product.panel_depth + product.first_step * kWidth;
  const std::int64_t a_stride = product.a.row_stride;
  const std::int64_t a_step = product.a.column_stride;
  const std::int64_t pace = slice.prefetch_pace;
  const char* upcoming = slice.upcoming;

  Integers sums[kRows * kVectors];
  HWY_UNROLL(32)
  for (Integers& sum : sums) sum = hn::Zero(kIntegers);
  for (std::int64_t steps = product.depth; steps != 0; --steps, a += a_step, b += kWidth) {
    __builtin_prefetch(upcoming += pace, 0, 2);
    Vector b_row[kVectors];
    HWY_UNROLL(8)
    for (int at = 0; at < kVectors; ++at) b_row[at] = WholeVector::load(b + at * kLanes);
    HWY_UNROLL(8)
    for (int line = 0; line < kRows; ++line) {
      const Vector pair = hn::Set(kFloats, a[line * a_stride]);
      HWY_UNROLL(8)
      for (int at = 0; at < kVectors; ++at) {
        sums[line * kVectors + at] = multiply_add(pair, b_row[at], sums[line * kVectors + at]);
      }
    }
  }
  slice.upcoming = upcoming;

  const std::int64_t columns = std::min(kWidth, product.columns - column);
  HWY_ALIGN float spilled[kRows * kWidth];
  if (product.output.accumulate) {
    for (int line = 0; line < kRows; ++line) {
      const float* earlier = output.data + (row + line) * output.row_stride + column;
      for (std::int64_t at = 0; at < kWidth; at += kLanes) {
        const FirstLanes present = {std::min(kLanes, columns - at)};
        WholeVector::store(present.load(earlier + at), spilled + line * kWidth + at);
      }
    }
    HWY_UNROLL(32)
    for (int index = 0; index < kRows * kVectors; ++index) {
      const Vector earlier = WholeVector::load(spilled + index * kLanes);
      sums[index] = hn::Add(sums[index], hn::BitCast(kIntegers, earlier));
    }
  }
  Sums<kRows, kVectors> results;
  HWY_UNROLL(32)
  for (int index = 0; index < kRows * kVectors; ++index) {
    results[index] = slice.gives_floats ? hn::ConvertTo(kFloats, sums[index])
                                        : hn::BitCast(kFloats, sums[index]);
  }
  if (HWY_LIKELY(columns == kWidth)) return results.finish(output, row, column);
  results.store(spilled, kWidth);
  for (int line = 0; line < kRows; ++line) {
    finish_row(spilled + line * kWidth, columns, output, row + line, column);
  }
}

/// Few heights keep the code small; the rows that are left over go in the lower ones.
constexpr std::array<int, 3> kHeights = {kTileRows, 4, 1};

template <int... kIndex>
constexpr auto list_tiles(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{
      &multiply_tile<kHeights[kIndex / kPanelVectors], kIndex % kPanelVectors + 1>...};
}

void multiply(const TileProduct& product, bool gives_floats) {
  static constexpr auto kTiles =
      list_tiles(std::make_integer_sequence<int, kHeights.size() * kPanelVectors>());
  constexpr std::int64_t kCacheLine = 64;
  const std::int64_t steps =
      divide_up(product.rows, kTileRows) * divide_up(product.columns, kPanelWidth) * product.depth;
  Slice slice = {&product, product.output,
                 gives_floats && product.first_step + product.depth == product.panel_depth,
                 reinterpret_cast<const char*>(product.upcoming),
                 std::min(divide_up(product.upcoming_count * 4, steps + 1), kCacheLine)};
  slice.output.accumulate = false;
  for (std::int64_t row = 0; row < product.rows;) {
    const std::int64_t left = product.rows - row;
    std::size_t kind = left == 8 ? 1 : 0;
    while (kHeights[kind] > left) ++kind;
    for (std::int64_t column = 0; column < product.columns; column += kPanelWidth) {
      const std::int64_t vectors =
          divide_up(std::min(kPanelWidth, product.columns - column), kLanes);
      kTiles[kind * kPanelVectors + vectors - 1](slice, row, column);
    }
    row += kHeights[kind];
  }
}

void multiply_to_floats(const TileProduct& product) {
  multiply(product, true);
}

void multiply_to_integers(const TileProduct& product) {
  multiply(product, false);
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE::tile

namespace minirt::cpu::HWY_NAMESPACE {
namespace {

TileKernels with_multiply(void (*multiply)(const TileProduct&)) {
  TileKernels kernels = tile_kernels();
  kernels.multiply = multiply;
  return kernels;
}

const TileKernels* integer_table(DType result) {
  static const TileKernels to_floats = with_multiply(tile::multiply_to_floats);
  static const TileKernels to_integers = with_multiply(tile::multiply_to_integers);
  return result == DType::Float32 ? &to_floats : &to_integers;
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(integer_table);

std::shared_ptr<const PackedWeights> as_integer_pairs(
    const std::shared_ptr<const PackedWeights>& packed, DType result) {
  auto pairs = std::make_shared<PackedFloats>(static_cast<const PackedFloats&>(*packed));
  pairs->kernels = HWY_DYNAMIC_DISPATCH(integer_table)(result);
  return pairs;
}

}  // namespace minirt::cpu
#endif
