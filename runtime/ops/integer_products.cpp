// Exact matrix products and convolutions of small integers. Constant weights are packed as pairs of
// int16; otherwise the work is done in the fastest type that holds every sum.

#include "graph/ops/quantization.h"
#include "kernels/cpu/engines.h"
#include "kernels/cpu/gemm_integer.h"
#include "runtime/implementation.h"
#include "runtime/ops/matrix.h"
#include "runtime/program.h"

namespace minirt {
namespace {

/// So many products of two numbers up to 255 sum to less than 2^24.
constexpr std::int64_t kMostExactFloatDepth = 258;

struct IntegerWeights {
  std::shared_ptr<const PackedWeights> packed;
  /// Or else they are packed as floats.
  bool are_pairs;
};

/// The elements as int16, with each two along the axis side by side; the last may be a zero.
Tensor paired(const Tensor& weights, const AxisSplit& split) {
  const Tensor narrow = weights.dtype() == DType::Int16 ? weights : weights.cast(DType::Int16);
  const std::int64_t pairs = divide_up(split.length, 2);
  Tensor result = Tensor::zeros(DType::Int16, {split.outer, pairs, split.inner, 2});
  const std::int16_t* source = narrow.data<std::int16_t>().data();
  std::int16_t* target = result.mutable_data<std::int16_t>().data();
  for (std::int64_t outer = 0; outer < split.outer; ++outer) {
    for (std::int64_t step = 0; step < split.length; ++step) {
      std::int16_t* line = target + (outer * pairs + step / 2) * split.inner * 2 + step % 2;
      for (std::int64_t inner = 0; inner < split.inner; ++inner) line[2 * inner] = *source++;
    }
  }
  return result;
}

/// The view as int16, with each two along the innermost axis of `order` passed off as a float32.
View as_pairs(Engines& engines, const View& view, const Extents& order) {
  const std::int64_t axis = order.back();
  const std::int64_t length = view.shape[axis];
  View pairs;
  if (length % 2 == 0 && view.offset % 2 == 0) {
    pairs = engines.arranged(view, order, DType::Int16);
  } else {
    Extents shape = view.shape;
    shape[axis] = round_up(length, 2);
    pairs = engines.allocate(DType::Int16, shape, order);
    engines.copy(view, pairs.sliced(axis, 0, length));
    engines.copy(engines.scalar(0, DType::Int16), pairs.sliced(axis, length, length % 2));
  }
  pairs.dtype = DType::Float32;
  pairs.offset /= 2;
  pairs.shape[axis] /= 2;
  for (std::int64_t& stride : pairs.strides) stride /= 2;
  pairs.strides[axis] = 1;
  return pairs;
}

/// What is left of weights that were packed as pairs along an axis.
View paired_placeholder(const View& weights, std::size_t axis) {
  Extents shape = weights.shape;
  shape[axis] = divide_up(shape[axis], 2);
  return {kNoBuffer, DType::Float32, 0, shape, dense_strides(shape)};
}

std::any pack_integer_matmul(NodeSetup& setup) {
  const Tensor& weights = setup.node().input(1)->constant();
  if (!weights.has_value() || weights.size() == 0 || weights.shape().size() != 2) return {};
  const DType result = setup.node().attributes.dtype("to");
  const auto pack = [&](const Tensor& b) {
    const std::int64_t k = b.shape()[0];
    const std::int64_t n = b.shape()[1];
    const Tensor pairs = paired(b, {1, k, n});
    const GemmWeights layout{static_cast<const float*>(pairs.raw_data()), divide_up(k, 2), n, n, 1};
    return cpu::as_integer_pairs(cpu::pack(layout), result);
  };
  return IntegerWeights{setup.pack(1, format("pairs {}", result), pack), true};
}

/// Only a convolution in groups is sure to be computed as plain sums of products.
bool is_exact_in_floats(const Extents& filters, std::int64_t groups) {
  return groups > 1 && element_count(std::span(filters).subspan(1)) <= kMostExactFloatDepth;
}

std::any pack_integer_conv(NodeSetup& setup) {
  const Tensor& weights = setup.node().input(1)->constant();
  if (!weights.has_value() || weights.size() == 0) return {};
  const Attributes& attributes = setup.node().attributes;
  const Extents shape = weights.shape();
  ConvWeights layout = filter_layout(attributes, shape);
  const std::int64_t taps = element_count(std::span(shape).subspan(2));
  // No pair may span two groups. Groups of as many pairs as outputs would be taken for narrow
  // ones, which have their own arithmetic.
  const bool are_pairs = layout.groups == 1 || (shape[1] % 2 == 0 && shape[1] > 2 &&
                                                shape[1] / 2 != shape[0] / layout.groups);
  if (!are_pairs && !is_exact_in_floats(shape, layout.groups)) return {};
  const DType result = attributes.dtype("to");
  const auto pack = [&](const Tensor& filters) {
    const Tensor values =
        are_pairs ? paired(filters, {shape[0], shape[1], taps}) : filters.cast(DType::Float32);
    layout.data = static_cast<const float*>(values.raw_data());
    if (!are_pairs) return cpu::pack(layout);
    layout.shape[1] = divide_up(shape[1], 2);
    return cpu::as_integer_pairs(cpu::pack(layout), result);
  };
  const std::string key = format("integer {} {} {} {}", result, layout.groups, join(layout.strides),
                                 join(layout.dilations));
  return IntegerWeights{setup.pack(1, key, pack), are_pairs};
}

/// Sets the output to `multiply(options)`, which is computed in `dtype`, with the node's epilogue.
template <typename Multiply>
void set_product(Binder& binder, DType dtype, std::size_t first_extra, Multiply multiply) {
  const auto* weights = binder.state<IntegerWeights>();
  ProductOptions options{weights != nullptr ? weights->packed : nullptr};
  const auto* epilogue = std::get_if<MapProgram>(binder.attributes().find("epilogue"));
  std::vector<View> extras = binder.inputs(first_extra);
  if (dtype == DType::Float32) {
    options.epilogue = std::exchange(epilogue, nullptr);
    options.epilogue_inputs = extras;
  }
  View product = multiply(options);
  if (weights != nullptr && weights->are_pairs) product.dtype = binder.output_type();
  if (epilogue != nullptr) {
    extras.insert(extras.begin(), binder.converted(product, DType::Float32));
    product = binder.map(*epilogue, std::move(extras));
  }
  binder.set_output(0, product);
}

void bind_integer_matmul(Binder& binder) {
  View a = binder.input(0);
  View b = binder.input(1);
  if (binder.state<IntegerWeights>() != nullptr) {
    a = as_pairs(binder, a, identity_permutation(std::ssize(a.shape)));
    b = paired_placeholder(b, 0);
  } else {
    a = binder.converted(a, a.shape.back() <= kMostExactFloatDepth ? DType::Float32 : DType::Int32);
  }
  set_product(binder, a.dtype, 2,
              [&](const ProductOptions& options) { return matmul(binder, a, b, options); });
}

void bind_integer_conv(Binder& binder) {
  View x = binder.input(0);
  View filters = binder.input(1);
  const Extents order = channels_last(x.rank());
  const std::int64_t groups = binder.attributes().integer("group");
  const auto window =
      window_over(x, {filters.shape.begin() + 2, filters.shape.end()}, binder.attributes());
  if (const auto* weights = binder.state<IntegerWeights>(); weights && weights->are_pairs) {
    x = as_pairs(binder, x, order);
    filters = paired_placeholder(filters, 1);
  } else {
    const bool fits = is_exact_in_floats(filters.shape, groups);
    x = binder.arranged(x, order, fits ? DType::Float32 : DType::Float64);
  }
  set_product(binder, x.dtype, 3, [&](const ProductOptions& options) {
    return convolve(binder, x, filters, {}, window, groups, options);
  });
}

}  // namespace

void implement_integer_products(ImplementationTable& table) {
  table[std::string(kIntegerMatMulOp)] = {bind_integer_matmul, pack_integer_matmul};
  table[std::string(kIntegerConvOp)] = {bind_integer_conv, pack_integer_conv};
}

}  // namespace minirt
