// Pools, over a window or over a whole image.

#include <algorithm>

#include "graph/operator.h"
#include "graph/ops/window.h"

namespace minirt {
namespace {

void pool_rule(ShapeContext& context) {
  const Extents& kernel = context.attributes().integers("kernel_shape");
  const Dims input = context.input(0).shape ? context.shape(0) : unknown_dims(kernel.size() + 2);
  const std::vector<SlidingAxis> window = pool_window(context.attributes(), input);
  require(context.attributes().get_or<std::int64_t>("p", 1) > 0, "p must be positive");
  context.set_shape(0, window_shape(input[0], input[1], window));
  context.set_shape(1, window_shape(input[0], input[1], window));
}

void global_pool_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  require(shape.size() >= 2, "the input has no channel axis");
  require(context.attributes().get_or<std::int64_t>("p", 1) > 0, "p must be positive");
  std::fill(shape.begin() + 2, shape.end(), 1);
  context.set_shape(0, std::move(shape));
}

}  // namespace

void define_pooling_operators(OperatorTable& table) {
  table["MaxPool"] = table["AveragePool"] = table["LpPool"] = {pool_rule};
  table["GlobalMaxPool"] = table["GlobalAveragePool"] = table["GlobalLpPool"] = {global_pool_rule};
}

}  // namespace minirt
