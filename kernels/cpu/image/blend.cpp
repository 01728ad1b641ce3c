#include "kernels/cpu/image/blend.h"

#include <algorithm>

#include "core/format.h"
#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/image/blend.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Blends whole vectors from `column` on, and returns where it stopped.
template <bool kTakesMaximum, typename D>
HWY_INLINE std::int64_t blend_columns(D d, const BlendJob& job, std::span<const Tap> taps,
                                      std::int64_t column, float* y) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const auto* initial = static_cast<const float*>(job.initial);
  for (; column + lanes <= job.row_length; column += lanes) {
    auto sum = initial != nullptr ? hn::LoadU(d, initial + column) : hn::Zero(d);
    for (const Tap& tap : taps) {
      const auto x = hn::LoadU(d, static_cast<const float*>(job.x) + tap.offset + column);
      const auto weight = hn::Set(d, static_cast<float>(tap.weight));
      if constexpr (kTakesMaximum) {
        const auto term = hn::Mul(weight, x);
        const bool is_first = initial == nullptr && &tap == taps.data();
        sum = is_first ? term : hn::IfThenElse(hn::Lt(sum, term), term, sum);
      } else {
        sum = hn::MulAdd(weight, x, sum);
      }
    }
    hn::StoreU(sum, d, y + column);
  }
  return column;
}

template <bool kTakesMaximum>
void blend_vectors(const BlendJob& shared_job) {
  const BlendJob job = shared_job;  // No store can alias a copy.
  for (std::int64_t row = 0; row < job.rows; ++row) {
    const std::span taps(job.taps + row * job.taps_per_row, job.taps_per_row);
    float* y = static_cast<float*>(job.y) + row * job.row_length;
    std::int64_t column = blend_columns<kTakesMaximum>(hn::ScalableTag<float>(), job, taps, 0, y);
    column = blend_columns<kTakesMaximum>(hn::CappedTag<float, 4>(), job, taps, column, y);
    if (column < job.row_length && job.initial == nullptr) {
      column =
          blend_columns<kTakesMaximum>(hn::CappedTag<float, 4>(), job, taps, job.row_length - 4, y);
    }
    blend_columns<kTakesMaximum>(hn::CappedTag<float, 1>(), job, taps, column, y);
  }
}

BlendFunction choose_vector_blend(bool takes_maximum) {
  return takes_maximum ? blend_vectors<true> : blend_vectors<false>;
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {
namespace {

HWY_EXPORT(choose_vector_blend);

template <typename T, bool kTakesMaximum>
void blend_elements(const BlendJob& job) {
  const auto* initial = static_cast<const T*>(job.initial);
  auto* y = static_cast<T*>(job.y);
  for (std::int64_t row = 0; row < job.rows; ++row) {
    const std::span taps(job.taps + row * job.taps_per_row, job.taps_per_row);
    for (std::int64_t column = 0; column < job.row_length; ++column) {
      const auto term = [&](const Tap& tap) {
        return static_cast<T>(tap.weight) *
               static_cast<const T*>(job.x)[tap.offset + column * job.step];
      };
      T result = kTakesMaximum && !taps.empty() ? term(taps.front()) : 0;
      if (initial != nullptr) result = initial[column];
      for (const Tap& tap : taps) {
        result = kTakesMaximum ? std::max(result, term(tap)) : result + term(tap);
      }
      *y++ = result;
    }
  }
}

}  // namespace

BlendFunction choose_blend(DType type, std::int64_t row_length, bool takes_maximum) {
  if (type == DType::Float64) {
    return takes_maximum ? blend_elements<double, true> : blend_elements<double, false>;
  }
  if (type != DType::Float32) fail(ErrorKind::Unsupported, "{} cannot be interpolated", type);
  if (row_length >= 4) return HWY_DYNAMIC_DISPATCH(choose_vector_blend)(takes_maximum);
  return takes_maximum ? blend_elements<float, true> : blend_elements<float, false>;
}

Kernel prepare_exact_widening(DType type, std::int64_t count, std::int64_t limit) {
  const auto run = [=](const Operands& operands) {
    const std::int64_t least = type == DType::Int64 ? -limit : 0;
    Pace pace;
    for (std::int64_t index = 0; index < count; ++index) {
      pace.add();
      const std::int64_t value = operands.input<std::int64_t>(0)[index];
      if (value < least || value > limit) {
        fail(ErrorKind::RunFailed, "an integer beyond {} cannot be weighed or added exactly",
             limit);
      }
      operands.output<double>(0)[index] = static_cast<double>(value);
    }
  };
  return {.name = "exact-widening", .run = run, .bytes = 16 * static_cast<double>(count)};
}

Blender::Blender(BlendFunction blend, std::int64_t row_length, std::int64_t step,
                 std::int64_t capacity)
    : blend_(blend),
      job_{nullptr, 0, 1, row_length, nullptr, nullptr, nullptr, step},
      next_(reinterpret_cast<Tap*>(thread_scratch(capacity * sizeof(Tap)))) {
  bounds_[0] = next_;
}

void Blender::write(const void* x, const void* initial, void* y) {
  job_ = {pending_.data(), 0, 1, job_.row_length, x, initial, y, job_.step};
  // An empty list leaves no way to choose, however many the lists before it would make.
  const std::span bounds(bounds_.data(), axes_ + 1);
  if (std::ranges::adjacent_find(bounds) == bounds.end()) combine(0, {0, 1});
  blend_(job_);
  next_ = bounds_[axes_ = kept_];
}

void Blender::note_list() {
  const std::span list(bounds_[axes_ - 1], bounds_[axes_]);
  const std::size_t start = note_starts_[note_count_];
  if (note_count_ + 1 == note_starts_.size() || start + list.size() > notes_.size()) return;
  std::ranges::copy(list, notes_.data() + start);
  note_starts_[++note_count_] = static_cast<std::uint16_t>(start + list.size());
}

bool Blender::try_recall_list(std::size_t number) {
  if (number >= note_count_) return false;
  for (std::size_t at = note_starts_[number]; at < note_starts_[number + 1]; ++at) {
    *next_++ = notes_[at];
  }
  end_axis();
  return true;
}

void Blender::merge_repeats() {
  Tap* const first = bounds_[axes_];
  Tap* end = first;
  for (const Tap tap : std::span(first, next_)) {
    Tap* same = std::find_if(end - std::min<std::ptrdiff_t>(end - first, 2), end,
                             [&](const Tap& other) { return other.offset == tap.offset; });
    if (same == end) *end++ = {tap.offset, 0};
    same->weight += tap.weight;
  }
  next_ = end;
}

void Blender::combine(std::size_t axis, Tap chosen) {
  for (const Tap& tap : std::span(bounds_[axis], bounds_[axis + 1])) {
    const Tap product{chosen.offset + tap.offset, chosen.weight * tap.weight};
    if (axis + 1 < axes_) {
      combine(axis + 1, product);
      continue;
    }
    if (job_.taps_per_row == std::ssize(pending_)) {
      check_interrupt();
      blend_(job_);
      job_.initial = job_.y;
      job_.taps_per_row = 0;
    }
    pending_[job_.taps_per_row++] = product;
  }
}

}  // namespace minirt::cpu
#endif
