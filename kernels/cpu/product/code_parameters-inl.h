// What the kernels that read a CodeLayout share.

#if defined(MINIRT_CODE_PARAMETERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MINIRT_CODE_PARAMETERS_INL_H
#undef MINIRT_CODE_PARAMETERS_INL_H
#else
#define MINIRT_CODE_PARAMETERS_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>

#include "core/extents.h"
#include "kernels/cpu/product/codecs.h"
#include "kernels/cpu/product/gemm_store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE::tile {

/// A number for each column of a panel.
using PanelRow = Sums<1, kPanelVectors>;

template <typename T>
HWY_INLINE auto load_lanes(const std::byte* row, int vector) {
  return hn::LoadU(hn::Rebind<T, Floats>(), reinterpret_cast<const T*>(row) + vector * kLanes);
}

template <typename T>
HWY_INLINE Vector load_as_floats(const std::byte* row, int vector) {
  const auto lanes = load_lanes<T>(row, vector);
  if constexpr (sizeof(T) == 1) {
    return hn::ConvertTo(kFloats, hn::PromoteTo(hn::RebindToSigned<Floats>(), lanes));
  } else if constexpr (sizeof(T) == 2) {
    return hn::PromoteTo(kFloats, lanes);
  } else {
    return lanes;
  }
}

template <typename T>
HWY_INLINE PanelRow load_panel_row(const std::byte* row) {
  PanelRow numbers;
  HWY_UNROLL(4)
  for (int vector = 0; vector < kPanelVectors; ++vector) {
    numbers[vector] = load_as_floats<T>(row, vector);
  }
  return numbers;
}

HWY_INLINE PanelRow load_parameters(DType type, const std::byte* row, float otherwise) {
  if (type == DType::Undefined) {
    PanelRow numbers;
    HWY_UNROLL(4)
    for (int vector = 0; vector < kPanelVectors; ++vector) {
      numbers[vector] = hn::Set(kFloats, otherwise);
    }
    return numbers;
  }
  if (type == DType::Float32) return load_panel_row<float>(row);
  if (type == DType::BFloat16) return load_panel_row<hwy::bfloat16_t>(row);
  if (type == DType::Float16) return load_panel_row<hwy::float16_t>(row);
  return load_panel_row<std::uint8_t>(row);
}

HWY_INLINE PanelRow load_scales(const CodeLayout& layout, const std::byte* block) {
  return load_parameters(layout.scale_type, block, 1);
}

HWY_INLINE PanelRow load_zeros(const CodeLayout& layout, const std::byte* block) {
  return load_parameters(layout.zero_type, block + layout.zeros_offset, layout.zero);
}

/// Asks for a stretch of the weights that lie far enough ahead to arrive in time.
template <std::int64_t kBytes>
HWY_INLINE void prefetch_ahead_of(const std::byte* weights) {
  constexpr std::int64_t kAhead = 96 * kPanelWidth;
  HWY_UNROLL(40)
  for (std::int64_t line = 0; line < kBytes; line += 64) {
    __builtin_prefetch(weights + kAhead + line);
  }
}

/// Some panels that are read side by side, a few steps of each in turn. A core gets up to a third
/// more from memory in several long streams than in one, so they lie far apart.
struct Streams {
  static constexpr std::int64_t kMost = 4;

  const std::byte* first;
  std::int64_t count;
  /// From one panel to the next.
  std::int64_t bytes_apart;
  std::int64_t columns_apart;
  /// The first one's, and the end of the product's.
  std::int64_t column;
  std::int64_t end_column;

  /// Writes each one's totals.
  template <int kRows>
  HWY_NOINLINE void finish(const Sums<kRows, kPanelVectors>* totals, const TileOutput& output,
                           std::int64_t top) const {
    for (std::int64_t stream = 0; stream < count; ++stream) {
      const std::int64_t left = column + stream * columns_apart;
      Sums<kRows, kPanelVectors> sums = totals[stream];
      if (left + kPanelWidth <= end_column) {
        sums.finish(output, top, left);
        continue;
      }
      HWY_ALIGN float spilled[kRows * kPanelWidth];
      sums.store(spilled, kPanelWidth);
      for (int row = 0; row < kRows; ++row) {
        finish_row(spilled + row * kPanelWidth, end_column - left, output, top + row, left);
      }
    }
  }
};

/// Calls `body(streams)` until it has had all panels of those columns. Many rows take one panel at
/// a time, which then stays in the cache.
template <typename Body>
HWY_INLINE void for_each_panel(const CodeLayout& layout, const std::byte* panels, std::int64_t rows,
                               std::int64_t columns, const Body& body) {
  const std::int64_t count = divide_up(columns, kPanelWidth);
  const std::int64_t run = rows <= kFewRows ? divide_up(count, Streams::kMost) : count;
  for (std::int64_t panel = 0; panel < run; ++panel) {
    body(Streams{panels + panel * layout.panel_bytes, divide_up(count - panel, run),
                 run * layout.panel_bytes, run * kPanelWidth, panel * kPanelWidth, columns});
  }
}

}  // namespace minirt::cpu::HWY_NAMESPACE::tile
HWY_AFTER_NAMESPACE();

#endif
