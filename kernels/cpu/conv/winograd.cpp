// Winograd's F(4x4, 3x3): a tile of 4 x 4 outputs takes 36 multiplications where the direct way
// takes 144. The 6 x 6 input patch and the filter are each transformed, multiplied position by
// position (over all channels, that is 36 matrix products), and the result is transformed back.
//
// Transformed filters are four times as large, so they are never kept: making them again in the
// first-level cache costs less than reading them from memory would.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <memory>
#include <mutex>
#include <numbers>
#include <numeric>
#include <span>
#include <vector>

#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/conv/conv.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/winograd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/conv/winograd_guard-inl.h"
#include "kernels/cpu/product/gemm_store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using tile::kFloats;
using tile::kLanes;
using tile::Vector;
using tile::WholeVector;
using winograd::kPatch;
using winograd::kPositions;
using winograd::Patch;
using winograd::suits_transforms;

constexpr int kOutputs = 4;
constexpr int kTaps = 9;
/// Added to strides, so that many streams do not share one set of the cache.
constexpr std::int64_t kSkew = 16;
/// The input channels that are multiplied at once, so that their filters fit the first-level cache.
constexpr std::int64_t kMostSlice = 64;
/// The tiles that share one transform of the filters.
constexpr std::int64_t kLeastBlockTiles = 24;
constexpr std::int64_t kMostBlockTiles = 54;
/// With fewer rows a product adds in another order, which would tie the bits to the threads.
constexpr std::int64_t kLeastRows = 3;
/// The tiles that share one reading of the filters, when they are done directly.
constexpr std::int64_t kDirectTiles = 3;

// The polynomials are evaluated at 0, a, -a, b, -b and infinity. With these a and b, the rounding
// errors are several times smaller than with the customary 1 and 2.
constexpr float kB = std::numbers::sqrt2_v<float>;
constexpr float kA = kB / 2;
constexpr std::array<std::array<float, 3>, kPatch> kPowers = {
    {{1, 0, 0}, {1, kA, 0.5F}, {1, -kA, 0.5F}, {1, kB, 2}, {1, -kB, 2}, {0, 0, 1}}};
/// One over the product of a point's distances to the others.
constexpr std::array<float, kPatch> kScales = {1, -2.0F / 3, -2.0F / 3, 1.0F / 6, 1.0F / 6, 1};

using Six = tile::Sums<kPatch, 1>;
using Four = tile::Sums<kOutputs, 1>;

/// base + factor * value
HWY_INLINE Vector plus(Vector base, float factor, Vector value) {
  return hn::MulAdd(hn::Set(kFloats, factor), value, base);
}

HWY_INLINE Vector minus(Vector base, float factor, Vector value) {
  return hn::NegMulAdd(hn::Set(kFloats, factor), value, base);
}

HWY_INLINE Six load_six(const float* source, std::int64_t stride) {
  Six values;
  HWY_UNROLL(6)
  for (int index = 0; index < kPatch; ++index) {
    values[index] = WholeVector::load(source + index * stride);
  }
  return values;
}

HWY_INLINE Six transform_input(Six d) {
  const Vector even_a = minus(d[4], 2, d[2]);
  const Vector odd_a = minus(d[3], 2, d[1]);
  const Vector even_b = minus(d[4], 0.5F, d[2]);
  const Vector odd_b = minus(d[3], 0.5F, d[1]);
  return {{{minus(hn::Add(d[0], d[4]), 2.5F, d[2])},
           {plus(even_a, kA, odd_a)},
           {minus(even_a, kA, odd_a)},
           {plus(even_b, kB, odd_b)},
           {minus(even_b, kB, odd_b)},
           {minus(hn::Add(d[1], d[5]), 2.5F, d[3])}}};
}

/// Leaves out kScales.
HWY_INLINE Six transform_filter(Vector g0, Vector g1, Vector g2) {
  const Vector even_a = plus(g0, 0.5F, g2);
  const Vector even_b = plus(g0, 2, g2);
  return {{{g0},
           {plus(even_a, kA, g1)},
           {minus(even_a, kA, g1)},
           {plus(even_b, kB, g1)},
           {minus(even_b, kB, g1)},
           {g2}}};
}

HWY_INLINE Four transform_output(Six m) {
  const Vector even_a = hn::Add(m[1], m[2]);
  const Vector odd_a = hn::Mul(hn::Sub(m[1], m[2]), hn::Set(kFloats, kA));
  const Vector even_b = hn::Add(m[3], m[4]);
  const Vector odd_b = hn::Mul(hn::Sub(m[3], m[4]), hn::Set(kFloats, kB));
  return {{{hn::Add(m[0], hn::Add(even_a, even_b))},
           {hn::Add(odd_a, odd_b)},
           {plus(hn::Mul(even_a, hn::Set(kFloats, 0.5F)), 2, even_b)},
           {plus(plus(m[5], 0.5F, odd_a), 2, odd_b)}}};
}

/// One of the six rows of the transformed filters, for `kVectors` of output channels. All vectors
/// of a tap are read together, because the nine taps may evict each other.
template <int kVectors>
HWY_INLINE void transform_filter_row(const float* filters, std::int64_t tap_stride,
                                     const std::array<float, 3>& powers, float* target,
                                     std::int64_t position_stride) {
  tile::Sums<3, kVectors> mixed;
  mixed.clear();
  HWY_UNROLL(9)
  for (int tap = 0; tap < kTaps; ++tap, filters += tap_stride) {
    HWY_UNROLL(2)
    for (int vector = 0; vector < kVectors; ++vector) {
      Vector& sum = mixed.at[tap % 3][vector];
      sum = plus(sum, powers[tap / 3], WholeVector::load(filters + vector * kLanes));
    }
  }
  HWY_UNROLL(2)
  for (int vector = 0; vector < kVectors; ++vector) {
    transform_filter(mixed.at[0][vector], mixed.at[1][vector], mixed.at[2][vector])
        .store(target + vector * kLanes, position_stride);
  }
}

class Winograd {
 public:
  Winograd(const ConvProblem& problem, const TileKernels& kernels)
      : kernels_(&kernels),
        rows_(problem.window[0]),
        columns_(problem.window[1]),
        inputs_(problem.input_channels),
        outputs_(problem.output_channels),
        tiles_down_(divide_up(rows_.output, kOutputs)),
        tiles_across_(divide_up(columns_.output, kOutputs)),
        tiles_(problem.batch * tiles_down_ * tiles_across_),
        slice_(round_up(divide_up(inputs_, divide_up(inputs_, kMostSlice)), 16)),
        channel_weights_(std::make_shared<ChannelWeights>()) {
    channel_weights_->values.resize(inputs_);
  }

  std::int64_t tasks() const {
    return divide_up(tiles_, kLeastBlockTiles) * divide_up(outputs_, kLanes);
  }

  /// Tasks that share tiles each transform them, which is cheaper than to pass them between cores.
  void operator()(const ConvArrays& arrays) const {
    std::call_once(channel_weights_->once, [&] { weigh_channels(arrays.filters); });
    const std::int64_t threads = team_size();
    const std::int64_t most_blocks = std::max<std::int64_t>(1, tiles_ / kLeastBlockTiles);
    const std::int64_t least_blocks = divide_up(tiles_, kMostBlockTiles);
    const std::int64_t blocks =
        std::max(least_blocks, std::min(most_blocks, round_up(least_blocks, threads)));
    const std::int64_t wanted_parts =
        blocks >= 4 * threads ? 1 : threads / std::gcd(blocks, threads);
    const bool has_panels = outputs_ >= wanted_parts * tile::kPanelWidth;
    const std::int64_t width =
        has_panels ? tile::kPanelWidth : std::min(tile::kPanelWidth, 2 * kLanes);
    const std::int64_t strips = divide_up(outputs_, width);
    const std::int64_t parts = std::min(strips, wanted_parts);
    parallel_for(blocks * parts, [&](std::int64_t task) {
      const std::int64_t first = tiles_ * (task / parts) / blocks;
      const std::int64_t end = tiles_ * (task / parts + 1) / blocks;
      const std::int64_t channel = strips * (task % parts) / parts * width;
      const std::int64_t end_channel =
          std::min(outputs_, strips * (task % parts + 1) / parts * width);
      convolve(arrays, {first, end - first, channel, end_channel - channel}, width);
    });
  }

 private:
  /// The 36 matrices of one stage, one after the other.
  struct Matrices {
    float* data;
    std::int64_t stride;
  };

  /// How much the filters make of each input channel, from kLeastWeight to 1. They are constants,
  /// so the first run finds that out for all.
  struct ChannelWeights {
    static constexpr float kLeastWeight = 0x1p-40F;

    std::once_flag once;
    std::vector<float> values;
  };

  using Tiles = std::span<const std::int64_t>;

  /// A tile's first output.
  struct Corner {
    std::int64_t image;
    std::int64_t row;
    std::int64_t column;
  };

  Corner corner_of(std::int64_t tile_index) const {
    const std::int64_t band = tile_index / tiles_across_;
    return {band / tiles_down_, band % tiles_down_ * kOutputs,
            tile_index % tiles_across_ * kOutputs};
  }

  std::int64_t first_pixel(const Corner& corner) const {
    return (corner.image * rows_.output + corner.row) * columns_.output + corner.column;
  }

  std::int64_t rows_inside(const Corner& corner) const {
    return std::min<std::int64_t>(kOutputs, rows_.output - corner.row);
  }

  std::int64_t columns_inside(const Corner& corner) const {
    return std::min<std::int64_t>(kOutputs, columns_.output - corner.column);
  }

  std::int64_t width_of_panel(std::int64_t first_column) const {
    return std::min(tile::kPanelWidth, round_up(outputs_, kLanes) - first_column);
  }

  void weigh_channels(const float* packed) const {
    std::vector<float>& weights = channel_weights_->values;
    for (std::int64_t panel = 0; panel < outputs_; panel += tile::kPanelWidth) {
      const std::int64_t width = width_of_panel(panel);
      for (std::int64_t input = 0; input < inputs_; ++input) {
        Vector sum = hn::Zero(kFloats);
        for (int tap = 0; tap < kTaps; ++tap) {
          const float* row = packed + panel * kTaps * inputs_ + (tap * inputs_ + input) * width;
          for (std::int64_t lane = 0; lane < width; lane += kLanes) {
            sum = hn::Add(sum, hn::Abs(WholeVector::load(row + lane)));
          }
        }
        weights[input] += hn::ReduceSum(kFloats, sum);
      }
    }
    const float greatest = std::max(std::ranges::max(weights), std::numeric_limits<float>::min());
    for (float& weight : weights)
      weight = std::max(weight / greatest, ChannelWeights::kLeastWeight);
  }

  Patch patch_of(const float* x, const float* zeros, const Corner& corner) const {
    Patch patch;
    for (int down = 0; down < kPatch; ++down) {
      const std::int64_t row = window_start(rows_, corner.row) + down;
      for (int across = 0; across < kPatch; ++across) {
        const std::int64_t column = window_start(columns_, corner.column) + across;
        const bool inside = row >= 0 && row < rows_.input && column >= 0 && column < columns_.input;
        const std::int64_t pixel = (corner.image * rows_.input + row) * columns_.input + column;
        patch[down * kPatch + across] = inside ? x + pixel * inputs_ : zeros;
      }
    }
    return patch;
  }

  /// The block's rows are tiles. Its columns are done in strips of `width`.
  void convolve(const ConvArrays& arrays, const Block& block, std::int64_t width) const {
    const std::int64_t most_rows = std::max(block.rows, kLeastRows);
    Matrices patches = {nullptr, most_rows * slice_ + kSkew};
    Matrices filters = {nullptr, slice_ * width + kSkew};
    Matrices sums = {nullptr, most_rows * width + kSkew};
    const std::int64_t patch_room = divide_up(inputs_, slice_) * kPositions * patches.stride;
    const std::int64_t room =
        std::max(patch_room + kPatch * filters.stride + kPositions * sums.stride,
                 kDirectTiles * kOutputs * kOutputs * (window_stride() + width));
    patches.data = reinterpret_cast<float*>(thread_scratch((room + inputs_) * sizeof(float)));
    filters.data = patches.data + patch_room;
    sums.data = filters.data + kPatch * filters.stride;
    float* zeros = patches.data + room;
    std::fill_n(zeros, inputs_, 0.0F);

    // Those that are transformed come first, and the others last.
    std::array<std::int64_t, kMostBlockTiles> tiles;
    std::int64_t count = 0;
    for (std::int64_t index = 0; index < block.rows; ++index) {
      const Corner corner = corner_of(block.row + index);
      const Patch patch = patch_of(arrays.x, zeros, corner);
      if (suits_transforms(patch, channel_weights_->values, rows_inside(corner),
                           columns_inside(corner))) {
        transform_patch(patch, patches.data + count * slice_, patches.stride);
        tiles[count++] = block.row + index;
      } else {
        tiles[block.rows - 1 - (index - count)] = block.row + index;
      }
    }
    for (std::int64_t spare = count; count > 0 && spare < kLeastRows; ++spare) {
      Patch blank;
      blank.fill(zeros);
      transform_patch(blank, patches.data + spare * slice_, patches.stride);
    }
    const std::int64_t end = block.column + block.columns;
    for (std::int64_t channel = block.column; count > 0 && channel < end; channel += width) {
      const std::int64_t lanes = round_up(std::min(width, end - channel), kLanes);
      multiply_strip(arrays.filters, {0, std::max(count, kLeastRows), channel, lanes}, patches,
                     filters, sums);
      for (std::int64_t index = 0; index < count; ++index) {
        const Corner corner = corner_of(tiles[index]);
        for (std::int64_t lane = 0; lane < lanes; lane += kLanes) {
          write_tile(sums.data + index * lanes + lane, sums.stride, arrays.y, corner,
                     channel + lane);
        }
      }
      check_interrupt();
    }
    for (; count < block.rows; count += kDirectTiles) {
      const Tiles some = Tiles(tiles).subspan(count, std::min(kDirectTiles, block.rows - count));
      convolve_directly(arrays, zeros, some, {block.column, end}, width, patches.data);
    }
    finish(arrays, block);
  }

  std::int64_t window_stride() const { return spread_stride(kTaps * inputs_); }

  /// A product with a row for each output, which holds its window.
  void convolve_directly(const ConvArrays& arrays, const float* zeros, Tiles tiles,
                         IndexRange channels, std::int64_t width, float* windows) const {
    std::array<std::int64_t, kDirectTiles * kOutputs * kOutputs> pixels;
    std::int64_t count = 0;
    for (const std::int64_t tile_index : tiles) {
      const Corner corner = corner_of(tile_index);
      const Patch patch = patch_of(arrays.x, zeros, corner);
      for (std::int64_t down = 0; down < rows_inside(corner); ++down) {
        for (std::int64_t across = 0; across < columns_inside(corner); ++across) {
          for (int tap = 0; tap < kTaps; ++tap) {
            std::copy_n(patch[(down + tap / 3) * kPatch + across + tap % 3], inputs_,
                        windows + count * window_stride() + tap * inputs_);
          }
          pixels[count++] = first_pixel(corner) + down * columns_.output + across;
        }
      }
    }
    const std::int64_t rows = std::max(count, kLeastRows);
    float* sums = windows + rows * window_stride();
    std::fill(windows + count * window_stride(), sums, 0.0F);
    for (std::int64_t channel = channels.first; channel < channels.end; channel += width) {
      const std::int64_t columns = std::min(width, channels.end - channel);
      const std::int64_t panel = channel / tile::kPanelWidth * tile::kPanelWidth;
      kernels_->multiply({.rows = rows,
                          .columns = round_up(columns, kLanes),
                          .depth = kTaps * inputs_,
                          .a = {windows, window_stride(), 1},
                          .b = arrays.filters + panel * kTaps * inputs_ + (channel - panel),
                          .b_row_stride = width_of_panel(panel),
                          .output = {.data = sums, .row_stride = width}});
      for (std::int64_t row = 0; row < count; ++row) {
        tile::finish_row(sums + row * width, columns, arrays.y, pixels[row], channel);
      }
      check_interrupt();
    }
  }

  void finish(const ConvArrays& arrays, const Block& block) const {
    for (std::int64_t done = 0; arrays.epilogue->has_rest() && done < block.rows;) {
      const Corner corner = corner_of(block.row + done);
      const std::int64_t pixels =
          std::min((block.rows - done) * kOutputs, columns_.output - corner.column);
      for (std::int64_t down = 0; down < rows_inside(corner); ++down) {
        arrays.finish(
            {first_pixel(corner) + down * columns_.output, pixels, block.column, block.columns});
      }
      done += divide_up(pixels, kOutputs);
    }
  }

  /// Transformed patches have the axes (slice of channels, position, tile, channel).
  void transform_patch(const Patch& pixels, float* target, std::int64_t stride) const {
    // A cache line at a time, since the patch's pixels may evict each other.
    constexpr std::int64_t kChunk = 16;
    HWY_ALIGN float half[kPositions * kChunk];
    for (std::int64_t first = 0; first < inputs_; first += kChunk) {
      float* chunk = target + first / slice_ * kPositions * stride + first % slice_;
      const std::int64_t count = std::min(kChunk, inputs_ - first);
      for (int down = 0; down < kPatch; ++down) {
        for (std::int64_t lane = 0; lane < count; lane += kLanes) {
          Six values;
          HWY_UNROLL(6)
          for (int across = 0; across < kPatch; ++across) {
            values[across] = WholeVector::load(pixels[down * kPatch + across] + first + lane);
          }
          transform_input(values).store(half + down * kPatch * kChunk + lane, kChunk);
        }
      }
      for (int across = 0; across < kPatch; ++across) {
        for (std::int64_t lane = 0; lane < count; lane += kLanes) {
          transform_input(load_six(half + across * kChunk + lane, kPatch * kChunk))
              .store(chunk + across * stride + lane, kPatch * stride);
        }
      }
    }
  }

  /// The strip's columns are whole vectors within one panel.
  void multiply_strip(const float* packed, const Block& strip, Matrices patches, Matrices filters,
                      Matrices sums) const {
    const std::int64_t panel = strip.column / tile::kPanelWidth * tile::kPanelWidth;
    const std::int64_t panel_width = width_of_panel(panel);
    const std::int64_t tap_stride = inputs_ * panel_width;
    const float* slice = packed + panel * kTaps * inputs_;
    for (std::int64_t first = 0; first < inputs_; first += slice_) {
      const std::int64_t depth = std::min(slice_, inputs_ - first);
      // Each product fetches a quarter of one tap of the next slice, or of the next panel's first.
      const bool is_last = first + depth == inputs_;
      const float* next = slice + depth * panel_width + (is_last ? (kTaps - 1) * tap_stride : 0);
      const std::int64_t quarter =
          is_last && panel + 2 * panel_width > outputs_ ? 0 : depth * panel_width / 4;
      for (int position = 0; position < kPositions; ++position, patches.data += patches.stride) {
        const int across = position % kPatch;
        if (across == 0) {
          transform_filters(slice + (strip.column - panel), panel_width, depth, strip.columns,
                            position / kPatch, filters.data, filters.stride);
        }
        kernels_->multiply({.rows = strip.rows,
                            .columns = strip.columns,
                            .depth = depth,
                            .a = {patches.data, slice_, 1},
                            .b = filters.data + across * filters.stride,
                            .b_row_stride = strip.columns,
                            .output = {.data = sums.data + position * sums.stride,
                                       .row_stride = strip.columns,
                                       .alpha = kScales[across],
                                       .accumulate = first != 0},
                            .upcoming = next + position / 4 * tap_stride + position % 4 * quarter,
                            .upcoming_count = quarter});
      }
      slice = next;
    }
  }

  HWY_NOINLINE void transform_filters(const float* filters, std::int64_t panel_width,
                                      std::int64_t depth, std::int64_t width, int down,
                                      float* target, std::int64_t position_stride) const {
    const std::int64_t tap_stride = inputs_ * panel_width;
    std::array<float, 3> powers = kPowers[down];
    for (float& power : powers) power *= kScales[down];
    for (std::int64_t step = 0; step < depth; ++step, filters += panel_width, target += width) {
      std::int64_t lane = 0;
      for (; lane + 2 * kLanes <= width; lane += 2 * kLanes) {
        transform_filter_row<2>(filters + lane, tap_stride, powers, target + lane, position_stride);
      }
      if (lane < width) {
        transform_filter_row<1>(filters + lane, tap_stride, powers, target + lane, position_stride);
      }
    }
  }

  void write_tile(const float* sums, std::int64_t stride, const TileOutput& y, const Corner& corner,
                  std::int64_t channel) const {
    HWY_ALIGN float half[kOutputs * kPatch * kLanes];
    for (int across = 0; across < kPatch; ++across) {
      transform_output(load_six(sums + across * stride, kPatch * stride))
          .store(half + across * kLanes, kPatch * kLanes);
    }
    const std::int64_t columns = columns_inside(corner);
    const std::int64_t lanes = std::min(kLanes, outputs_ - channel);
    for (std::int64_t down = 0; down < rows_inside(corner); ++down) {
      float* line = half + down * kPatch * kLanes;
      const std::int64_t pixel = first_pixel(corner) + down * columns_.output;
      Four results = transform_output(load_six(line, kLanes));
      if (columns == kOutputs && lanes == kLanes) {
        results.finish(y, pixel, channel);
        continue;
      }
      results.store(line, kLanes);
      for (std::int64_t across = 0; across < columns; ++across) {
        tile::finish_row(line + across * kLanes, lanes, y, pixel + across, channel);
      }
    }
  }

  const TileKernels* kernels_;
  WindowAxis rows_;
  WindowAxis columns_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  std::int64_t tiles_down_;
  std::int64_t tiles_across_;
  std::int64_t tiles_;
  std::int64_t slice_;
  std::shared_ptr<ChannelWeights> channel_weights_;
};

std::optional<ConvVariant> winograd_variant(const ConvProblem& problem,
                                            const TileKernels& kernels) {
  if (kernels.lanes != kLanes || problem.input_channels % kLanes != 0) return std::nullopt;
  const Winograd winograd(problem, kernels);
  return ConvVariant{"conv-winograd", winograd, winograd.tasks()};
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(winograd_variant);

std::optional<ConvVariant> winograd_conv(const ConvProblem& problem, const TileKernels& kernels) {
  constexpr std::int64_t kMostInputs = 2048;  // This bounds the scratch memory.
  const auto is_dense_three = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!problem.may_use_winograd || problem.groups != 1 || problem.window.size() != 2 ||
      problem.input_channels == 0 || problem.input_channels > kMostInputs ||
      !std::ranges::all_of(problem.window, is_dense_three)) {
    return std::nullopt;
  }
  // Costs in multiply-adds, for one input channel and one output channel.
  const std::int64_t rows = problem.window[0].output;
  const std::int64_t columns = problem.window[1].output;
  const auto tiles =
      static_cast<double>(problem.batch * divide_up(rows, 4) * divide_up(columns, 4));
  const double transforms = 400 / static_cast<double>(problem.input_channels) +
                            400 / static_cast<double>(problem.output_channels);
  const double direct = 9 * static_cast<double>(problem.batch * rows * columns);
  const double filter_transforms = 300 * std::ceil(tiles / 48);  // Once a block.
  if (tiles * (44 + transforms) + filter_transforms >= direct) return std::nullopt;
  return HWY_DYNAMIC_DISPATCH(winograd_variant)(problem, kernels);
}

}  // namespace minirt::cpu
#endif
