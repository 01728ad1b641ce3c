#include "kernels/cpu/common/planes.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/common/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/common/planes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Copies every kStep-th element, unless they are too few for these vectors.
template <int kStep, typename D>
HWY_INLINE bool try_copy_lines(D d, const float* source, std::int64_t source_stride,
                               std::int64_t lines, std::int64_t count, float* target,
                               std::int64_t target_stride) {
  constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(D()));
  if (count < kLanes + kStep - 1) return false;
  const std::int64_t last = count - kLanes;
  for (; lines > 0; --lines, source += source_stride, target += target_stride) {
    for (std::int64_t at = 0; at < last; at += kLanes) {
      auto values = hn::LoadU(d, source + kStep * at);
      if (kStep == 2) values = hn::ConcatEven(d, hn::LoadU(d, source + 2 * at + kLanes), values);
      hn::StoreU(values, d, target + at);
    }
    // The last vector ends with the last element, for nothing after that may be read.
    const float* end = source + kStep * (count - 1) + 1;
    auto values = hn::LoadU(d, end - kLanes);
    if (kStep == 2) values = hn::ConcatOdd(d, values, hn::LoadU(d, end - 2 * kLanes));
    hn::StoreU(values, d, target + last);
  }
  return true;
}

void copy_lines(const float* source, std::int64_t source_stride, std::int64_t step,
                std::int64_t lines, std::int64_t count, float* target, std::int64_t target_stride) {
  const auto try_with = [&](auto d) HWY_ATTR {
    if (step == 1) {
      return try_copy_lines<1>(d, source, source_stride, lines, count, target, target_stride);
    }
    return step == 2 &&
           try_copy_lines<2>(d, source, source_stride, lines, count, target, target_stride);
  };
  if (try_with(hn::ScalableTag<float>()) || try_with(hn::CappedTag<float, 4>())) return;
  for (; lines > 0; --lines, source += source_stride, target += target_stride) {
    HWY_UNROLL(4)
    for (std::int64_t at = 0; at < count; ++at) target[at] = source[at * step];
  }
}

void fill(float* first, float* end, float value) {
  const hn::ScalableTag<float> d;
  const auto values = hn::Set(d, value);
  for (; end - first >= static_cast<std::int64_t>(hn::MaxLanes(d)); first += hn::MaxLanes(d)) {
    hn::StoreU(values, d, first);
  }
  hn::StoreN(values, d, first, end - first);
}

void choose_vectors(PlaneBlocks& blocks) {
  blocks.lanes = static_cast<std::int64_t>(hn::MaxLanes(hn::ScalableTag<float>()));
  blocks.copy_lines = copy_lines;
  blocks.fill = fill;
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {
namespace {

HWY_EXPORT(choose_vectors);

/// A cache line, which is also the widest vector.
constexpr std::int64_t kLineFloats = 16;
/// A copy should fit the first-level cache, and must not be larger than the second number.
constexpr std::int64_t kWantedFloats = 5 << 10;
constexpr std::int64_t kMostFloats = 1 << 19;
constexpr std::int64_t kMostTaps = 1 << 14;
/// Lines are cut only if they are twice as long, and joined only if they are shorter.
constexpr std::int64_t kLongLine = 64;

std::int64_t reach_of(const WindowAxis& axis) {
  return (axis.kernel - 1) * axis.dilation;
}

/// The inputs under so many outputs' windows.
std::int64_t span_of(const WindowAxis& axis, std::int64_t outputs) {
  return (outputs - 1) * axis.stride + reach_of(axis) + 1;
}

/// Whether each output's window is just the input in its own place.
bool is_plain(const WindowAxis& axis) {
  return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.output == axis.input;
}

std::vector<WindowAxis> with_lines_joined(std::vector<WindowAxis> axes) {
  while (axes.size() > 1 && is_plain(axes.back())) {
    const std::int64_t width = axes.back().input;
    WindowAxis& outer = axes[axes.size() - 2];
    if (width > 1 && (outer.stride > 1 || (width >= kLongLine && outer.kernel > 1))) break;
    for (std::int64_t* length : {&outer.input, &outer.output, &outer.pad_begin, &outer.pad_end}) {
      *length *= width;
    }
    outer.dilation = outer.kernel > 1 ? outer.dilation * width : 1;
    axes.pop_back();
  }
  return axes;
}

/// Sets the strides for the blocks' extents. False if the copy would be too large.
bool lay_out(PlaneBlocks& blocks) {
  const WindowAxis& last = blocks.axes[2];
  const std::int64_t phases = std::min(last.stride, reach_of(last) + 1);
  blocks.phase_stride = blocks.most[2] + reach_of(last) / last.stride;
  const auto times = [](std::int64_t count, std::int64_t stride) {
    return std::min(count, kMostFloats + 1) * std::min(stride, kMostFloats + 1);
  };
  blocks.line_stride = times(phases, blocks.phase_stride);
  blocks.slice_stride = times(span_of(blocks.axes[1], blocks.most[1]), blocks.line_stride);
  const std::int64_t floats = times(span_of(blocks.axes[0], blocks.most[0]), blocks.slice_stride);
  // An odd number of cache lines spreads the planes over all sets of the cache.
  blocks.plane_stride = (divide_up(floats, kLineFloats) | 1) * kLineFloats;
  return times(blocks.planes, blocks.plane_stride) <= kMostFloats &&
         blocks.most[0] * blocks.most[1] <= INT16_MAX && blocks.most[2] <= INT16_MAX;
}

/// The outermost axis along which blocks can be halved, and still be mostly their own inputs.
std::optional<std::size_t> axis_to_cut(const PlaneBlocks& blocks) {
  for (std::size_t index = 0; index < blocks.axes.size(); ++index) {
    const WindowAxis& axis = blocks.axes[index];
    const std::int64_t half = blocks.most[index] / 2;
    const bool is_long = half >= (index + 1 == blocks.axes.size() ? kLongLine : 1);
    if (is_long && half * axis.stride >= reach_of(axis)) return index;
  }
  return {};
}

}  // namespace

std::optional<PlaneBlocks> PlaneBlocks::plan(const std::vector<WindowAxis>& window,
                                             std::int64_t planes) {
  std::int64_t taps = planes;
  for (const WindowAxis& axis : window) {
    const std::int64_t largest =
        std::max({axis.kernel, axis.stride, axis.dilation, axis.pad_begin, axis.pad_end, taps});
    if (largest > kMostTaps || axis.input == 0) return {};
    taps *= axis.kernel;
  }
  std::vector<WindowAxis> axes = with_lines_joined(window);
  if (taps == 0 || taps > kMostTaps || axes.size() > 3) return {};
  axes.insert(axes.begin(), 3 - axes.size(), {.input = 1, .output = 1, .kernel = 1});

  PlaneBlocks blocks = {.axes = {axes[0], axes[1], axes[2]},
                        .planes = planes,
                        .parts = {1, 1, 1},
                        .most = {axes[0].output, axes[1].output, axes[2].output}};
  while (!lay_out(blocks) || planes * blocks.plane_stride > kWantedFloats) {
    const std::optional<std::size_t> axis = axis_to_cut(blocks);
    if (!axis) break;
    blocks.parts[*axis] *= 2;
    blocks.most[*axis] = divide_up(axes[*axis].output, blocks.parts[*axis]);
  }
  if (!lay_out(blocks)) return {};
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    blocks.parts[axis] = divide_up(axes[axis].output, blocks.most[axis]);
  }
  HWY_DYNAMIC_DISPATCH(choose_vectors)(blocks);
  return blocks;
}

std::vector<std::int32_t> PlaneBlocks::tap_offsets() const {
  std::vector<std::int32_t> offsets;
  for (std::int64_t slice = 0; slice <= reach_of(axes[0]); slice += axes[0].dilation) {
    for (std::int64_t line = 0; line <= reach_of(axes[1]); line += axes[1].dilation) {
      for (std::int64_t column = 0; column <= reach_of(axes[2]); column += axes[2].dilation) {
        const std::int64_t offset = slice * slice_stride + line * line_stride +
                                    column % axes[2].stride * phase_stride +
                                    column / axes[2].stride;
        for (std::int64_t plane = 0; plane < planes; ++plane) {
          offsets.push_back(static_cast<std::int32_t>(plane * plane_stride + offset));
        }
      }
    }
  }
  return offsets;
}

PaddedBlock::PaddedBlock(const PlaneBlocks& blocks, std::int64_t width, float padding,
                         std::int64_t spare_floats)
    : blocks_(&blocks), width_(width), padding_(padding) {
  const std::int64_t copy_floats = blocks.planes * blocks.plane_stride + kLineFloats;
  const std::int64_t floats = copy_floats + round_up(spare_floats, kLineFloats);
  const std::int64_t spots =
      blocks.most[0] * blocks.most[1] * divide_up(blocks.most[2], width) + kSpareSpots;
  const std::int64_t phases = blocks.line_stride / blocks.phase_stride;
  data_ = reinterpret_cast<float*>(
      thread_scratch(floats * sizeof(float) + spots * sizeof(Spot) + phases * sizeof(Phase)));
  spare_ = data_ + copy_floats;
  spots_ = reinterpret_cast<Spot*>(data_ + floats);
  phases_ = reinterpret_cast<Phase*>(spots_ + spots);
}

void PaddedBlock::move_to(std::int64_t index) {
  const PlaneBlocks& blocks = *blocks_;
  const bool is_first = std::exchange(index_, index) < 0;
  const PerAxis old_size = size_;
  const std::array<IndexRange, 3> old_inside = inside_;
  PerAxis starts;
  for (std::size_t axis = 3; axis-- > 0; index /= blocks.parts[axis]) {
    const WindowAxis& window = blocks.axes[axis];
    const std::int64_t part = index % blocks.parts[axis];
    const std::int64_t longer = window.output % blocks.parts[axis];
    size_[axis] = window.output / blocks.parts[axis];
    first_[axis] = part * size_[axis] + std::min(part, longer);
    size_[axis] += part < longer ? 1 : 0;
    starts[axis] = window_start(window, first_[axis]);
    inside_[axis] = steps_inside(starts[axis], 1, span_of(window, size_[axis]), window.input);
  }
  // All of the copy is padding, but for what the last block has put there.
  const auto covers_old = [&](std::size_t axis) {
    return inside_[axis].first <= old_inside[axis].first &&
           inside_[axis].end >= old_inside[axis].end;
  };
  if (is_first || !covers_old(0) || !covers_old(2)) {
    blocks.fill(data_, spare_, padding_);
  } else if (!covers_old(1)) {
    for (std::int64_t plane = 0; plane < blocks.planes; ++plane) {
      for (std::int64_t slice = inside_[0].first; slice < inside_[0].end; ++slice) {
        float* start = data_ + plane * blocks.plane_stride + slice * blocks.slice_stride;
        blocks.fill(start, start + inside_[1].first * blocks.line_stride, padding_);
        blocks.fill(start + inside_[1].end * blocks.line_stride, start + blocks.slice_stride,
                    padding_);
      }
    }
  }
  if (size_ != old_size) list_spots();

  const WindowAxis& last = blocks.axes[2];
  const std::int64_t first_line =
      (starts[0] + inside_[0].first) * blocks.axes[1].input + starts[1] + inside_[1].first;
  const std::int64_t skipped =
      inside_[0].first * blocks.slice_stride + inside_[1].first * blocks.line_stride;
  phase_count_ = 0;
  for (std::int64_t phase = 0; phase * blocks.phase_stride < blocks.line_stride; ++phase) {
    const std::int64_t needed = divide_up(span_of(last, size_[2]) - phase, last.stride);
    const IndexRange steps = steps_inside(starts[2] + phase, last.stride, needed, last.input);
    if (steps.size() == 0 || inside_[1].size() == 0) continue;
    phases_[phase_count_++] = {
        first_line * last.input + starts[2] + phase + steps.first * last.stride,
        skipped + phase * blocks.phase_stride + steps.first, steps.size()};
  }
}

void PaddedBlock::list_spots() {
  const PlaneBlocks& blocks = *blocks_;
  Spot* spot = spots_;
  const std::int64_t last_column = std::max<std::int64_t>(size_[2] - width_, 0);
  for (std::int64_t slice = 0; slice < size_[0]; ++slice) {
    for (std::int64_t line = 0; line < size_[1]; ++line) {
      const std::int64_t output = output_at(slice, line) - corner();
      const std::int64_t input = slice * blocks.axes[0].stride * blocks.slice_stride +
                                 line * blocks.axes[1].stride * blocks.line_stride;
      const auto number = static_cast<std::int16_t>(slice * size_[1] + line);
      for (std::int64_t next = 0, end = size_[2], width = width_; next < end; next += width) {
        const std::int64_t column = std::min(next, last_column);
        *spot++ = {output + column, static_cast<std::int32_t>(input + column), number,
                   static_cast<std::int16_t>(column)};
      }
    }
  }
  spot_count_ = spot - spots_;
  std::fill_n(spot, kSpareSpots, spot[-1]);
}

bool PaddedBlock::load(std::int64_t index, const float* planes) {
  const PlaneBlocks& blocks = *blocks_;
  const bool moves = index != index_;
  if (moves) move_to(index);
  const WindowAxis& last = blocks.axes[2];
  for (std::int64_t plane = 0; plane < blocks.planes; ++plane) {
    for (std::int64_t slice = 0; slice < inside_[0].size(); ++slice) {
      const float* source =
          planes + (plane * blocks.axes[0].input + slice) * blocks.axes[1].input * last.input;
      float* target = data_ + plane * blocks.plane_stride + slice * blocks.slice_stride;
      for (const Phase& phase : std::span(phases_, phase_count_)) {
        blocks.copy_lines(source + phase.source, last.input, last.stride, inside_[1].size(),
                          phase.count, target + phase.target, blocks.line_stride);
      }
    }
  }
  // With several planes or slices, there is more to compute, and no one place where the next goes
  // on.
  if (blocks.planes == 1 && inside_[0].size() == 1 && phase_count_ > 0) {
    const std::int64_t read = (inside_[1].size() - 1) * last.input + inside_[2].size();
    lookahead_ = {reinterpret_cast<std::uintptr_t>(planes + phases_->source) + read * sizeof(float),
                  std::min<std::int64_t>(read * sizeof(float) / spot_count_, 2048)};
  }
  return moves;
}

}  // namespace minirt::cpu
#endif
