// Convolutions whose groups fit in a vector: each channel of the result is in the lane that its
// inputs are in, or close by.

#include <algorithm>
#include <span>

#include "kernels/cpu/conv.h"
#include "kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv_depthwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/gemm_store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using tile::kLanes;

/// One line of output, for a range of channels.
struct DepthwiseLine {
  /// Neighbouring outputs share their loads of the filter. They must have the same taps inside.
  template <int kPixels, int kVectors, typename Access = tile::WholeVector>
  HWY_INLINE void convolve_tile(std::int64_t output, IndexRange taps, std::int64_t channel,
                                Access access = {}) const {
    const std::int64_t hop = axis.stride * channels;
    const std::int64_t tap_step = axis.dilation * channels;
    const std::int64_t start = window_start(axis, output) * channels + taps.first * tap_step;
    tile::Sums<kPixels, kVectors> sums;
    sums.clear();
    for (const Window::Line& line : lines) {
      const float* x = arrays.x + line.input * axis.input * channels + start + channel;
      const float* filter =
          arrays.filters + (line.kernel * axis.kernel + taps.first) * filter_stride + channel;
      for (std::int64_t left = taps.size(); left > 0; --left) {
        HWY_UNROLL(8)
        for (int vector = 0; vector < kVectors; ++vector) {
          const tile::Vector weight = tile::WholeVector::load(filter + vector * kLanes);
          HWY_UNROLL(8)
          for (int pixel = 0; pixel < kPixels; ++pixel) {
            tile::Vector& sum = sums.at[pixel][vector];
            sum = hn::MulAdd(access.load(x + pixel * hop + vector * kLanes), weight, sum);
          }
        }
        x += tap_step;
        filter += filter_stride;
      }
    }
    sums.finish(arrays.y, first_pixel + output, channel, access);
  }

  /// For groups of several channels. With each distance d below the group's size, lane c sums what
  /// input c gives to output c ^ d, and the lanes change places only when a sum is complete.
  template <int kPixels, typename Access>
  HWY_INLINE void convolve_groups(std::int64_t output, IndexRange taps, std::int64_t channel,
                                  Access access) const {
    const std::int64_t hop = axis.stride * channels;
    const std::int64_t tap_step = axis.dilation * channels;
    const std::int64_t start = window_start(axis, output) * channels + taps.first * tap_step;
    tile::Sums<kPixels, 1> results;
    results.clear();
    for (std::int32_t distance = 0; distance < group_size; distance += 2) {
      tile::Sums<kPixels, 2> sums;
      sums.clear();
      for (const Window::Line& line : lines) {
        const float* x = arrays.x + line.input * axis.input * channels + start + channel;
        const std::int64_t row = (line.kernel * axis.kernel + taps.first) * group_size + distance;
        const float* filter = arrays.filters + row * filter_stride + channel;
        for (std::int64_t left = taps.size(); left > 0; --left) {
          const tile::Vector even = tile::WholeVector::load(filter);
          const tile::Vector odd = tile::WholeVector::load(filter + filter_stride);
          HWY_UNROLL(8)
          for (int pixel = 0; pixel < kPixels; ++pixel) {
            const tile::Vector value = access.load(x + pixel * hop);
            sums.at[pixel][0] = hn::MulAdd(value, even, sums.at[pixel][0]);
            sums.at[pixel][1] = hn::MulAdd(value, odd, sums.at[pixel][1]);
          }
          x += tap_step;
          filter += group_size * filter_stride;
        }
      }
      const hn::RebindToSigned<tile::Floats> integers;
      const auto partners = hn::IndicesFromVec(
          tile::kFloats, hn::Xor(hn::Iota(integers, 0), hn::Set(integers, distance)));
      HWY_UNROLL(8)
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        const tile::Vector pair =
            hn::Add(sums.at[pixel][0], hn::Reverse2(tile::kFloats, sums.at[pixel][1]));
        results[pixel] = hn::Add(results[pixel], hn::TableLookupLanes(pair, partners));
      }
    }
    results.finish(arrays.y, first_pixel + output, channel, access);
  }

  template <int kPixels>
  HWY_NOINLINE void convolve_grouped_pixels(std::int64_t output, IndexRange taps) const {
    std::int64_t channel = range.first;
    for (; channel + kLanes <= range.end; channel += kLanes) {
      convolve_groups<kPixels>(output, taps, channel, tile::WholeVector{});
    }
    if (channel < range.end) {
      convolve_groups<kPixels>(output, taps, channel, tile::FirstLanes{range.end - channel});
    }
  }

  template <int kPixels, int kVectors>
  HWY_NOINLINE void convolve_pixels(std::int64_t output, IndexRange taps) const {
    if (group_size > 1) return convolve_grouped_pixels<kPixels>(output, taps);
    std::int64_t channel = range.first;
    for (; channel + kVectors * kLanes <= range.end; channel += kVectors * kLanes) {
      convolve_tile<kPixels, kVectors>(output, taps, channel);
    }
    for (; kVectors > 2 && channel + 2 * kLanes <= range.end; channel += 2 * kLanes) {
      convolve_tile<kPixels, 2>(output, taps, channel);
    }
    for (; channel + kLanes <= range.end; channel += kLanes) {
      convolve_tile<kPixels, 1>(output, taps, channel);
    }
    if (channel < range.end) {
      convolve_tile<kPixels, 1>(output, taps, channel, tile::FirstLanes{range.end - channel});
    }
  }

  void convolve(IndexRange outputs) const {
    const std::int64_t reach = (axis.kernel - 1) * axis.dilation;
    const IndexRange interior =
        steps_inside(-axis.pad_begin, axis.stride, outputs.end, axis.input - reach);
    for (std::int64_t output = outputs.first; output < outputs.end;) {
      const std::int64_t ahead = output >= interior.first ? interior.end - output : 0;
      if (ahead >= 5) {
        convolve_pixels<5, tile::kPanelVectors>(output, {0, axis.kernel});
        output += 5;
      } else if (ahead >= 2) {
        convolve_pixels<2, 4>(output, {0, axis.kernel});
        output += 2;
      } else {
        convolve_pixels<1, 8>(output, taps_inside(axis, output));
        output += 1;
      }
    }
  }

  ConvArrays arrays;
  WindowAxis axis;
  std::int64_t channels;
  std::int64_t group_size;
  std::int64_t filter_stride;
  IndexRange range;
  std::span<const Window::Line> lines = {};
  std::int64_t first_pixel = 0;
};

void convolve_depthwise(const ConvArrays& arrays, const Window& window, std::int64_t group_size,
                        std::int64_t filter_stride, const Block& block) {
  DepthwiseLine work = {arrays,     window.last(), arrays.y.row_stride,
                        group_size, filter_stride, {block.column, block.column + block.columns}};
  window.for_each_line({block.row, block.row + block.rows}, [&](auto line, IndexRange outputs) {
    work.lines = window.input_lines(line);
    work.first_pixel = line * work.axis.output;
    work.convolve(outputs);
  });
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(convolve_depthwise);

ConvVariant depthwise_conv(const ConvProblem& problem, const TileKernels& kernels) {
  const Window window(problem.batch, problem.window);
  const std::int64_t channels = problem.output_channels;
  const std::int64_t group_size = channels / problem.groups;
  const std::int64_t filter_stride = round_up(channels, kernels.lanes);
  // With few channels at a time, the filters and the lines under the window stay in cache.
  const std::int64_t task_channels = channels < 192 ? channels : 128;
  const std::int64_t width = window.last().output;
  std::int64_t task_pixels = divide_up(1 << 17, task_channels * (window.taps() * group_size + 4));
  if (task_pixels > width / 2) task_pixels = round_up(task_pixels, width);
  const std::int64_t pixel_parts = divide_up(window.output_pixels(), task_pixels);
  const std::int64_t channel_parts = divide_up(channels, task_channels);
  const std::int64_t tasks = pixel_parts * channel_parts;
  const auto convolve = HWY_DYNAMIC_POINTER(convolve_depthwise);
  const auto run = [=](const ConvArrays& arrays) {
    parallel_for(tasks, [&](std::int64_t task) {
      const std::int64_t pixel = task / channel_parts * task_pixels;
      const std::int64_t channel = task % channel_parts * task_channels;
      const Block block = {pixel, std::min(task_pixels, window.output_pixels() - pixel), channel,
                           std::min(task_channels, channels - channel)};
      convolve(arrays, window, group_size, filter_stride, block);
      arrays.finish(block);
    });
  };
  return {group_size == 1 ? "conv-depthwise" : "conv-narrow-groups", run, tasks};
}

}  // namespace minirt::cpu
#endif
