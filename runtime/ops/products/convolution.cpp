#include "runtime/ops/products/convolution.h"
#include "core/dtype.h"
#include "graph/ops/products/convolution.h"
#include "kernels/cpu/prepare.h"
#include "runtime/ops/table.h"
#include "runtime/ops/window.h"
#include "runtime/run/program.h"

namespace minirt {
namespace {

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

}  // namespace

ConvWeights filter_layout(const Attributes& attributes, const Extents& shape) {
  // The shape rule has checked the attributes only if it knew the input.
  const Dims filters = to_dims(shape);
  conv_shape(attributes, unknown_dims(filters.size()), filters);
  return {nullptr, shape, attributes.integer("group")};
}

View convolve(Operations& operations, const View& x, const View& filters, const View& bias,
              const std::vector<WindowAxis>& window, std::int64_t groups,
              const ProductOptions& options) {
  const DType dtype = compute_type(x.dtype);
  const Extents order = channels_last(x.rank());
  Extents shape = {x.shape[0], filters.shape[0]};
  for (const WindowAxis& axis : window) shape.push_back(axis.output);
  const View result = operations.allocate(dtype, shape, order);

  ConvProblem problem{dtype,  x.shape[0], x.shape[1],    filters.shape[0],
                      groups, window,     options.packed};
  problem.may_use_winograd = options.may_use_winograd;
  std::vector<View> operands = {
      operations.arranged(x, order, dtype),
      options.packed ? View{} : operations.dense(filters, dtype),
      bias.dtype == DType::Undefined ? View{} : operations.dense(bias, dtype)};
  problem.epilogue = fit_epilogue(operations, options, result, order, shape[1], operands);
  operations.launch(problem, std::move(operands), {result});
  return problem.epilogue ? result : run_epilogue(operations, options, result);
}

void implement_convolution_operators(ImplementationTable& table) {
  table["Conv"] = table[std::string(kFusedConvOp)] = {bind_conv, pack_conv};
}

}  // namespace minirt
