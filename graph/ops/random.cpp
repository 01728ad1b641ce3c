#include "graph/ops/classical/lookup.h"

namespace minirt {
namespace {

void random_rule(ShapeContext& context) {
  const Attributes& attributes = context.attributes();
  context.set_dtype(0, attributes.has("dtype") ? attributes.dtype("dtype") : context.dtype(0));
  context.set_shape(
      0, context.has_input(0) ? context.shape(0) : to_dims(attributes.integers("shape")));
}

void multinomial_rule(ShapeContext& context) {
  context.set_dtype(0, context.attributes().dtype("dtype"));
  require(context.rank(0) == 2, "the input must have 2 axes, not {}", context.rank(0));
  context.set_shape(0, {context.shape(0)[0], context.attributes().integer("sample_size")});
}

}  // namespace

void define_random_operators(OperatorTable& table) {
  table["RandomNormal"] = table["RandomNormalLike"] = {random_rule};
  table["RandomUniform"] = table["RandomUniformLike"] = table["Bernoulli"] = {random_rule};
  table["Multinomial"] = {multinomial_rule};
}

}  // namespace minirt
