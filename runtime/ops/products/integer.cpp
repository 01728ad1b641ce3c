// Exact matrix products and convolutions of small integers. Bytes times constant weights have a
// kernel of their own; otherwise the work is done in the fastest type that holds every sum.

#include "core/dtype.h"
#include "graph/ops/quantization.h"
#include "kernels/cpu/prepare.h"
#include "kernels/cpu/product/gemm_integer.h"
#include "runtime/ops/products/convolution.h"
#include "runtime/ops/table.h"
#include "runtime/ops/window.h"
#include "runtime/run/program.h"

namespace minirt {
namespace {

/// So many products of two numbers up to 255 sum to less than 2^24.
constexpr std::int64_t kMostExactFloatDepth = 258;
/// Narrower groups leave most of a tile of bytes empty.
constexpr std::int64_t kLeastGroupWidth = 16;

struct PackedFactor {
  std::shared_ptr<const PackedWeights> packed;
  /// Or else it is packed as floats.
  bool is_bytes;
};

bool has_weights(const Node& node) {
  const Tensor& weights = node.input(1)->constant();
  return weights.has_value() && weights.size() != 0;
}

std::any pack_as_bytes(NodeSetup& setup, cpu::IntegerWeights layout) {
  if (dtype_bits(setup.node().input(0)->type.dtype) > 8) return {};
  const auto pack = [&](const Tensor& weights) {
    layout.data = weights.data<std::int16_t>().data();
    return cpu::pack_integers(layout);
  };
  return PackedFactor{setup.pack(1, format("bytes {}", layout.groups), pack), true};
}

std::any pack_integer_matmul(NodeSetup& setup) {
  if (!has_weights(setup.node())) return {};
  const Extents shape = setup.node().input(1)->constant().shape();
  if (shape.size() != 2) return {};
  return pack_as_bytes(setup, {nullptr, 1, shape[1], shape[0], 1, 1, shape[1]});
}

/// Only a convolution in groups is sure to be computed as plain sums of products.
bool is_exact_in_floats(const Extents& filters, std::int64_t groups) {
  return groups > 1 && element_count(std::span(filters).subspan(1)) <= kMostExactFloatDepth;
}

std::any pack_integer_conv(NodeSetup& setup) {
  if (!has_weights(setup.node())) return {};
  const Extents shape = setup.node().input(1)->constant().shape();
  ConvWeights layout = filter_layout(setup.node().attributes, shape);
  const std::int64_t outputs = shape[0] / layout.groups;
  if (outputs >= kLeastGroupWidth || !is_exact_in_floats(shape, layout.groups)) {
    const std::int64_t taps = element_count(std::span(shape).subspan(2));
    return pack_as_bytes(setup,
                         {nullptr, layout.groups, outputs, shape[1], taps, shape[1] * taps, taps});
  }
  const auto pack = [&](const Tensor& filters) {
    const Tensor values = filters.cast(DType::Float32);
    layout.data = values.data<float>().data();
    return cpu::pack(layout);
  };
  return PackedFactor{setup.pack(1, format("integer {}", layout.groups), pack), false};
}

/// Binds either product, whose zero point is the input at `zero_index`.
class IntegerBinding {
 public:
  IntegerBinding(Binder& binder, std::size_t zero_index)
      : binder_(binder),
        zero_(binder.input(zero_index)),
        factor_(binder.state<PackedFactor>()),
        options_{factor_ != nullptr ? factor_->packed : nullptr,
                 std::get_if<MapProgram>(binder.attributes().find("epilogue")),
                 binder.inputs(zero_index + 1)} {}

  bool is_in_bytes() const { return factor_ != nullptr && factor_->is_bytes; }

  /// `order` lays out both the input and the product, with their channels last.
  void multiply_bytes(ConvProblem problem, const Extents& shape, const Extents& order) {
    problem.type = is_signed(binder_.input(0).dtype) ? DType::Int8 : DType::UInt8;
    problem.packed_filters = options_.packed;
    std::vector<View> operands = {binder_.arranged(binder_.input(0), order, problem.type),
                                  binder_.converted(zero_, problem.type)};
    const View sums = {kNoBuffer, DType::Float32, 0, shape, dense_strides(shape)};
    problem.epilogue =
        fit_epilogue(binder_, options_, sums, order, problem.output_channels, operands);
    const DType dtype = problem.epilogue ? binder_.output_type() : binder_.attributes().dtype("to");
    const View y = binder_.allocate(dtype, shape, order);
    if (y.size() != 0) binder_.launch(cpu::prepare_integers(problem, dtype), operands, {y});
    binder_.set_output(0, problem.epilogue ? y : run_epilogue(binder_, options_, y));
  }

  /// Sets the output to `multiply(x, options)`, for an input that is centered and of type `dtype`.
  template <typename Multiply>
  void multiply_in(DType dtype, Multiply multiply) {
    const MapProgram centering = {
        {binder_.input(0).dtype, zero_.dtype},
        {{MapOp::Cast, dtype, {0}}, {MapOp::Cast, dtype, {1}}, {MapOp::Sub, dtype, {2, 3}}}};
    const View x = binder_.map(centering, {binder_.input(0), zero_});
    if (options_.epilogue == nullptr) return binder_.set_output(0, multiply(x, options_));
    if (dtype != DType::Float32) {
      const View sums = binder_.converted(multiply(x, {}), DType::Float32);
      return binder_.set_output(0, run_epilogue(binder_, options_, sums));
    }
    // Products of floats give only floats, so the output makes the last conversion.
    MapProgram epilogue = *options_.epilogue;
    epilogue.instructions.back().type = DType::Float32;
    ProductOptions options = options_;
    options.epilogue = &epilogue;
    binder_.set_output(0, multiply(x, options));
  }

 private:
  Binder& binder_;
  View zero_;
  const PackedFactor* factor_;
  ProductOptions options_;
};

void bind_integer_matmul(Binder& binder) {
  const View& b = binder.input(1);
  Extents shape = binder.input(0).shape;
  const std::int64_t depth = shape.back();
  IntegerBinding binding(binder, 2);
  if (binding.is_in_bytes()) {
    shape.back() = b.shape[1];
    return binding.multiply_bytes({{}, element_count(shape) / b.shape[1], depth, b.shape[1], 1, {}},
                                  shape, identity_permutation(std::ssize(shape)));
  }
  binding.multiply_in(
      depth <= kMostExactFloatDepth ? DType::Float32 : DType::Int32,
      [&](const View& a, const ProductOptions& options) { return matmul(binder, a, b, options); });
}

void bind_integer_conv(Binder& binder) {
  const View& input = binder.input(0);
  const View& filters = binder.input(1);
  const std::int64_t groups = binder.attributes().integer("group");
  const auto window =
      window_over(input, {filters.shape.begin() + 2, filters.shape.end()}, binder.attributes());
  IntegerBinding binding(binder, 3);
  if (binding.is_in_bytes()) {
    Extents shape = {input.shape[0], filters.shape[0]};
    for (const WindowAxis& axis : window) shape.push_back(axis.output);
    return binding.multiply_bytes({{}, shape[0], input.shape[1], shape[1], groups, window}, shape,
                                  channels_last(shape.size()));
  }
  binding.multiply_in(is_exact_in_floats(filters.shape, groups) ? DType::Float32 : DType::Float64,
                      [&](const View& x, const ProductOptions& options) {
                        return convolve(binder, x, filters, {}, window, groups, options);
                      });
}

}  // namespace

void implement_integer_products(ImplementationTable& table) {
  table[std::string(kIntegerMatMulOp)] = {bind_integer_matmul, pack_integer_matmul};
  table[std::string(kIntegerConvOp)] = {bind_integer_conv, pack_integer_conv};
}

}  // namespace minirt
