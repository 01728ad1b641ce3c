// Operators that keep as many elements as their data decides.

#include "graph/operator.h"

namespace minirt {
namespace {

/// Keeps some of the slices along an axis, or else some of the elements.
void selection_rule(ShapeContext& context) {
  for (const std::size_t output : {1, 2, 3}) context.set_shape(output, unknown_dims(1));
  if (!context.attributes().has("axis")) return context.set_shape(0, unknown_dims(1));
  Dims shape = context.shape(0);
  shape[context.axis()] = Dim::unknown();
  context.set_shape(0, std::move(shape));
}

void non_zero_rule(ShapeContext& context) {
  context.set_shape(0, {context.input(0).shape ? context.rank(0) : Dim::unknown(), Dim::unknown()});
}

void suppression_rule(ShapeContext& context) {
  context.set_shape(0, {Dim::unknown(), 3});
}

}  // namespace

void define_selection_operators(OperatorTable& table) {
  table["Compress"] = table["Unique"] = {selection_rule};
  table["NonZero"] = {non_zero_rule};
  table["NonMaxSuppression"] = {suppression_rule};
}

}  // namespace minirt
