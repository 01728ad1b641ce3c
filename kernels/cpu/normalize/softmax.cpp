// Softmax and LogSoftmax along any axis. A line that holds NaN or +inf, or only -inf, gives NaN.

#include <algorithm>
#include <array>
#include <limits>
#include <optional>

#include "core/float_mode.h"
#include "core/format.h"
#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/prepare.h"

#ifndef MINIRT_SOFTMAX_SHARED
#define MINIRT_SOFTMAX_SHARED
namespace minirt::cpu {
namespace {

/// The part of a softmax that one call computes: `shape.outer` slabs, and in each of them the
/// first `width` of the `shape.inner` columns.
struct SoftmaxPart {
  AxisSplit shape;
  std::int64_t width;
};

using SoftmaxFunction = void (*)(const SoftmaxPart& part, const void* x, void* y);

/// The most columns in a part.
constexpr std::int64_t kStripWidth = 256;
constexpr std::int64_t kLongLine = 1 << 18;

}  // namespace
}  // namespace minirt::cpu
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/normalize/softmax.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/common/vector_math64-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T, bool kLogarithm>
struct Softmax {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr D d{};
  static constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(d));
  /// A denormal weight adds nothing to the others, but would slow this and the product after it.
  static constexpr bool kFlushes = std::is_same_v<T, float>;
  static constexpr T kLowest = -std::numeric_limits<T>::infinity();

  /// Sums are cut after this many terms, so that a long line stays accurate.
  static constexpr std::int64_t kTermsPerSum = 128;

  /// Up to `count` values, and -inf after them.
  static HWY_INLINE V load(const T* source, std::int64_t count) {
    if (count >= kLanes) return hn::LoadU(d, source);
    return hn::LoadNOr(hn::Set(d, kLowest), d, source, count);
  }

  static HWY_INLINE void store(V values, T* target, std::int64_t count) {
    if (count >= kLanes) return hn::StoreU(values, d, target);
    hn::StoreN(values, d, target, count);
  }

  /// Only a long line pays for looking at the deadline, which it does between two vectors.
  template <bool kIsLong>
  static HWY_INLINE void pace_line(std::int64_t at) {
    if (kIsLong && at % kLongLine == 0) check_interrupt();
  }

  /// May miss a NaN, which the sum then meets.
  template <bool kIsLong>
  static HWY_INLINE V row_maximum(const T* x, std::int64_t length) {
    V even = hn::Set(d, kLowest);
    V odd = even;
    std::int64_t at = 0;
    for (; at + 2 * kLanes <= length; at += 2 * kLanes) {
      pace_line<kIsLong>(at);
      even = hn::Max(even, hn::LoadU(d, x + at));
      odd = hn::Max(odd, hn::LoadU(d, x + at + kLanes));
    }
    for (; at < length; at += kLanes) even = hn::Max(even, load(x + at, length - at));
    return hn::MaxOfLanes(d, hn::Max(even, odd));
  }

  /// The sum of the powers of shifted values. For a logarithm, the ones that the maxima give are
  /// kept apart, since they would swallow a small rest, which is all of a confident class's result.
  struct Sum {
    /// Returns the power.
    HWY_INLINE V add(V shifted) {
      const V power = kFlushes ? math::exp_flushed(d, shifted) : math::exp(d, shifted);
      if constexpr (kLogarithm) {
        const auto is_maximum = hn::Eq(shifted, hn::Zero(d));
        maxima = hn::Add(maxima, hn::IfThenElseZero(is_maximum, hn::Set(d, 1)));
        rest = hn::Add(rest, hn::IfThenZeroElse(is_maximum, power));
      } else {
        rest = hn::Add(rest, power);
      }
      return power;
    }

    HWY_INLINE void add(const Sum& other) {
      if constexpr (kLogarithm) maxima = hn::Add(maxima, other.maxima);
      rest = hn::Add(rest, other.rest);
    }

    /// What to subtract from a shifted value, or else what to multiply its power by.
    HWY_INLINE V normalizer() const {
      const V one = hn::Set(d, 1);
      if constexpr (!kLogarithm) return hn::Div(one, rest);
      const V excess = hn::Add(hn::Sub(maxima, one), rest);
      return hn::IfThenElse(hn::Le(excess, one), math::log1p_in_range(d, excess),
                            math::log(d, hn::Add(maxima, rest)));
    }

    static HWY_INLINE Sum zero() { return {hn::Zero(d), hn::Zero(d)}; }

    V maxima;
    V rest;
  };

  template <bool kIsLong>
  static void along_row(const T* x, T* y, std::int64_t length) {
    const V maximum = row_maximum<kIsLong>(x, length);
    const std::int64_t whole = length - length % kLanes;
    // The partial vector stays in a register. Its padding adds nothing to the sum.
    const V last = hn::Sub(load(x + whole, length - whole), maximum);
    Sum total = Sum::zero();
    const V last_power = whole < length ? total.add(last) : hn::Zero(d);
    for (std::int64_t first = 0; first < whole; first += kTermsPerSum * kLanes) {
      const std::int64_t end = std::min(whole, first + kTermsPerSum * kLanes);
      pace_line<kIsLong>(first);
      Sum sum = Sum::zero();
      for (std::int64_t at = first; at < end; at += kLanes) {
        const V shifted = hn::Sub(hn::LoadU(d, x + at), maximum);
        const V power = sum.add(shifted);
        hn::StoreU(kLogarithm ? shifted : power, d, y + at);
      }
      total.add(sum);
    }
    const V normalizer =
        Sum{hn::SumOfLanes(d, total.maxima), hn::SumOfLanes(d, total.rest)}.normalizer();
    for (std::int64_t at = 0; at < whole; at += kLanes) {
      pace_line<kIsLong>(at);
      const V value = hn::LoadU(d, y + at);
      hn::StoreU(kLogarithm ? hn::Sub(value, normalizer) : hn::Mul(value, normalizer), d, y + at);
    }
    store(kLogarithm ? hn::Sub(last, normalizer) : hn::Mul(last_power, normalizer), y + whole,
          length - whole);
  }

  /// Along columns, each in a lane of its own. `y` may be `x`.
  static void along_strip(const T* x, T* y, std::int64_t length, std::int64_t stride,
                          std::int64_t width) {
    std::array<V, kStripWidth / kLanes> maxima;
    std::array<V, kStripWidth / kLanes> normalizers;
    std::array<Sum, kStripWidth / kLanes> totals;
    std::array<Sum, kStripWidth / kLanes> sums;
    const std::int64_t vectors = divide_up(width, kLanes);
    Pace pace;
    for (std::int64_t v = 0; v < vectors; ++v) {
      maxima[v] = hn::Set(d, kLowest);
      totals[v] = sums[v] = Sum::zero();
    }
    for (std::int64_t row = 0; row < length; ++row) {
      pace.add(vectors);
      for (std::int64_t v = 0; v < vectors; ++v) {
        maxima[v] = hn::Max(maxima[v], load(x + row * stride + v * kLanes, width - v * kLanes));
      }
    }
    for (std::int64_t row = 0; row < length; ++row) {
      pace.add(vectors);
      for (std::int64_t v = 0; v < vectors; ++v) {
        const std::int64_t at = row * stride + v * kLanes;
        const V shifted = hn::Sub(load(x + at, width - v * kLanes), maxima[v]);
        const V power = sums[v].add(shifted);
        store(kLogarithm ? shifted : power, y + at, width - v * kLanes);
      }
      if ((row + 1) % kTermsPerSum != 0 && row + 1 != length) continue;
      for (std::int64_t v = 0; v < vectors; ++v) {
        totals[v].add(sums[v]);
        sums[v] = Sum::zero();
      }
    }
    for (std::int64_t v = 0; v < vectors; ++v) normalizers[v] = totals[v].normalizer();
    for (std::int64_t row = 0; row < length; ++row) {
      pace.add(vectors);
      for (std::int64_t v = 0; v < vectors; ++v) {
        T* at = y + row * stride + v * kLanes;
        const V value = load(at, width - v * kLanes);
        store(kLogarithm ? hn::Sub(value, normalizers[v]) : hn::Mul(value, normalizers[v]), at,
              width - v * kLanes);
      }
    }
  }

  /// Rows that would leave most of a vector empty are turned into columns.
  static constexpr std::int64_t kShortRow = 12;

  static void along_short_rows(const T* x, T* y, std::int64_t rows, std::int64_t length) {
    HWY_ALIGN std::array<T, kShortRow * kStripWidth> columns;
    for (std::int64_t first = 0; first < rows; first += kStripWidth) {
      const std::int64_t width = std::min(kStripWidth, rows - first);
      for (std::int64_t at = 0; at < length; ++at) {
        for (std::int64_t row = 0; row < width; ++row) {
          columns[at * kStripWidth + row] = x[(first + row) * length + at];
        }
      }
      along_strip(columns.data(), columns.data(), length, kStripWidth, width);
      for (std::int64_t at = 0; at < length; ++at) {
        for (std::int64_t row = 0; row < width; ++row) {
          y[(first + row) * length + at] = columns[at * kStripWidth + row];
        }
      }
    }
  }

  static void run(const SoftmaxPart& part, const void* input, void* output) {
    std::optional<os::FloatModeScope> flushing;
    if (kFlushes) flushing.emplace(true);
    const auto [outer, length, inner] = part.shape;
    const auto* x = static_cast<const T*>(input);
    auto* y = static_cast<T*>(output);
    if (inner == 1 && length <= kShortRow && outer >= kLanes) {
      return along_short_rows(x, y, outer, length);
    }
    for (std::int64_t slab = 0; slab < outer; ++slab, x += length * inner, y += length * inner) {
      if (inner == 1) {
        (length > kLongLine ? along_row<true> : along_row<false>)(x, y, length);
      } else {
        along_strip(x, y, length, inner, part.width);
      }
    }
  }
};

SoftmaxFunction choose_softmax(DType type, bool logarithm) {
  if (type == DType::Float32)
    return logarithm ? Softmax<float, true>::run : Softmax<float, false>::run;
  return logarithm ? Softmax<double, true>::run : Softmax<double, false>::run;
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {
namespace {

HWY_EXPORT(choose_softmax);

constexpr std::int64_t kTaskElements = 8 << 10;

}  // namespace

Kernel prepare(const SoftmaxProblem& problem) {
  if (problem.type != DType::Float32 && problem.type != DType::Float64) {
    fail(ErrorKind::Unsupported, "Softmax does not take {}", problem.type);
  }
  const SoftmaxFunction function =
      HWY_DYNAMIC_DISPATCH(choose_softmax)(problem.type, problem.logarithm);
  const AxisSplit shape = problem.shape;
  const auto size = static_cast<std::int64_t>(dtype_size(problem.type));
  const std::int64_t strips = divide_up(shape.inner, kStripWidth);
  const std::int64_t slabs_per_task =
      divide_up(kTaskElements, shape.length * std::min(shape.inner, kStripWidth));
  const std::int64_t tasks = divide_up(shape.outer, slabs_per_task) * strips;
  const auto run = [=](const Operands& operands) {
    parallel_for(tasks, [&](std::int64_t task) {
      const std::int64_t slab = task / strips * slabs_per_task;
      const std::int64_t column = task % strips * kStripWidth;
      const std::int64_t offset = (slab * shape.length * shape.inner + column) * size;
      const AxisSplit slabs{std::min(slabs_per_task, shape.outer - slab), shape.length,
                            shape.inner};
      function({slabs, std::min(kStripWidth, shape.inner - column)},
               operands.input<std::byte>(0) + offset, operands.output<std::byte>(0) + offset);
    });
  };
  const auto elements = static_cast<double>(shape.outer * shape.length * shape.inner);
  return {.name = shape.inner == 1 ? "softmax-rows" : "softmax-columns",
          .run = run,
          .flops = 5 * elements,
          .bytes = 2 * elements * static_cast<double>(size),
          .tasks = tasks};
}

}  // namespace minirt::cpu
#endif
