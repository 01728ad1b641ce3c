#include "kernels/cpu/product/bfloat16_tile.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/extents.h"
#include "core/processor.h"

// Arm's assemblers refuse what lies beyond the architecture that they were told of.
#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
#define MINIRT_ALLOW_BFLOAT16 ""
#else
#define MINIRT_ALLOW_BFLOAT16 ".arch armv8.2-a+bf16\n\t"
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/bfloat16_tile.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/product/gemm_store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE::tile {
namespace {

constexpr hn::Repartition<hwy::bfloat16_t, Floats> kPairs;
constexpr hn::Rebind<hwy::bfloat16_t, Floats> kHalves;
constexpr hn::RebindToUnsigned<Floats> kPairWords;

constexpr bool kMayBeNative =
    (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) || (HWY_ARCH_ARM_A64 && HWY_TARGET_IS_NEON);

/// Highway has the instruction only in targets that demand much else, or a newer compiler.
template <bool kIsNative>
HWY_INLINE void add_pair_products(Vector& sum, Vector left, Vector right) {
  if constexpr (kIsNative) {
    auto total = sum.raw;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(total) : "v"(left.raw), "v"(right.raw));
#elif HWY_ARCH_ARM_A64 && HWY_TARGET_IS_NEON
    asm(MINIRT_ALLOW_BFLOAT16 "bfdot %0.4s, %1.8h, %2.8h"
        : "+w"(total)
        : "w"(left.raw), "w"(right.raw));
#endif
    sum = Vector{total};
  } else {
    sum = hn::Add(sum, hn::WidenMulPairwiseAdd(kFloats, hn::BitCast(kPairs, left),
                                               hn::BitCast(kPairs, right)));
  }
}

void round_rows(MatrixView rows, std::int64_t count, std::int64_t depth, float* target,
                std::int64_t target_stride) {
  for (std::int64_t row = 0; row < count; ++row, target += target_stride) {
    const float* from = rows.from(row, 0).data;
    const auto load = [&](std::int64_t at) HWY_ATTR {
      return at < depth ? hn::LoadN(kFloats, from + at, depth - at) : hn::Zero(kFloats);
    };
    for (std::int64_t at = 0; at < depth; at += 2 * kLanes) {
      const auto pairs = hn::OrderedDemote2To(kPairs, load(at), load(at + kLanes));
      WholeVector::store(hn::BitCast(kFloats, pairs), target + at / 2);
    }
  }
}

void round_panel(const float* panel, std::int64_t depth, std::int64_t width, float* target) {
  const auto load = [&](std::int64_t step, std::int64_t column) HWY_ATTR {
    if (step >= depth || column >= width) return hn::Zero(kPairWords);
    const auto rounded = hn::DemoteTo(kHalves, WholeVector::load(panel + step * width + column));
    return hn::PromoteTo(kPairWords,
                         hn::BitCast(hn::RebindToUnsigned<decltype(kHalves)>(), rounded));
  };
  for (std::int64_t step = 0; step < depth; step += 2) {
    for (std::int64_t column = 0; column < kPanelWidth; column += kLanes, target += kLanes) {
      const auto words = hn::Or(load(step, column), hn::ShiftLeft<16>(load(step + 1, column)));
      WholeVector::store(hn::BitCast(kFloats, words), target);
    }
  }
}

/// Walks through the upcoming memory at the pace that ends with the product.
struct Upcoming {
  const char* next;
  std::int64_t pace;
};

template <bool kIsNative, int kRows>
void multiply_pairs(const TileProduct& product, std::int64_t row, std::int64_t column,
                    Upcoming& upcoming) {
  const std::int64_t stride = product.a.row_stride;
  const float* a = product.a.from(row, 0).data;
  const float* b =
      product.b + column * divide_up(product.panel_depth, 2) + product.first_step / 2 * kPanelWidth;
  auto [next, pace] = upcoming;
  Sums<kRows, kPanelVectors> sums;
  sums.clear();
  for (const float* end = a + divide_up(product.depth, 2); a != end; ++a, b += kPanelWidth) {
    __builtin_prefetch(next += pace, 0, 2);
    Vector b_row[kPanelVectors];
    HWY_UNROLL(4)
    for (int vector = 0; vector < kPanelVectors; ++vector) {
      b_row[vector] = WholeVector::load(b + vector * kLanes);
    }
    HWY_UNROLL(8)
    for (int index = 0; index < kRows; ++index) {
      const Vector pair = hn::Set(kFloats, a[index * stride]);
      HWY_UNROLL(4)
      for (int vector = 0; vector < kPanelVectors; ++vector) {
        add_pair_products<kIsNative>(sums.at[index][vector], pair, b_row[vector]);
      }
    }
  }
  upcoming.next = next;
  if (column + kPanelWidth <= product.columns) return sums.finish(product.output, row, column);
  HWY_ALIGN float spilled[kRows * kPanelWidth];
  sums.store(spilled, kPanelWidth);
  for (int index = 0; index < kRows; ++index) {
    finish_row(spilled + index * kPanelWidth, product.columns - column, product.output, row + index,
               column);
  }
}

template <bool kIsNative, int... kIndex>
constexpr auto list_heights(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{&multiply_pairs<kIsNative, kIndex + 1>...};
}

template <bool kIsNative>
void multiply_bfloat16(const TileProduct& product) {
  constexpr std::int64_t kLine = 64;
  static constexpr auto kHeights =
      list_heights<kIsNative>(std::make_integer_sequence<int, kTileRows>());
  const std::int64_t row_tiles = divide_up(product.rows, kTileRows);
  const std::int64_t steps =
      row_tiles * divide_up(product.columns, kPanelWidth) * product.depth / 2;
  Upcoming upcoming = {reinterpret_cast<const char*>(product.upcoming),
                       std::min(divide_up(product.upcoming_count * 4, steps + 1), kLine)};
  // Low tiles are slow, so all share the shortfall.
  for (std::int64_t row = 0, left = row_tiles; left > 0; --left) {
    const std::int64_t height = divide_up(product.rows - row, left);
    for (std::int64_t column = 0; column < product.columns; column += kPanelWidth) {
      kHeights[height - 1](product, row, column, upcoming);
    }
    row += height;
  }
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE::tile

namespace minirt::cpu::HWY_NAMESPACE {
namespace {

const Bfloat16Kernels* bfloat16_table() {
  static constexpr Bfloat16Kernels kEmulated = {tile::round_rows, tile::round_panel,
                                                tile::multiply_bfloat16<false>};
  static constexpr Bfloat16Kernels kBest = {tile::round_rows, tile::round_panel,
                                            tile::multiply_bfloat16<tile::kMayBeNative>};
  return processor_features().bfloat16_dots ? &kBest : &kEmulated;
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(bfloat16_table);

const Bfloat16Kernels& bfloat16_kernels() {
  return *HWY_DYNAMIC_DISPATCH(bfloat16_table)();
}

}  // namespace minirt::cpu
#endif
