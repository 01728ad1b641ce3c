#include "graph/ops/layout.h"

#include "runtime/bind/binder.h"
#include "runtime/ops/table.h"

namespace minirt {
namespace {

void bind_reshape(Binder& binder) {
  binder.set_output(0, binder.input(0));
}

void pass_on(EagerCall& call) {
  call.outputs[0] = *call.inputs[0];
}

bool reads_container(const Node& node) {
  return !node.input(0)->type.is_tensor();
}

void bind_transpose(Binder& binder) {
  const View& x = binder.input(0);
  binder.set_output(0, x.transposed(transpose_permutation(binder.node(), x.rank())));
}

void bind_expand(Binder& binder) {
  binder.set_output(0, binder.input(0).broadcast_to(binder.output_shape()));
}

void bind_tile(Binder& binder) {
  const View& x = binder.input(0);
  View repeated{x.buffer, x.dtype, x.offset, {}, {}};
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    repeated.shape.insert(repeated.shape.end(),
                          {binder.output_shape()[axis] / x.shape[axis], x.shape[axis]});
    repeated.strides.insert(repeated.strides.end(), {0, x.strides[axis]});
  }
  binder.set_output(0, repeated);
}

void bind_depth_to_space(Binder& binder) {
  const View& x = binder.input(0);
  const std::int64_t block = binder.attributes().integer("blocksize");
  const std::int64_t channels = binder.output_shape()[1];
  if (binder.attributes().choice("mode", {"DCR", "CRD"}) == 0) {
    const View blocks =
        binder.reshape(x, {x.shape[0], block, block, channels, x.shape[2], x.shape[3]});
    binder.set_output(0, blocks.transposed({0, 3, 4, 1, 5, 2}));
  } else {
    const View blocks =
        binder.reshape(x, {x.shape[0], channels, block, block, x.shape[2], x.shape[3]});
    binder.set_output(0, blocks.transposed({0, 1, 4, 2, 5, 3}));
  }
}

void bind_space_to_depth(Binder& binder) {
  const View& x = binder.input(0);
  const Extents& y = binder.output_shape();
  const std::int64_t block = binder.attributes().integer("blocksize");
  const View blocks = binder.reshape(x, {x.shape[0], x.shape[1], y[2], block, y[3], block});
  const bool is_dcr = binder.attributes().choice("mode", {"DCR", "CRD"}) == 0;
  binder.set_output(
      0, blocks.transposed(is_dcr ? Extents{0, 3, 5, 1, 2, 4} : Extents{0, 1, 3, 5, 2, 4}));
}

void bind_dropout(Binder& binder) {
  if (!is_inactive_dropout(binder.shapes()))
    fail(ErrorKind::Unsupported, "training is not supported");
  binder.set_output(0, binder.input(0));
  binder.set_output(1, binder.scalar(1, DType::Bool).broadcast_to(binder.output_shape()));
}

}  // namespace

void implement_layout_operators(ImplementationTable& table) {
  table["Identity"] = {.bind = bind_reshape, .run = pass_on, .is_eager = reads_container};
  table["Reshape"] = table["Flatten"] = table["Squeeze"] = table["Unsqueeze"] = {bind_reshape};
  table["Transpose"] = {bind_transpose};
  table["Expand"] = {bind_expand};
  table["Tile"] = {bind_tile};
  table["DepthToSpace"] = {bind_depth_to_space};
  table["SpaceToDepth"] = {bind_space_to_depth};
  table["Dropout"] = {bind_dropout};
}

}  // namespace minirt
