// Matrix products, convolution and pooling.

#include "graph/ops/matrix.h"

#include <algorithm>

#include "graph/operator.h"

namespace minirt {
namespace {

Dims transposed_if(bool transposed, Dims shape) {
  if (!transposed) return shape;
  require(shape.size() >= 2, "only a matrix can be transposed");
  std::iter_swap(shape.rbegin(), shape.rbegin() + 1);
  return shape;
}

Dims product_shape(const ShapeContext& context) {
  return matmul_shape(transposed_if(context.attributes().flag("transA"), context.shape(0)),
                      transposed_if(context.attributes().flag("transB"), context.shape(1)));
}

/// Sets the shape of a product, broadcast with its epilogue's inputs.
void set_fused_shape(ShapeContext& context, Dims shape, std::size_t first_extra) {
  for (std::size_t index = first_extra; index < context.input_count(); ++index) {
    shape = broadcast_shapes(shape, context.shape(index));
  }
  context.set_shape(0, std::move(shape));
}

void matmul_rule(ShapeContext& context) {
  set_fused_shape(context, product_shape(context), 2);
}

void gemm_rule(ShapeContext& context) {
  context.set_shape(0, unknown_dims(2));
  require(context.rank(0) == 2 && context.rank(1) == 2, "both factors must be matrices");
  const Dims shape = product_shape(context);
  require_broadcasts_to(context, 2, shape);
  context.set_shape(0, shape);
}

void attention_rule(ShapeContext& context) {
  Dims scores = matmul_shape(context.shape(0), context.shape(1));
  if (context.has_input(3)) scores = broadcast_shapes(scores, context.shape(3));
  context.set_shape(0, matmul_shape(scores, context.shape(2)));
}

Dims window_shape(const Dim& batch, const Dim& channels, const std::vector<SlidingAxis>& window) {
  Dims shape = {batch, channels};
  for (const SlidingAxis& axis : window) shape.push_back(axis.output);
  return shape;
}

void conv_rule(ShapeContext& context) {
  const Dims& filters = context.shape(1);
  const Dims input = context.input(0).shape ? context.shape(0) : unknown_dims(filters.size());
  set_fused_shape(context, conv_shape(context.attributes(), input, filters), 3);
  require(!context.has_input(2) || may_equal(context.shape(2), Dims{filters[0]}),
          "the bias must have one value per output channel");
}

void pool_rule(ShapeContext& context) {
  const Extents& kernel = context.attributes().integers("kernel_shape");
  const Dims input = context.input(0).shape ? context.shape(0) : unknown_dims(kernel.size() + 2);
  const std::vector<SlidingAxis> window = sliding_window(context.attributes(), input, kernel);
  require(context.attributes().get_or<std::int64_t>("p", 1) > 0, "p must be positive");
  context.set_shape(0, window_shape(input[0], input[1], window));
  context.set_shape(1, window_shape(input[0], input[1], window));
}

void global_pool_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  require(shape.size() >= 2, "the input has no channel axis");
  require(context.attributes().get_or<std::int64_t>("p", 1) > 0, "p must be positive");
  std::fill(shape.begin() + 2, shape.end(), 1);
  context.set_shape(0, std::move(shape));
}

/// A list attribute with `count` entries, each at least `least`, which is also the default.
Extents window_attribute(const Attributes& attributes, std::string_view name, std::size_t count,
                         std::int64_t least) {
  Extents values = attributes.get_or(name, Extents{});
  if (values.empty()) values.assign(count, least);
  require(values.size() == count, "'{}' has {} entries, not {}", name, values.size(), count);
  for (const std::int64_t value : values) {
    require(value >= least && std::in_range<std::int32_t>(value), "'{}' cannot hold {}", name,
            value);
  }
  return values;
}

}  // namespace

Dims matmul_shape(const Dims& left, const Dims& right) {
  require(!left.empty() && !right.empty(), "a factor is a scalar");
  if (!may_equal(left.back(), right[right.size() - std::min<std::size_t>(right.size(), 2)])) {
    fail(ErrorKind::InvalidModel, "cannot multiply {} by {}", dims_text(left), dims_text(right));
  }
  const auto batch = [](const Dims& shape) {
    return Dims(shape.begin(), shape.end() - std::min<std::ptrdiff_t>(std::ssize(shape), 2));
  };
  Dims shape = broadcast_shapes(batch(left), batch(right));
  if (left.size() > 1) shape.push_back(left[left.size() - 2]);
  if (right.size() > 1) shape.push_back(right.back());
  return shape;
}

std::vector<SlidingAxis> sliding_window(const Attributes& attributes, const Dims& input,
                                        const Extents& kernel) {
  enum Padding : std::size_t { kExplicit, kValid, kSameUpper, kSameLower };
  const std::size_t count = kernel.size();
  require(count > 0 && input.size() == count + 2,
          "a window over {} axes needs an input of rank {}, not {}", count, count + 2,
          input.size());
  const Extents strides = window_attribute(attributes, "strides", count, 1);
  const Extents dilations = window_attribute(attributes, "dilations", count, 1);
  const Extents pads = window_attribute(attributes, "pads", 2 * count, 0);
  const std::size_t padding =
      attributes.text("auto_pad").empty()
          ? kExplicit
          : attributes.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});

  std::vector<SlidingAxis> window;
  for (std::size_t index = 0; index < count; ++index) {
    require(kernel[index] > 0, "the kernel is empty");
    const Dim& extent = input[index + 2];
    const Dim span = Dim(kernel[index] - 1) * dilations[index] + 1;
    SlidingAxis axis{0, kernel[index], strides[index], dilations[index], 0, 0};
    if (padding == kSameUpper || padding == kSameLower) {
      axis.output = ceil_divide(extent, axis.stride);
      const Dim total = max((axis.output - 1) * axis.stride + span - extent, 0);
      axis.pad_begin = padding == kSameUpper ? floor_divide(total, 2) : ceil_divide(total, 2);
      axis.pad_end = total - axis.pad_begin;
    } else {
      axis.pad_begin = padding == kValid ? 0 : pads[index];
      axis.pad_end = padding == kValid ? 0 : pads[count + index];
      const Dim room = extent + axis.pad_begin + axis.pad_end - span;
      axis.output = floor_divide(room, axis.stride) + 1;
      if (padding == kExplicit && attributes.flag("ceil_mode")) {
        // A window that would start in the padding at the end is left out.
        axis.output = min(ceil_divide(room, axis.stride) + 1,
                          max(axis.output, ceil_divide(extent + axis.pad_begin, axis.stride)));
      }
    }
    window.push_back(std::move(axis));
  }
  return window;
}

Dims conv_shape(const Attributes& attributes, const Dims& input, const Dims& filters) {
  require(filters.size() >= 3, "the filters must have at least 3 axes, not {}", filters.size());
  const std::optional<Extents> kernel = to_extents({filters.begin() + 2, filters.end()});
  if (!kernel) throw NotKnown{};
  require(attributes.get_or("kernel_shape", *kernel) == *kernel,
          "kernel_shape is not the filters' own");
  const std::vector<SlidingAxis> window = sliding_window(attributes, input, *kernel);
  const std::int64_t groups = attributes.integer("group");
  const bool fits = groups > 0 && may_equal(input[1], filters[1] * groups) &&
                    (!filters[0].is_constant() || filters[0].value() % groups == 0);
  if (!fits) {
    fail(ErrorKind::InvalidModel, "filters of shape {} in {} groups do not fit an input of {}",
         dims_text(filters), groups, dims_text(input));
  }
  return window_shape(input[0], filters[0], window);
}

void define_matrix_operators(OperatorTable& table) {
  table["MatMul"] = table[std::string(kFusedMatMulOp)] = {matmul_rule};
  table["Gemm"] = {gemm_rule};
  table[std::string(kFusedAttentionOp)] = {attention_rule};
  table["Conv"] = table[std::string(kFusedConvOp)] = {conv_rule};
  table["MaxPool"] = table["AveragePool"] = table["LpPool"] = {pool_rule};
  table["GlobalMaxPool"] = table["GlobalAveragePool"] = table["GlobalLpPool"] = {global_pool_rule};
}

}  // namespace minirt
