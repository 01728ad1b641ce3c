// Exact matrix products and convolutions of small integers. Bytes are multiplied by constant
// weights as they are; anything else is done in the fastest type that holds every sum.

#include "core/dtype.h"
#include "graph/ops/products/weights.h"
#include "graph/ops/quantization.h"
#include "kernels/cpu/conv/conv.h"
#include "runtime/ops/products/convolution.h"
#include "runtime/ops/table.h"
#include "runtime/ops/window.h"

namespace minirt {
namespace {

/// So many products of two numbers up to 255 sum to less than 2^24.
constexpr std::int64_t kMostExactFloatDepth = 258;
/// Narrower groups leave most of a tile of bytes empty.
constexpr std::int64_t kLeastGroupWidth = 16;

std::any pack_integer_product(NodeSetup& setup) {
  const Node& node = setup.node();
  const std::optional<Weights> weights = weights_read_by(node);
  if (!weights) return {};
  const std::int64_t groups = node.op == kIntegerConvOp ? checked_groups(node, weights->shape) : 1;
  const bool fits_floats = weights->inputs() * weights->taps() <= kMostExactFloatDepth;
  const bool is_narrow = groups > 1 && weights->outputs() / groups < kLeastGroupWidth;
  PackedSlot packed;
  if (dtype_bits(node.input(0)->type.dtype) <= 8 && !(is_narrow && fits_floats)) {
    packed = setup.pack(1, *weights, {WeightUse::Kind::ByteProduct, groups});
  }
  if (!packed && fits_floats) packed = setup.pack(1, *weights, {WeightUse::Kind::Product, groups});
  return packed;
}

/// Gives `multiply(x, options)`. `wide` is the type of the factors where floats are not: products
/// of int16 give int32, and are the CPU's fastest unless weights are packed.
template <typename Multiply>
View integer_product(Operations& operations, const View& x, ProductOptions options,
                     std::int64_t depth, DType wide, Multiply multiply) {
  if (options.is_in_bytes()) return multiply(x, options);
  const bool prefers_floats = options.packed || operations.has_device() || wide != DType::Int16;
  const DType dtype = prefers_floats && depth <= kMostExactFloatDepth ? DType::Float32 : wide;
  options.sum_type = dtype == DType::Int16 ? DType::Int32 : dtype;
  const MapProgram centering = {
      {x.dtype, options.zero.dtype},
      {{MapOp::Cast, dtype, {0}}, {MapOp::Cast, dtype, {1}}, {MapOp::Sub, dtype, {2, 3}}}};
  const View centered = operations.map(centering, {x, options.zero});
  if (options.epilogue == nullptr) return multiply(centered, options);
  if (dtype != DType::Float32) {
    const View sums = multiply(centered, {.sum_type = options.sum_type});
    return run_epilogue(operations, options, operations.converted(sums, DType::Float32));
  }
  // Products of floats give only floats, so the output makes the last conversion.
  MapProgram epilogue = *options.epilogue;
  epilogue.instructions.back().type = DType::Float32;
  options.epilogue = &epilogue;
  return multiply(centered, options);
}

ProductOptions integer_options(const Binder& binder, std::size_t zero_index) {
  ProductOptions options = product_options(binder, zero_index + 1);
  options.zero = binder.input(zero_index);
  options.sum_type = binder.attributes().dtype("to");
  return options;
}

void bind_integer_matmul(Binder& binder) {
  binder.set_output(
      0, multiply_integers(binder, binder.input(0), binder.input(1), integer_options(binder, 2)));
}

void bind_integer_conv(Binder& binder) {
  const View& filters = binder.input(1);
  const auto window = window_over(binder.input(0), {filters.shape.begin() + 2, filters.shape.end()},
                                  binder.attributes());
  const std::int64_t groups = binder.attributes().integer("group");
  ProductOptions options = integer_options(binder, 3);
  options.takes_bytes = groups > 1 && filters.shape[0] == groups && filters.shape[1] == 1 &&
                        dtype_bits(binder.input(0).dtype) <= 8 && !binder.has_device() &&
                        cpu::can_convolve_depthwise_bytes(window);
  const auto multiply = [&](const View& x, const ProductOptions& own) {
    return convolve(binder, x, filters, {}, window, groups, own);
  };
  const std::int64_t depth = element_count(std::span(filters.shape).subspan(1));
  binder.set_output(
      0, integer_product(binder, binder.input(0), options, depth, DType::Float64, multiply));
}

}  // namespace

View multiply_integers(Operations& operations, const View& a, const View& b,
                       const ProductOptions& options) {
  const auto multiply = [&](const View& x, const ProductOptions& own) {
    return matmul(operations, x, b, own);
  };
  return integer_product(operations, a, options, a.shape.back(), DType::Int16, multiply);
}

void implement_integer_products(ImplementationTable& table) {
  table[std::string(kIntegerMatMulOp)] = {bind_integer_matmul, pack_integer_product};
  table[std::string(kIntegerConvOp)] = {bind_integer_conv, pack_integer_product};
}

}  // namespace minirt
