#include <algorithm>

#include "graph/ops/quantization.h"
#include "runtime/bind/binder.h"
#include "runtime/ops/table.h"

namespace minirt {
namespace {

/// The shape with an axis of `length` after `axis`.
Extents with_block_axis(Extents shape, std::size_t axis, std::int64_t length) {
  shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, length);
  return shape;
}

/// Shapes x, the scale and the zero point so that they broadcast.
void align_blocks(Operations& operations, std::vector<View>& inputs, std::size_t axis,
                  std::int64_t block) {
  const Extents shape = inputs[0].shape;
  const Extents blocks = inputs[1].shape;
  const Extents blocked = with_block_axis(blocks, axis, block);
  const bool is_even = shape[axis] % block == 0;
  if (is_even) inputs[0] = operations.reshape(inputs[0], blocked);
  for (View& parameter : std::span(inputs).subspan(1)) {
    parameter = operations.reshape(parameter, with_block_axis(blocks, axis, 1));
    if (is_even) continue;
    Extents padded = blocks;
    padded[axis] *= block;
    parameter =
        operations.reshape(parameter.broadcast_to(blocked), padded).sliced(axis, 0, shape[axis]);
  }
}

void bind_quantization(Binder& binder) {
  std::vector<View> inputs = binder.inputs();
  const std::span parameters = std::span(inputs).subspan(1);
  for (View& parameter : parameters) parameter = binder.converted(parameter, DType::Float32);
  const std::optional<std::size_t> axis = quantization_axis(binder.shapes());
  const std::int64_t block = binder.attributes().integer("block_size");
  if (axis && block > 0) {
    align_blocks(binder, inputs, *axis, std::min(block, inputs[0].shape[*axis]));
  } else {
    Extents shape(inputs[0].rank(), 1);
    if (axis) shape[*axis] = inputs[0].shape[*axis];
    for (View& parameter : parameters) parameter = binder.reshape(parameter, shape);
  }
  const auto [program, bounds] = quantization_program(binder.shapes(), binder.output_type());
  for (const Tensor& bound : bounds) inputs.push_back(binder.constant(bound));
  const View y = binder.map(program, std::move(inputs));
  if (y.dtype == binder.output_type()) return binder.set_output(0, y);
  const View narrow = binder.allocate(binder.output_type(), y.shape, y.memory_order());
  binder.copy(y, narrow, {.saturate = binder.attributes().flag("saturate")});
  binder.set_output(0, narrow);
}

}  // namespace

void implement_quantization_operators(ImplementationTable& table) {
  table["QuantizeLinear"] = table["DequantizeLinear"] = {bind_quantization};
}

}  // namespace minirt
