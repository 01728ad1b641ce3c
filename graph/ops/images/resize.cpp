#include <algorithm>
#include <cmath>

#include "graph/operator.h"
#include "graph/ops/images/resize.h"

namespace minirt {
namespace {

/// An empty input stands for an absent one.
bool is_given(const ShapeContext& context, std::size_t input) {
  return context.has_input(input) && context.length(input) > 0;
}

std::vector<double> real_numbers(const ShapeContext& context, std::size_t input,
                                 std::size_t count) {
  const Tensor numbers = context.constant(input).cast(DType::Float64);
  require(std::cmp_equal(numbers.size(), count), "input {} has {} elements, not {}", input,
          numbers.size(), count);
  return {numbers.data<double>().begin(), numbers.data<double>().end()};
}

Dim scaled_length(const Dim& length, double scale) {
  constexpr double kLargest = 0x1p53;
  require(scale > 0 && scale < kLargest, "a scale cannot be {}", scale);
  if (scale == std::floor(scale)) return length * static_cast<std::int64_t>(scale);
  if (!length.is_constant()) return Dim::unknown();
  const double exact = static_cast<double>(length.value()) * scale;
  require(exact < kLargest, "a scale of {} is too large", scale);
  // The product is rounded as the scale was, so that 0.7 of 10 is 7.
  return static_cast<std::int64_t>(exact < 0x1p23 ? static_cast<float>(exact) : exact);
}

void resize_to_sizes(const ShapeContext& context, const Extents& axes,
                     std::vector<AxisResize>& resized) {
  enum Policy : std::size_t { kStretch, kNotLarger, kNotSmaller };
  const std::size_t policy = context.attributes().choice("keep_aspect_ratio_policy",
                                                         {"stretch", "not_larger", "not_smaller"});
  const Dims sizes = context.extents_from(3);
  require(sizes.size() == axes.size(), "there are {} sizes for {} axes", sizes.size(), axes.size());
  std::vector<AxisResize> wanted;
  for (const std::int64_t axis : axes) {
    const Dim& size = sizes[wanted.size()];
    const Dim& length = context.shape(0)[axis];
    require(length != 0 || may_equal(size, 0), "axis {} is empty, and cannot grow", axis);
    if (policy != kStretch && !(size.is_constant() && length.is_constant())) throw NotKnown{};
    resized[axis] = {size};
    if (size.is_constant() && length.is_constant() && length != 0) {
      resized[axis] = {size, static_cast<double>(size.value()),
                       static_cast<double>(length.value())};
    }
    wanted.push_back(resized[axis]);
  }
  if (policy == kStretch) return;
  const auto ratio = [](const AxisResize& axis) { return axis.scale / axis.scale_divisor; };
  const auto [least, most] = std::ranges::minmax(wanted, {}, ratio);
  for (const std::int64_t axis : axes) {
    resized[axis] = policy == kNotLarger ? least : most;
    const double length =
        ratio(resized[axis]) * static_cast<double>(context.shape(0)[axis].value());
    require(std::abs(length) < 0x1p53, "the sizes are too large");
    resized[axis].length = std::llround(length);
  }
}

void resize_rule(ShapeContext& context) {
  context.set_shape(0, unknown_dims(context.rank(0)));
  Dims shape;
  for (const AxisResize& axis : resized_axes(context)) shape.push_back(axis.length);
  context.set_shape(0, std::move(shape));
}

}  // namespace

std::vector<AxisResize> resized_axes(const ShapeContext& context) {
  const Dims& shape = context.shape(0);
  Extents axes = context.attributes().get_or("axes", identity_permutation(context.rank(0)));
  axis_mask(axes, shape.size());
  for (std::int64_t& axis : axes) axis += axis < 0 ? context.rank(0) : 0;
  std::vector<AxisResize> resized;
  for (const Dim& length : shape) resized.push_back({length});

  const std::size_t scales_input = context.node().op == "Upsample" ? 1 : 2;
  require(is_given(context, scales_input) != is_given(context, 3),
          "it needs either scales or sizes");
  if (is_given(context, 3)) {
    resize_to_sizes(context, axes, resized);
  } else {
    const std::vector<double> scales = real_numbers(context, scales_input, axes.size());
    for (std::size_t index = 0; index < axes.size(); ++index) {
      resized[axes[index]] = {scaled_length(shape[axes[index]], scales[index]), scales[index]};
    }
  }
  if (context.attributes().get_or<std::string>("coordinate_transformation_mode", "") ==
      "tf_crop_and_resize") {
    const std::vector<double> region = real_numbers(context, 1, 2 * axes.size());
    for (std::size_t index = 0; index < axes.size(); ++index) {
      resized[axes[index]].start = region[index];
      resized[axes[index]].end = region[axes.size() + index];
    }
  }
  return resized;
}

void define_resize_operators(OperatorTable& table) {
  table["Resize"] = {resize_rule, {1, 2, 3}};
  table["Upsample"] = {resize_rule, {1}};
}

}  // namespace minirt
