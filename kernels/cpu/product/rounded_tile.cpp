#include "kernels/cpu/product/rounded_tile.h"

#include <algorithm>
#include <limits>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/rounded_tile.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/product/byte_dots-inl.h"
#include "kernels/cpu/product/code_parameters-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE::tile {
namespace {

using dots::Bytes;
using dots::Words;

constexpr hn::ScalableTag<std::int32_t> kWords;
constexpr hn::ScalableTag<std::int16_t> kHalves;
constexpr hn::ScalableTag<std::uint8_t> kBytes;
constexpr hn::ScalableTag<std::int8_t> kSignedBytes;
constexpr std::int64_t kHalf = RoundedGroup::kHalf;
constexpr std::int64_t kQuad = 4;

/// Rounds `kSteps` floats, and leaves their bytes in order.
template <int kSteps>
HWY_INLINE void round_group(const float* x, RoundedGroup& group) {
  constexpr float kLargestByte = 127;
  /// The least magnitude by which that can be divided, with a normal float for the scale.
  constexpr float kTiny = 0x1p-119F;
  static_assert(kSteps % kLanes == 0);
  // As integers, the bits of a NaN are above all others.
  Words top = hn::Zero(kWords);
  HWY_UNROLL(8)
  for (int step = 0; step < kSteps; step += kLanes) {
    top = hn::Max(top, hn::BitCast(kWords, hn::Abs(hn::LoadU(kFloats, x + step))));
  }
  const auto largest = hwy::BitCastScalar<float>(hn::ReduceMax(kWords, top));
  if (HWY_UNLIKELY(largest == 0 || !(largest <= std::numeric_limits<float>::max()))) {
    group = {{}, largest == 0 ? 0 : std::numeric_limits<float>::quiet_NaN(), 0};
    return;
  }
  const float range = std::max(largest, kTiny);
  const Vector factor = hn::Set(kFloats, kLargestByte / range);
  const hn::Rebind<std::int8_t, Floats> bytes;
  Words sum = hn::Zero(kWords);
  HWY_UNROLL(8)
  for (int step = 0; step < kSteps; step += kLanes) {
    const Words rounded = hn::NearestInt(hn::Mul(hn::LoadU(kFloats, x + step), factor));
    sum = hn::Add(sum, rounded);
    hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, group.bytes.data() + step);
  }
  group.scale = range / kLargestByte;
  group.sum = static_cast<float>(hn::ReduceSum(kWords, sum));
}

template <int kSteps>
void round_row(const float* x, std::int64_t depth, RoundedGroup* groups, std::int64_t stride) {
  for (; depth >= kSteps; depth -= kSteps, x += kSteps, groups += stride) {
    round_group<kSteps>(x, *groups);
  }
  if (depth == 0) return;
  std::array<float, kSteps> last = {};
  std::copy_n(x, depth, last.begin());
  round_group<kSteps>(last.data(), *groups);
}

/// Each byte of a word holds a code of each plane, so a plane has every few steps of its unit.
template <int kBits>
void round_tile(const CodeLayout& layout, MatrixView a, std::int64_t rows, RoundedGroup* tile) {
  const std::int64_t steps = group_steps(layout);
  const auto round = steps == kHalf ? round_row<kHalf> : round_row<2 * kHalf>;
  for (std::int64_t row = 0; row < rows; ++row) {
    round(a.from(row, 0).data, layout.depth, tile + row, rows);
  }
  if constexpr (kBits < 8) {
    static constexpr auto kOrder = [] {
      constexpr int kUnit = steps_per_unit(kBits);
      std::array<std::int8_t, kHalf> order = {};
      for (int at = 0; at < kHalf; ++at) {
        const auto step = at / kUnit * kUnit + at % kQuad * (8 / kBits) + at % kUnit / kQuad;
        order[at] = static_cast<std::int8_t>(step);
      }
      return order;
    }();
    const hn::FixedTag<std::int8_t, kHalf> half;
    const auto order = hn::LoadU(half, kOrder.data());
    for (RoundedGroup& group : std::span(tile, rows * groups_in_row(layout))) {
      for (std::int64_t step = 0; step < steps; step += kHalf) {
        std::int8_t* bytes = group.bytes.data() + step;
        hn::StoreU(hn::TableLookupBytes(hn::LoadU(half, bytes), order), half, bytes);
      }
    }
  }
}

/// Keeps the compiler from reading all of a tile's quads ahead of a loop, only to spill them.
HWY_INLINE const RoundedGroup* opaque(const RoundedGroup* groups) {
  asm volatile("" : "+r"(groups));
  return groups;
}

/// Sums the products of codes and quads of a row, over one group.
template <int kBits, bool kHasDots>
struct QuadSums {
  /// Bytes are taken as signed, but by x86's dot product. Narrower codes are alike either way.
  static constexpr bool kIsSigned = kBits == 8 && !(kHasDots && HWY_ARCH_X86);
  /// Without the dot product, a group's pairs of narrow products are summed in 16 bits. They reach
  /// 16 * 15 * 127 at most.
  static constexpr bool kSumsHalves = !kHasDots && kBits < 8;

  static HWY_INLINE Bytes plane_of(Bytes words, int plane) {
    if constexpr (kBits == 8) return kIsSigned ? hn::Xor(words, hn::Set(kBytes, 128)) : words;
    const hn::RebindToUnsigned<decltype(kHalves)> halves;
    const auto shifted = hn::ShiftRightSame(hn::BitCast(halves, words), plane * kBits);
    return hn::And(plane == 0 ? words : hn::BitCast(kBytes, shifted),
                   hn::Set(kBytes, (1U << kBits) - 1));
  }

  static HWY_INLINE void add(Words& sums, bool is_first, Bytes codes, Words quads) {
    const auto row = hn::BitCast(kSignedBytes, quads);
    if constexpr (kHasDots) {
      if (is_first) sums = hn::Zero(kWords);
      dots::add_byte_dots<std::int8_t>(sums, codes, quads);
    } else if constexpr (kSumsHalves) {
      const auto pairs = hn::SatWidenMulPairwiseAdd(kHalves, codes, row);
      sums = hn::BitCast(kWords, is_first ? pairs : hn::Add(hn::BitCast(kHalves, sums), pairs));
    } else {
      // With the signs moved over to the row, a pair is at most 2 * 128 * 127, which fits.
      const auto weights = hn::BitCast(kSignedBytes, codes);
      const auto pairs =
          hn::SatWidenMulPairwiseAdd(kHalves, hn::BitCast(kBytes, hn::Abs(weights)),
                                     hn::IfNegativeThenNegOrUndefIfZero(weights, row));
      const Words products = hn::WidenMulPairwiseAdd(kWords, pairs, hn::Set(kHalves, 1));
      sums = is_first ? products : hn::Add(sums, products);
    }
    dots::pin(sums);
  }

  static HWY_INLINE Vector total(Words sums) {
    if constexpr (kSumsHalves) {
      sums = hn::WidenMulPairwiseAdd(kWords, hn::BitCast(kHalves, sums), hn::Set(kHalves, 1));
    }
    return hn::ConvertTo(kFloats, sums);
  }
};

template <int kBits, bool kHasDots>
struct RoundedTile {
  using Quads = QuadSums<kBits, kHasDots>;
  static constexpr int kPlanes = 8 / kBits;
  static constexpr std::int64_t kUnitBytes = kQuad * kPanelWidth;
  static constexpr std::int64_t kHalfBytes = kHalf * kBits / 8 * kPanelWidth;

  template <int kRows, int kFirstStep>
  static HWY_INLINE void add_half(const std::byte* codes, const RoundedGroup* groups,
                                  Words (&sums)[kRows][kPanelVectors]) {
    HWY_UNROLL(4)
    for (int quad = 0; quad < kHalf / kQuad; ++quad) {
      Bytes weights[kPanelVectors];
      HWY_UNROLL(4)
      for (int vector = 0; vector < kPanelVectors; ++vector) {
        const auto words = load_lanes<std::uint32_t>(codes + quad / kPlanes * kUnitBytes, vector);
        weights[vector] = Quads::plane_of(hn::BitCast(kBytes, words), quad % kPlanes);
      }
      HWY_UNROLL(8)
      for (int row = 0; row < kRows; ++row) {
        const Words quads = dots::repeat_quad(&groups[row].bytes[kFirstStep + quad * kQuad]);
        HWY_UNROLL(4)
        for (int vector = 0; vector < kPanelVectors; ++vector) {
          Quads::add(sums[row][vector], kFirstStep + quad == 0, weights[vector], quads);
        }
      }
    }
  }

  template <int kRows>
  static HWY_INLINE void add_scaled(const CodeLayout& layout, const std::byte* block,
                                    const RoundedGroup* groups, Words (&sums)[kRows][kPanelVectors],
                                    Sums<kRows, kPanelVectors>& totals) {
    PanelRow scales = load_scales(layout, block);
    PanelRow zeros = load_zeros(layout, block);
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) {
      const Vector row_sum = hn::Set(kFloats, groups[row].sum);
      const Vector row_scale = hn::Set(kFloats, groups[row].scale);
      HWY_UNROLL(4)
      for (int vector = 0; vector < kPanelVectors; ++vector) {
        const Vector zero =
            Quads::kIsSigned ? hn::Sub(zeros[vector], hn::Set(kFloats, 128)) : zeros[vector];
        const Vector sum = hn::NegMulAdd(zero, row_sum, Quads::total(sums[row][vector]));
        Vector& total = totals.at[row][vector];
        total = hn::MulAdd(sum, hn::Mul(scales[vector], row_scale), total);
      }
    }
  }

  template <int kRows>
  static void multiply_tile(const CodeLayout& layout, const RoundedGroup* groups,
                            const Streams& streams, const TileOutput& output, std::int64_t top) {
    Sums<kRows, kPanelVectors> totals[Streams::kMost];
    for (std::int64_t stream = 0; stream < streams.count; ++stream) totals[stream].clear();
    const std::int64_t steps = group_steps(layout);
    const std::byte* block = streams.first;
    const std::byte* codes = block + layout.codes_offset;
    std::int64_t block_end = layout.block;
    for (std::int64_t step = 0; step < layout.depth; step += steps, groups += kRows) {
      if (step == block_end) {
        block_end += layout.block;
        block = codes;
        codes += layout.codes_offset;
      }
      for (std::int64_t stream = 0; stream < streams.count; ++stream) {
        const std::int64_t offset = stream * streams.bytes_apart;
        prefetch_ahead_of<2 * kHalfBytes + sizeof(float) * kPanelWidth>(codes + offset);
        Words sums[kRows][kPanelVectors];
        add_half<kRows, 0>(codes + offset, opaque(groups), sums);
        if (HWY_LIKELY(steps != kHalf)) {
          add_half<kRows, kHalf>(codes + offset + kHalfBytes, opaque(groups), sums);
        }
        add_scaled(layout, block + offset, opaque(groups), sums, totals[stream]);
      }
      codes += steps == kHalf ? kHalfBytes : 2 * kHalfBytes;
    }
    streams.finish(totals, output, top);
  }

  static void multiply(const CodeLayout& layout, const RoundedGroup* a, std::int64_t rows,
                       const std::byte* panels, std::int64_t columns, const TileOutput& output) {
    static constexpr std::array kHeights = {multiply_tile<1>, multiply_tile<2>, multiply_tile<3>,
                                            multiply_tile<4>};
    static_assert(kHeights.size() == kRoundedTileRows);
    const std::int64_t groups = groups_in_row(layout);
    for_each_panel(layout, panels, rows, columns, [&](const Streams& streams) HWY_ATTR {
      for (std::int64_t top = 0; top < rows; top += kRoundedTileRows) {
        kHeights[std::min(rows - top, kRoundedTileRows) - 1](layout, a + top * groups, streams,
                                                             output, top);
      }
    });
  }

  static constexpr RoundedKernels kKernels = {round_tile<kBits>, multiply};
};

template <bool kHasDots>
const RoundedKernels* kernels_for(int bits) {
  if (bits == 2) return &RoundedTile<2, kHasDots>::kKernels;
  return bits == 4 ? &RoundedTile<4, kHasDots>::kKernels : &RoundedTile<8, kHasDots>::kKernels;
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE::tile

namespace minirt::cpu::HWY_NAMESPACE {
namespace {

const RoundedKernels* rounded_table(int bits) {
  if (!dots::has_byte_dots()) return tile::kernels_for<false>(bits);
  return tile::kernels_for<dots::kMayHaveDots>(bits);
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(rounded_table);

const RoundedKernels& rounded_kernels(int bits) {
  return *HWY_DYNAMIC_DISPATCH(rounded_table)(bits);
}

}  // namespace minirt::cpu
#endif
