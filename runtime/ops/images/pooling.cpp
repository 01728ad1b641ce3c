// Pools, over a window or over a whole image.

#include <algorithm>

#include "core/dtype.h"
#include "runtime/ops/reduction.h"
#include "runtime/ops/table.h"
#include "runtime/ops/window.h"

namespace minirt {
namespace {

std::vector<WindowAxis> window_of_pool(const Node& node, const View& x) {
  std::vector<WindowAxis> window = window_over(x, pool_window(node.attributes, to_dims(x.shape)));
  // Before opset 19, ONNX Runtime divides by the whole of a window that is larger than its input.
  const bool is_old = node.opset != 0 && node.opset < 19 && !node.attributes.flag("ceil_mode");
  if (!is_old && !node.attributes.flag(kCountsOverhang)) return window;
  for (WindowAxis& axis : window) {
    const std::int64_t end =
        (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
    axis.pad_end = std::max(axis.pad_end, end - axis.pad_begin - axis.input);
  }
  return window;
}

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
                            window_of_pool(binder.node(), x),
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
