#include "graph/ops/classical/support_vectors.h"

#include "core/dtype.h"
#include "kernels/cpu/classical/distances.h"
#include "kernels/cpu/classical/duels.h"
#include "runtime/bind/binder.h"
#include "runtime/ops/table.h"

namespace minirt {
namespace {

void bind_squared_distances(Binder& binder) {
  if (binder.input(0).size() == 0) {
    return binder.set_output(
        0, binder.scalar(0, binder.output_type()).broadcast_to(binder.output_shape()));
  }
  const DType dtype = compute_type(binder.output_type());
  const View x = binder.dense(binder.input(0), dtype);
  const View y = binder.dense(binder.input(1), dtype);
  const View result = binder.allocate(dtype, binder.output_shape());
  binder.launch(cpu::prepare_squared_distances(dtype, x.shape[0], x.shape[1], y.shape[1]), {x, y},
                {result});
  binder.set_output(0, result);
}

void bind_duels(Binder& binder) {
  std::vector<View> inputs = binder.inputs();
  for (View& input : inputs) input = binder.dense(input);
  const View winners = binder.allocate(DType::Int64, binder.output_shape(0));
  const View scores = binder.allocate(DType::Float32, binder.output_shape(1));
  binder.launch(cpu::prepare_duels(inputs[0].shape[0], inputs[0].shape[1], binder.has_input(2)),
                inputs, {winners, scores});
  binder.set_output(0, winners);
  binder.set_output(1, scores);
}

}  // namespace

void implement_support_vector_operators(ImplementationTable& table) {
  table[std::string(kSquaredDistancesOp)] = {bind_squared_distances};
  table[std::string(kDuelsOp)] = {bind_duels};
}

}  // namespace minirt
