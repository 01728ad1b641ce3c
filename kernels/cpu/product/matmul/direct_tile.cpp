#include "kernels/cpu/product/matmul/direct_tile.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/extents.h"
#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/matmul/direct_tile.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kDirectRows = DirectKernels::kTileRows;

/// As StoreN, for at least one lane. On Zen, the masked store of AVX2 takes a dozen cycles.
template <class D>
HWY_INLINE void store_first(hn::Vec<D> values, D d, hn::TFromD<D>* target, std::size_t count) {
  if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) {
    hn::StoreN(values, d, target, count);
  } else if constexpr (hn::MaxLanes(D()) == 1) {
    hn::StoreU(values, d, target);
  } else {
    constexpr std::size_t kHalf = hn::MaxLanes(D()) / 2;
    if (count == 2 * kHalf) return hn::StoreU(values, d, target);
    const hn::Half<D> half;
    auto rest = hn::LowerHalf(half, values);
    if (count > kHalf) {
      hn::StoreU(rest, half, target);
      rest = hn::UpperHalf(half, values);
      target += kHalf;
      count -= kHalf;
    }
    store_first(rest, half, target, count);
  }
}

/// Products of `Element` whose sums are `Sum`. A step takes as many elements as fit in a sum.
template <typename Element, typename Sum>
struct Direct {
  static constexpr hn::ScalableTag<Sum> kSums = {};
  static constexpr hn::ScalableTag<Element> kElements = {};
  using Vector = hn::Vec<hn::ScalableTag<Sum>>;

  static constexpr std::int64_t kPerStep = sizeof(Sum) / sizeof(Element);
  static constexpr std::int64_t kLanes = hn::MaxLanes(kSums);
  static constexpr std::int64_t kWidth = 2 * kLanes;
  /// A panel of so many steps fits the first-level cache, and a strip the second.
  static constexpr std::int64_t kSteps = std::min<std::int64_t>(256, 16384 / sizeof(Sum) / kWidth);
  static constexpr std::int64_t kStripWidth = 8 * kWidth;

  struct Matrix {
    const Element* data;
    std::int64_t row_stride;
    std::int64_t column_stride;

    explicit Matrix(const DirectProduct::Factor& factor, std::int64_t row, std::int64_t column)
        : data(static_cast<const Element*>(factor.data) + row * factor.row_stride +
               column * factor.column_stride),
          row_stride(factor.row_stride),
          column_stride(factor.column_stride) {}
  };

  static HWY_INLINE void add_product(Vector& sum, Vector left, Vector right) {
    if constexpr (kPerStep == 1) {
      sum = hn::MulAdd(left, right, sum);
    } else {
      sum = hn::Add(sum, hn::WidenMulPairwiseAdd(kSums, hn::BitCast(kElements, left),
                                                 hn::BitCast(kElements, right)));
#if HWY_ARCH_X86
      asm volatile("" : "+v"(sum.raw));  // Or else GCC moves the sums around until some spill.
#endif
    }
  }

  /// As a float, since on Zen only the broadcast of those leaves the vector units free.
  static HWY_INLINE Vector repeat(const Sum* source) {
    hwy::MakeFloat<Sum> word = 0;
    hwy::CopyBytes<sizeof(word)>(source, &word);
    return hn::BitCast(kSums, hn::Set(hn::RebindToFloat<hn::ScalableTag<Sum>>(), word));
  }

  /// Rows of whole steps, times panels whose rows can be read in whole vectors.
  struct Region {
    const Sum* a;
    std::int64_t a_row_stride;
    std::int64_t a_step;
    const Sum* b;
    std::int64_t b_step;
    std::int64_t panel_stride;
    std::int64_t steps;
    Sum* c;
    std::int64_t c_stride;
    bool accumulates;
  };

  /// `last` counts the columns of the last vector.
  template <int kRows, int kVectors>
  static HWY_INLINE void multiply_tile(const Region& region, const Sum* a, const Sum* b, Sum* c,
                                       std::size_t last) {
    const auto is_whole = [last](int vector) { return vector + 1 < kVectors || last == kLanes; };
    Vector sums[kRows][kVectors];
    HWY_UNROLL(16)
    for (int index = 0; index < kRows * kVectors; ++index) {
      const int vector = index % kVectors;
      const Sum* from = c + index / kVectors * region.c_stride + vector * kLanes;
      Vector& sum = sums[index / kVectors][vector];
      sum = hn::Zero(kSums);
      if (!region.accumulates) continue;
      sum = is_whole(vector) ? hn::LoadU(kSums, from) : hn::LoadN(kSums, from, last);
    }
    for (std::int64_t left = region.steps; left > 0; --left) {
      Vector b_row[kVectors];
      HWY_UNROLL(2)
      for (int vector = 0; vector < kVectors; ++vector) {
        b_row[vector] = hn::LoadU(kSums, b + vector * kLanes);
      }
      HWY_UNROLL(8)
      for (int row = 0; row < kRows; ++row) {
        const Vector factor = repeat(a + row * region.a_row_stride);
        HWY_UNROLL(2)
        for (int vector = 0; vector < kVectors; ++vector) {
          add_product(sums[row][vector], factor, b_row[vector]);
        }
      }
      a += region.a_step;
      b += region.b_step;
    }
    HWY_UNROLL(16)
    for (int index = 0; index < kRows * kVectors; ++index) {
      const int vector = index % kVectors;
      const Vector sum = sums[index / kVectors][vector];
      Sum* to = c + index / kVectors * region.c_stride + vector * kLanes;
      is_whole(vector) ? hn::StoreU(sum, kSums, to) : store_first(sum, kSums, to, last);
    }
  }

  /// Whole tiles of rows. With no vectors given, the columns are whole panels.
  template <int kRows, int kVectors>
  static void multiply_tiles(const Region& shared, std::int64_t top, std::int64_t bottom,
                             std::int64_t columns) {
    const Region region = shared;  // Stores could change it, for all the compiler knows.
    const std::int64_t panels = columns / kWidth;
    for (std::int64_t row = top; row < bottom; row += kRows) {
      const Sum* a = region.a + row * region.a_row_stride;
      Sum* c = region.c + row * region.c_stride;
      if constexpr (kVectors == 0) {
        for (std::int64_t panel = 0; panel < panels; ++panel) {
          multiply_tile<kRows, 2>(region, a, region.b + panel * region.panel_stride,
                                  c + panel * kWidth, kLanes);
        }
      } else {
        multiply_tile<kRows, kVectors>(region, a, region.b + panels * region.panel_stride,
                                       c + panels * kWidth,
                                       columns % kWidth - (kVectors - 1) * kLanes);
      }
    }
  }

  template <int... kIndex>
  static constexpr auto list_shapes(std::integer_sequence<int, kIndex...> /*indices*/) {
    return std::array{&multiply_tiles<kIndex / 3 + 1, kIndex % 3>...};
  }

  static HWY_INLINE void multiply_region(const Region& region, std::int64_t rows,
                                         std::int64_t columns) {
    static constexpr auto kShapes = list_shapes(std::make_integer_sequence<int, 3 * kDirectRows>());
    const auto multiply_rows = [&](std::int64_t height, std::int64_t top, std::int64_t bottom) {
      if (top == bottom) return;
      const auto* widths = &kShapes[3 * (height - 1)];
      if (columns >= kWidth) widths[0](region, top, bottom, columns);
      if (columns % kWidth != 0)
        widths[divide_up(columns % kWidth, kLanes)](region, top, bottom, columns);
    };
    // Low tiles are slow, so the last two share their rows.
    const std::int64_t whole =
        std::max<std::int64_t>(divide_up(rows, kDirectRows) - 2, 0) * kDirectRows;
    const std::int64_t middle = rows > kDirectRows ? (whole + rows) / 2 : 0;
    multiply_rows(kDirectRows, 0, whole);
    multiply_rows(middle - whole, whole, middle);
    multiply_rows(rows - middle, middle, rows);
  }

  /// One step's elements, of which there may be fewer than it takes.
  static HWY_INLINE Sum step_at(const Element* first, std::int64_t stride, std::int64_t count) {
    std::array<Element, kPerStep> elements = {*first};
    if (kPerStep > 1 && count > 1) elements.back() = first[stride];
    return hwy::BitCastScalar<Sum>(elements);
  }

  static void pack_strip(const Matrix& b, std::int64_t depth, std::int64_t columns, Sum* target) {
    [[maybe_unused]] constexpr std::int64_t kRowsAhead = 8;
    const std::int64_t whole = b.column_stride == 1 ? columns / kWidth * kWidth : 0;
    const std::int64_t steps = divide_up(depth, kPerStep);
    const std::int64_t whole_depth = depth / kPerStep * kPerStep;
    for (std::int64_t row = 0; whole != 0 && row < whole_depth; row += kPerStep) {
      for (std::int64_t column = 0; column < whole; column += kWidth) {
        const Element* from = b.data + row * b.row_stride + column;
        Sum* to = target + column * steps + row / kPerStep * kWidth;
        if constexpr (kPerStep == 1) {
          __builtin_prefetch(from + kRowsAhead * b.row_stride);
          std::memcpy(to, from, kWidth * sizeof(Sum));
        } else {
          hn::StoreInterleaved2(hn::LoadU(kElements, from),
                                hn::LoadU(kElements, from + b.row_stride), kElements,
                                reinterpret_cast<Element*>(to));
        }
      }
    }
    for (std::int64_t column = 0; column < columns; column += kWidth) {
      const std::int64_t count = std::min(kWidth, columns - column);
      for (std::int64_t row = column < whole ? whole_depth : 0; row < depth; row += kPerStep) {
        const Element* from = b.data + row * b.row_stride + column * b.column_stride;
        Sum* to = target + column * steps + row / kPerStep * kWidth;
        if constexpr (kPerStep == 1) {
          if (b.column_stride == 1) {
            hn::Store(hn::LoadN(kSums, from, count), kSums, to);
            if (count > kLanes)
              hn::Store(hn::LoadN(kSums, from + kLanes, count - kLanes), kSums, to + kLanes);
            continue;
          }
        }
        if (count < kWidth) std::fill_n(to, kWidth, Sum{});
        for (std::int64_t index = 0; index < count; ++index) {
          to[index] = step_at(from + index * b.column_stride, b.row_stride, depth - row);
        }
      }
    }
  }

  /// Has the region read a slice of a, which is copied unless it lies in whole steps.
  static HWY_INLINE void take_rows(const Matrix& a, std::int64_t rows, std::int64_t depth,
                                   Sum* room, Region& region) {
    if (kPerStep == 1 || (a.column_stride == 1 && (depth | a.row_stride) % kPerStep == 0 &&
                          reinterpret_cast<std::uintptr_t>(a.data) % alignof(Sum) == 0)) {
      region.a = reinterpret_cast<const Sum*>(a.data);
      region.a_row_stride = a.row_stride / kPerStep;
      region.a_step = a.column_stride;
      return;
    }
    region.a = room;
    region.a_row_stride = region.steps;
    region.a_step = 1;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t at = 0; at < depth; at += kPerStep) {
        *room++ = step_at(a.data + row * a.row_stride + at * a.column_stride, a.column_stride,
                          depth - at);
      }
    }
  }

  static void multiply(const DirectProduct& product) {
    // With a few rows, a large b is walked along as many rows at once as a set of the cache holds.
    constexpr std::int64_t kStreamedDepth = 8 * kPerStep;
    const auto& [a, b, c, c_stride, rows, columns, depth] = product;
    const bool has_rows = b.column_stride == 1;
    const bool stays_cached = std::min(depth, kSteps) * b.row_stride <= kSteps * kWidth;
    const bool is_streamed = has_rows && !stays_cached && rows <= kDirectRows;
    // Only what ends with a whole vector can be read where it lies.
    std::int64_t in_place = columns % kLanes == 0 ? columns : columns / kWidth * kWidth;
    if (kPerStep > 1 || !has_rows || !(stays_cached || is_streamed)) in_place = 0;
    const std::int64_t slice = is_streamed ? kStreamedDepth : kSteps * kPerStep;
    const std::int64_t a_room = kPerStep > 1 ? rows * std::min(kSteps, depth) : 0;
    auto* strip =
        reinterpret_cast<Sum*>(thread_scratch((kSteps * kStripWidth + a_room) * sizeof(Sum)));
    Pace pace;
    for (std::int64_t first = 0; first < depth; first += slice) {
      const std::int64_t length = std::min(slice, depth - first);
      pace.add(rows * columns * length / 16);
      Region region = {.a = nullptr,
                       .a_row_stride = 0,
                       .a_step = 0,
                       .b = reinterpret_cast<const Sum*>(Matrix(b, first, 0).data),
                       .b_step = b.row_stride,
                       .panel_stride = kWidth,
                       .steps = divide_up(length, kPerStep),
                       .c = static_cast<Sum*>(c),
                       .c_stride = c_stride,
                       .accumulates = first != 0};
      take_rows(Matrix(a, 0, first), rows, length, strip + kSteps * kStripWidth, region);
      if (in_place != 0) multiply_region(region, rows, in_place);
      region.b = strip;
      region.b_step = kWidth;
      region.panel_stride = region.steps * kWidth;
      for (std::int64_t column = in_place; column < columns; column += kStripWidth) {
        const std::int64_t width = std::min(kStripWidth, columns - column);
        pack_strip(Matrix(b, first, column), length, width, strip);
        region.c = static_cast<Sum*>(c) + column;
        multiply_region(region, rows, width);
      }
    }
  }

  /// Contiguous runs of elements, which lie `stride` apart.
  struct Lines {
    const Element* data;
    std::int64_t stride;
    std::int64_t count;
    /// How far apart their results are.
    std::int64_t result_stride;
  };

  /// The dot products of some lines of the long side with some of the short one.
  template <int kLong, int kShort>
  static HWY_INLINE void multiply_lines(const Lines& many, const Lines& few, std::int64_t depth,
                                        Sum* c) {
    constexpr std::int64_t kLength = kLanes * kPerStep;
    Vector sums[kLong][kShort];
    HWY_UNROLL(16)
    for (int index = 0; index < kLong * kShort; ++index) {
      sums[index / kShort][index % kShort] = hn::Zero(kSums);
    }
    const auto take_step = [&](std::int64_t at, const auto& load) HWY_ATTR {
      Vector shared[kShort];
      HWY_UNROLL(4)
      for (int index = 0; index < kShort; ++index) {
        shared[index] = hn::BitCast(kSums, load(few.data + index * few.stride + at));
      }
      HWY_UNROLL(4)
      for (int line = 0; line < kLong; ++line) {
        const Element* from = many.data + line * many.stride + at;
        __builtin_prefetch(from + kLong * many.stride);
        const Vector own = hn::BitCast(kSums, load(from));
        HWY_UNROLL(4)
        for (int index = 0; index < kShort; ++index) {
          add_product(sums[line][index], own, shared[index]);
        }
      }
    };
    std::int64_t at = 0;
    for (; at + kLength <= depth; at += kLength) {
      take_step(at, [](const Element* from) HWY_ATTR { return hn::LoadU(kElements, from); });
    }
    if (at < depth) {
      take_step(
          at, [&](const Element* from) HWY_ATTR { return hn::LoadN(kElements, from, depth - at); });
    }
    HWY_UNROLL(16)
    for (int index = 0; index < kLong * kShort; ++index) {
      c[index / kShort * many.result_stride + index % kShort * few.result_stride] =
          hn::ReduceSum(kSums, sums[index / kShort][index % kShort]);
    }
  }

  /// Takes lines from `many` as long as there are kLong of them. They go by once, while the others
  /// stay in the cache.
  template <int kLong>
  static HWY_NOINLINE HWY_FLATTEN Sum* pass_lines(Lines& rest, const Lines& all_few,
                                                  std::int64_t depth, Sum* c) {
    Lines many = rest;
    Pace pace;
    for (; many.count >= kLong; many.count -= kLong, many.data += kLong * many.stride) {
      pace.add(all_few.count * depth);
      Sum* target = c;
      Lines few = all_few;
      for (; kLong > 1 && few.count >= 3; few.count -= 3, few.data += 3 * few.stride) {
        multiply_lines<kLong, 3>(many, few, depth, target);
        target += 3 * few.result_stride;
      }
      for (; few.count > 0; --few.count, few.data += few.stride, target += few.result_stride) {
        multiply_lines<kLong, 1>(many, few, depth, target);
      }
      c += kLong * many.result_stride;
    }
    rest = many;
    return c;
  }

  static void multiply_by_dots(const DirectProduct& product) {
    const auto& [a, b, c, c_stride, rows, columns, depth] = product;
    Lines many = {Matrix(a, 0, 0).data, a.row_stride, rows, c_stride};
    Lines few = {Matrix(b, 0, 0).data, b.column_stride, columns, 1};
    if (b.row_stride != 1) {
      auto* copy = reinterpret_cast<Element*>(thread_scratch(columns * depth * sizeof(Element)));
      for (std::int64_t column = 0; column < columns; ++column) {
        for (std::int64_t step = 0; step < depth; ++step) {
          copy[column * depth + step] = *Matrix(b, step, column).data;
        }
      }
      few = {copy, depth, columns, 1};
    }
    if (rows < columns) std::swap(many, few);
    Sum* target = static_cast<Sum*>(c);
    if (many.count >= 4) target = pass_lines<4>(many, few, depth, target);
    pass_lines<1>(many, few, depth, target);
  }

  static constexpr DirectKernels kTable = {kLanes, kWidth, multiply, multiply_by_dots};
};

const DirectKernels* direct_table(DType type) {
  switch (type) {
    case DType::Float32: return &Direct<float, float>::kTable;
    case DType::Float64: return &Direct<double, double>::kTable;
    case DType::Int16: return &Direct<std::int16_t, std::int32_t>::kTable;
    case DType::Int32:
    case DType::UInt32: return &Direct<std::uint32_t, std::uint32_t>::kTable;
    case DType::Int64:
    case DType::UInt64: return &Direct<std::uint64_t, std::uint64_t>::kTable;
    default: return nullptr;
  }
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(direct_table);

const DirectKernels* direct_kernels(DType type) {
  return HWY_DYNAMIC_DISPATCH(direct_table)(type);
}

}  // namespace minirt::cpu
#endif
