#include "graph/ops/classical/support_vectors.h"

#include "graph/operator.h"

namespace minirt {
namespace {

void squared_distances_rule(ShapeContext& context) {
  require(is_floating(context.dtype(0)) && context.dtype(1) == context.dtype(0),
          "its inputs must be floats of one type");
  require(context.rank(0) == 2 && context.rank(1) == 2, "its inputs must be matrices");
  const Dims& rows = context.shape(0);
  const Dims& columns = context.shape(1);
  require(may_equal(rows[1], columns[0]), "a row has {} features, but must have {}", rows[1].text(),
          columns[0].text());
  context.set_shape(0, {rows[0], columns[1]});
}

void duels_rule(ShapeContext& context) {
  context.set_dtype(0, DType::Int64);
  const Dims& parts = context.shape(0);
  context.set_shape(0, {parts[0]});
  context.set_shape(1, {parts[0], context.has_input(2) ? parts[1] : context.shape(1)[0]});
}

}  // namespace

void define_support_vector_operators(OperatorTable& table) {
  table[std::string(kSquaredDistancesOp)] = {squared_distances_rule};
  table[std::string(kDuelsOp)] = {duels_rule};
}

}  // namespace minirt
