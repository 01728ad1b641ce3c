#include "kernels/cpu/product/codecs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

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
using tile::Streams;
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

/// Integers of under 8 bits with whole zero points, in two thirds of the instructions: four at a
/// time become signed bytes, and each of those is moved to the top of its word. The weights are
/// then 2^24 times too large, which changes no digit of a sum unless that overflows.
template <int kCodeBits>
struct LiftedCodes {
  static constexpr int kBits = kCodeBits;
  static constexpr float kFactor = 0x1p-24F;
  /// SSE2 cannot shuffle bytes.
  static constexpr bool kIsFaster = kBits < 8 && HWY_TARGET != HWY_SSE2;

  static bool fits(const CodeLayout& layout) {
    if (layout.zero_type != DType::Undefined) return layout.zero_type == DType::UInt8;
    return layout.zero >= 0 && layout.zero < 128 && layout.zero == std::trunc(layout.zero);
  }

  static HWY_INLINE Vector in_each_byte(Vector zero) {
    const auto whole = hn::ConvertInRangeTo(kWords, zero);
    return hn::BitCast(kFloats, hn::Mul(whole, hn::Set(kWords, 0x01010101)));
  }

  static HWY_INLINE Vector load(const std::byte* unit, int step, int vector, Vector zero_bytes,
                                const float* /*values*/) {
    constexpr int kPlanes = 8 / kBits;
    const hn::Repartition<std::uint8_t, tile::Floats> bytes;
    const auto words = tile::load_lanes<std::uint32_t>(unit, vector);
    const auto plane = hn::BitCast(bytes, hn::ShiftRightSame(words, step % kPlanes * kBits));
    const auto codes = hn::And(plane, hn::Set(bytes, (1U << kBits) - 1));
    const auto weights =
        hn::BitCast(kUnsignedWords, hn::Sub(codes, hn::BitCast(bytes, zero_bytes)));
    return hn::ConvertTo(kFloats, hn::BitCast(kWords, lift(weights, step / kPlanes)));
  }

  template <typename V>
  static HWY_INLINE V lift(V words, std::uint32_t byte) {
    if (byte == 0) return hn::ShiftLeft<24>(words);
    if (byte == 3) return hn::And(words, hn::Set(kUnsignedWords, 0xff000000));
    const auto from = [&](std::uint32_t lane) { return (4 * lane + byte) << 24 | 0x808080; };
    const V indices = hn::Dup128VecFromValues(kUnsignedWords, from(0), from(1), from(2), from(3));
    return hn::TableLookupBytesOr0(words, indices);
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
  using Lifted = LiftedCodes<Codes::kBits>;
  static constexpr bool kIsLifted = std::is_same_v<Codes, Lifted>;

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
    for (int turn = 0; turn < kSteps; ++turn) {
      // The steps that lie at the same place in their bytes share some of their decoding.
      const int step = turn % 4 * (kSteps / 4) + turn / 4;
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
          tile::add_product(sums.at[kRows == 1 ? turn % 2 : row][vector], weights[vector], factor);
        }
      }
    }
  }

  static HWY_INLINE PanelRow load_zeros(const CodeLayout& layout, const std::byte* block) {
    PanelRow zeros = tile::load_zeros(layout, block);
    if constexpr (kIsLifted) {
      HWY_UNROLL(4)
      for (Vector& zero : zeros.at[0]) zero = Codes::in_each_byte(zero);
    }
    return zeros;
  }

  /// `last` has the steps of the last unit, if the rows end within that, and zeros for the others.
  /// False, with nothing written, if lifted codes may have made a sum overflow.
  template <int kRows>
  static bool multiply_tile(const CodeLayout& layout, MatrixView a, const float* last,
                            const Streams& streams, const TileOutput& output, std::int64_t top) {
    constexpr std::int64_t kTurn = Codes::kBits == 16 ? 16 : 32;
    const std::int64_t whole = layout.depth / kSteps * kSteps;
    tile::Sums<kRows, kPanelVectors> totals[Streams::kMost];
    for (std::int64_t stream = 0; stream < streams.count; ++stream) totals[stream].clear();
    const std::byte* block = streams.first;
    const std::byte* codes = block + layout.codes_offset;
    std::int64_t block_end = layout.block;
    for (std::int64_t first = 0, end = 0; first < layout.depth; first = end) {
      if (first == block_end) {
        block_end += layout.block;
        block = codes;
        codes += layout.codes_offset;
      }
      end = std::min({first + kTurn, block_end, layout.depth});
      for (std::int64_t stream = 0; stream < streams.count; ++stream) {
        const std::int64_t offset = stream * streams.bytes_apart;
        PanelRow zeros = load_zeros(layout, block + offset);
        BlockSums<kRows> sums;
        sums.clear();
        const std::byte* unit = codes + offset;
        for (std::int64_t step = first; step < end; step += kSteps, unit += kUnitBytes) {
          add_unit<kRows>(unit, step < whole ? a.data + step : last,
                          step < whole ? a.row_stride : kSteps, zeros, layout.values, sums);
        }
        if (Codes::kBits < 16) tile::prefetch_ahead_of<sizeof(float) * kPanelWidth>(unit);
        PanelRow scales = tile::load_scales(layout, block + offset);
        HWY_UNROLL(16)
        for (int index = 0; index < kRows * kPanelVectors; ++index) {
          const Vector sum = kRows == 1 ? hn::Add(sums[index], sums.at[1][index]) : sums[index];
          Vector& total = totals[stream][index];
          total = hn::MulAdd(sum, scales[index % kPanelVectors], total);
        }
      }
      codes += static_cast<std::uint64_t>(end - first) / kSteps * kUnitBytes;
    }
    if constexpr (kIsLifted) {
      for (std::int64_t stream = 0; stream < streams.count; ++stream) {
        for (int index = 0; index < kRows * kPanelVectors; ++index) {
          Vector& total = totals[stream][index];
          if (!hn::AllTrue(kFloats, hn::IsFinite(total))) return false;
          total = hn::Mul(total, hn::Set(kFloats, Codes::kFactor));
        }
      }
    }
    streams.finish(totals, output, top);
    return true;
  }

  static constexpr std::array kHeights = {&multiply_tile<1>, &multiply_tile<2>, &multiply_tile<3>,
                                          &multiply_tile<4>};

  static const auto& fastest_tiles(const CodeLayout& layout) {
    if constexpr (std::is_same_v<Codes, IntegerCodes<Codes::kBits>> && Lifted::kIsFaster) {
      if (Lifted::fits(layout)) return PanelReader<Lifted>::kHeights;
    }
    return kHeights;
  }

  static void multiply_rows(const CodeLayout& layout, MatrixView a, std::int64_t rows,
                            const std::byte* panels, std::int64_t columns,
                            const TileOutput& output) {
    const auto& fastest = fastest_tiles(layout);
    constexpr std::int64_t kHighest = kHeights.size();
    const std::int64_t whole = layout.depth / kSteps * kSteps;
    std::array<float, kFewRows * kSteps> last = {};
    for (std::int64_t row = 0; row < rows; ++row) {
      std::copy_n(a.from(row, whole).data, layout.depth - whole, &last[row * kSteps]);
    }
    tile::for_each_panel(layout, panels, rows, columns, [&](const Streams& streams) HWY_ATTR {
      for (std::int64_t top = 0; top < rows; top += kHighest) {
        const std::int64_t index = std::min(rows - top, kHighest) - 1;
        const float* ends = &last[top * kSteps];
        if (fastest[index](layout, a.from(top, 0), ends, streams, output, top)) continue;
        kHeights[index](layout, a.from(top, 0), ends, streams, output, top);
      }
    });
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
