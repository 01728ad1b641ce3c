#include "kernels/cpu/product/gemm_integer_tile.h"

#include <algorithm>
#include <array>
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
using Halves = hn::Vec<hn::ScalableTag<std::int16_t>>;
using Bytes = hn::Vec<hn::ScalableTag<std::uint8_t>>;

constexpr std::int64_t kLanes = hn::MaxLanes(kWords);
constexpr std::int64_t kVectorBytes = hn::MaxLanes(kBytes);
constexpr int kTileRows = HWY_REGISTERS == 32 ? 8 : 5;
constexpr int kTileVectors = 2;
constexpr int kStreams = 4;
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

/// Reads rows as uint8. Flipping the sign bit makes an int8 one that is 128 larger.
class RowReader {
 public:
  explicit RowReader(const ByteRows& rows)
      : rows_(rows),
        flip_(rows.is_signed ? 128 : 0),
        size_((rows.rows - 1) * rows.stride + rows.length) {}

  int zero() const { return rows_.zero ^ flip_; }

  /// Beyond the row's end, it gives `filler`.
  HWY_INLINE Bytes load(std::int64_t row, std::int64_t at, int filler) const {
    const std::int64_t offset = row * rows_.stride + at;
    const std::int64_t left = rows_.length - at;
    const Bytes values = hn::Xor(HWY_LIKELY(offset + kVectorBytes <= size_)
                                     ? hn::LoadU(kBytes, rows_.data + offset)
                                     : hn::LoadN(kBytes, rows_.data + offset, left),
                                 splat(flip_));
    if (HWY_LIKELY(left >= kVectorBytes)) return values;
    return hn::IfThenElse(hn::FirstN(kBytes, left), values, splat(filler));
  }

 private:
  ByteRows rows_;
  int flip_;
  std::int64_t size_;
};

/// Judges by a few rows whether the steps of excess would take longer than widened ones.
bool has_much_excess(const ByteRows& source, int center) {
  constexpr std::int64_t kStepsPerExcess = 16;
  const RowReader reader(source);
  std::int64_t balance = 0;
  for (std::int64_t row = source.rows / 16; row < source.rows; row += source.rows / 8 + 1) {
    for (std::int64_t at = 0; at < source.length; at += kVectorBytes) {
      const Words marks = mark_unsafe(reader.load(row, at, center), center);
      balance += static_cast<std::int64_t>(hn::CountTrue(kWords, hn::Ne(marks, hn::Zero(kWords))));
    }
    balance -= divide_up(source.length, kStepBytes * kStepsPerExcess);
  }
  return balance > 0;
}

HWY_INLINE Halves even_bytes(Bytes values) {
  return hn::And(hn::BitCast(kHalves, values), hn::Set(kHalves, 0xff));
}

HWY_INLINE Halves odd_bytes(Bytes values) {
  return hn::BitCast(kHalves,
                     hn::ShiftRight<8>(hn::BitCast(hn::ScalableTag<std::uint16_t>(), values)));
}

template <bool kHasDots>
Centering center_rows(const ByteRows& source_rows, const CenteredRows& target_rows,
                      bool has_narrow_weights) {
  // Stores of bytes could change these, for all the compiler knows.
  const ByteRows source = source_rows;
  const CenteredRows target = target_rows;
  const RowReader reader(source);
  const bool may_saturate = kMaySaturate<kHasDots> && !has_narrow_weights;
  int center = std::is_signed_v<RowByte> ? 128 : 0;
  if (may_saturate) center = std::clamp(reader.zero(), kSafeMagnitude, 255 - kSafeMagnitude);
  // Widening the weights is worth it only if a whole tile shares that.
  const bool widens = may_saturate && source.rows >= kTileRows && has_much_excess(source, center);

  const hn::Repartition<std::uint64_t, decltype(kBytes)> totals;
  Excess* excess = target.excess;
  target.excess_starts[0] = 0;
  for (std::int64_t row = 0; row < source.rows; ++row) {
    auto total = hn::Zero(totals);
    std::int64_t at = 0;
    for (; at < source.length; at += kVectorBytes) {
      Bytes values = reader.load(row, at, center);
      total = hn::Add(total, hn::SumsOf8(values));
      const std::int64_t place = row * target.stride + at;
      if (widens) {
        const Halves centers = hn::Set(kHalves, static_cast<std::int16_t>(center));
        hn::Store(hn::BitCast(kBytes, hn::Sub(even_bytes(values), centers)), kBytes,
                  target.data + place);
        hn::Store(hn::BitCast(kBytes, hn::Sub(odd_bytes(values), centers)), kBytes,
                  target.odd_data + place);
        continue;
      }
      if (may_saturate) {
        const Words marks = mark_unsafe(values, center);
        if (HWY_UNLIKELY(!hn::AllBits0(kWords, marks))) {
          values = take_excess(values, marks, center, at / kStepBytes, excess);
        }
      }
      hn::Store(hn::Sub(values, splat(center)), kBytes, target.data + place);
    }
    target.sums[row] = static_cast<std::int32_t>(hn::ReduceSum(totals, total) - at * center);
    target.excess_starts[row + 1] = static_cast<std::int32_t>(excess - target.excess);
  }
  return {center - reader.zero(), widens};
}

/// Adds to each lane the dot product of two pairs of 16 bits.
HWY_INLINE void add_pairs(Words& sum, Halves left, Halves right) {
  const Words products = hn::WidenMulPairwiseAdd(kWords, left, right);
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  // Left to itself, GCC moves the sums from register to register, or spills them.
  auto total = sum.raw;
  asm volatile("vpaddd %1, %0, %0" : "+v"(total) : "v"(products.raw));
  sum = Words{total};
#else
  sum = hn::Add(sum, products);
#endif
}

/// Adds to each lane the dot product of four weights and four bytes of a row.
template <bool kHasDots>
HWY_INLINE void add_products(Words& sum, Bytes weights, Words quads) {
  if (kHasDots) return dots::add_byte_dots<RowByte>(sum, weights, quads);
  const auto row = hn::BitCast(hn::ScalableTag<RowByte>(), quads);
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  add_pairs(sum, hn::SatWidenMulPairwiseAdd(kHalves, weights, row), hn::Set(kHalves, 1));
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

/// How a tile's rows are read and written: whole, or up to the matrix's last column.
struct WholePanel {
  template <typename D>
  static HWY_INLINE auto load(D d, const hn::TFromD<D>* row, std::int64_t column) {
    return hn::LoadU(d, row + column);
  }
  template <typename V>
  static HWY_INLINE void store(V values, hn::TFromV<V>* row, std::int64_t column) {
    hn::StoreU(values, hn::DFromV<V>(), row + column);
  }
};

struct FirstColumns {
  std::int64_t count;

  template <typename D>
  HWY_INLINE auto load(D d, const hn::TFromD<D>* row, std::int64_t column) const {
    return column < count ? hn::LoadN(d, row + column, count - column) : hn::Zero(d);
  }
  template <typename V>
  HWY_INLINE void store(V values, hn::TFromV<V>* row, std::int64_t column) const {
    if (column < count) hn::StoreN(values, hn::DFromV<V>(), row + column, count - column);
  }
};

template <int kRows, typename Access>
HWY_INLINE void apply(const TileStep& step, std::int64_t top, std::int64_t left, Access access,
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
    if (std::is_same_v<T, float> && step.row_stride == 0) {
      const hn::Vec<decltype(elements)> repeated[] = {access.load(elements, corner, 0),
                                                      access.load(elements, corner, kLanes)};
      return for_each_vector<kRows>([&](int row, int vector) HWY_ATTR {
        tile[row][vector] = function(tile[row][vector], repeated[vector]);
      });
    }
    for_each_vector<kRows>([&](int row, int vector) HWY_ATTR {
      const auto other = access.load(elements, corner + row * step.row_stride, vector * kLanes);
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
    case ReplaceNan:
      return map([&](Floats x) HWY_ATTR { return hn::IfThenElse(hn::IsNaN(x), first, x); });
    case HardSwish:
      return map([](Floats x) HWY_ATTR {
        const Floats gate = hn::Mul(hn::Add(x, hn::Set(kFloats, 3)), hn::Set(kFloats, 1.0F / 6));
        return hn::Mul(x,
                       math::at_most(math::at_least(gate, hn::Zero(kFloats)), hn::Set(kFloats, 1)));
      });
    case AddMatrix:
      return map_with(0.0F, [](Floats x, Floats y) HWY_ATTR { return hn::Add(x, y); });
    case MulMatrix:
      return map_with(0.0F, [](Floats x, Floats y) HWY_ATTR { return hn::Mul(x, y); });
    case AddUInt8Matrix: return map_with(std::uint8_t{}, add_dequantized);
    case AddInt8Matrix: return map_with(std::int8_t{}, add_dequantized);
  }
}

template <int kRows, typename Access>
HWY_INLINE void finish_tile(const IntegerOutput& output, std::int64_t top, std::int64_t left,
                            Access access, const Words (&sums)[kRows][kTileVectors]) {
  void* const data = output.data;
  const std::int64_t stride = output.stride;
  const auto store = [&]<typename V>(V values, int row, int vector) HWY_ATTR {
    auto* corner = static_cast<hn::TFromV<V>*>(data) + top * stride + left;
    access.store(values, corner + row * stride, vector * kLanes);
  };
  if (output.type == DType::Int32) {
    return for_each_vector<kRows>([&](int row, int vector)
                                      HWY_ATTR { store(sums[row][vector], row, vector); });
  }
  Floats tile[kRows][kTileVectors];
  for_each_vector<kRows>([&](int row, int vector) HWY_ATTR {
    tile[row][vector] = hn::ConvertTo(kFloats, sums[row][vector]);
  });
  for (const TileStep& step : output.epilogue) {
    apply(step, output.row + top, output.column + left, access, tile);
  }
  if (output.type == DType::Float32) {
    return for_each_vector<kRows>([&](int row, int vector)
                                      HWY_ATTR { store(tile[row][vector], row, vector); });
  }
  // A NaN gives 0, as in a Cast: it becomes 0 on Arm, and the least int32 on x86.
  const Words kept_bits = hn::Set(kWords, 0xff);
  const auto narrow = [&](int row) HWY_ATTR {
    return hn::ReorderDemote2To(kHalves,
                                hn::And(hn::ConvertInRangeTo(kWords, tile[row][0]), kept_bits),
                                hn::And(hn::ConvertInRangeTo(kWords, tile[row][1]), kept_bits));
  };
  // Narrowing works within blocks of 16 bytes, and leaves in each a word from all four vectors.
  static constexpr auto kPlaces = [] {
    constexpr std::int32_t kBlocks = kLanes / 4;
    std::array<std::int32_t, kLanes> places = {};
    for (std::int32_t word = 0; word < kLanes; ++word)
      places[word] = word % kBlocks * 4 + word / kBlocks;
    return places;
  }();
  const auto order = hn::SetTableIndices(kWords, kPlaces.data());
  const hn::Half<hn::ScalableTag<std::uint8_t>> half;
  HWY_UNROLL(4)
  for (int row = 0; row < kRows; row += 2) {
    const Bytes mixed =
        hn::ReorderDemote2To(kBytes, narrow(row), narrow(std::min(row + 1, kRows - 1)));
    const Bytes both = hn::BitCast(kBytes, hn::TableLookupLanes(hn::BitCast(kWords, mixed), order));
    store(hn::LowerHalf(half, both), row, 0);
    if (row + 1 < kRows) store(hn::UpperHalf(half, both), row + 1, 0);
  }
}

/// Finishes the tiles of this height that are left of some rows of sums, which are one panel wide.
template <int kRows, typename Access>
HWY_NOINLINE HWY_FLATTEN void finish_tiles(const IntegerOutput& output, const std::int32_t*& sums,
                                           std::int64_t& top, std::int64_t end, std::int64_t left,
                                           Access access) {
  for (; top + kRows <= end; top += kRows, sums += kRows * kPanelWidth) {
    Words tile[kRows][kTileVectors];
    for_each_vector<kRows>([&](int row, int vector) HWY_ATTR {
      tile[row][vector] = hn::LoadU(kWords, sums + row * kPanelWidth + vector * kLanes);
    });
    finish_tile(output, top, left, access, tile);
  }
}

void finish_panel(const IntegerOutput& output, const std::int32_t* sums, std::int64_t top,
                  std::int64_t end, std::int64_t left) {
  const auto finish_with = [&](auto access) {
    finish_tiles<kTileRows>(output, sums, top, end, left, access);
    if (top < end) finish_tiles<2>(output, sums, top, end, left, access);
    if (top < end) finish_tiles<1>(output, sums, top, end, left, access);
  };
  if (left + kPanelWidth <= output.columns) return finish_with(WholePanel());
  finish_with(FirstColumns{output.columns - left});
}

void finish(const std::int32_t* sums, std::int64_t rows, const IntegerOutput& output) {
  finish_panel(output, sums, 0, rows, 0);
}

/// The last two terms of
/// (x - zero) * w = (x - center) * (w - least) + (x - center) * least + shift * w,
/// for the vector of a panel's header that is at `header`.
HWY_INLINE Words first_sums(const IntegerProduct& product, std::int64_t row,
                            const std::uint8_t* header) {
  const Words least = hn::BitCast(kWords, hn::Load(kBytes, header));
  const Words total = hn::BitCast(kWords, hn::Load(kBytes, header + kPanelRowBytes));
  return hn::Add(hn::Mul(hn::Set(kWords, product.a.sums[row]), least),
                 hn::Mul(hn::Set(kWords, product.centering.shift), total));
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

  Words sums[kRows][kTileVectors];
  for_each_vector<kRows>([&](int row, int vector) HWY_ATTR {
    sums[row][vector] = first_sums(product, top + row, header + vector * kVectorBytes);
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
  const auto take_half_step = [&](const std::uint8_t* pairs, auto widen) HWY_ATTR {
    const Halves weights[kTileVectors] = {widen(load(b, 0)), widen(load(b, 1))};
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) {
      const Halves pair = hn::BitCast(kHalves, dots::repeat_quad(pairs + row * stride));
      add_pairs(sums[row][0], weights[0], pair);
      add_pairs(sums[row][1], weights[1], pair);
    }
  };
  if (kMaySaturate<kHasDots> && product.centering.is_widened) {
    const std::uint8_t* odd_quads = a.odd_data + top * stride;
    for (; b != end; b += kPanelRowBytes, quads += kStepBytes, odd_quads += kStepBytes) {
      __builtin_prefetch(upcoming += pace / 2, 0, 2);
      take_half_step(quads, [](Bytes values) HWY_ATTR { return even_bytes(values); });
      take_half_step(odd_quads, [](Bytes values) HWY_ATTR { return odd_bytes(values); });
    }
  }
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
  const std::int64_t left = panel * kPanelWidth;
  if (HWY_LIKELY(left + kPanelWidth <= product.output.columns)) {
    return finish_tile(product.output, top, left, WholePanel(), sums);
  }
  HWY_ALIGN std::int32_t spilled[kRows * kPanelWidth];
  for_each_vector<kRows>([&](int row, int vector) HWY_ATTR {
    hn::Store(sums[row][vector], kWords, spilled + row * kPanelWidth + vector * kLanes);
  });
  finish_panel(product.output, spilled, top, top + kRows, left);
}

template <bool kHasDots, int kRows>
void multiply_rows(const IntegerProduct& product, std::int64_t& row, Prefetcher& prefetcher) {
  for (; row + kRows <= product.rows; row += kRows) {
    for (std::int64_t panel = 0; panel < product.panels; ++panel) {
      multiply_tile<kHasDots, kRows>(product, row, panel, prefetcher);
    }
  }
}

/// For a lone row, memory sets the pace, and it delivers most to several long streams. So this
/// takes panels that lie `apart` side by side.
template <bool kHasDots>
HWY_NOINLINE HWY_FLATTEN void multiply_streams(const IntegerProduct& product, std::int64_t first,
                                               std::int64_t apart) {
  const CenteredRows& a = product.a;
  const std::int64_t panel_bytes = (product.steps + 2) * kPanelRowBytes;
  const std::uint8_t* header = product.b + first * panel_bytes;
  const auto address = [&](int stream, std::int64_t panel_row, int vector) {
    return header + stream * apart * panel_bytes + panel_row * kPanelRowBytes +
           vector * kVectorBytes;
  };
  Words sums[kStreams][kTileVectors];
  for_each_vector<kStreams>([&](int stream, int vector) HWY_ATTR {
    sums[stream][vector] = first_sums(product, 0, address(stream, 0, vector));
  });
  const auto take_step = [&](std::int64_t step, const void* quad) HWY_ATTR {
    const Words quads = dots::repeat_quad(quad);
    for_each_vector<kStreams>([&](int stream, int vector) HWY_ATTR {
      add_products<kHasDots>(sums[stream][vector],
                             hn::Load(kBytes, address(stream, 2 + step, vector)), quads);
    });
  };
  for (std::int64_t step = 0; step < product.steps; ++step) {
    constexpr std::int64_t kStepsAhead = 16;
    for_each_vector<kStreams>([&](int stream, int vector) {
      if (vector * kVectorBytes % 64 == 0)
        __builtin_prefetch(address(stream, step + kStepsAhead, vector));
    });
    take_step(step, a.data + step * kStepBytes);
  }
  for (const Excess& excess : std::span(a.excess, a.excess_starts[1])) {
    take_step(excess.step, &excess.bytes);
  }
  HWY_ALIGN std::int32_t spilled[kStreams][kPanelWidth];
  for_each_vector<kStreams>([&](int stream, int vector) HWY_ATTR {
    hn::Store(sums[stream][vector], kWords, spilled[stream] + vector * kLanes);
  });
  for (int stream = 0; stream < kStreams; ++stream) {
    finish_panel(product.output, spilled[stream], 0, 1, (first + stream * apart) * kPanelWidth);
  }
}

template <bool kHasDots>
void multiply(const IntegerProduct& product) {
  constexpr std::int64_t kCacheLine = 64;
  const std::int64_t row_tiles = divide_up(product.rows, kTileRows);
  Prefetcher prefetcher = {product.b + product.panels * (product.steps + 2) * kPanelRowBytes,
                           std::min(divide_up(2 * kPanelRowBytes, row_tiles), kCacheLine)};
  if (product.rows == 1) {
    const std::int64_t run = product.panels / kStreams;
    for (std::int64_t panel = 0; panel < run; ++panel)
      multiply_streams<kHasDots>(product, panel, run);
    for (std::int64_t panel = run * kStreams; panel < product.panels; ++panel) {
      multiply_tile<kHasDots, 1>(product, 0, panel, prefetcher);
    }
    return;
  }
  std::int64_t row = 0;
  multiply_rows<kHasDots, kTileRows>(product, row, prefetcher);
  multiply_rows<kHasDots, kTileRows / 2>(product, row, prefetcher);
  multiply_rows<kHasDots, 1>(product, row, prefetcher);
}

template <bool kHasDots>
constexpr IntegerKernels kIntegerKernels = {kTileRows, kPanelWidth, center_rows<kHasDots>,
                                            multiply<kHasDots>, finish};

const IntegerKernels* integer_table() {
  if (!dots::has_byte_dots()) return &kIntegerKernels<false>;
  return &kIntegerKernels<dots::kMayHaveDots>;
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
