// Depthwise convolution of bytes, with exact sums in int32.
//
// One instruction multiplies two pairs of 16 bits in each lane, and adds the products. So lines of
// the input are first copied into the cache, less the zero point, with each channel's value beside
// the one that the next tap meets.

#include <algorithm>

#include <numeric>
#include <utility>

#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/conv/conv.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/depthwise_bytes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/product/byte_dots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<std::int32_t> kWords;
constexpr hn::ScalableTag<std::int16_t> kHalves;
constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(kWords));
using dots::Words;

/// A tile. Its channels are a panel of the integer product, whose epilogue it shares.
constexpr int kPixels = 4;
constexpr int kVectors = 2;
constexpr std::int64_t kChannels = kVectors * kLanes;
/// The most outputs of a line that are made at a time, and that wait for the epilogue.
constexpr std::int64_t kPiece = 128;

/// The low halves of each lane, side by side.
HWY_INLINE auto pair_up(Words first, Words second) {
  return hn::OddEven(hn::BitCast(kHalves, hn::ShiftLeft<16>(second)), hn::BitCast(kHalves, first));
}

class ByteDepthwise {
 public:
  ByteDepthwise(const ConvProblem& problem, const TileKernels& kernels)
      : rows_(problem.window.size() == 2 ? problem.window[0] : WindowAxis{1, 1, 1}),
        columns_(problem.window.back()),
        batch_(problem.batch),
        channels_(problem.input_channels),
        is_signed_(problem.type == DType::Int8),
        filter_stride_(round_up(channels_, kernels.lanes)),
        pairs_(divide_up(columns_.kernel, 2)),
        step_(pairs_ > 1 ? std::gcd(columns_.stride, 2 * columns_.dilation) : columns_.stride),
        pieces_(divide_up(columns_.output, kPiece)),
        slots_((rows_.kernel - 1) * rows_.dilation + 1),
        line_words_(kChannels *
                    copied_pixels(round_up(divide_up(columns_.output, pieces_), kPixels))),
        task_channels_(channels_ < 192 ? channels_ : 128),
        channel_parts_(divide_up(channels_, task_channels_)) {
    // A band copies the lines around it too, so it should be several times as high as the window.
    const std::int64_t line_work =
        std::min(columns_.output, kPiece) * task_channels_ * (rows_.kernel * pairs_ + 12);
    const std::int64_t height = std::max(divide_up(1 << 18, line_work), 2 * slots_ / rows_.stride);
    bands_ = divide_up(rows_.output, height);
  }

  std::int64_t tasks() const { return batch_ * bands_ * pieces_ * channel_parts_; }

  void operator()(const ByteConvArrays& arrays) const {
    // As in the product before, each thread gets a share of the pixels if there are many.
    const std::int64_t groups = row_groups_of(rows_.output * columns_.output, 20);
    const std::int64_t bands =
        std::min(rows_.output, batch_ > 1 ? bands_ : round_up(bands_, groups));
    parallel_for(batch_ * bands * pieces_ * channel_parts_, [&](std::int64_t task) {
      const std::int64_t first = task % channel_parts_ * task_channels_;
      const std::int64_t piece = task / channel_parts_ % pieces_;
      const std::int64_t band = task / channel_parts_ / pieces_;
      const auto part = [](std::int64_t total, std::int64_t parts, std::int64_t index) {
        return IndexRange{total * index / parts, total * (index + 1) / parts};
      };
      const Region region = {band / bands, part(rows_.output, bands, band % bands),
                             part(columns_.output, pieces_, piece)};
      SplitEpilogue::Steps room;
      const auto steps = arrays.result.epilogue->tile_steps(arrays.result.epilogue_operands, room);
      const std::int64_t end = std::min(channels_, first + task_channels_);
      for (std::int64_t channel = first; channel < end; channel += kChannels) {
        convolve(arrays, steps, region, channel);
      }
    });
  }

 private:
  struct Region {
    std::int64_t image;
    IndexRange rows;
    IndexRange columns;
  };

  /// A line of the copy, and the weights that meet it.
  struct Source {
    const std::int32_t* line;
    const std::int32_t* weights;
  };

  std::int64_t copied_pixels(std::int64_t outputs) const {
    return ((outputs - 1) * columns_.stride + (pairs_ - 1) * 2 * columns_.dilation) / step_ + 1;
  }

  void convolve(const ByteConvArrays& arrays, std::optional<std::span<const TileStep>> steps,
                const Region& region, std::int64_t channel) const {
    const std::int64_t weight_words = rows_.kernel * pairs_ * kChannels;
    const std::int64_t words = weight_words + slots_ * line_words_ + (kPiece + kPixels) * kChannels;
    auto* weights = reinterpret_cast<std::int32_t*>(thread_scratch(words * sizeof(std::int32_t) +
                                                                   slots_ * sizeof(std::int64_t) +
                                                                   rows_.kernel * sizeof(Source)));
    std::int32_t* lines = weights + weight_words;
    std::int32_t* sums = lines + slots_ * line_words_;
    auto* held_rows = reinterpret_cast<std::int64_t*>(weights + words);
    auto* sources = reinterpret_cast<Source*>(held_rows + slots_);
    std::fill_n(held_rows, slots_, -1);
    pair_weights(arrays.filters, channel, weights);

    const std::int64_t width = region.columns.size();
    Block waiting = {0, 0, channel, std::min(kChannels, channels_ - channel)};
    for (std::int64_t row = region.rows.first; row < region.rows.end; ++row) {
      const IndexRange taps = taps_inside(rows_, row);
      for (std::int64_t tap = taps.first; tap < taps.end; ++tap) {
        const std::int64_t input = window_start(rows_, row) + tap * rows_.dilation;
        std::int32_t* line = lines + input % slots_ * line_words_;
        if (std::exchange(held_rows[input % slots_], input) != input) {
          const std::int64_t start = (region.image * rows_.input + input) * columns_.input;
          is_signed_ ? copy_line<std::int8_t>(arrays, start, region.columns, channel, line)
                     : copy_line<std::uint8_t>(arrays, start, region.columns, channel, line);
        }
        sources[tap - taps.first] = {line, weights + tap * pairs_ * kChannels};
      }
      multiply({sources, static_cast<std::size_t>(taps.size())}, width,
               sums + waiting.rows * kChannels);
      if (waiting.rows == 0) {
        waiting.row = (region.image * rows_.output + row) * columns_.output + region.columns.first;
      }
      waiting.rows += width;
      if (pieces_ == 1 && waiting.rows + width <= kPiece && row + 1 < region.rows.end) continue;
      finish(arrays.result, steps, waiting, sums);
      waiting.rows = 0;
    }
  }

  void finish(const ProductResult& result, std::optional<std::span<const TileStep>> steps,
              const Block& block, std::int32_t* sums) const {
    const SplitEpilogue& epilogue = *result.epilogue;
    void* y = static_cast<std::byte*>(result.data) +
              (block.row * channels_ + block.column) * dtype_size(epilogue.result_type());
    if (steps) {
      return integers_->finish(
          sums, block.rows,
          {*steps, block.row, block.column, block.columns, epilogue.result_type(), y, channels_});
    }
    integers_->finish(sums, block.rows,
                      {{}, 0, 0, kChannels, epilogue.sum_type(), sums, kChannels});
    epilogue.interpret(result.epilogue_operands, block, {sums, kChannels, 1}, y, channels_);
  }

  void pair_weights(const float* filters, std::int64_t channel, std::int32_t* target) const {
    for (std::int64_t line = 0; line < rows_.kernel; ++line) {
      for (std::int64_t tap = 0; tap < columns_.kernel; tap += 2) {
        for (std::int64_t first = channel; first < channel + kChannels; first += kLanes) {
          const auto load = [&](std::int64_t which) HWY_ATTR {
            if (which == columns_.kernel || first >= channels_) return hn::Zero(kWords);
            const float* row = filters + (line * columns_.kernel + which) * filter_stride_;
            return hn::ConvertInRangeTo(kWords, hn::LoadU(hn::ScalableTag<float>(), row + first));
          };
          hn::Store(hn::BitCast(kWords, pair_up(load(tap), load(tap + 1))), kWords, target);
          target += kLanes;
        }
      }
    }
  }

  /// `start` is the line's first pixel.
  template <typename T>
  HWY_NOINLINE void copy_line(const ByteConvArrays& arrays, std::int64_t start, IndexRange outputs,
                              std::int64_t channel, std::int32_t* target) const {
    const std::int64_t step = step_;
    const std::int64_t stride = channels_;
    const std::int64_t width = columns_.input;
    const std::int64_t dilation = columns_.dilation;
    const auto zero = static_cast<T>(arrays.zero);
    const auto zeros = hn::Set(kHalves, zero);
    const auto write = [&](const T* first, const T* second) HWY_ATTR {
      const hn::Rebind<T, decltype(kWords)> bytes;
      HWY_UNROLL(2)
      for (int lane = 0; lane < kChannels; lane += kLanes, target += kLanes) {
        const auto pairs = pair_up(hn::PromoteTo(kWords, hn::LoadU(bytes, first + lane)),
                                   hn::PromoteTo(kWords, hn::LoadU(bytes, second + lane)));
        hn::Store(hn::BitCast(kWords, hn::Sub(pairs, zeros)), kWords, target);
      }
    };
    const T* line = reinterpret_cast<const T*>(arrays.x) + start * stride + channel;
    // The last pixels of all may have too few channels after them.
    const std::int64_t short_pixels =
        channel + kChannels > stride ? divide_up(kChannels, stride) : 0;
    const std::int64_t readable =
        std::min(width, batch_ * rows_.input * width - start - short_pixels);
    const auto pixel_at = [&](std::int64_t column, T* room) {
      if (column >= 0 && column < readable) return line + column * stride;
      std::fill_n(room, kChannels, zero);
      if (column >= 0 && column < width) {
        std::copy_n(line + column * stride, std::min(kChannels, stride - channel), room);
      }
      return static_cast<const T*>(room);
    };
    std::int64_t column = window_start(columns_, outputs.first);
    const std::int64_t end = column + copied_pixels(round_up(outputs.size(), kPixels)) * step;
    const std::int64_t plain_end = std::min(end, readable - dilation);
    while (column < end) {
      if (column >= 0) {
        for (; column < plain_end; column += step) {
          write(line + column * stride, line + (column + dilation) * stride);
        }
        if (column >= end) break;
      }
      T rooms[2][kChannels];
      write(pixel_at(column, rooms[0]), pixel_at(column + dilation, rooms[1]));
      column += step;
    }
  }

  /// Writes whole tiles.
  HWY_NOINLINE void multiply(std::span<const Source> sources, std::int64_t width,
                             std::int32_t* target) const {
    const std::int64_t hop = columns_.stride / step_ * kChannels;
    const std::int64_t pair_step = 2 * columns_.dilation / step_ * kChannels;
    const std::int64_t pairs = pairs_;
    const auto load = [](const std::int32_t* words)
                          HWY_ATTR { return hn::BitCast(kHalves, hn::Load(kWords, words)); };
    for (std::int64_t first = 0; first < width; first += kPixels) {
      Words sums[kPixels * kVectors];
      HWY_UNROLL(8)
      for (Words& sum : sums) sum = hn::Zero(kWords);
      for (auto [line, weights] : sources) {
        line += first * hop;
        for (std::int64_t pair = 0; pair < pairs; ++pair, line += pair_step, weights += kChannels) {
          HWY_UNROLL(8)
          for (int index = 0; index < kPixels * kVectors; ++index) {
            const std::int64_t lane = index % kVectors * kLanes;
            const auto values = load(line + index / kVectors * hop + lane);
            sums[index] =
                hn::Add(sums[index], hn::WidenMulPairwiseAdd(kWords, values, load(weights + lane)));
          }
        }
      }
      HWY_UNROLL(8)
      for (const Words sum : sums) {
        hn::Store(sum, kWords, target);
        target += kLanes;
      }
    }
  }

  const IntegerKernels* integers_ = &integer_kernels();
  WindowAxis rows_;
  WindowAxis columns_;
  std::int64_t batch_;
  std::int64_t channels_;
  bool is_signed_;
  std::int64_t filter_stride_;
  /// Of taps, along a line.
  std::int64_t pairs_;
  /// Between the pixels that begin a pair. Only those are copied.
  std::int64_t step_;
  std::int64_t pieces_;
  /// The lines that are held at a time.
  std::int64_t slots_;
  std::int64_t line_words_;
  std::int64_t task_channels_;
  std::int64_t channel_parts_;
  std::int64_t bands_;
};

ByteConvVariant byte_depthwise_variant(const ConvProblem& problem, const TileKernels& kernels) {
  const ByteDepthwise depthwise(problem, kernels);
  return {depthwise, depthwise.tasks()};
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(byte_depthwise_variant);

bool can_convolve_depthwise_bytes(const std::vector<WindowAxis>& window) {
  constexpr std::int64_t kMostReach = 64;  // This bounds the scratch memory.
  const auto is_small = [](const WindowAxis& axis) {
    return axis.input > 0 && axis.stride <= 4 && axis.dilation <= kMostReach &&
           (axis.kernel - 1) * axis.dilation <= kMostReach;
  };
  return !window.empty() && window.size() <= 2 && std::ranges::all_of(window, is_small);
}

ByteConvVariant depthwise_conv_of_bytes(const ConvProblem& problem, const TileKernels& kernels) {
  return HWY_DYNAMIC_DISPATCH(byte_depthwise_variant)(problem, kernels);
}

}  // namespace minirt::cpu
#endif
