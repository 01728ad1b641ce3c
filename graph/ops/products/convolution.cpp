#include "graph/ops/products/convolution.h"
#include "graph/operator.h"
#include "graph/ops/products/matrix.h"
#include "graph/ops/window.h"

namespace minirt {
namespace {

void conv_rule(ShapeContext& context) {
  const Dims& filters = context.shape(1);
  const Dims input = context.input(0).shape ? context.shape(0) : unknown_dims(filters.size());
  set_fused_shape(context, conv_shape(context.attributes(), input, filters), 3);
  require(!context.has_input(2) || may_equal(context.shape(2), Dims{filters[0]}),
          "the bias must have one value per output channel");
}

}  // namespace

Dims conv_shape(const Attributes& attributes, const Dims& input, const Dims& filters) {
  require(filters.size() >= 3, "the filters must have at least 3 axes, not {}", filters.size());
  const std::optional<Extents> kernel = to_extents({filters.begin() + 2, filters.end()});
  if (!kernel) throw NotKnown{};
  require(attributes.get_or("kernel_shape", *kernel) == *kernel,
          "kernel_shape is not the filters' own");
  const std::vector<SlidingAxis> window = sliding_window(attributes, input, *kernel);
  const std::int64_t groups = attributes.integer("group");
  const bool fits = groups > 0 && may_equal(input[1], filters[1] * groups) &&
                    (!filters[0].is_constant() || filters[0].value() % groups == 0);
  if (!fits) {
    fail(ErrorKind::InvalidModel, "filters of shape {} in {} groups do not fit an input of {}",
         dims_text(filters), groups, dims_text(input));
  }
  return window_shape(input[0], filters[0], window);
}

void define_convolution_operators(OperatorTable& table) {
  table["Conv"] = table[std::string(kFusedConvOp)] = {conv_rule};
}

}  // namespace minirt
