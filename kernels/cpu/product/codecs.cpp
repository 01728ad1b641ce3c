#include "kernels/cpu/product/codecs.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/codecs.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/product/code_parameters-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using tile::kFloats;
using tile::kLanes;
using tile::kPanelVectors;
using tile::kPanelWidth;
using tile::PanelRow;
using tile::Vector;

constexpr hn::RebindToSigned<tile::Floats> kWords;
constexpr hn::RebindToUnsigned<tile::Floats> kUnsignedWords;

template <int kBits>
HWY_INLINE auto load_codes(const std::byte* unit, int step, int vector) {
  const auto words =
      hn::ShiftRightSame(tile::load_lanes<std::uint32_t>(unit, vector), step * kBits);
  const bool is_highest = (step + 1) * kBits == 32;
  return hn::BitCast(
      kWords, is_highest ? words : hn::And(words, hn::Set(kUnsignedWords, (1U << kBits) - 1)));
}

// A kind of code gives the weights of one step of a unit, before their scale.

template <typename Half>
struct HalfCodes {
  static constexpr int kBits = 16;

  static HWY_INLINE Vector load(const std::byte* unit, int step, int vector, Vector /*zero*/,
                                const float* /*values*/) {
    return tile::load_as_floats<Half>(unit + step * kPanelWidth * sizeof(Half), vector);
  }
};

template <int kCodeBits>
struct IntegerCodes {
  static constexpr int kBits = kCodeBits;

  static HWY_INLINE Vector load(const std::byte* unit, int step, int vector, Vector zero,
                                const float* /*values*/) {
    return hn::Sub(hn::ConvertTo(kFloats, load_codes<kBits>(unit, step, vector)), zero);
  }
};

template <int kCodeBits>
struct ListedCodes {
  static constexpr int kBits = kCodeBits;

  static HWY_INLINE Vector load(const std::byte* unit, int step, int vector, Vector zero,
                                const float* values) {
    constexpr int kCount = 1 << kBits;
    const auto codes = load_codes<kBits>(unit, step, vector);
    if constexpr (kCount == kLanes) {
      const auto indices = hn::IndicesFromVec(kFloats, codes);
      return hn::Sub(hn::TableLookupLanes(hn::LoadU(kFloats, values), indices), zero);
    } else if constexpr (kCount == 2 * kLanes) {
      const Vector low = hn::LoadU(kFloats, values);
      const Vector high = hn::LoadU(kFloats, values + kLanes);
      const auto indices = hn::IndicesFromVec(kFloats, codes);
      return hn::Sub(hn::TwoTablesLookupLanes(kFloats, low, high, indices), zero);
    } else {
      return hn::Sub(hn::GatherIndex(kFloats, values, codes), zero);
    }
  }
};

template <typename Codes>
struct PanelReader {
  static constexpr int kSteps = steps_per_unit(Codes::kBits);
  static constexpr std::int64_t kUnitBytes = kSteps * Codes::kBits / 8 * kPanelWidth;

  static void decode(const CodeLayout& shared_layout, const std::byte* panel,
                     std::int64_t first_step, std::int64_t steps, float* target,
                     std::int64_t width) {
    const CodeLayout layout = shared_layout;  // Stores could change it, for all the compiler knows.
    const std::byte* block = panel + first_step / layout.block * layout.block_bytes;
    for (std::int64_t skipped = first_step % layout.block; steps > 0; skipped = 0) {
      const std::int64_t count = std::min(steps, layout.block - skipped);
      PanelRow scales = tile::load_scales(layout, block);
      PanelRow zeros = tile::load_zeros(layout, block);
      for (int vector = 0; vector * kLanes < width; ++vector) {
        const Vector scale = scales[vector];
        const Vector zero = zeros[vector];
        const std::byte* unit = block + layout.codes_offset + skipped / kSteps * kUnitBytes;
        float* row = target + vector * kLanes;
        for (std::int64_t done = 0; done < count; done += kSteps, unit += kUnitBytes) {
          Vector weights[kSteps];
          HWY_UNROLL(16)
          for (int step = 0; step < kSteps; ++step) {
            weights[step] = Codes::load(unit, step, vector, zero, layout.values);
            if (Codes::kBits <= 8) weights[step] = hn::Mul(weights[step], scale);
          }
          HWY_UNROLL(16)
          for (int step = 0; step < kSteps; ++step, row += width) {
            hn::StoreU(weights[step], kFloats, row);
          }
        }
      }
      block += layout.block_bytes;
      target += count * width;
      steps -= count;
    }
  }

  /// A lone row has two sums for each column, so that the multiply-adds do not wait for each other.
  template <int kRows>
  using BlockSums = tile::Sums<std::max(kRows, 2), kPanelVectors>;

  template <int kRows>
  static HWY_INLINE void add_unit(const std::byte* unit, const float* x, std::int64_t row_stride,
                                  PanelRow& zeros, const float* values, BlockSums<kRows>& sums) {
    tile::prefetch_ahead_of<kUnitBytes>(unit);
    HWY_UNROLL(16)
    for (int step = 0; step < kSteps; ++step) {
      PanelRow weights;
      HWY_UNROLL(4)
      for (int vector = 0; vector < kPanelVectors; ++vector) {
        weights[vector] = Codes::load(unit, step, vector, zeros[vector], values);
      }
      HWY_UNROLL(4)
      for (int row = 0; row < kRows; ++row) {
        const Vector factor = hn::Set(kFloats, x[row * row_stride + step]);
        HWY_UNROLL(4)
        for (int vector = 0; vector < kPanelVectors; ++vector) {
          tile::add_product(sums.at[kRows == 1 ? step % 2 : row][vector], weights[vector], factor);
        }
      }
    }
  }

  /// `last` has the steps of the last unit, if the rows end within that, and zeros for the others.
  template <int kRows>
  static void multiply_tile(const CodeLayout& layout, MatrixView a, const float* last,
                            const std::byte* block, std::int64_t columns, const TileOutput& output,
                            std::int64_t top, std::int64_t left) {
    const std::int64_t whole = layout.depth / kSteps * kSteps;
    tile::Sums<kRows, kPanelVectors> totals;
    totals.clear();
    for (std::int64_t first = 0; first < layout.depth; first += layout.block) {
      tile::prefetch_ahead_of<sizeof(float) * kPanelWidth>(block);
      PanelRow zeros = tile::load_zeros(layout, block);
      BlockSums<kRows> sums;
      sums.clear();
      const std::byte* unit = block + layout.codes_offset;
      const std::int64_t end = std::min(layout.depth, first + layout.block);
      for (std::int64_t step = first; step < end; step += kSteps, unit += kUnitBytes) {
        add_unit<kRows>(unit, step < whole ? a.data + step : last,
                        step < whole ? a.row_stride : kSteps, zeros, layout.values, sums);
      }
      PanelRow scales = tile::load_scales(layout, block);
      HWY_UNROLL(16)
      for (int index = 0; index < kRows * kPanelVectors; ++index) {
        const Vector sum = kRows == 1 ? hn::Add(sums[index], sums.at[1][index]) : sums[index];
        totals[index] = hn::MulAdd(sum, scales[index % kPanelVectors], totals[index]);
      }
      block += layout.block_bytes;
    }
    tile::finish_panel(totals, columns, output, top, left);
  }

  static void multiply_rows(const CodeLayout& layout, MatrixView a, std::int64_t rows,
                            const std::byte* panel, std::int64_t columns,
                            const TileOutput& output) {
    static constexpr std::array kHeights = {multiply_tile<1>, multiply_tile<2>, multiply_tile<3>,
                                            multiply_tile<4>};
    constexpr std::int64_t kHighest = kHeights.size();
    const std::int64_t whole = layout.depth / kSteps * kSteps;
    std::array<float, kFewRows * kSteps> last = {};
    for (std::int64_t row = 0; row < rows; ++row) {
      std::copy_n(a.from(row, whole).data, layout.depth - whole, &last[row * kSteps]);
    }
    for (std::int64_t left = 0; left < columns; left += kPanelWidth, panel += layout.panel_bytes) {
      for (std::int64_t top = 0; top < rows; top += kHighest) {
        kHeights[std::min(rows - top, kHighest) - 1](layout, a.from(top, 0), &last[top * kSteps],
                                                     panel, columns - left, output, top, left);
      }
    }
  }

  static constexpr Codec kCodec = {decode, multiply_rows};
};

const Codec* choose_codec(const WeightFormat& format) {
  if (format.code_type == DType::Float16) return &PanelReader<HalfCodes<hwy::float16_t>>::kCodec;
  if (format.code_type == DType::BFloat16) return &PanelReader<HalfCodes<hwy::bfloat16_t>>::kCodec;
  const bool is_integer = format.is_integer();
  switch (format.bits()) {
    case 2:
      return is_integer ? &PanelReader<IntegerCodes<2>>::kCodec
                        : &PanelReader<ListedCodes<2>>::kCodec;
    case 4:
      return is_integer ? &PanelReader<IntegerCodes<4>>::kCodec
                        : &PanelReader<ListedCodes<4>>::kCodec;
    default:
      return is_integer ? &PanelReader<IntegerCodes<8>>::kCodec
                        : &PanelReader<ListedCodes<8>>::kCodec;
  }
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(choose_codec);

const Codec& codec_for(const WeightFormat& format) {
  return *HWY_DYNAMIC_DISPATCH(choose_codec)(format);
}

}  // namespace minirt::cpu
#endif
