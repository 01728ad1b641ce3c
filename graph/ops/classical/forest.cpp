#include "graph/ops/classical/forest.h"
#include "graph/operator.h"

namespace minirt {
namespace {

void forest_rule(ShapeContext& context) {
  context.set_shape(0, {context.shape(0).front(), context.attributes().integer("n_targets")});
}

}  // namespace

void define_forest_operators(OperatorTable& table) {
  table[std::string(kForestOp)] = {forest_rule};
}

}  // namespace minirt
