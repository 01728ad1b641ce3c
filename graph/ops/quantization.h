#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "graph/operator.h"

namespace minirt {

// MatMul and Conv of x - zero and int16 weights, which are a minirt::Weights if they are constant.
// All are whole numbers from -255 to 255. They are
// summed exactly, and the result has the type "to": int32 or float32. The zero point is a scalar of
// x's type, and follows the operator's own inputs; the Conv has no bias. After it come the inputs
// of an epilogue as for kFusedMatMulOp, which may also end with a Cast to uint8 or int8.
constexpr std::string_view kIntegerMatMulOp = "minirt::IntegerMatMul";
constexpr std::string_view kIntegerConvOp = "minirt::IntegerConv";

/// The lowest and the highest value of an integer type of up to 16 bits.
std::pair<double, double> integer_range(DType dtype);

/// For QuantizeLinear and DequantizeLinear: the axis along which the scale varies, if it does.
std::optional<std::size_t> quantization_axis(const ShapeContext& context);

/// The arithmetic of QuantizeLinear or DequantizeLinear. Its inputs are the node's, with the scale
/// and the zero point as float32, and then `bounds`. A narrow float is left as float32.
struct QuantizationProgram {
  MapProgram program;
  std::vector<Tensor> bounds;
};
QuantizationProgram quantization_program(const ShapeContext& context, DType result);

}  // namespace minirt
