// Winograd's transforms spread each input's rounding error, and any NaN, over the whole tile. So a
// tile is done that way only if that error is small beside each of its windows, and otherwise
// directly.

#if defined(MINIRT_WINOGRAD_GUARD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MINIRT_WINOGRAD_GUARD_INL_H
#undef MINIRT_WINOGRAD_GUARD_INL_H
#else
#define MINIRT_WINOGRAD_GUARD_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include "core/bit_span.h"
#include "kernels/cpu/product/gemm_store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE::winograd {

namespace hn = hwy::HWY_NAMESPACE;
using tile::kFloats;
using tile::kLanes;
using tile::Vector;
using tile::WholeVector;

constexpr int kPatch = 6;
constexpr int kPositions = kPatch * kPatch;

/// The channels of each input pixel under a tile, row by row.
using Patch = std::array<const float*, kPositions>;

/// Each of a tile's windows holds one of four quarters of the patch's inner 4 x 4 pixels, whole.
constexpr int kQuarters = 4;
constexpr std::array<int, kQuarters> kQuarterStarts = {7, 9, 19, 21};
constexpr std::array<int, 4> kQuarterPixels = {0, 1, kPatch, kPatch + 1};
constexpr std::array<int, 20> kRimPixels = {0,  1,  2,  3,  4,  5,  6,  11, 12, 17,
                                            18, 23, 24, 29, 30, 31, 32, 33, 34, 35};

/// Magnitudes of a patch's values, each times the weight of its channel.
struct PatchSizes {
  /// NaN if any is.
  float greatest;
  std::array<float, kQuarters> quarter_sums;
};

inline PatchSizes measure(const Patch& patch, std::span<const float> weights) {
  // Compared as integers, magnitudes keep their order, and NaN is the greatest.
  const hn::RebindToUnsigned<tile::Floats> bits;
  auto greatest = hn::Zero(bits);
  tile::Sums<kQuarters, 1> sums;
  sums.clear();
  for (std::size_t channel = 0; channel < weights.size(); channel += kLanes) {
    const Vector weight = WholeVector::load(weights.data() + channel);
    auto top = hn::Zero(bits);
    HWY_UNROLL(20)
    for (const int pixel : kRimPixels) {
      top = hn::Max(top, hn::BitCast(bits, hn::Abs(WholeVector::load(patch[pixel] + channel))));
    }
    HWY_UNROLL(4)
    for (int quarter = 0; quarter < kQuarters; ++quarter) {
      HWY_UNROLL(4)
      for (const int pixel : kQuarterPixels) {
        const Vector size =
            hn::Abs(WholeVector::load(patch[kQuarterStarts[quarter] + pixel] + channel));
        top = hn::Max(top, hn::BitCast(bits, size));
        sums[quarter] = hn::MulAdd(size, weight, sums[quarter]);
      }
    }
    greatest = hn::Max(greatest, hn::BitCast(bits, hn::Mul(hn::BitCast(kFloats, top), weight)));
  }
  return {std::bit_cast<float>(hn::ReduceMax(bits, greatest)),
          {hn::ReduceSum(kFloats, sums[0]), hn::ReduceSum(kFloats, sums[1]),
           hn::ReduceSum(kFloats, sums[2]), hn::ReduceSum(kFloats, sums[3])}};
}

inline bool may_sum_exactly(const Patch& patch, int quarter, std::size_t channels) {
  BitSpan span;
  for (const int pixel : kQuarterPixels) {
    for (const float value : std::span(patch[kQuarterStarts[quarter] + pixel], channels)) {
      span.add(value);
      if (!span.is_short()) return false;
    }
  }
  return true;
}

/// Whether the transforms leave the tile's first `rows` x `columns` outputs right to within the
/// rounding of their own windows.
inline bool suits_transforms(const Patch& patch, std::span<const float> weights, std::int64_t rows,
                             std::int64_t columns) {
  constexpr float kFarFromOverflow = 0x1p40F;
  constexpr float kLeastRatio = 4;  // In trained ResNets it is 8 or more.
  const PatchSizes sizes = measure(patch, weights);
  if (sizes.greatest == 0) return true;
  if (!(sizes.greatest < kFarFromOverflow)) return false;
  for (int quarter = 0; quarter < kQuarters; ++quarter) {
    if ((quarter / 2 == 1 && rows <= 2) || (quarter % 2 == 1 && columns <= 2)) continue;
    if (sizes.quarter_sums[quarter] < kLeastRatio * sizes.greatest ||
        may_sum_exactly(patch, quarter, weights.size())) {
      return false;
    }
  }
  return true;
}

}  // namespace minirt::cpu::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

#endif
