#include "graph/ops/products/attention.h"
#include "runtime/ops/products/matrix.h"
#include "runtime/ops/table.h"

namespace minirt {
namespace {

/// Broadcast to a batch of matrices, with the batch as two axes and with contiguous rows.
View as_heads(Operations& operations, View view, Extents shape, bool may_repeat_columns = false) {
  const std::int64_t rows = shape[shape.size() - 2];
  const std::int64_t columns = shape.back();
  const std::int64_t column_stride = view.broadcast_to(shape).strides.back();
  if (columns > 1 && column_stride != 1 && !(may_repeat_columns && column_stride == 0)) {
    view = operations.dense(column_stride == 0 ? view.broadcast_to(shape) : view, DType::Float32);
  }
  view = operations.converted(view, DType::Float32).broadcast_to(shape);
  shape.resize(shape.size() - 2);
  const std::int64_t heads = shape.empty() ? 1 : shape.back();
  return operations.reshape(view, {element_count(shape) / heads, heads, rows, columns});
}

void bind_attention(Binder& binder) {
  const Extents& shape = binder.output_shape();
  const auto batch_of = [&](std::int64_t rows, std::int64_t columns) {
    Extents matrices(shape.begin(), shape.end() - 2);
    matrices.insert(matrices.end(), {rows, columns});
    return matrices;
  };
  const View& values = binder.input(2);
  const std::int64_t queries = shape[shape.size() - 2];
  const std::int64_t keys = values.shape[values.rank() - 2];
  const std::int64_t depth = binder.input(0).shape.back();
  const View q = as_heads(binder, binder.input(0), batch_of(queries, depth));
  const View k = as_heads(binder, swap_last_axes(binder.input(1)), batch_of(keys, depth));
  const View v = as_heads(binder, values, batch_of(keys, shape.back()));
  View mask;
  if (binder.has_input(3)) mask = as_heads(binder, binder.input(3), batch_of(queries, keys), true);
  // The heads of a position are about to be joined, which is free if they lie side by side.
  const bool joins_heads = shape.size() == 4 && !binder.makes_result();
  const View y = binder.allocate(DType::Float32, {q.shape[0], q.shape[1], queries, shape.back()},
                                 joins_heads ? Extents{0, 2, 1, 3} : Extents{0, 1, 2, 3});
  const AttentionProblem problem = {
      .batch = q.shape[0],
      .heads = q.shape[1],
      .key_heads = q.shape[1],
      .queries = queries,
      .keys = keys,
      .depth = depth,
      .value_depth = shape.back(),
      .scale = binder.attributes().real("scale"),
      .q_strides = q.strides,
      .k_strides = k.strides,
      .v_strides = v.strides,
      .y_strides = y.strides,
      .mask_strides = mask.strides,
      .zero_masked_rows = binder.attributes().flag("zero_masked_rows")};
  binder.launch(problem, {q, k, v, mask}, {y});
  binder.set_output(0, y);
}

}  // namespace

void implement_attention_operators(ImplementationTable& table) {
  table[std::string(kFusedAttentionOp)] = {bind_attention};
}

}  // namespace minirt
