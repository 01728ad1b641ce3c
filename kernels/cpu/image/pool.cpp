#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "core/format.h"
#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/common/window.h"
#include "kernels/cpu/image/pool_planes.h"
#include "kernels/cpu/prepare.h"

#ifndef MINIRT_POOL_ONCE
#define MINIRT_POOL_ONCE
namespace minirt::cpu {
namespace {

/// The input pixels under one output's window.
struct PoolWindow {
  /// Calls `visit(pixel)` in ascending order.
  template <typename Visit>
  [[gnu::always_inline]] void for_each_pixel(Pace& pace, const Visit& visit) const {
    for (const Window::Line& line : lines) {
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        pace.add();
        visit(line.input * line_width + start + tap * dilation);
      }
    }
  }

  std::span<const Window::Line> lines;
  std::int64_t line_width;
  std::int64_t start;
  std::int64_t dilation;
  std::int64_t taps;
  /// What an average divides by.
  double divisor;
};

/// Writes the channels of one output, which begin at `offset` in y.
using PoolPixel = void (*)(const PoolWindow& window, const void* x, std::int64_t channels, void* y,
                           std::int64_t offset);

}  // namespace
}  // namespace minirt::cpu
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/image/pool.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/product/gemm_store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using tile::kFloats;
using tile::kLanes;

template <bool kIsMax, int kVectors, typename Access = tile::WholeVector>
HWY_INLINE void pool_vectors(const PoolWindow& window, const float* x, std::int64_t channels,
                             std::int64_t channel, float* y, Access access = {}) {
  tile::Sums<1, kVectors> results;
  HWY_UNROLL(4)
  for (int vector = 0; vector < kVectors; ++vector) {
    results[vector] = hn::Set(kFloats, kIsMax ? -std::numeric_limits<float>::infinity() : 0);
  }
  for (const Window::Line& line : window.lines) {
    const std::int64_t first = line.input * window.line_width + window.start;
    for (std::int64_t tap = 0; tap < window.taps; ++tap) {
      const float* pixel = x + (first + tap * window.dilation) * channels + channel;
      HWY_UNROLL(4)
      for (int vector = 0; vector < kVectors; ++vector) {
        const tile::Vector value = access.load(pixel + vector * kLanes);
        tile::Vector& result = results[vector];
        if constexpr (kIsMax) {
          result = hn::IfThenElse(hn::Or(hn::Gt(value, result), hn::IsNaN(value)), value, result);
        } else {
          result = hn::Add(result, value);
        }
      }
    }
  }
  if constexpr (!kIsMax) {
    const tile::Vector divisor = hn::Set(kFloats, static_cast<float>(window.divisor));
    HWY_UNROLL(4)
    for (int vector = 0; vector < kVectors; ++vector) {
      results[vector] = hn::Div(results[vector], divisor);
    }
  }
  results.store(y + channel, 0, access);
}

template <bool kIsMax>
void pool_channels(const PoolWindow& window, const float* x, std::int64_t channels, float* y) {
  std::int64_t done = 0;
  for (; done + 4 * kLanes <= channels; done += 4 * kLanes) {
    pool_vectors<kIsMax, 4>(window, x, channels, done, y);
  }
  for (; done + kLanes <= channels; done += kLanes) {
    pool_vectors<kIsMax, 1>(window, x, channels, done, y);
  }
  if (done < channels) {
    pool_vectors<kIsMax, 1>(window, x, channels, done, y, tile::FirstLanes{channels - done});
  }
}

template <typename T>
void pool_bytes(const PoolWindow& window, const T* x, std::int64_t channels, T* y) {
  const hn::ScalableTag<T> bytes;
  Pace pace;
  for (std::int64_t done = 0; done < channels; done += hn::MaxLanes(bytes)) {
    auto result = hn::Set(bytes, std::numeric_limits<T>::lowest());
    for (const Window::Line& line : window.lines) {
      const std::int64_t first = line.input * window.line_width + window.start;
      for (std::int64_t tap = 0; tap < window.taps; ++tap) {
        pace.add();
        const T* pixel = x + (first + tap * window.dilation) * channels;
        result = hn::Max(result, hn::LoadN(bytes, pixel + done, channels - done));
      }
    }
    hn::StoreN(result, bytes, y + done, channels - done);
  }
}

template <typename T, void (*kPool)(const PoolWindow&, const T*, std::int64_t, T*)>
void pool_pixel(const PoolWindow& window, const void* x, std::int64_t channels, void* y,
                std::int64_t offset) {
  kPool(window, static_cast<const T*>(x), channels, static_cast<T*>(y) + offset);
}

PoolPixel choose_pool(DType type, PoolOp op) {
  if (type == DType::UInt8) return pool_pixel<std::uint8_t, pool_bytes>;
  if (type == DType::Int8) return pool_pixel<std::int8_t, pool_bytes>;
  return op == PoolOp::Max ? pool_pixel<float, pool_channels<true>>
                           : pool_pixel<float, pool_channels<false>>;
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {
namespace {

HWY_EXPORT(choose_pool);

double padded_taps(const WindowAxis& axis, std::int64_t output) {
  return static_cast<double>(taps_within_padding(axis, output).size());
}

struct Pool {
  void operator()(const Operands& operands) const {
    const std::int64_t pixels = window.output_pixels();
    parallel_for(divide_up(pixels, task_pixels), [&](std::int64_t task) {
      const IndexRange range = {task * task_pixels, std::min(pixels, (task + 1) * task_pixels)};
      window.for_each_line(range, [&](std::int64_t line, IndexRange outputs) {
        pool_line(operands, line, outputs);
      });
    });
  }

  void pool_line(const Operands& operands, std::int64_t line, IndexRange outputs) const {
    const WindowAxis& axis = window.last();
    const std::span<const Window::Line> lines = window.input_lines(line);
    const bool counts_padding = problem.op == PoolOp::AverageWithPadding;
    const double line_count =
        counts_padding ? padded_lines(line) : static_cast<double>(lines.size());
    for (std::int64_t output = outputs.first; output < outputs.end; ++output) {
      const IndexRange taps = taps_inside(axis, output);
      const double tap_count =
          counts_padding ? padded_taps(axis, output) : static_cast<double>(taps.size());
      const PoolWindow under = {
          lines,         axis.input,  window_start(axis, output) + taps.first * axis.dilation,
          axis.dilation, taps.size(), std::max(1.0, line_count * tap_count)};
      const std::int64_t offset = (line * axis.output + output) * problem.channels;
      if (vector_code != nullptr) {
        vector_code(under, operands.inputs[0], problem.channels, operands.outputs[0], offset);
      } else if (problem.type == DType::Float32) {
        pool_plainly<float>(operands, under, offset);
      } else {
        pool_plainly<double>(operands, under, offset);
      }
    }
  }

  double padded_lines(std::int64_t line) const {
    double count = 1;
    for (std::size_t index = window.axes().size() - 1; index-- > 0;) {
      const WindowAxis& axis = window.axes()[index];
      count *= padded_taps(axis, line % axis.output);
      line /= axis.output;
    }
    return count;
  }

  template <typename T>
  void pool_plainly(const Operands& operands, const PoolWindow& under, std::int64_t offset) const {
    Pace pace;
    for (std::int64_t channel = 0; channel < problem.channels; ++channel) {
      const auto value_at = [&](std::int64_t pixel) -> double {
        return operands.input<T>(0)[pixel * problem.channels + channel];
      };
      double result = 0;
      if (problem.op == PoolOp::Max) {
        result = -std::numeric_limits<double>::infinity();
        std::int64_t best = -1;
        under.for_each_pixel(pace, [&](std::int64_t pixel) {
          if (best >= 0 && (value_at(pixel) <= result || std::isnan(result))) return;
          result = value_at(pixel);
          best = pixel;
        });
        if (problem.with_indices) {
          operands.output<std::int64_t>(1)[offset + channel] = onnx_index(best, channel);
        }
      } else if (problem.op == PoolOp::Lp) {
        const auto p = static_cast<double>(problem.p);
        under.for_each_pixel(pace, [&](std::int64_t pixel) {
          const double size = std::abs(value_at(pixel));
          result += p == 2 ? size * size : p == 1 ? size : std::pow(size, p);
        });
        result = p == 2 ? std::sqrt(result) : std::pow(result, 1 / p);
      } else {
        under.for_each_pixel(pace, [&](std::int64_t pixel) { result += value_at(pixel); });
        result /= under.divisor;
      }
      operands.output<T>(0)[offset + channel] = static_cast<T>(result);
    }
  }

  /// An element's place in the channels-first input, or -1 for a window that holds only padding.
  std::int64_t onnx_index(std::int64_t pixel, std::int64_t channel) const {
    if (pixel < 0) return -1;
    const std::int64_t image_size = window.input_pixels() / problem.batch;
    std::int64_t position = pixel % image_size;
    if (problem.column_major_indices) {
      std::int64_t rest = std::exchange(position, 0);
      for (std::size_t index = window.axes().size(); index-- > 0;) {
        const std::int64_t extent = window.axes()[index].input;
        position = position * extent + rest % extent;
        rest /= extent;
      }
    }
    return (pixel / image_size * problem.channels + channel) * image_size + position;
  }

  PoolProblem problem;
  Window window;
  std::int64_t task_pixels;
  PoolPixel vector_code;
};

}  // namespace

Kernel prepare(const PoolProblem& problem) {
  const bool has_bytes = (problem.type == DType::UInt8 || problem.type == DType::Int8) &&
                         problem.op == PoolOp::Max && !problem.with_indices;
  if (problem.type != DType::Float32 && problem.type != DType::Float64 && !has_bytes) {
    fail(ErrorKind::Unsupported, "tensors of {} cannot be pooled", problem.type);
  }
  const Window window(problem.batch, problem.window);
  const std::int64_t reads = std::clamp<std::int64_t>(window.input_pixels(), 1, window.taps());
  const std::int64_t task_pixels = divide_up((1 << 17) / reads + 1, problem.channels + 16);
  // For floats, only the plain code looks at the deadline within one window.
  const bool is_huge = reads * (problem.channels + 16) > 1 << 25;
  const bool is_vectorized = has_bytes || (!is_huge && problem.type == DType::Float32 &&
                                           problem.op != PoolOp::Lp && !problem.with_indices);
  const auto outputs = static_cast<double>(window.output_pixels() * problem.channels);
  const auto inputs = static_cast<double>(window.input_pixels() * problem.channels);
  std::optional<Kernel> kernel = prepare_pool_of_planes(problem);
  if (!kernel) {
    kernel = {
        .name = is_vectorized ? "pool" : "pool-plain",
        .run = Pool{problem, window, task_pixels,
                    is_vectorized ? HWY_DYNAMIC_DISPATCH(choose_pool)(problem.type, problem.op)
                                  : nullptr},
        .tasks = divide_up(window.output_pixels(), task_pixels)};
  }
  kernel->flops = outputs * static_cast<double>(reads);
  kernel->bytes = (inputs + outputs) * static_cast<double>(dtype_size(problem.type));
  return std::move(*kernel);
}

}  // namespace minirt::cpu
#endif
