#pragma once

#include <vector>

#include "graph/shape_context.h"

namespace minirt {

/// How a convolution's or a pool's window slides along one spatial axis.
struct SlidingAxis {
  Dim output;
  std::int64_t kernel;
  std::int64_t stride;
  std::int64_t dilation;
  Dim pad_begin;
  Dim pad_end;
};

/// From the attributes strides, dilations, pads, auto_pad and ceil_mode, for an input that has a
/// batch axis and a channel axis before the spatial ones.
std::vector<SlidingAxis> sliding_window(const Attributes& attributes, const Dims& input,
                                        const Extents& kernel);

/// The same for a pool, whose window may reach beyond the padding.
std::vector<SlidingAxis> pool_window(const Attributes& attributes, const Dims& input);

/// An attribute of minirt's own for AveragePool: what lies beyond the padding counts as padding
/// too.
constexpr std::string_view kCountsOverhang = "count_include_overhang";

/// The shape of what a window makes of an input.
Dims window_shape(const Dim& batch, const Dim& channels, const std::vector<SlidingAxis>& window);

}  // namespace minirt
