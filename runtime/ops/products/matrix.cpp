#include "runtime/ops/products/matrix.h"

#include <algorithm>

#include "core/dtype.h"
#include "graph/ops/products/matrix.h"
#include "kernels/cpu/math/determinant.h"
#include "kernels/cpu/prepare.h"
#include "runtime/ops/table.h"
#include "runtime/run/program.h"

namespace minirt {
namespace {

using Packed = std::shared_ptr<const PackedWeights>;

/// A factor as the kernel reads it: of the right type, and with no axis running backwards.
View as_factor(Operations& operations, const View& view, DType dtype) {
  return view.runs_backwards() ? operations.compact(view, dtype)
                               : operations.converted(view, dtype);
}

MatrixStrides matrix_strides(const View& view, const Extents& batch) {
  Extents shape = batch;
  shape.insert(shape.end(), view.shape.end() - 2, view.shape.end());
  const Extents strides = view.broadcast_to(shape).strides;
  return {{strides.begin(), strides.end() - 2}, view.strides[view.rank() - 2], view.strides.back()};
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

void bind_determinant(Binder& binder) {
  const View x = binder.dense(binder.input(0), DType::Float64);
  const View y = binder.allocate(DType::Float64, binder.output_shape());
  binder.launch(cpu::prepare_determinant(y.size(), x.shape.back()), {x}, {y});
  binder.set_output(0, y);
}

}  // namespace

const Tensor* packable_weights(const Node& node) {
  const Tensor& weights = node.input(1)->constant();
  return compute_type(weights.dtype()) == DType::Float32 && weights.size() > 0 ? &weights : nullptr;
}

ProductOptions product_options(const Binder& binder, std::size_t first_epilogue_input) {
  const Packed* packed = binder.state<Packed>();
  return {packed != nullptr ? *packed : nullptr,
          std::get_if<MapProgram>(binder.attributes().find("epilogue")),
          binder.inputs(first_epilogue_input), binder.attributes().get_or("alpha", 1.0F),
          binder.attributes().flag("winograd")};
}

View swap_last_axes(const View& view) {
  Extents order = identity_permutation(std::ssize(view.shape));
  std::iter_swap(order.rbegin(), order.rbegin() + 1);
  return view.transposed(order);
}

std::optional<Epilogue> fit_epilogue(Operations& operations, const ProductOptions& options,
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
      matrix = as_matrix(operations.arranged(input.broadcast_to(result.shape), order));
    }
    epilogue.strides.push_back({matrix->strides[0], columns == 1 ? 0 : matrix->strides[1]});
    matrices.push_back(std::move(*matrix));
  }
  operands.insert(operands.end(), matrices.begin(), matrices.end());
  return epilogue;
}

View run_epilogue(Operations& operations, const ProductOptions& options, const View& product) {
  if (options.epilogue == nullptr) return product;
  std::vector<View> inputs = {product};
  inputs.insert(inputs.end(), options.epilogue_inputs.begin(), options.epilogue_inputs.end());
  return operations.map(*options.epilogue, std::move(inputs));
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

View matmul(Operations& operations, View a, View b, const ProductOptions& options) {
  const DType dtype = compute_type(a.dtype);
  const View result = operations.allocate(
      dtype, to_extents(matmul_shape(to_dims(a.shape), to_dims(b.shape))).value());
  if (result.size() == 0) return run_epilogue(operations, options, result);
  if (a.rank() == 1) a = operations.reshape(a, {1, a.shape[0]});
  if (b.rank() == 1) b = operations.reshape(b, {b.shape[0], 1});
  a = as_factor(operations, a, dtype);
  if (!options.packed) b = as_factor(operations, b, dtype);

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
  problem.epilogue = fit_epilogue(operations, options, result,
                                  identity_permutation(std::ssize(result.shape)), n, operands);
  operations.launch(problem, std::move(operands), {result});
  return problem.epilogue ? result : run_epilogue(operations, options, result);
}

void implement_matrix_operators(ImplementationTable& table) {
  table["MatMul"] = table[std::string(kFusedMatMulOp)] = {bind_matmul, pack_matmul};
  table["Det"] = {bind_determinant};
}

}  // namespace minirt
