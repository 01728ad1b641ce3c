#include "graph/ops/classical/maps.h"

#include "graph/operator.h"

namespace minirt {
namespace {

void read_map_rule(ShapeContext& context) {
  const auto* keys = std::get_if<Tensor>(context.attributes().find("keys"));
  context.set_shape(0, {1, keys != nullptr ? Dim(keys->size()) : Dim::unknown()});
}

}  // namespace

void define_map_operator(OperatorTable& table) {
  table[std::string(kReadMapOp)] = {read_map_rule};
}

}  // namespace minirt
