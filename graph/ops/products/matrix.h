#pragma once

#include <string_view>

#include "graph/shape_context.h"

namespace minirt {

// MatMul with Gemm's alpha, transA and transB, and an optional MapProgram, "epilogue", whose first
// input is the product and whose others follow the two factors.
constexpr std::string_view kFusedMatMulOp = "minirt::MatMul";

/// The shape of NumPy's matmul.
Dims matmul_shape(const Dims& left, const Dims& right);

/// Sets the shape of a product, broadcast with its epilogue's inputs.
void set_fused_shape(ShapeContext& context, Dims shape, std::size_t first_extra);

}  // namespace minirt
