// Softmax and LogSoftmax along any axis. A line that holds NaN or +inf, or only -inf, gives NaN.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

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
  bool logarithm;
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

#include "kernels/cpu/common/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;
constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(d));
constexpr float kLowest = -std::numeric_limits<float>::infinity();

/// Sums are cut after this many terms, so that a long line stays accurate.
constexpr std::int64_t kTermsPerSum = 128;

/// Up to `count` values, and -inf after them.
HWY_INLINE V load(const float* source, std::int64_t count) {
  if (count >= kLanes) return hn::LoadU(d, source);
  return hn::LoadNOr(hn::Set(d, kLowest), d, source, count);
}

HWY_INLINE void store(V values, float* target, std::int64_t count) {
  if (count >= kLanes) return hn::StoreU(values, d, target);
  hn::StoreN(values, d, target, count);
}

/// Only a long line pays for looking at the deadline, which it does between two vectors.
template <bool kIsLong>
HWY_INLINE void pace_line(std::int64_t at) {
  if (kIsLong && at % kLongLine == 0) check_interrupt();
}

/// May miss a NaN, which the sum then meets.
template <bool kIsLong>
HWY_INLINE V row_maximum(const float* x, std::int64_t length) {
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

template <bool kIsLong>
void softmax_row(const float* x, float* y, std::int64_t length, bool logarithm) {
  const V maximum = row_maximum<kIsLong>(x, length);
  const std::int64_t whole = length - length % kLanes;
  // The partial vector stays in a register. Its padding adds nothing to the sum.
  const V last = hn::Sub(load(x + whole, length - whole), maximum);
  const V last_power = whole < length ? math::exp_flushed(d, last) : hn::Zero(d);
  V total = last_power;
  for (std::int64_t first = 0; first < whole; first += kTermsPerSum * kLanes) {
    const std::int64_t end = std::min(whole, first + kTermsPerSum * kLanes);
    pace_line<kIsLong>(first);
    V sum = hn::Zero(d);
    for (std::int64_t at = first; at < end; at += kLanes) {
      const V power = math::exp_flushed(d, hn::Sub(hn::LoadU(d, x + at), maximum));
      hn::StoreU(power, d, y + at);
      sum = hn::Add(sum, power);
    }
    total = hn::Add(total, sum);
  }
  total = hn::SumOfLanes(d, total);
  if (logarithm) {
    const V shift = math::log(d, total);
    for (std::int64_t at = 0; at < whole; at += kLanes) {
      pace_line<kIsLong>(at);
      hn::StoreU(hn::Sub(hn::Sub(hn::LoadU(d, x + at), maximum), shift), d, y + at);
    }
    return store(hn::Sub(last, shift), y + whole, length - whole);
  }
  const V scale = hn::Div(hn::Set(d, 1), total);
  for (std::int64_t at = 0; at < whole; at += kLanes) {
    pace_line<kIsLong>(at);
    hn::StoreU(hn::Mul(hn::LoadU(d, y + at), scale), d, y + at);
  }
  store(hn::Mul(last_power, scale), y + whole, length - whole);
}

/// Along columns, each in a lane of its own. `y` may be `x`.
void softmax_strip(const float* x, float* y, std::int64_t length, std::int64_t stride,
                   std::int64_t width, bool logarithm) {
  std::array<V, kStripWidth / kLanes> maxima;
  std::array<V, kStripWidth / kLanes> totals;
  std::array<V, kStripWidth / kLanes> sums;
  const std::int64_t vectors = divide_up(width, kLanes);
  Pace pace;
  for (std::int64_t v = 0; v < vectors; ++v) {
    maxima[v] = hn::Set(d, kLowest);
    totals[v] = sums[v] = hn::Zero(d);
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
      const V power = math::exp_flushed(d, shifted);
      sums[v] = hn::Add(sums[v], power);
      store(logarithm ? shifted : power, y + at, width - v * kLanes);
    }
    if ((row + 1) % kTermsPerSum != 0 && row + 1 != length) continue;
    for (std::int64_t v = 0; v < vectors; ++v) {
      totals[v] = hn::Add(totals[v], sums[v]);
      sums[v] = hn::Zero(d);
    }
  }
  for (std::int64_t v = 0; v < vectors; ++v) {
    totals[v] = logarithm ? math::log(d, totals[v]) : hn::Div(hn::Set(d, 1), totals[v]);
  }
  for (std::int64_t row = 0; row < length; ++row) {
    pace.add(vectors);
    for (std::int64_t v = 0; v < vectors; ++v) {
      float* at = y + row * stride + v * kLanes;
      const V value = load(at, width - v * kLanes);
      store(logarithm ? hn::Sub(value, totals[v]) : hn::Mul(value, totals[v]), at,
            width - v * kLanes);
    }
  }
}

/// Rows that would leave most of a vector empty are turned into columns.
constexpr std::int64_t kShortRow = 12;

void softmax_short_rows(const float* x, float* y, std::int64_t rows, std::int64_t length,
                        bool logarithm) {
  HWY_ALIGN std::array<float, kShortRow * kStripWidth> columns;
  for (std::int64_t first = 0; first < rows; first += kStripWidth) {
    const std::int64_t width = std::min(kStripWidth, rows - first);
    for (std::int64_t at = 0; at < length; ++at) {
      for (std::int64_t row = 0; row < width; ++row) {
        columns[at * kStripWidth + row] = x[(first + row) * length + at];
      }
    }
    softmax_strip(columns.data(), columns.data(), length, kStripWidth, width, logarithm);
    for (std::int64_t at = 0; at < length; ++at) {
      for (std::int64_t row = 0; row < width; ++row) {
        y[(first + row) * length + at] = columns[at * kStripWidth + row];
      }
    }
  }
}

void softmax_float32(const SoftmaxPart& part, const void* input, void* output) {
  const auto [outer, length, inner] = part.shape;
  const auto* x = static_cast<const float*>(input);
  auto* y = static_cast<float*>(output);
  if (inner == 1 && length <= kShortRow && outer >= kLanes) {
    return softmax_short_rows(x, y, outer, length, part.logarithm);
  }
  for (std::int64_t slab = 0; slab < outer; ++slab, x += length * inner, y += length * inner) {
    if (inner == 1) {
      (length > kLongLine ? softmax_row<true> : softmax_row<false>)(x, y, length, part.logarithm);
    } else {
      softmax_strip(x, y, length, inner, part.width, part.logarithm);
    }
  }
}

SoftmaxFunction choose_softmax() {
  return softmax_float32;
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {
namespace {

HWY_EXPORT(choose_softmax);

constexpr std::int64_t kTaskElements = 8 << 10;

void softmax_float64(const SoftmaxPart& part, const void* input, void* output) {
  const auto [outer, length, inner] = part.shape;
  const std::int64_t end = length * inner;
  Pace pace;
  for (std::int64_t line = 0; line < outer * part.width; ++line) {
    const std::int64_t start = line / part.width * end + line % part.width;
    const double* x = static_cast<const double*>(input) + start;
    double* y = static_cast<double*>(output) + start;
    double maximum = x[0];
    for (std::int64_t at = 0; at < end; at += inner) {
      pace.add();
      maximum = std::max(maximum, x[at]);
    }
    double sum = 0;
    for (std::int64_t at = 0; at < end; at += inner) {
      pace.add();
      sum += y[at] = std::exp(x[at] - maximum);
    }
    const double shift = std::log(sum);
    for (std::int64_t at = 0; at < end; at += inner) {
      pace.add();
      y[at] = part.logarithm ? x[at] - maximum - shift : y[at] / sum;
    }
  }
}

}  // namespace

Kernel prepare(const SoftmaxProblem& problem) {
  if (problem.type != DType::Float32 && problem.type != DType::Float64) {
    fail(ErrorKind::Unsupported, "Softmax does not take {}", problem.type);
  }
  const SoftmaxFunction function =
      problem.type == DType::Float32 ? HWY_DYNAMIC_DISPATCH(choose_softmax)() : softmax_float64;
  const AxisSplit shape = problem.shape;
  const auto size = static_cast<std::int64_t>(dtype_size(problem.type));
  const std::int64_t strips = divide_up(shape.inner, kStripWidth);
  const std::int64_t slabs_per_task =
      divide_up(kTaskElements, shape.length * std::min(shape.inner, kStripWidth));
  const std::int64_t tasks = divide_up(shape.outer, slabs_per_task) * strips;
  const auto run = [=, logarithm = problem.logarithm](const Operands& operands) {
    parallel_for(tasks, [&](std::int64_t task) {
      const std::int64_t slab = task / strips * slabs_per_task;
      const std::int64_t column = task % strips * kStripWidth;
      const std::int64_t offset = (slab * shape.length * shape.inner + column) * size;
      const AxisSplit slabs{std::min(slabs_per_task, shape.outer - slab), shape.length,
                            shape.inner};
      function({slabs, std::min(kStripWidth, shape.inner - column), logarithm},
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
