#include "graph/ops/classical/forest.h"

#include "graph/operator.h"

namespace minirt {
namespace {

void forest_rule(ShapeContext& context) {
  const Attributes& attributes = context.attributes();
  context.set_dtype(0, attributes.dtype("to"));
  context.set_shape(0, {context.shape(0).front(), attributes.integer("targets")});
}

}  // namespace

Value* add_forest(Builder& builder, Value* rows, const Forest& forest, DType scores) {
  return builder.add(std::string(kForestOp), {rows},
                     {{"nodes", forest.nodes},
                      {"trees", forest.trees},
                      {"columns", forest.columns},
                      {"votes", forest.votes},
                      {"base", forest.base},
                      {"features", forest.features},
                      {"targets", forest.targets},
                      {"aggregate", static_cast<std::int64_t>(forest.aggregate)},
                      {"to", static_cast<std::int64_t>(scores)}});
}

Forest forest_of(const Node& node) {
  const Attributes& attributes = node.attributes;
  return {.nodes = attributes.get<Tensor>("nodes"),
          .trees = attributes.get<Tensor>("trees"),
          .columns = attributes.get<Tensor>("columns"),
          .votes = attributes.get<Tensor>("votes"),
          .base = attributes.get<Tensor>("base"),
          .features = attributes.integer("features"),
          .targets = attributes.integer("targets"),
          .aggregate = static_cast<Forest::Aggregate>(attributes.integer("aggregate"))};
}

void define_forest_operators(OperatorTable& table) {
  table[std::string(kForestOp)] = {forest_rule};
}

}  // namespace minirt
