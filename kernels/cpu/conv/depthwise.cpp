// Convolutions whose groups fit in a vector: each channel of the result is in the lane that its
// inputs are in, or close by.

#include <algorithm>
#include <span>

#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/conv/conv.h"
#include "kernels/cpu/product/tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/depthwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/product/gemm_store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using tile::kLanes;

/// With the widest filter's taps and one input, so many sums fill 16 registers but for a spare.
constexpr int kSlidingPixels = 7;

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

  /// For the usual filters, whose windows overlap: each input is loaded once for all that use it.
  /// Bit i of `inside` tells that the tile's i-th input is no padding.
  template <int kTaps, int kStride>
  HWY_INLINE void slide_tile(std::int64_t output, std::uint32_t inside,
                             std::int64_t channel) const {
    constexpr int kInputs = (kSlidingPixels - 1) * kStride + kTaps;
    tile::Sums<kSlidingPixels, 1> sums;
    sums.clear();
    for (const Window::Line& line : lines) {
      const float* filter = arrays.filters + line.kernel * kTaps * filter_stride + channel;
      tile::Vector weights[kTaps];
      HWY_UNROLL(8)
      for (int tap = 0; tap < kTaps; ++tap, filter += filter_stride) {
        weights[tap] = tile::WholeVector::load(filter);
      }
      std::int64_t at = (line.input * axis.input + window_start(axis, output)) * channels + channel;
      HWY_UNROLL(32)
      for (int input = 0; input < kInputs; ++input, at += channels) {
        if (HWY_UNLIKELY((inside >> input & 1) == 0)) continue;
        const tile::Vector value = tile::WholeVector::load(arrays.x + at);
        HWY_UNROLL(8)
        for (int pixel = 0; pixel < kSlidingPixels; ++pixel) {
          const int tap = input - pixel * kStride;
          if (tap >= 0 && tap < kTaps) sums[pixel] = hn::MulAdd(value, weights[tap], sums[pixel]);
        }
      }
    }
    sums.finish(arrays.y, first_pixel + output, channel);
  }

  /// Fetches what the tile below this one will be the first to read.
  template <int kStride>
  HWY_INLINE void prefetch_below(std::int64_t output, std::int64_t channel) const {
    HWY_UNROLL(2)
    for (int down = 1; down <= kStride; ++down) {
      const std::int64_t pixel = (lines.back().input + down) * axis.input + output * kStride;
      const float* x = arrays.x + pixel * channels + channel;
      HWY_UNROLL(16)
      for (int input = 0; input < kSlidingPixels * kStride; ++input, x += channels) {
        __builtin_prefetch(x, 0, 2);
      }
    }
  }

  /// Returns the first channel that is left, for it fills no vector.
  template <int kTaps, int kStride>
  HWY_NOINLINE std::int64_t slide(IndexRange outputs) const {
    const DepthwiseLine local = *this;  // The compiler cannot see that no store changes it.
    const std::int64_t end = range.first + range.size() / kLanes * kLanes;
    const bool is_image = lines.size() > 1;
    for (std::int64_t next = outputs.first; next < outputs.end; next += kSlidingPixels) {
      // The last tile overlaps the one before.
      const std::int64_t output = std::min(next, outputs.end - kSlidingPixels);
      const IndexRange inputs = steps_inside(window_start(axis, output), 1, 31, axis.input);
      const std::uint32_t inside = (1U << inputs.end) - (1U << inputs.first);
      for (std::int64_t channel = range.first; channel < end; channel += kLanes) {
        if (is_image && channel % kFloatsPerLine == 0)
          local.prefetch_below<kStride>(output, channel);
        local.slide_tile<kTaps, kStride>(output, inside, channel);
      }
    }
    return end;
  }

  std::int64_t slide_if_usual(IndexRange outputs) const {
    if (group_size == 1 && axis.dilation == 1 && outputs.size() >= kSlidingPixels) {
      if (axis.kernel == 3 && axis.stride == 1) return slide<3, 1>(outputs);
      if (axis.kernel == 3 && axis.stride == 2) return slide<3, 2>(outputs);
      if (axis.kernel == 5 && axis.stride == 1) return slide<5, 1>(outputs);
      if (axis.kernel == 5 && axis.stride == 2) return slide<5, 2>(outputs);
      if (axis.kernel == 7 && axis.stride == 1) return slide<7, 1>(outputs);
    }
    return range.first;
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
  // The filters come from memory, and in far too short pieces for the hardware to foresee.
  for (std::int64_t row = 0; row < window.taps() * group_size; ++row) {
    for (std::int64_t channel = work.range.first; channel < work.range.end;
         channel += kFloatsPerLine) {
      __builtin_prefetch(arrays.filters + row * filter_stride + channel);
    }
  }
  window.for_each_line({block.row, block.row + block.rows}, [&](auto line, IndexRange outputs) {
    work.lines = window.input_lines(line);
    work.first_pixel = line * work.axis.output;
    work.range.first = block.column;
    work.range.first = work.slide_if_usual(outputs);
    if (work.range.size() != 0) work.convolve(outputs);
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
  const std::int64_t channel_parts = divide_up(channels, task_channels);
  const std::int64_t pixels = window.output_pixels();
  const std::int64_t width = window.last().output;
  const std::int64_t task_pixels =
      divide_up(1 << 17, task_channels * (window.taps() * group_size + 4));
  const std::int64_t least_parts = divide_up(pixels, task_pixels);
  const std::int64_t unit = task_pixels > width / 2 ? width : 1;
  const auto convolve = HWY_DYNAMIC_POINTER(convolve_depthwise);
  const auto run = [=](const ConvArrays& arrays) {
    // Each thread takes the part that it has in cache from the product before.
    const std::int64_t row_groups = row_groups_of(pixels);
    const std::int64_t pixel_parts = std::min(pixels / unit, round_up(least_parts, row_groups));
    parallel_for(pixel_parts * channel_parts, [&](std::int64_t task) {
      const bool by_rows = row_groups > 1;
      const std::int64_t part = by_rows ? task / channel_parts : task % pixel_parts;
      const std::int64_t channel =
          (by_rows ? task % channel_parts : task / pixel_parts) * task_channels;
      const std::int64_t pixel = part_start(pixels, unit, pixel_parts, part);
      const Block block = {pixel, part_start(pixels, unit, pixel_parts, part + 1) - pixel, channel,
                           std::min(task_channels, channels - channel)};
      convolve(arrays, window, group_size, filter_stride, block);
      arrays.finish(block);
    });
  };
  return {group_size == 1 ? "conv-depthwise" : "conv-narrow-groups", run,
          least_parts * channel_parts};
}

}  // namespace minirt::cpu
#endif
