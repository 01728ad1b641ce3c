#include "kernels/cpu/product/codecs.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/codecs.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/product/gemm_store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using tile::kFloats;
using tile::kLanes;
using tile::kPanelVectors;
using tile::kPanelWidth;
using tile::Vector;

constexpr hn::RebindToSigned<tile::Floats> kWords;
constexpr hn::RebindToUnsigned<tile::Floats> kUnsignedWords;

template <typename T>
HWY_INLINE auto load_lanes(const std::byte* row, int vector) {
  return hn::LoadU(hn::Rebind<T, tile::Floats>(),
                   reinterpret_cast<const T*>(row) + vector * kLanes);
}

template <typename T>
HWY_INLINE Vector load_widened(const std::byte* row, int vector) {
  return hn::PromoteTo(kFloats, load_lanes<T>(row, vector));
}

HWY_INLINE Vector load_parameters(DType type, const std::byte* row, int vector, float otherwise) {
  switch (type) {
    case DType::Float32: return load_lanes<float>(row, vector);
    case DType::Float16: return load_widened<hwy::float16_t>(row, vector);
    case DType::BFloat16: return load_widened<hwy::bfloat16_t>(row, vector);
    case DType::UInt8:
      return hn::ConvertTo(kFloats, hn::PromoteTo(kWords, load_lanes<std::uint8_t>(row, vector)));
    default: return hn::Set(kFloats, otherwise);
  }
}

template <int kBits>
HWY_INLINE auto load_codes(const std::byte* unit, int step, int vector) {
  const auto words = hn::ShiftRightSame(load_lanes<std::uint32_t>(unit, vector), step * kBits);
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
    return load_widened<Half>(unit + step * kPanelWidth * sizeof(Half), vector);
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
      for (int vector = 0; vector * kLanes < width; ++vector) {
        const Vector scale = load_parameters(layout.scale_type, block, vector, 1);
        const Vector zero =
            load_parameters(layout.zero_type, block + layout.zeros_offset, vector, layout.zero);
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

  /// Two sums for each column, so that the multiply-adds do not wait for each other.
  using BlockSums = tile::Sums<2, kPanelVectors>;
  using Row = tile::Sums<1, kPanelVectors>;

  static HWY_INLINE void add_unit(const std::byte* unit, const float* x, Row& zeros,
                                  const float* values, BlockSums& sums) {
    constexpr std::int64_t kAhead = 4096;
    HWY_UNROLL(8)
    for (std::int64_t line = 0; line < kUnitBytes; line += 64) {
      __builtin_prefetch(unit + kAhead + line);
    }
    HWY_UNROLL(16)
    for (int step = 0; step < kSteps; ++step) {
      const Vector factor = hn::Set(kFloats, x[step]);
      HWY_UNROLL(4)
      for (int vector = 0; vector < kPanelVectors; ++vector) {
        Vector& sum = sums.at[step % 2][vector];
        sum = hn::MulAdd(Codes::load(unit, step, vector, zeros[vector], values), factor, sum);
      }
    }
  }

  static void multiply_row(const CodeLayout& layout, const std::byte* panel, const float* x,
                           std::int64_t columns, const TileOutput& output) {
    // The last unit may have steps that x lacks.
    const std::int64_t whole = layout.depth / kSteps * kSteps;
    std::array<float, kSteps> last = {};
    std::copy(x + whole, x + layout.depth, last.begin());
    Row totals;
    totals.clear();
    const std::byte* block = panel;
    for (std::int64_t first = 0; first < layout.depth; first += layout.block) {
      Row zeros;
      HWY_UNROLL(4)
      for (int vector = 0; vector < kPanelVectors; ++vector) {
        zeros[vector] =
            load_parameters(layout.zero_type, block + layout.zeros_offset, vector, layout.zero);
      }
      BlockSums sums;
      sums.clear();
      const std::byte* unit = block + layout.codes_offset;
      const std::int64_t end = std::min(layout.depth, first + layout.block);
      for (std::int64_t step = first; step < end; step += kSteps, unit += kUnitBytes) {
        add_unit(unit, step < whole ? x + step : last.data(), zeros, layout.values, sums);
      }
      HWY_UNROLL(4)
      for (int vector = 0; vector < kPanelVectors; ++vector) {
        totals[vector] =
            hn::MulAdd(hn::Add(sums.at[0][vector], sums.at[1][vector]),
                       load_parameters(layout.scale_type, block, vector, 1), totals[vector]);
      }
      block += layout.block_bytes;
    }
    if (columns == kPanelWidth) return totals.finish(output, 0, 0);
    HWY_ALIGN float spilled[kPanelWidth];
    totals.store(spilled, kPanelWidth);
    tile::finish_row(spilled, columns, output, 0, 0);
  }

  static constexpr Codec kCodec = {decode, multiply_row};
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
