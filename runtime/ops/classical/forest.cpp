#include "kernels/cpu/classical/forest.h"

#include "graph/ops/classical/forest.h"
#include "runtime/bind/binder.h"
#include "runtime/ops/table.h"

namespace minirt {
namespace {

void bind_forest(Binder& binder) {
  const Forest forest = forest_of(binder.node());
  const View x = binder.dense(binder.input(0));
  require(x.shape[1] >= forest.features, "its trees need {} features, but a row has {}",
          forest.features, x.shape[1]);
  const View scores = binder.allocate(binder.output_type(), binder.output_shape());
  binder.launch(cpu::prepare_forest(forest, x.shape[0], x.shape[1], x.dtype, scores.dtype), {x},
                {scores});
  binder.set_output(0, scores);
}

}  // namespace

void implement_forest_operators(ImplementationTable& table) {
  table[std::string(kForestOp)] = {bind_forest};
}

}  // namespace minirt
