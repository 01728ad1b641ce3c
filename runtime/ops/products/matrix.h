#pragma once

#include <any>
#include <memory>
#include <vector>

#include "runtime/bind/binder.h"

namespace minirt {

class NodeSetup;

/// What a matrix product or a convolution may have besides its two factors.
struct ProductOptions {
  /// Stands for the second factor, of which only the shape is then used.
  std::shared_ptr<const PackedWeights> packed = {};
  /// Its first input is the product. It runs on its own if the kernel cannot take it along.
  const MapProgram* epilogue = nullptr;
  std::vector<View> epilogue_inputs = {};
  float alpha = 1;
  bool may_use_winograd = false;
};

/// The epilogue as the kernel takes it, which adds its inputs to `operands`. `order` lays the
/// result's axes out as rows and then columns.
std::optional<Epilogue> fit_epilogue(Operations& operations, const ProductOptions& options,
                                     const View& result, const Extents& order, std::int64_t columns,
                                     std::vector<View>& operands);

/// Runs the epilogue, if there is one, as a step of its own.
View run_epilogue(Operations& operations, const ProductOptions& options, const View& product);

/// The constant matrix that a MatMul multiplies by, packed once for all who ask.
std::shared_ptr<const PackedWeights> packed_weights(NodeSetup& setup, const Node& product);

/// For a Gather whose table is also a MatMul's weights: those, packed. Otherwise nothing.
std::any pack_tied_table(NodeSetup& setup);

/// NumPy's matmul. The result has the type that `a` is computed in.
View matmul(Operations& operations, View a, View b, const ProductOptions& options = {});

View swap_last_axes(const View& view);

ProductOptions product_options(const Binder& binder, std::size_t first_epilogue_input);

/// The second input, if it is a constant that the float32 kernels could have packed.
const Tensor* packable_weights(const Node& node);

}  // namespace minirt
