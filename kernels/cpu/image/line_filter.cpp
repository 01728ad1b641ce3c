#include "kernels/cpu/image/line_filter.h"

#include <algorithm>
#include <memory>

#include "core/limits.h"
#include "core/memory.h"
#include "kernels/cpu/common/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/image/line_filter.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<std::int32_t> kIndices;
constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(kFloats));
using Vector = hn::Vec<hn::ScalableTag<float>>;

/// The lines that share one reading of the table.
constexpr int kLines = 4;

/// One tap of a vector of outputs.
struct VectorTap {
  /// The indices count from here.
  std::int32_t start;
  std::int32_t indices[kLanes];
  float weights[kLanes];
};

class LineResampler {
 public:
  LineResampler(const LineFilter& filter, std::span<const Tap> taps)
      : filter_(filter),
        input_(filter.along.input * filter.inner),
        output_(filter.along.output * filter.inner),
        table_(std::make_shared<ChargedArray<VectorTap>>(divide_up(output_, kLanes) *
                                                         filter.along.taps)),
        blend_(choose_blend(DType::Float32, input_)),
        lines_(filter.outer * filter.across.output) {
    Pace pace;
    VectorTap* entry = table_->data();
    for (std::int64_t first = 0; first < output_; first += kLanes) {
      for (std::int64_t tap = 0; tap < filter.along.taps; ++tap, ++entry) {
        pace.add(kLanes);
        for (std::int64_t lane = 0; lane < kLanes; ++lane) {
          const std::int64_t element = std::min(first + lane, output_ - 1);
          const auto& [offset, weight] = taps[element / filter.inner * filter.along.taps + tap];
          entry->indices[lane] = static_cast<std::int32_t>(offset + element % filter.inner);
          entry->weights[lane] = static_cast<float>(weight);
        }
        const auto [least, most] = std::ranges::minmax(entry->indices);
        entry->start = static_cast<std::int32_t>(
            std::min<std::int64_t>(least, std::max<std::int64_t>(input_ - kLanes, 0)));
        for (std::int32_t& index : entry->indices) index -= entry->start;
        gathers_ |= most - entry->start >= kLanes;
      }
    }
    const std::int64_t work = output_ * filter.along.taps + input_ * filter.across.taps + 32;
    lines_per_task_ = round_up(divide_up(1 << 16, work), kLines);
  }

  std::int64_t tasks() const { return divide_up(lines_, lines_per_task_); }

  void operator()(const Operands& operands) const {
    parallel_for(tasks(), [&](std::int64_t task) {
      const bool copies = (filter_.across.taps > 0 && !filter_.is_nearest) || input_ < kLanes;
      auto* room = reinterpret_cast<float*>(
          copies ? thread_scratch((kLines * input_ + kLanes) * sizeof(float)) : nullptr);
      const std::int64_t end = std::min(lines_, (task + 1) * lines_per_task_);
      for (std::int64_t line = task * lines_per_task_; line < end; line += kLines) {
        const std::int64_t count = std::min<std::int64_t>(kLines, end - line);
        const float* sources[kLines] = {};
        find_sources(operands, line, count, room, sources);
        float* y = operands.output<float>(0) + line * output_;
        if (count == kLines) resample<kLines>(sources, y);
        for (std::int64_t index = 0; count < kLines && index < count; ++index) {
          resample<1>(sources + index, y + index * output_);
        }
      }
    });
  }

 private:
  /// Lines are blended into `room`, or copied there if they are shorter than a vector.
  void find_sources(const Operands& operands, std::int64_t line, std::int64_t count, float* room,
                    const float** sources) const {
    const auto [lines, outputs, taps] = filter_.across;
    const float* image = operands.input<float>(0) + line / outputs * lines * input_;
    std::int64_t position = line % outputs;
    for (std::int64_t index = 0; index < count; ++index) {
      const Tap* own = taps > 0 ? operands.input<Tap>(1) + position * taps : nullptr;
      sources[index] = image + (own != nullptr ? own->offset : 0);
      if (room != nullptr) {
        float* target = room + index * input_;
        if (own != nullptr && !filter_.is_nearest) {
          blend_({own, taps, 1, input_, image, nullptr, target});
        } else {
          std::copy_n(sources[index], input_, target);
        }
        sources[index] = target;
      }
      if (++position < outputs) continue;
      position = 0;
      image += lines * input_;
    }
  }

  template <int kCount>
  void resample(const float* const* sources, float* y) const {
    if (gathers_) {
      filter_.is_nearest ? resample<kCount, true, true>(sources, y)
                         : resample<kCount, true, false>(sources, y);
    } else {
      filter_.is_nearest ? resample<kCount, false, true>(sources, y)
                         : resample<kCount, false, false>(sources, y);
    }
  }

  template <int kCount, bool kGathers, bool kIsNearest>
  HWY_NOINLINE void resample(const float* const* sources, float* y) const {
    const std::int64_t length = output_;
    const std::int64_t taps = kIsNearest ? 1 : filter_.along.taps;
    const VectorTap* entry = table_->data();
    const float* lines[kCount];
    std::copy_n(sources, kCount, lines);
    for (std::int64_t first = 0; first < length; first += kLanes) {
      Vector sums[kCount];
      HWY_UNROLL(4)
      for (Vector& sum : sums) sum = hn::Zero(kFloats);
      for (std::int64_t tap = 0; tap < taps; ++tap, ++entry) {
        const auto indices = hn::LoadU(kIndices, entry->indices);
        HWY_UNROLL(4)
        for (int line = 0; line < kCount; ++line) {
          const float* near = lines[line] + entry->start;
          const Vector values = kGathers
                                    ? hn::GatherIndex(kFloats, near, indices)
                                    : hn::TableLookupLanes(hn::LoadU(kFloats, near),
                                                           hn::IndicesFromVec(kFloats, indices));
          sums[line] = kIsNearest
                           ? values
                           : hn::MulAdd(values, hn::LoadU(kFloats, entry->weights), sums[line]);
        }
      }
      HWY_UNROLL(4)
      for (int line = 0; line < kCount; ++line) {
        if (HWY_LIKELY(first + kLanes <= length)) {
          hn::StoreU(sums[line], kFloats, y + line * length + first);
        } else {
          hn::StoreN(sums[line], kFloats, y + line * length + first, length - first);
        }
      }
    }
  }

  LineFilter filter_;
  /// The elements of a line.
  std::int64_t input_;
  std::int64_t output_;
  std::shared_ptr<ChargedArray<VectorTap>> table_;
  /// Otherwise the inputs of each VectorTap lie within one vector, as they do in enlarging.
  bool gathers_ = false;
  BlendFunction blend_;
  std::int64_t lines_;
  std::int64_t lines_per_task_;
};

Kernel line_filter_kernel(const LineFilter& filter, std::span<const Tap> taps) {
  const LineResampler resampler(filter, taps);
  const std::int64_t elements =
      filter.across.input * filter.along.input + filter.across.output * filter.along.output;
  return {
      .name = "line-filter",
      .run = resampler,
      .bytes = 4 * static_cast<double>(filter.outer * filter.inner) * static_cast<double>(elements),
      .tasks = resampler.tasks()};
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(line_filter_kernel);

Kernel prepare_line_filter(const LineFilter& filter, std::span<const Tap> taps) {
  return HWY_DYNAMIC_DISPATCH(line_filter_kernel)(filter, taps);
}

}  // namespace minirt::cpu
#endif
