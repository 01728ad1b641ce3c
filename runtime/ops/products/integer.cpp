// Exact matrix products and convolutions of small integers. Bytes are multiplied by constant
// weights as they are; anything else is done in the fastest type that holds every sum.

#include "core/dtype.h"
#include "graph/ops/products/weights.h"
#include "graph/ops/quantization.h"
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

/// Sets the output to `multiply(x, options)`. `wide` holds the sums that floats do not.
template <typename Multiply>
void bind_integer_product(Binder& binder, std::size_t zero_index, std::int64_t depth, DType wide,
                          Multiply multiply) {
  const View& x = binder.input(0);
  const View& zero = binder.input(zero_index);
  ProductOptions options = product_options(binder, zero_index + 1);
  if (options.is_in_bytes()) {
    options.zero = zero;
    options.sum_type = binder.attributes().dtype("to");
    return binder.set_output(0, multiply(x, options));
  }
  const DType dtype = depth <= kMostExactFloatDepth ? DType::Float32 : wide;
  const MapProgram centering = {
      {x.dtype, zero.dtype},
      {{MapOp::Cast, dtype, {0}}, {MapOp::Cast, dtype, {1}}, {MapOp::Sub, dtype, {2, 3}}}};
  const View centered = binder.map(centering, {x, zero});
  if (options.epilogue == nullptr) return binder.set_output(0, multiply(centered, options));
  if (dtype != DType::Float32) {
    const View sums = binder.converted(multiply(centered, {}), DType::Float32);
    return binder.set_output(0, run_epilogue(binder, options, sums));
  }
  // Products of floats give only floats, so the output makes the last conversion.
  MapProgram epilogue = *options.epilogue;
  epilogue.instructions.back().type = DType::Float32;
  options.epilogue = &epilogue;
  binder.set_output(0, multiply(centered, options));
}

void bind_integer_matmul(Binder& binder) {
  bind_integer_product(binder, 2, binder.input(0).shape.back(), DType::Int32,
                       [&](const View& a, const ProductOptions& options) {
                         return matmul(binder, a, binder.input(1), options);
                       });
}

void bind_integer_conv(Binder& binder) {
  const View& filters = binder.input(1);
  const auto window = window_over(binder.input(0), {filters.shape.begin() + 2, filters.shape.end()},
                                  binder.attributes());
  bind_integer_product(binder, 3, element_count(std::span(filters.shape).subspan(1)),
                       DType::Float64, [&](const View& x, const ProductOptions& options) {
                         return convolve(binder, x, filters, {}, window,
                                         binder.attributes().integer("group"), options);
                       });
}

}  // namespace

void implement_integer_products(ImplementationTable& table) {
  table[std::string(kIntegerMatMulOp)] = {bind_integer_matmul, pack_integer_product};
  table[std::string(kIntegerConvOp)] = {bind_integer_conv, pack_integer_product};
}

}  // namespace minirt
