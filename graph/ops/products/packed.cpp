// Weights that come as the bytes of a block format.

#include <algorithm>

#include "core/dtype.h"
#include "graph/operator.h"

namespace minirt {
namespace {

void dequantize_packed_rule(ShapeContext& context) {
  const DType dtype = context.attributes().dtype("output_dtype");
  require(is_floating(dtype) && dtype_bits(dtype) >= 16, "nothing can be dequantized to {}", dtype);
  context.set_dtype(0, dtype);
  const Extents& shape = context.attributes().integers("shape");
  require(!shape.empty() && std::ranges::min(shape) >= 0, "the shape cannot be {}",
          shape_text(shape));
  context.set_shape(0, to_dims(shape));
  require(context.rank(0) == 1, "the packed bytes must be a vector");
  require(element_count(shape) > 0 || may_equal(context.shape(0)[0], 0),
          "an empty result cannot come from any bytes");
}

}  // namespace

void define_packed_operators(OperatorTable& table) {
  table["DequantizePacked"] = {dequantize_packed_rule};
}

}  // namespace minirt
