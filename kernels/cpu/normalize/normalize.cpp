// Layer and RMS normalization of rows.

#include <algorithm>
#include <cmath>

#include "core/format.h"
#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/prepare.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/normalize/normalize.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Only a long row pays for looking at the deadline, once in so many elements.
constexpr std::int64_t kLongRow = 1 << 18;

struct Moments {
  double mean;
  double mean_square;
};

/// Of x - center. Long rows are summed in pieces, to stay accurate.
template <bool is_long, bool with_squares, typename T>
HWY_INLINE Moments moments_about(const T* x, std::int64_t length, T center) {
  const hn::ScalableTag<T> d;
  constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(d));
  constexpr std::int64_t kPiece = 256 * kLanes;
  const auto centers = hn::Set(d, center);
  double sum = 0;
  double square_sum = 0;
  for (std::int64_t first = 0; first < length; first += kPiece) {
    if (is_long && first % kLongRow == 0) check_interrupt();
    const std::int64_t end = std::min(length, first + kPiece);
    auto even_sum = hn::Zero(d);
    auto odd_sum = even_sum;
    auto even_squares = even_sum;
    auto odd_squares = even_sum;
    std::int64_t at = first;
    for (; at + 2 * kLanes <= end; at += 2 * kLanes) {
      const auto even = hn::Sub(hn::LoadU(d, x + at), centers);
      const auto odd = hn::Sub(hn::LoadU(d, x + at + kLanes), centers);
      even_sum = hn::Add(even_sum, even);
      odd_sum = hn::Add(odd_sum, odd);
      even_squares = hn::MulAdd(even, even, even_squares);
      odd_squares = hn::MulAdd(odd, odd, odd_squares);
    }
    for (; at < end; at += kLanes) {
      const auto rest = hn::Sub(hn::LoadNOr(centers, d, x + at, end - at), centers);
      even_sum = hn::Add(even_sum, rest);
      even_squares = hn::MulAdd(rest, rest, even_squares);
    }
    sum += hn::ReduceSum(d, hn::Add(even_sum, odd_sum));
    if constexpr (with_squares) square_sum += hn::ReduceSum(d, hn::Add(even_squares, odd_squares));
  }
  const double share = 1 / static_cast<double>(length);
  return {sum * share, square_sum * share};
}

/// y = ((x - center) * factor + offset) * scale + bias.
template <bool is_long, typename T>
HWY_INLINE void write_row(const T* x, const T* scale, const T* bias, T* y, std::int64_t length,
                          T center, T factor, T offset) {
  const hn::ScalableTag<T> d;
  constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(d));
  const auto centers = hn::Set(d, center);
  const auto factors = hn::Set(d, factor);
  const auto offsets = hn::Set(d, offset);
  std::int64_t at = 0;
  for (; at + kLanes <= length; at += kLanes) {
    if (is_long && at % kLongRow == 0) check_interrupt();
    auto values = hn::MulAdd(hn::Sub(hn::LoadU(d, x + at), centers), factors, offsets);
    if (scale != nullptr) values = hn::Mul(values, hn::LoadU(d, scale + at));
    if (bias != nullptr) values = hn::Add(values, hn::LoadU(d, bias + at));
    hn::StoreU(values, d, y + at);
  }
  if (const std::size_t rest = length - at; rest != 0) {
    auto values = hn::MulAdd(hn::Sub(hn::LoadN(d, x + at, rest), centers), factors, offsets);
    if (scale != nullptr) values = hn::Mul(values, hn::LoadN(d, scale + at, rest));
    if (bias != nullptr) values = hn::Add(values, hn::LoadN(d, bias + at, rest));
    hn::StoreN(values, d, y + at, rest);
  }
}

/// The variance is taken about a first estimate of the mean, whose error the same pass measures. So
/// a small variance survives a large mean, and the mean is known to more bits than T has.
template <bool is_long, typename T>
void normalize_rows(const NormalizeProblem& problem, const Operands& operands, std::int64_t first,
                    std::int64_t end) {
  const std::int64_t length = problem.length;
  for (std::int64_t row = first; row < end; ++row) {
    const T* x = operands.input<T>(0) + row * length;
    const T center =
        problem.subtract_mean ? moments_about<is_long, false>(x, length, T{0}).mean : 0;
    const Moments moments = moments_about<is_long, true>(x, length, center);
    const double error = problem.subtract_mean ? moments.mean : 0;
    const double variance = std::max(moments.mean_square - error * error, 0.0);
    const T factor = 1 / std::sqrt(static_cast<T>(variance + problem.epsilon));
    write_row<is_long, T>(x, operands.input<T>(1), operands.input<T>(2),
                          operands.output<T>(0) + row * length, length, center, factor,
                          -error * factor);
    if (T* means = operands.output<T>(1)) means[row] = center + error;
    if (T* factors = operands.output<T>(2)) factors[row] = factor;
  }
}

auto choose_normalize(DType type, std::int64_t length) {
  if (type == DType::Float64) return normalize_rows<true, double>;
  return length > kLongRow ? normalize_rows<true, float> : normalize_rows<false, float>;
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(choose_normalize);

Kernel prepare(const NormalizeProblem& problem) {
  if (problem.type != DType::Float32 && problem.type != DType::Float64) {
    fail(ErrorKind::Unsupported, "normalization does not take {}", problem.type);
  }
  constexpr std::int64_t kTaskElements = 12 << 10;
  const auto function = HWY_DYNAMIC_DISPATCH(choose_normalize)(problem.type, problem.length);
  const std::int64_t rows_per_task = divide_up(kTaskElements, problem.length);
  const std::int64_t tasks = divide_up(problem.rows, rows_per_task);
  const auto run = [=](const Operands& operands) {
    parallel_for(tasks, [&](std::int64_t task) {
      const std::int64_t first = task * rows_per_task;
      function(problem, operands, first, std::min(problem.rows, first + rows_per_task));
    });
  };
  const auto elements = static_cast<double>(problem.rows * problem.length);
  return {.name = problem.subtract_mean ? "layer-norm" : "rms-norm",
          .run = run,
          .flops = 8 * elements,
          .bytes = 2 * elements * static_cast<double>(dtype_size(problem.type)),
          .tasks = tasks};
}

}  // namespace minirt::cpu
#endif
