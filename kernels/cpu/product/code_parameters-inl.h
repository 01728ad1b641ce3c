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
  constexpr std::int64_t kAhead = 4096;
  HWY_UNROLL(40)
  for (std::int64_t line = 0; line < kBytes; line += 64) {
    __builtin_prefetch(weights + kAhead + line);
  }
}

/// Writes the first columns of a panel's totals.
template <int kRows>
HWY_INLINE void finish_panel(Sums<kRows, kPanelVectors>& totals, std::int64_t columns,
                             const TileOutput& output, std::int64_t row, std::int64_t column) {
  if (columns >= kPanelWidth) return totals.finish(output, row, column);
  HWY_ALIGN float spilled[kRows * kPanelWidth];
  totals.store(spilled, kPanelWidth);
  for (int index = 0; index < kRows; ++index) {
    finish_row(spilled + index * kPanelWidth, columns, output, row + index, column);
  }
}

}  // namespace minirt::cpu::HWY_NAMESPACE::tile
HWY_AFTER_NAMESPACE();

#endif
