#include "kernels/cpu/product/gemm_integer_tile.h"

#include <algorithm>
#include <type_traits>

#include "core/extents.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/gemm_integer_tile.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/common/vector_math-inl.h"
#include "kernels/cpu/product/byte_dots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Arm has dot products only of bytes that are alike in sign, so there the center is 0.
using RowByte = std::conditional_t<HWY_ARCH_ARM, std::uint8_t, std::int8_t>;
template <bool kHasDots>
constexpr bool kMaySaturate = !kHasDots && (dots::kIsAvx2 || dots::kIsAvx512);

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<std::int32_t> kWords;
constexpr hn::ScalableTag<std::int16_t> kHalves;
constexpr hn::ScalableTag<std::uint8_t> kBytes;
constexpr hn::ScalableTag<std::int8_t> kSignedBytes;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Words = hn::Vec<hn::ScalableTag<std::int32_t>>;
using Bytes = hn::Vec<hn::ScalableTag<std::uint8_t>>;

constexpr std::int64_t kLanes = hn::MaxLanes(kWords);
constexpr std::int64_t kVectorBytes = hn::MaxLanes(kBytes);
constexpr int kTileRows = HWY_REGISTERS == 32 ? 8 : 5;
constexpr int kTileVectors = 2;
constexpr std::int64_t kPanelWidth = kTileVectors * kLanes;
constexpr std::int64_t kPanelRowBytes = kTileVectors * kVectorBytes;

/// Two bytes of this size, times 255, fit in 16 bits.
constexpr int kSafeMagnitude = 64;

HWY_INLINE Bytes splat(int value) {
  return hn::Set(kBytes, static_cast<std::uint8_t>(value));
}

HWY_INLINE Bytes clamp_around(Bytes values, int center, int below, int above) {
  return hn::Clamp(values, splat(std::max(center - below, 0)),
                   splat(std::min(center + above, 255)));
}

/// Makes the marked steps safe, and lists what that takes from them.
HWY_NOINLINE Bytes take_excess(Bytes values, Words marks, int center, std::int64_t first_step,
                               Excess*& list) {
  const Bytes safe = clamp_around(values, center, kSafeMagnitude, kSafeMagnitude);
  const auto is_marked = hn::Ne(marks, hn::Zero(kWords));
  const Bytes taken = hn::BitCast(
      kBytes, hn::IfThenElseZero(is_marked, hn::BitCast(kWords, hn::Sub(values, safe))));
  auto rest = hn::BitCast(kSignedBytes, taken);
  while (!hn::AllBits0(kSignedBytes, rest)) {
    const auto part = hn::Clamp(rest, hn::Set(kSignedBytes, -kSafeMagnitude),
                                hn::Set(kSignedBytes, kSafeMagnitude));
    HWY_ALIGN std::int32_t words[kLanes];
    hn::Store(hn::BitCast(kWords, part), kWords, words);
    Excess* next = list;
    for (std::int64_t lane = 0; lane < kLanes; ++lane) {
      *next = {static_cast<std::int32_t>(first_step + lane), words[lane]};
      next += words[lane] != 0 ? 1 : 0;
    }
    list = next;
    rest = hn::Sub(rest, part);
  }
  return hn::Sub(values, taken);
}

/// Marks the steps with a byte that is no int8 once it is centered, or a pair that may saturate.
HWY_INLINE Words mark_unsafe(Bytes values, int center) {
  const auto pairs = hn::Sub(hn::BitCast(kHalves, hn::SumsOf2(values)),
                             hn::Set(kHalves, static_cast<std::int16_t>(2 * center)));
  const auto is_large = hn::Gt(hn::Abs(pairs), hn::Set(kHalves, 2 * kSafeMagnitude));
  const Bytes unfit = hn::Xor(values, clamp_around(values, center, 128, 127));
  return hn::Or(hn::BitCast(kWords, hn::VecFromMask(kHalves, is_large)),
                hn::BitCast(kWords, unfit));
}

template <bool kHasDots>
std::int32_t center_rows(const ByteRows& source_rows, const CenteredRows& target_rows,
                         bool has_narrow_weights) {
  // Stores of bytes could change these, for all the compiler knows.
  const ByteRows source = source_rows;
  const CenteredRows target = target_rows;
  // Flipping the sign bit makes an int8 a uint8 that is 128 larger.
  const int flip = source.is_signed ? 128 : 0;
  const int zero = source.zero ^ flip;
  const bool takes_excess = kMaySaturate<kHasDots> && !has_narrow_weights;
  int center = std::is_signed_v<RowByte> ? 128 : 0;
  if (takes_excess) center = std::clamp(zero, kSafeMagnitude, 255 - kSafeMagnitude);

  const hn::Repartition<std::uint64_t, decltype(kBytes)> totals;
  Excess* excess = target.excess;
  target.excess_starts[0] = 0;
  for (std::int64_t row = 0; row < source.rows; ++row) {
    const std::uint8_t* from = source.data + row * source.stride;
    auto total = hn::Zero(totals);
    std::int64_t at = 0;
    for (; at < source.length; at += kVectorBytes) {
      const std::int64_t left = source.length - at;
      Bytes values = HWY_LIKELY(left >= kVectorBytes)
                         ? hn::LoadU(kBytes, from + at)
                         : hn::LoadNOr(splat(center ^ flip), kBytes, from + at, left);
      values = hn::Xor(values, splat(flip));
      total = hn::Add(total, hn::SumsOf8(values));
      if (takes_excess) {
        const Words marks = mark_unsafe(values, center);
        if (HWY_UNLIKELY(!hn::AllBits0(kWords, marks))) {
          values = take_excess(values, marks, center, at / kStepBytes, excess);
        }
      }
      hn::Store(hn::Sub(values, splat(center)), kBytes, target.data + row * target.stride + at);
    }
    target.sums[row] = static_cast<std::int32_t>(hn::ReduceSum(totals, total) - at * center);
    target.excess_starts[row + 1] = static_cast<std::int32_t>(excess - target.excess);
  }
  return center - zero;
}

/// Adds to each lane the dot product of four weights and four bytes of a row.
template <bool kHasDots>
HWY_INLINE void add_products(Words& sum, Bytes weights, Words quads) {
  if (kHasDots) return dots::add_byte_dots<RowByte>(sum, weights, quads);
  const auto row = hn::BitCast(hn::ScalableTag<RowByte>(), quads);
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  const auto pairs = hn::SatWidenMulPairwiseAdd(kHalves, weights, row);
  const Words products = hn::WidenMulPairwiseAdd(kWords, pairs, hn::Set(kHalves, 1));
  // Left to itself, GCC moves the sums from register to register, or spills them.
  auto total = sum.raw;
  asm volatile("vpaddd %1, %0, %0" : "+v"(total) : "v"(products.raw));
  sum = Words{total};
#else
  const hn::ScalableTag<hwy::MakeWide<hwy::MakeWide<RowByte>>> sums;
  sum = hn::BitCast(kWords, hn::SumOfMulQuadAccumulate(sums, weights, row, hn::BitCast(sums, sum)));
#endif
}

/// Calls `body(row, vector)` for each of a tile's vectors, unrolled, so that they stay in
/// registers.
template <int kRows, typename Body>
HWY_INLINE void for_each_vector(const Body& body) {
  HWY_UNROLL(16)
  for (int index = 0; index < kRows * kTileVectors; ++index) {
    body(index / kTileVectors, index % kTileVectors);
  }
}

template <int kRows>
HWY_INLINE void apply(const TileStep& step, std::int64_t top, std::int64_t left,
                      Floats (&tile)[kRows][kTileVectors]) {
  const Floats first = hn::Set(kFloats, step.first);
  const Floats second = hn::Set(kFloats, step.second);
  const auto map = [&](const auto& function) HWY_ATTR {
    for_each_vector<kRows>([&](int row, int vector)
                               HWY_ATTR { tile[row][vector] = function(tile[row][vector]); });
  };
  const auto map_with = [&]<typename T>(T, const auto& function) HWY_ATTR {
    const T* corner = static_cast<const T*>(step.matrix) + top * step.row_stride + left;
    const hn::Rebind<T, decltype(kFloats)> elements;
    for_each_vector<kRows>([&](int row, int vector) HWY_ATTR {
      const auto other = hn::LoadU(elements, corner + row * step.row_stride + vector * kLanes);
      tile[row][vector] = function(tile[row][vector], other);
    });
  };
  const auto add_dequantized = [&](Floats x, auto bytes) HWY_ATTR {
    const Floats values = hn::ConvertTo(kFloats, hn::PromoteTo(kWords, bytes));
    return hn::Add(x, hn::Mul(hn::Sub(values, first), second));
  };
  switch (step.kind) {
    using enum TileStep::Kind;
    case Add: return map([&](Floats x) HWY_ATTR { return hn::Add(x, first); });
    case Sub: return map([&](Floats x) HWY_ATTR { return hn::Sub(x, first); });
    case Mul: return map([&](Floats x) HWY_ATTR { return hn::Mul(x, first); });
    case Div: return map([&](Floats x) HWY_ATTR { return hn::Div(x, first); });
    case Clip:
      return map([&](Floats x)
                     HWY_ATTR { return math::at_most(math::at_least(x, first), second); });
    case Relu: return map([](Floats x) HWY_ATTR { return math::at_least(x, hn::Zero(kFloats)); });
    case Round: return map([](Floats x) HWY_ATTR { return hn::Round(x); });
    case HardSwish: return;  // SplitEpilogue leaves it to the interpreter.
    case AddMatrix:
      return map_with(0.0F, [](Floats x, Floats y) HWY_ATTR { return hn::Add(x, y); });
    case MulMatrix:
      return map_with(0.0F, [](Floats x, Floats y) HWY_ATTR { return hn::Mul(x, y); });
    case AddUInt8Matrix: return map_with(std::uint8_t{}, add_dequantized);
    case AddInt8Matrix: return map_with(std::int8_t{}, add_dequantized);
  }
}

template <int kRows>
HWY_INLINE void finish_tile(const IntegerProduct& product, std::int64_t top, std::int64_t left,
                            const Words (&sums)[kRows][kTileVectors]) {
  void* const output = product.output;
  const std::int64_t stride = product.output_stride;
  const auto store = [&]<typename V>(V values, int row, int vector) HWY_ATTR {
    auto* corner = static_cast<hn::TFromV<V>*>(output) + top * stride + left;
    hn::StoreU(values, hn::DFromV<V>(), corner + row * stride + vector * kLanes);
  };
  if (product.type == DType::Int32) {
    return for_each_vector<kRows>([&](int row, int vector)
                                      HWY_ATTR { store(sums[row][vector], row, vector); });
  }
  Floats tile[kRows][kTileVectors];
  for_each_vector<kRows>([&](int row, int vector) HWY_ATTR {
    tile[row][vector] = hn::ConvertTo(kFloats, sums[row][vector]);
  });
  for (const TileStep& step : product.epilogue) {
    apply(step, product.row + top, product.column + left, tile);
  }
  if (product.type == DType::Float32) {
    return for_each_vector<kRows>([&](int row, int vector)
                                      HWY_ATTR { store(tile[row][vector], row, vector); });
  }
  // A NaN gives 0, as in a Cast: it becomes 0 on Arm, and the least int32 on x86.
  const Words kept_bits = hn::Set(kWords, 0xff);
  const hn::Rebind<std::uint8_t, decltype(kHalves)> bytes;
  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) {
    const Words low = hn::And(hn::ConvertInRangeTo(kWords, tile[row][0]), kept_bits);
    const Words high = hn::And(hn::ConvertInRangeTo(kWords, tile[row][1]), kept_bits);
    store(hn::DemoteTo(bytes, hn::OrderedDemote2To(kHalves, low, high)), row, 0);
  }
}

/// Walks through the panels that come next, at the pace that ends with the product.
struct Prefetcher {
  const std::uint8_t* next;
  std::int64_t pace;
};

template <bool kHasDots, int kRows>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const IntegerProduct& product, std::int64_t top,
                                            std::int64_t panel, Prefetcher& prefetcher) {
  const CenteredRows& a = product.a;
  const std::uint8_t* header = product.b + panel * (product.steps + 2) * kPanelRowBytes;
  const std::uint8_t* b = header + 2 * kPanelRowBytes;
  const auto load = [](const std::uint8_t* panel_row, int vector)
                        HWY_ATTR { return hn::Load(kBytes, panel_row + vector * kVectorBytes); };

  // (x - zero) * w = (x - center) * (w - least) + (x - center) * least + shift * w
  Words sums[kRows][kTileVectors];
  for_each_vector<kRows>([&](int row, int vector) HWY_ATTR {
    const Words least = hn::BitCast(kWords, load(header, vector));
    const Words total = hn::BitCast(kWords, load(header + kPanelRowBytes, vector));
    sums[row][vector] = hn::Add(hn::Mul(hn::Set(kWords, a.sums[top + row]), least),
                                hn::Mul(hn::Set(kWords, product.shift), total));
  });

  const std::int64_t stride = a.stride;
  const std::uint8_t* quads = a.data + top * stride;
  const auto take_step = [&]() HWY_ATTR {
    const Bytes weights[kTileVectors] = {load(b, 0), load(b, 1)};
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) {
      const Words quad = dots::repeat_quad(quads + row * stride);
      add_products<kHasDots>(sums[row][0], weights[0], quad);
      add_products<kHasDots>(sums[row][1], weights[1], quad);
    }
    quads += kStepBytes;
    b += kPanelRowBytes;
  };
  auto [upcoming, pace] = prefetcher;
  const std::uint8_t* const end = b + product.steps * kPanelRowBytes;
  while (b != end) {
    if constexpr (kRows < kTileRows) {
      // With so few rows, a panel may be read only once, as fast as memory delivers it.
      HWY_UNROLL(4)
      for (int line = 0; line < 2 * kPanelRowBytes; line += 64) __builtin_prefetch(b + 4096 + line);
    } else {
      __builtin_prefetch(upcoming += pace, 0, 2);
    }
    take_step();
    take_step();
  }
  prefetcher.next = upcoming;

  // These steps jump about in the panel, which by now is in the cache.
  const std::int32_t* starts = a.excess_starts + top;
  if (kMaySaturate<kHasDots> && starts[0] != starts[kRows]) {
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) {
      for (const Excess& excess : std::span(a.excess + starts[row], a.excess + starts[row + 1])) {
        for_each_vector<1>([&](int, int vector) HWY_ATTR {
          add_products<kHasDots>(sums[row][vector],
                                 load(header + (2 + excess.step) * kPanelRowBytes, vector),
                                 dots::repeat_quad(&excess.bytes));
        });
      }
    }
  }
  finish_tile(product, top, panel * kPanelWidth, sums);
}

template <bool kHasDots, int kRows>
void multiply_rows(const IntegerProduct& product, std::int64_t& row, Prefetcher& prefetcher) {
  for (; row + kRows <= product.rows; row += kRows) {
    for (std::int64_t panel = 0; panel < product.panels; ++panel) {
      multiply_tile<kHasDots, kRows>(product, row, panel, prefetcher);
    }
  }
}

template <bool kHasDots>
void multiply(const IntegerProduct& product) {
  constexpr std::int64_t kCacheLine = 64;
  const std::int64_t row_tiles = divide_up(product.rows, kTileRows);
  Prefetcher prefetcher = {product.b + product.panels * (product.steps + 2) * kPanelRowBytes,
                           std::min(divide_up(2 * kPanelRowBytes, row_tiles), kCacheLine)};
  std::int64_t row = 0;
  multiply_rows<kHasDots, kTileRows>(product, row, prefetcher);
  multiply_rows<kHasDots, kTileRows / 2>(product, row, prefetcher);
  multiply_rows<kHasDots, 1>(product, row, prefetcher);
}

template <bool kHasDots>
constexpr IntegerKernels kIntegerKernels = {kTileRows, kPanelWidth, center_rows<kHasDots>,
                                            multiply<kHasDots>};

const IntegerKernels* integer_table() {
  return dots::has_byte_dots() ? &kIntegerKernels<dots::kMayHaveDots> : &kIntegerKernels<false>;
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(integer_table);

const IntegerKernels& integer_kernels() {
  return *HWY_DYNAMIC_DISPATCH(integer_table)();
}

}  // namespace minirt::cpu
#endif
