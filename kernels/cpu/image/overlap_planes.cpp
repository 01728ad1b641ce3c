// Adds up overlapping windows into planes. Along a line, a tap reaches every stride-th pixel, from
// consecutive windows. So each such phase of a line is a sum of shifted runs of the input.

#include <algorithm>
#include <optional>
#include <span>

#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/common/window.h"
#include "kernels/cpu/image/sampling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/image/overlap_planes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(kFloats));
using Vector = hn::Vec<hn::ScalableTag<float>>;

/// About so many pixels of a line are made at a time.
constexpr std::int64_t kPiece = 4096;

/// A tap along one axis. It gives pixel `step * stride + phase` what window `step + shift` has.
struct Reach {
  std::int64_t tap;
  std::int64_t shift;
};

/// The taps of one axis, by phase.
class AxisReaches {
 public:
  explicit AxisReaches(const WindowAxis& axis) : by_phase_(axis.stride) {
    for (std::int64_t tap = 0; tap < axis.kernel; ++tap) {
      const std::int64_t place = tap * axis.dilation - axis.pad_begin;
      const std::int64_t phase = (place % axis.stride + axis.stride) % axis.stride;
      by_phase_[phase].push_back({tap, (phase - place) / axis.stride});
    }
  }

  std::span<const Reach> operator[](std::int64_t phase) const { return by_phase_[phase]; }

 private:
  std::vector<std::vector<Reach>> by_phase_;
};

class PlaneOverlap {
 public:
  PlaneOverlap(const Images& images, const std::vector<WindowAxis>& window, WindowFilters filters)
      : window_(window), filters_(filters), channels_(images.channels) {
    for (const WindowAxis& axis : window) {
      reaches_.emplace_back(axis);
      taps_ *= axis.kernel;
      positions_ *= axis.output;
    }
    const WindowAxis& last = window.back();
    const std::int64_t planes = images.batch * images.channels;
    source_size_ = positions_ * (filters.inputs > 0 ? planes / filters.outputs * filters.inputs
                                                    : planes * taps_);
    steps_ =
        std::min(divide_up(last.input, last.stride), round_up(kPiece / last.stride + 1, kLanes));
    pieces_ = divide_up(last.input, steps_ * last.stride);
    lines_ = element_count(images.extents) / last.input;
    units_ = planes * lines_ * pieces_;
    units_per_task_ = divide_up(1 << 14, steps_ * last.stride + 128);
  }

  std::int64_t tasks() const { return divide_up(units_, units_per_task_); }

  void operator()(const Operands& operands) const {
    parallel_for(tasks(), [&](std::int64_t task) {
      const std::int64_t terms = taps_ * std::max<std::int64_t>(filters_.inputs, 1);
      auto* room = reinterpret_cast<Term*>(thread_scratch(
          2 * terms * sizeof(Term) + window_.back().stride * phase_stride() * sizeof(float)));
      const std::int64_t end = std::min(units_, (task + 1) * units_per_task_);
      Pace pace;
      for (std::int64_t unit = task * units_per_task_; unit < end; ++unit) {
        write_piece(operands, unit,
                    {room, room + terms, reinterpret_cast<float*>(room + 2 * terms)}, pace);
      }
    });
  }

 private:
  /// A line of windows, with where it starts in the source. Until the tap along it is chosen,
  /// `shift` is the index of the first weight.
  struct Term {
    std::int64_t start;
    std::int64_t shift;
    float weight;
  };

  struct Room {
    Term* lines;
    Term* terms;
    float* phases;
  };

  std::int64_t phase_stride() const { return round_up(steps_, kLanes); }

  /// A unit is a piece of a line.
  void write_piece(const Operands& operands, std::int64_t unit, const Room& room,
                   Pace& pace) const {
    const WindowAxis& last = window_.back();
    const std::int64_t line = unit / pieces_;
    const std::int64_t plane = line / lines_;
    const std::int64_t first = unit % pieces_ * steps_;
    const std::int64_t pixels = std::min(steps_ * last.stride, last.input - first * last.stride);
    const std::int64_t steps = divide_up(pixels, last.stride);
    const auto* weights = operands.input<float>(2);
    const auto* bias = operands.input<float>(1);
    const float initial = bias != nullptr ? bias[plane % channels_] : 0;
    const std::span<const Term> lines = list_lines(plane, line % lines_, room.lines);
    for (std::int64_t phase = 0; phase < std::min(last.stride, pixels); ++phase) {
      Term* next = room.terms;
      for (const Term& source : lines) {
        for (const auto& [tap, shift] : reaches_.back()[phase]) {
          *next++ = weights != nullptr ? Term{source.start, shift, weights[source.shift + tap]}
                                       : Term{source.start + tap * positions_, shift, 1};
        }
      }
      pace.add((next - room.terms + 1) * (steps / kLanes + 1));
      add_up(operands.input<float>(0), {room.terms, next}, {first, first + steps}, initial,
             room.phases + phase * phase_stride());
    }
    interleave(room.phases, pixels,
               operands.output<float>(0) + line * last.input + first * last.stride);
  }

  /// The lines of windows that reach a line of the image.
  std::span<const Term> list_lines(std::int64_t plane, std::int64_t line, Term* lines) const {
    std::int64_t count = std::max<std::int64_t>(filters_.inputs, 1);
    lines[0] = {plane * taps_ * positions_, 0, 1};
    if (const auto [inputs, outputs] = filters_; inputs > 0) {
      const std::int64_t channel = plane % channels_;
      for (std::int64_t input = 0; input < inputs; ++input) {
        const std::int64_t filter =
            (channel / outputs * inputs + input) * outputs + channel % outputs;
        lines[input] = {(plane / outputs * inputs + input) * positions_, filter * taps_, 1};
      }
    }
    std::int64_t position_stride = window_.back().output;
    std::int64_t tap_stride = window_.back().kernel;
    for (std::size_t index = window_.size() - 1; index-- > 0;) {
      const WindowAxis& axis = window_[index];
      const std::int64_t place = line % axis.input;
      // Each tap gets a copy of the lines so far. The first's replaces them, so it is made last.
      std::optional<Term> own;
      std::int64_t total = count;
      for (const auto& [tap, shift] : reaches_[index][place % axis.stride]) {
        const std::int64_t position = place / axis.stride + shift;
        if (position < 0 || position >= axis.output) continue;
        const std::int64_t to_tap = filters_.inputs > 0 ? 0 : tap * tap_stride * positions_;
        const Term step = {position * position_stride + to_tap, tap * tap_stride, 1};
        if (!own) {
          own = step;
          continue;
        }
        for (const Term& inner : std::span(lines, count)) {
          lines[total++] = {inner.start + step.start, inner.shift + step.shift, 1};
        }
      }
      if (!own) return {};
      for (Term& inner : std::span(lines, count)) {
        inner = {inner.start + own->start, inner.shift + own->shift, 1};
      }
      count = total;
      line /= axis.input;
      position_stride *= axis.output;
      tap_stride *= axis.kernel;
    }
    return {lines, static_cast<std::size_t>(count)};
  }

  HWY_INLINE void add_up(const float* source, std::span<const Term> terms, IndexRange steps,
                         float initial, float* target) const {
    const std::int64_t width = window_.back().output;
    for (std::int64_t step = steps.first; step < steps.end; step += kLanes, target += kLanes) {
      Vector sum = hn::Set(kFloats, initial);
      for (const Term& term : terms) {
        const std::int64_t position = step + term.shift;
        const Vector weight = hn::Set(kFloats, term.weight);
        if (HWY_LIKELY(position >= 0 && position + kLanes <= width)) {
          sum = hn::MulAdd(hn::LoadU(kFloats, source + term.start + position), weight, sum);
        } else if (position > -kLanes && position < width) {
          const auto inside = hn::AndNot(hn::FirstN(kFloats, std::max<std::int64_t>(-position, 0)),
                                         hn::FirstN(kFloats, std::min(width - position, kLanes)));
          const Vector values = load_near_edge(source, term.start + position);
          sum = hn::IfThenElse(inside, hn::MulAdd(values, weight, sum), sum);
        }
      }
      hn::StoreU(sum, kFloats, target);
    }
  }

  /// The lanes that lie outside the source are 0.
  HWY_INLINE Vector load_near_edge(const float* source, std::int64_t at) const {
    if (HWY_LIKELY(at >= 0 && at + kLanes <= source_size_)) return hn::LoadU(kFloats, source + at);
    HWY_ALIGN float lanes[kLanes] = {};
    const IndexRange inside = steps_inside(at, 1, kLanes, source_size_);
    std::copy_n(source + (at + inside.first), inside.size(), lanes + inside.first);
    return hn::Load(kFloats, lanes);
  }

  HWY_INLINE void interleave(const float* phases, std::int64_t pixels, float* y) const {
    const std::int64_t stride = window_.back().stride;
    if (stride == 1) return void(std::copy_n(phases, pixels, y));
    std::int64_t step = 0;
    for (; stride == 2 && 2 * (step + kLanes) <= pixels; step += kLanes) {
      hn::StoreInterleaved2(hn::LoadU(kFloats, phases + step),
                            hn::LoadU(kFloats, phases + phase_stride() + step), kFloats,
                            y + 2 * step);
    }
    for (const std::int64_t distance = phase_stride(); step * stride < pixels; ++step) {
      const std::int64_t count = std::min(stride, pixels - step * stride);
      HWY_UNROLL(4)
      for (std::int64_t phase = 0; phase < count; ++phase) {
        y[step * stride + phase] = phases[phase * distance + step];
      }
    }
  }

  std::vector<WindowAxis> window_;
  std::vector<AxisReaches> reaches_;
  WindowFilters filters_;
  std::int64_t channels_;
  std::int64_t taps_ = 1;
  std::int64_t positions_ = 1;
  std::int64_t source_size_;
  /// The pixels of each phase in a piece, the pieces of a line, and the lines of a plane.
  std::int64_t steps_;
  std::int64_t pieces_;
  std::int64_t lines_;
  std::int64_t units_;
  std::int64_t units_per_task_;
};

Kernel plane_overlap_kernel(const Images& images, const std::vector<WindowAxis>& window,
                            WindowFilters filters) {
  const PlaneOverlap overlap(images, window, filters);
  const std::int64_t outputs = images.batch * images.channels * element_count(images.extents);
  return {.name = "overlap-add-planes",
          .run = overlap,
          .bytes = 16 * static_cast<double>(outputs),
          .tasks = overlap.tasks()};
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(plane_overlap_kernel);

bool can_overlap_planes(DType type, const std::vector<WindowAxis>& window) {
  constexpr std::int64_t kMostTaps = 1 << 13;  // This bounds the tables and the scratch memory.
  std::int64_t taps = 1;
  for (const WindowAxis& axis : window) {
    if (std::max(axis.kernel, axis.stride) > kMostTaps || axis.output <= 0) return false;
    taps *= axis.kernel;
    if (taps == 0 || taps > kMostTaps) return false;
  }
  return type == DType::Float32 && !window.empty();
}

Kernel prepare_plane_overlap_add(const Images& images, const std::vector<WindowAxis>& window,
                                 WindowFilters filters) {
  return HWY_DYNAMIC_DISPATCH(plane_overlap_kernel)(images, window, filters);
}

}  // namespace minirt::cpu
#endif
