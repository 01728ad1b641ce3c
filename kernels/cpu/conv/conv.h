#pragma once

// The variants of convolution that are no matrix product of the driver's.

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "kernels/cpu/common/window.h"
#include "kernels/cpu/product/driver.h"
#include "kernels/cpu/product/epilogue.h"
#include "kernels/cpu/product/gemm_tile.h"
#include "kernels/cpu/product/panels.h"

namespace minirt::cpu {

/// Has the problem read or write planes where that is faster, given whether x lies in planes, and
/// whether y will have to.
void choose_layouts(ConvProblem& problem, bool has_planes, bool wants_planes);

inline FilterShape filter_shape(const ConvProblem& problem, const Window& window) {
  return {problem.groups, problem.output_channels / problem.groups,
          problem.input_channels / problem.groups, window.taps()};
}

/// The arrays of one call.
struct ConvArrays {
  const float* x;
  /// As pack_floats leaves them.
  const float* filters;
  /// As the epilogue sees it. Its first addend is the bias.
  TileOutput y;
  const SplitEpilogue* epilogue;
  const void* const* epilogue_operands;

  /// To be called once for each block of y, when it has been written.
  void finish(const Block& block) const { epilogue->finish(epilogue_operands, y, block); }
};

struct ConvVariant {
  std::string_view name;
  std::function<void(const ConvArrays&)> run;
  std::int64_t tasks;
};

/// For narrow groups: they have as many outputs as inputs, and whole ones fill a vector.
ConvVariant depthwise_conv(const ConvProblem& problem, const TileKernels& kernels);

/// The same for bytes. The filters are whole numbers.
struct ByteConvArrays {
  const std::uint8_t* x;
  std::uint8_t zero;
  const float* filters;
  ProductResult result;
};

struct ByteConvVariant {
  std::function<void(const ByteConvArrays&)> run;
  std::int64_t tasks;
};

/// Whether a ConvProblem of bytes, with one input and one output in each of several groups, may
/// have filters that were packed for floats.
bool can_convolve_depthwise_bytes(const std::vector<WindowAxis>& window);
ByteConvVariant depthwise_conv_of_bytes(const ConvProblem& problem, const TileKernels& kernels);

/// For an input in planes.
ConvVariant planar_conv(const ConvProblem& problem, const FilterShape& shape,
                        const TileKernels& kernels);

/// Nothing unless the problem is a dense 3 x 3 that gains from it.
std::optional<ConvVariant> winograd_conv(const ConvProblem& problem, const TileKernels& kernels);

}  // namespace minirt::cpu
