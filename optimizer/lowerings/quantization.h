#pragma once

// What the lowerings and the rules for quantized operators share.

#include "optimizer/lowering.h"

namespace minirt {

/// The numbers (values - zero) * scale. Either parameter may be null.
struct Quantized {
  Value* values;
  Value* scale;
  Value* zero;
};

/// DynamicQuantizeLinear. Unlike in ONNX's function body, zeros get a scale of 1 and not of 0.
Quantized quantize_dynamically(Builder& builder, Value* x);

/// A parameter of one element as a scalar, and a vector with `trailing` more axes of length 1.
Value* aligned(Builder& builder, Value* parameter, std::size_t trailing);

/// The exact product of the centered factors, as int32 or float32. Their parameters may be given
/// for each row of `a`, and for each column of `b`.
Value* integer_matmul(Builder& builder, const Quantized& a, const Quantized& b, DType result);

/// The same for a convolution with the node's attributes.
Value* integer_conv(Builder& builder, const Node& node, const Quantized& x, const Quantized& w,
                    DType result);

bool is_integer_product(const Value* value);

/// What a matrix product is to be multiplied by, as float32.
Value* product_scale(Builder& builder, const Quantized& a, const Quantized& b);

/// Quantizes sums * factor, with the result's scale and zero point.
Value* requantize(Builder& builder, Value* sums, Value* factor, Value* scale, Value* zero);

}  // namespace minirt
