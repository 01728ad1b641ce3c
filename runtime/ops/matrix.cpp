#include "runtime/ops/matrix.h"

#include <algorithm>

#include "core/dtype.h"
#include "graph/ops/matrix.h"
#include "kernels/cpu/engines.h"
#include "runtime/program.h"

namespace minirt {
namespace {

using Packed = std::shared_ptr<const PackedWeights>;

View swap_last_axes(const View& view) {
  Extents order = identity_permutation(std::ssize(view.shape));
  std::iter_swap(order.rbegin(), order.rbegin() + 1);
  return view.transposed(order);
}

/// A factor as the kernel reads it: of the right type, and with no axis running backwards.
View as_factor(Engines& engines, const View& view, DType dtype) {
  return view.runs_backwards() ? engines.compact(view, dtype) : engines.converted(view, dtype);
}

MatrixStrides matrix_strides(const View& view, const Extents& batch) {
  Extents shape = batch;
  shape.insert(shape.end(), view.shape.end() - 2, view.shape.end());
  const Extents strides = view.broadcast_to(shape).strides;
  return {{strides.begin(), strides.end() - 2}, view.strides[view.rank() - 2], view.strides.back()};
}

ProductOptions product_options(const Binder& binder, std::size_t first_epilogue_input) {
  const Packed* packed = binder.state<Packed>();
  return {packed != nullptr ? *packed : nullptr,
          std::get_if<MapProgram>(binder.attributes().find("epilogue")),
          binder.inputs(first_epilogue_input), binder.attributes().get_or("alpha", 1.0F)};
}

/// The second input, if it is a constant that the float32 kernels could have packed.
const Tensor* packable_weights(const Node& node) {
  const Tensor& weights = node.input(1)->constant();
  return compute_type(weights.dtype()) == DType::Float32 && weights.size() > 0 ? &weights : nullptr;
}

std::any pack_matmul(NodeSetup& setup) {
  const Tensor* weights = packable_weights(setup.node());
  if (weights == nullptr || weights->shape().size() != 2) return {};
  Packed packed = packed_weights(setup, setup.node());
  setup.release(1);
  return packed;
}

void bind_matmul(Binder& binder) {
  const auto factor = [&](std::size_t index, std::string_view transposed) {
    return binder.attributes().flag(transposed) ? swap_last_axes(binder.input(index))
                                                : binder.input(index);
  };
  binder.set_output(
      0, matmul(binder, factor(0, "transA"), factor(1, "transB"), product_options(binder, 2)));
}

/// Broadcast to a batch of matrices, with the batch as two axes and with contiguous rows.
View as_heads(Engines& engines, View view, Extents shape, bool may_repeat_columns = false) {
  const std::int64_t rows = shape[shape.size() - 2];
  const std::int64_t columns = shape.back();
  const std::int64_t column_stride = view.broadcast_to(shape).strides.back();
  if (columns > 1 && column_stride != 1 && !(may_repeat_columns && column_stride == 0)) {
    view = engines.dense(column_stride == 0 ? view.broadcast_to(shape) : view, DType::Float32);
  }
  view = engines.converted(view, DType::Float32).broadcast_to(shape);
  shape.resize(shape.size() - 2);
  const std::int64_t heads = shape.empty() ? 1 : shape.back();
  return engines.reshape(view, {element_count(shape) / heads, heads, rows, columns});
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

std::any pack_conv(NodeSetup& setup) {
  const Tensor* weights = packable_weights(setup.node());
  if (weights == nullptr) return {};
  ConvWeights layout = filter_layout(setup.node().attributes, weights->shape());
  return setup.pack(1, format("{} groups", layout.groups), [&](const Tensor& stored) {
    const Tensor values = stored.cast(DType::Float32);
    layout.data = values.data<float>().data();
    return cpu::pack(layout);
  });
}

void bind_conv(Binder& binder) {
  const View& x = binder.input(0);
  const View& filters = binder.input(1);
  const auto window =
      window_over(x, {filters.shape.begin() + 2, filters.shape.end()}, binder.attributes());
  binder.set_output(
      0, convolve(binder, x, filters, binder.has_input(2) ? binder.input(2) : View{}, window,
                  binder.attributes().integer("group"), product_options(binder, 3)));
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

}  // namespace

std::optional<Epilogue> fit_epilogue(Engines& engines, const ProductOptions& options,
                                     const View& result, const Extents& order, std::int64_t columns,
                                     std::vector<View>& operands) {
  if (options.epilogue == nullptr || result.dtype != DType::Float32 || result.size() == 0)
    return {};
  const Dims shape = to_dims(result.shape);
  Epilogue epilogue{*options.epilogue, {}};
  std::vector<View> matrices;
  for (const View& input : options.epilogue_inputs) {
    if (broadcast_shapes(to_dims(input.shape), shape) != shape) return {};
    const auto as_matrix = [&](const View& view) {
      return view.broadcast_to(result.shape)
          .transposed(order)
          .try_reshape({result.size() / columns, columns});
    };
    std::optional<View> matrix = as_matrix(input);
    const bool is_readable = matrix && matrix->strides[0] >= 0 &&
                             (columns == 1 || matrix->strides[1] == 0 || matrix->strides[1] == 1);
    if (!is_readable) {
      if (input.size() != result.size()) return {};
      matrix = as_matrix(engines.arranged(input.broadcast_to(result.shape), order));
    }
    epilogue.strides.push_back({matrix->strides[0], columns == 1 ? 0 : matrix->strides[1]});
    matrices.push_back(std::move(*matrix));
  }
  operands.insert(operands.end(), matrices.begin(), matrices.end());
  return epilogue;
}

View run_epilogue(Engines& engines, const ProductOptions& options, const View& product) {
  if (options.epilogue == nullptr) return product;
  std::vector<View> inputs = {product};
  inputs.insert(inputs.end(), options.epilogue_inputs.begin(), options.epilogue_inputs.end());
  return engines.map(*options.epilogue, std::move(inputs));
}

Packed packed_weights(NodeSetup& setup, const Node& product) {
  const bool is_transposed = product.attributes.flag("transB");
  const auto pack = [&](const Tensor& stored) {
    const Tensor b = stored.cast(DType::Float32);
    const std::int64_t rows = b.shape()[0];
    const std::int64_t columns = b.shape()[1];
    const float* data = b.data<float>().data();
    return cpu::pack(is_transposed ? GemmWeights{data, columns, rows, 1, columns}
                                   : GemmWeights{data, rows, columns, columns, 1});
  };
  return setup.packed(product.input(1)->constant(), is_transposed ? "transposed" : "plain", pack);
}

View matmul(Engines& engines, View a, View b, const ProductOptions& options) {
  const DType dtype = compute_type(a.dtype);
  const View result =
      engines.allocate(dtype, to_extents(matmul_shape(to_dims(a.shape), to_dims(b.shape))).value());
  if (result.size() == 0) return run_epilogue(engines, options, result);
  if (a.rank() == 1) a = engines.reshape(a, {1, a.shape[0]});
  if (b.rank() == 1) b = engines.reshape(b, {b.shape[0], 1});
  a = as_factor(engines, a, dtype);
  if (!options.packed) b = as_factor(engines, b, dtype);

  const std::int64_t k = a.shape.back();
  const std::int64_t n = b.shape.back();
  // Against one matrix, a batch is just more rows.
  if (b.rank() == 2) a = a.try_reshape({result.size() / n, k}).value_or(a);
  const Extents shape = to_extents(matmul_shape(to_dims(a.shape), to_dims(b.shape))).value();
  const Extents batch(shape.begin(), shape.end() - 2);
  GemmProblem problem{dtype,
                      batch,
                      a.shape[a.rank() - 2],
                      n,
                      k,
                      matrix_strides(a, batch),
                      matrix_strides(b, batch),
                      options.alpha,
                      options.packed};
  std::vector<View> operands = {a, options.packed ? View{} : b};
  problem.epilogue = fit_epilogue(engines, options, result,
                                  identity_permutation(std::ssize(result.shape)), n, operands);
  engines.launch(problem, std::move(operands), {result});
  return problem.epilogue ? result : run_epilogue(engines, options, result);
}

std::vector<WindowAxis> window_over(const View& x, const Extents& kernel,
                                    const Attributes& attributes) {
  std::vector<WindowAxis> window;
  for (const SlidingAxis& axis : sliding_window(attributes, to_dims(x.shape), kernel)) {
    window.push_back({x.shape[2 + window.size()], axis.output.value(), axis.kernel, axis.stride,
                      axis.dilation, axis.pad_begin.value(), axis.pad_end.value()});
  }
  return window;
}

ConvWeights filter_layout(const Attributes& attributes, const Extents& shape) {
  // The shape rule has checked the attributes only if it knew the input.
  const Dims filters = to_dims(shape);
  conv_shape(attributes, unknown_dims(filters.size()), filters);
  return {nullptr, shape, attributes.integer("group")};
}

View convolve(Engines& engines, const View& x, const View& filters, const View& bias,
              const std::vector<WindowAxis>& window, std::int64_t groups,
              const ProductOptions& options) {
  const DType dtype = compute_type(x.dtype);
  const Extents order = channels_last(x.rank());
  Extents shape = {x.shape[0], filters.shape[0]};
  for (const WindowAxis& axis : window) shape.push_back(axis.output);
  const View result = engines.allocate(dtype, shape, order);

  ConvProblem problem{dtype,  x.shape[0], x.shape[1],    filters.shape[0],
                      groups, window,     options.packed};
  std::vector<View> operands = {
      engines.arranged(x, order, dtype), options.packed ? View{} : engines.dense(filters, dtype),
      bias.dtype == DType::Undefined ? View{} : engines.dense(bias, dtype)};
  problem.epilogue = fit_epilogue(engines, options, result, order, shape[1], operands);
  engines.launch(problem, std::move(operands), {result});
  return problem.epilogue ? result : run_epilogue(engines, options, result);
}

void implement_matrix_operators(ImplementationTable& table) {
  table["MatMul"] = table[std::string(kFusedMatMulOp)] = {bind_matmul, pack_matmul};
  table["Conv"] = table[std::string(kFusedConvOp)] = {bind_conv, pack_conv};
  table[std::string(kFusedAttentionOp)] = {bind_attention};
  table["MaxPool"] = {bind_pool<PoolOp::Max>};
  table["AveragePool"] = {bind_pool<PoolOp::Average>};
  table["LpPool"] = {bind_pool<PoolOp::Lp>};
}

}  // namespace minirt
