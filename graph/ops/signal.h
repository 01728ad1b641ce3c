#pragma once

#include "graph/operator.h"

namespace minirt {

/// Along which axis a DFT runs, and over how many points.
std::size_t dft_axis(const ShapeContext& context);
Dim dft_length(const ShapeContext& context);

/// The length of an STFT's frames.
Dim frame_length(const ShapeContext& context);

}  // namespace minirt
