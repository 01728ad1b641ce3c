#include "graph/ops/products/attention.h"

#include <algorithm>
#include <cmath>

#include "runtime/bind/binder.h"
#include "runtime/ops/table.h"

namespace minirt {
namespace {

/// Whether the kernel can take a stride of 0 on the last axis.
enum class Columns : std::uint8_t { Distinct, MayRepeat };

/// Broadcast to the axes (batch, head, row, column), of which the first stands for all of `batch`.
/// What the last three repeat is never copied.
View as_heads(Operations& operations, View view, DType dtype, const Extents& batch,
              const Extents& matrices, Columns columns) {
  Extents shape = batch;
  shape.insert(shape.end(), matrices.begin(), matrices.end());
  view = view.broadcast_to(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const bool may_repeat = axis + 1 < shape.size() || columns == Columns::MayRepeat;
    if (may_repeat && view.strides[axis] == 0 && shape[axis] > 1) view.shape[axis] = 1;
  }
  const bool has_gaps = view.shape.back() > 1 && view.strides.back() != 1;
  view = has_gaps ? operations.dense(view, dtype) : operations.converted(view, dtype);
  std::copy(view.shape.end() - 3, view.shape.end(), shape.end() - 3);
  const std::int64_t count = element_count(batch);
  view = operations.reshape(view.broadcast_to(shape),
                            {count, shape.end()[-3], shape.end()[-2], shape.back()});
  return view.broadcast_to({count, matrices[0], matrices[1], matrices[2]});
}

std::int64_t heads_in(const Extents& shape) {
  return shape.size() > 2 ? shape.end()[-3] : 1;
}

/// The CPU reads 16-bit keys and values as they are.
DType cache_type_of(const Binder& binder) {
  const DType stored = binder.input(1).dtype;
  const bool is_half = stored == DType::Float16 || stored == DType::BFloat16;
  const bool stays = is_half && binder.input(2).dtype == stored && !binder.has_device();
  return stays ? stored : DType::Float32;
}

void bind_attention(Binder& binder) {
  const AttentionSettings settings = AttentionSettings::of(binder.attributes());
  const Extents& shape = binder.output_shape();
  const Extents batch(shape.begin(), shape.end() - std::min<std::int64_t>(std::ssize(shape), 3));
  const std::int64_t heads = heads_in(shape);
  const std::int64_t key_heads =
      std::max(heads_in(binder.input(1).shape), heads_in(binder.input(2).shape));
  const std::int64_t queries = shape.end()[-2];
  const std::int64_t keys = binder.input(2).shape.end()[-2];
  const std::int64_t depth = binder.input(0).shape.back();
  const DType cache_type = cache_type_of(binder);
  const auto features = [&](std::size_t index, const Extents& matrices) {
    return as_heads(binder, binder.input(index), index == 0 ? DType::Float32 : cache_type, batch,
                    matrices, Columns::Distinct);
  };
  const auto mask = [&](std::size_t index, DType dtype) {
    if (!binder.has_input(index)) return View{};
    return as_heads(binder, binder.input(index), dtype, batch, {heads, queries, keys},
                    Columns::MayRepeat);
  };
  const View q = features(0, {heads, queries, depth});
  const View k = features(1, {key_heads, keys, depth});
  const View v = features(2, {key_heads, keys, shape.back()});
  const View bias = mask(3, DType::Float32);
  const View keep = mask(4, DType::Bool);
  const View starts = mask(5, DType::Int64);
  const View ends = mask(6, DType::Int64);
  const View sinks = mask(7, DType::Float32);
  // The heads of a position are about to be joined, which is free if they lie side by side.
  const bool joins_heads = shape.size() == 4 && !binder.makes_result();
  const View y = binder.allocate(DType::Float32, {q.shape[0], heads, queries, shape.back()},
                                 joins_heads ? Extents{0, 2, 1, 3} : Extents{0, 1, 2, 3});
  const float root = std::sqrt(static_cast<float>(std::max<std::int64_t>(depth, 1)));
  const AttentionProblem problem = {.batch = q.shape[0],
                                    .heads = heads,
                                    .key_heads = key_heads,
                                    .queries = queries,
                                    .keys = keys,
                                    .depth = depth,
                                    .value_depth = shape.back(),
                                    .scale = settings.scale.value_or(1 / root),
                                    .q_strides = q.strides,
                                    .k_strides = k.strides,
                                    .v_strides = v.strides,
                                    .y_strides = y.strides,
                                    .bias_strides = bias.strides,
                                    .keep_strides = keep.strides,
                                    .start_strides = starts.strides,
                                    .end_strides = ends.strides,
                                    .softcap = settings.softcap,
                                    .hidden = settings.hidden,
                                    .undefined_weights = settings.undefined_weights,
                                    .sink_strides = sinks.strides,
                                    .cache_type = cache_type};
  binder.launch(problem, {q, k, v, bias, keep, starts, ends, sinks}, {y});
  binder.set_output(0, y);
}

}  // namespace

void implement_attention_operators(ImplementationTable& table) {
  table[std::string(kAttentionOp)] = {bind_attention};
}

}  // namespace minirt
