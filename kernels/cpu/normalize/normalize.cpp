// Normalization of rows, and of the planes of images.

#include "kernels/cpu/normalize/normalize.h"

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

/// A row becomes (x - center - error) * factor.
template <typename T>
struct Statistics {
  T center;
  double error;
  T factor;
};

/// The variance is taken about a first estimate of the mean, whose error the same pass measures. So
/// a small variance survives a large mean, and the mean is known to more bits than T has.
template <bool is_long, typename T>
HWY_INLINE Statistics<T> measure(const T* x, std::int64_t length, bool subtracts_mean,
                                 double epsilon) {
  const T center = subtracts_mean ? moments_about<is_long, false>(x, length, T{0}).mean : 0;
  const Moments moments = moments_about<is_long, true>(x, length, center);
  const double error = subtracts_mean ? moments.mean : 0;
  const double variance = std::max(moments.mean_square - error * error, 0.0);
  return {center, error, 1 / std::sqrt(static_cast<T>(variance + epsilon))};
}

template <bool is_long, typename T>
void normalize_rows(const NormalizeProblem& problem, const Operands& operands, std::int64_t first,
                    std::int64_t end) {
  const std::int64_t length = problem.length;
  for (std::int64_t row = first; row < end; ++row) {
    const T* x = operands.input<T>(0) + row * length;
    const auto [center, error, factor] =
        measure<is_long>(x, length, problem.subtract_mean, problem.epsilon);
    write_row<is_long, T>(x, operands.input<T>(1), operands.input<T>(2),
                          operands.output<T>(0) + row * length, length, center, factor,
                          -error * factor);
    if (T* means = operands.output<T>(1)) means[row] = center + error;
    if (T* factors = operands.output<T>(2)) factors[row] = factor;
  }
}

/// The planes are whole groups.
template <bool is_long>
void normalize_planes(const PlaneNormalization& problem, const Operands& operands,
                      std::int64_t first, std::int64_t end) {
  const std::int64_t pixels = problem.pixels;
  const auto* means = operands.input<float>(3);
  Statistics<float> group = {0, 0, 1};
  std::int64_t channel = first % problem.channels;
  for (std::int64_t plane = first, group_end = first; plane < end; ++plane) {
    const float* x = operands.input<float>(0) + plane * pixels;
    if (means != nullptr) {
      group.center = means[channel];
    } else if (plane == group_end) {
      group = measure<is_long>(x, problem.group_size * pixels, true, problem.epsilon);
      group_end += problem.group_size;
    }
    const float factor = group.factor * operands.input<float>(1)[channel];
    const float bias = operands.input<float>(2)[channel];
    write_row<is_long, float>(x, nullptr, nullptr, operands.output<float>(0) + plane * pixels,
                              pixels, group.center, factor,
                              means != nullptr ? bias : bias - group.error * factor);
    if (++channel == problem.channels) channel = 0;
  }
}

auto choose_plane_normalization(std::int64_t length) {
  return length > kLongRow ? normalize_planes<true> : normalize_planes<false>;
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
HWY_EXPORT(choose_plane_normalization);

constexpr std::int64_t kTaskElements = 12 << 10;

Kernel prepare_plane_normalization(const PlaneNormalization& problem) {
  const std::int64_t group_size = std::max<std::int64_t>(problem.group_size, 1);
  const std::int64_t planes = problem.batch * problem.channels;
  const auto function =
      HWY_DYNAMIC_DISPATCH(choose_plane_normalization)(group_size * problem.pixels);
  const std::int64_t per_task = round_up(divide_up(kTaskElements, problem.pixels), group_size);
  const std::int64_t tasks = divide_up(planes, per_task);
  const auto run = [=](const Operands& operands) {
    parallel_for(tasks, [&](std::int64_t task) {
      function(problem, operands, task * per_task, std::min(planes, (task + 1) * per_task));
    });
  };
  const auto elements = static_cast<double>(planes * problem.pixels);
  return {.name = "plane-norm",
          .run = run,
          .flops = 8 * elements,
          .bytes = 8 * elements,
          .tasks = tasks};
}

Kernel prepare(const NormalizeProblem& problem) {
  if (problem.type != DType::Float32 && problem.type != DType::Float64) {
    fail(ErrorKind::Unsupported, "normalization does not take {}", problem.type);
  }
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
