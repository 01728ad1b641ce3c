#pragma once

// The variants of float32 convolution that are no matrix product of the driver's.

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "kernels/cpu/common/window.h"
#include "kernels/cpu/product/epilogue.h"
#include "kernels/cpu/product/gemm_tile.h"

namespace minirt::cpu {

/// The arrays of one call.
struct ConvArrays {
  const float* x;
  /// As pack_floats leaves them.
  const float* filters;
  /// Rows are pixels, and columns are channels. It includes the bias.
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

/// Nothing unless the problem is a dense 3 x 3 that gains from it.
std::optional<ConvVariant> winograd_conv(const ConvProblem& problem, const TileKernels& kernels);

}  // namespace minirt::cpu
