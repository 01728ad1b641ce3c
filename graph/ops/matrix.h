#pragma once

#include <string_view>
#include <vector>

#include "graph/shape_context.h"

namespace minirt {

// MatMul and Conv with an optional MapProgram, "epilogue", whose first input is the product and
// whose others follow the operator's own two or three. The first also has Gemm's alpha, transA and
// transB.
constexpr std::string_view kFusedMatMulOp = "minirt::MatMul";
constexpr std::string_view kFusedConvOp = "minirt::Conv";

// MatMul(Softmax(scale * MatMul(q, k) + mask), v), where the mask is optional. With
// "zero_masked_rows", the Softmax gives zeros where it would give NaN.
constexpr std::string_view kFusedAttentionOp = "minirt::Attention";

/// The shape of NumPy's matmul.
Dims matmul_shape(const Dims& left, const Dims& right);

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

/// The shape of a convolution's result, checked.
Dims conv_shape(const Attributes& attributes, const Dims& input, const Dims& filters);

}  // namespace minirt
