// Pools, over a window or over a whole image.

#include "core/dtype.h"
#include "runtime/ops/reduction.h"
#include "runtime/ops/table.h"
#include "runtime/ops/window.h"

namespace minirt {
namespace {

template <PoolOp op>
void bind_pool(Binder& binder) {
  const Attributes& attributes = binder.attributes();
  const Extents order = channels_last(binder.input(0).rank());
  // A maximum of bytes is exact in float32 too.
  const DType dtype = binder.output_type() == DType::Float64 ? DType::Float64 : DType::Float32;
  const View x = binder.arranged(binder.input(0), order, dtype);
  const PoolProblem problem{attributes.flag("count_include_pad") ? PoolOp::AverageWithPadding : op,
                            dtype,
                            x.shape[0],
                            x.shape[1],
                            window_over(x, attributes.integers("kernel_shape"), attributes),
                            attributes.get_or<std::int64_t>("p", 2),
                            binder.needs_output(1),
                            attributes.flag("storage_order")};
  std::vector<View> outputs = {binder.allocate(dtype, binder.output_shape(), order)};
  if (problem.with_indices)
    outputs.push_back(binder.allocate(DType::Int64, binder.output_shape(), order));
  binder.launch(problem, {x}, outputs);
  for (std::size_t index = 0; index < outputs.size(); ++index)
    binder.set_output(index, outputs[index]);
}

std::vector<bool> spatial_axes(std::size_t rank) {
  std::vector<bool> mask(rank, true);
  mask[0] = mask[1] = false;
  return mask;
}

template <ReduceOp op>
void bind_global_pool(Binder& binder) {
  const View& x = binder.input(0);
  binder.set_output(0, binder.reduce(op, x, spatial_axes(x.rank())));
}

void bind_global_lp_pool(Binder& binder) {
  const View& x = binder.input(0);
  binder.set_output(0,
                    lp_norm(binder, x, binder.attributes().integer("p"), spatial_axes(x.rank())));
}

}  // namespace

void implement_pooling_operators(ImplementationTable& table) {
  table["MaxPool"] = {bind_pool<PoolOp::Max>};
  table["AveragePool"] = {bind_pool<PoolOp::Average>};
  table["LpPool"] = {bind_pool<PoolOp::Lp>};
  table["GlobalAveragePool"] = {bind_global_pool<ReduceOp::Mean>};
  table["GlobalMaxPool"] = {bind_global_pool<ReduceOp::Max>};
  table["GlobalLpPool"] = {bind_global_lp_pool};
}

}  // namespace minirt
