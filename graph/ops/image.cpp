// Operators that resample images, or spread windows over them.

#include "graph/ops/image.h"

#include <algorithm>
#include <cmath>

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

void require_shape(const ShapeContext& context, std::size_t input, const Dims& expected) {
  if (!context.has_input(input) || may_equal(context.shape(input), expected)) return;
  fail(ErrorKind::InvalidModel, "input {} has the shape {}, not {}", input,
       dims_text(context.shape(input)), dims_text(expected));
}

void conv_transpose_rule(ShapeContext& context) {
  const Dims& filters = context.shape(1);
  context.set_shape(0, unknown_dims(filters.size()));
  const std::vector<SlidingAxis> window = transposed_window(context);
  const Dims& input = context.shape(0);
  const std::int64_t groups = context.attributes().integer("group");
  if (groups <= 0 || !may_equal(input[1], filters[0]) ||
      (filters[0].is_constant() && filters[0].value() % groups != 0)) {
    fail(ErrorKind::InvalidModel, "filters of shape {} in {} groups do not fit an input of {}",
         dims_text(filters), groups, dims_text(input));
  }
  Dims shape = {input[0], filters[1] * groups};
  for (const SlidingAxis& axis : window) shape.push_back(axis.output);
  context.set_shape(0, shape);
  require_shape(context, 2, {shape[1]});
}

void col2im_rule(ShapeContext& context) {
  require(context.rank(0) == 3, "the input must have 3 axes");
  const Dims& columns = context.shape(0);
  Dims shape = context.extents_from(1);
  shape.insert(shape.begin(), {columns[0], Dim::unknown()});
  context.set_shape(0, shape);
  const Extents block = context.integers(2);
  Dim positions = 1;
  for (const SlidingAxis& axis :
       sliding_window(with_explicit_padding(context.attributes()), shape, block)) {
    positions = positions * max(axis.output, 0);
  }
  shape[1] = floor_divide(columns[1], element_count(block));
  require_shape(context, 0, {shape[0], shape[1] * element_count(block), positions});
  context.set_shape(0, std::move(shape));
}

void grid_sample_rule(ShapeContext& context) {
  const Dims& images = context.shape(0);
  Dims shape = context.shape(1);
  const bool fits = images.size() >= 3 && shape.size() == images.size() &&
                    may_equal(shape[0], images[0]) && may_equal(shape.back(), context.rank(0) - 2);
  if (!fits) {
    fail(ErrorKind::InvalidModel, "a grid of {} does not fit an input of {}", dims_text(shape),
         dims_text(images));
  }
  shape.pop_back();
  shape.insert(shape.begin() + 1, images[1]);
  context.set_shape(0, std::move(shape));
}

void set_region_shape(ShapeContext& context, const Extents& bins, std::int64_t numbers) {
  context.set_shape(0, unknown_dims(4));
  require(context.rank(0) == 4 && bins.size() == 2, "images and bins must have two spatial axes");
  require_shape(context, 1, {Dim::unknown(), numbers});
  context.set_shape(0, {context.shape(1)[0], context.shape(0)[1], bins[0], bins[1]});
}

void roi_align_rule(ShapeContext& context) {
  constexpr std::int64_t kMostSamples = 4096;
  const Attributes& attributes = context.attributes();
  require(attributes.integer("sampling_ratio") <= kMostSamples, "sampling_ratio is beyond {}",
          kMostSamples);
  set_region_shape(context,
                   {attributes.integer("output_height"), attributes.integer("output_width")}, 4);
  require_shape(context, 2, {context.shape(1)[0]});
}

void max_roi_pool_rule(ShapeContext& context) {
  set_region_shape(context, context.attributes().integers("pooled_shape"), 5);
}

void deform_conv_rule(ShapeContext& context) {
  const Dims& filters = context.shape(1);
  Dims shape = conv_shape(with_explicit_padding(context.attributes()), context.shape(0), filters);
  context.set_shape(0, shape);
  const std::int64_t groups = context.attributes().integer("offset_group");
  const Dim& channels = context.shape(0)[1];
  require(groups > 0 && (!channels.is_constant() || channels.value() % groups == 0),
          "the channels do not divide into {} offset groups", groups);
  require_shape(context, 3, {filters[0]});
  shape[1] = product(filters, 2) * groups;
  require_shape(context, 4, shape);
  shape[1] = shape[1] * (context.rank(0) - 2);
  require_shape(context, 2, shape);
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

std::vector<SlidingAxis> transposed_window(const ShapeContext& context) {
  const Attributes& attributes = context.attributes();
  const Dims& filters = context.shape(1);
  require(filters.size() >= 3 && context.shape(0).size() == filters.size(),
          "the input and the filters must have the same rank, of at least 3");
  const std::optional<Extents> kernel = to_extents({filters.begin() + 2, filters.end()});
  if (!kernel) throw NotKnown{};
  require(attributes.get_or("kernel_shape", *kernel) == *kernel,
          "kernel_shape is not the filters' own");
  const std::size_t count = kernel->size();
  const Extents extra = attributes.get_or("output_padding", Extents(count));
  Extents wanted = attributes.get_or("output_shape", Extents{});
  if (wanted.size() == filters.size()) wanted.erase(wanted.begin(), wanted.begin() + 2);
  require(extra.size() == count && (wanted.empty() || wanted.size() == count),
          "output_padding and output_shape must have {} entries", count);

  const std::string& auto_pad = attributes.text("auto_pad");
  auto window = sliding_window(attributes, unknown_dims(filters.size()), *kernel);
  for (std::size_t index = 0; index < count; ++index) {
    SlidingAxis& axis = window[index];
    const Dim& length = context.shape(0)[index + 2];
    require(extra[index] >= 0, "output_padding cannot hold {}", extra[index]);
    const Dim full =
        (length - 1) * axis.stride + Dim(axis.kernel - 1) * axis.dilation + 1 + extra[index];
    if (wanted.empty() && !auto_pad.starts_with("SAME")) {
      axis.output = full - axis.pad_begin - axis.pad_end;
      continue;
    }
    axis.output = wanted.empty() ? length * axis.stride : wanted[index];
    const Dim total = max(full - axis.output, 0);
    axis.pad_begin = auto_pad == "SAME_UPPER" ? floor_divide(total, 2) : ceil_divide(total, 2);
    axis.pad_end = total - axis.pad_begin;
  }
  return window;
}

Attributes with_explicit_padding(Attributes attributes) {
  attributes.set("auto_pad", "NOTSET");
  return attributes;
}

void define_image_operators(OperatorTable& table) {
  table["Resize"] = {resize_rule, {1, 2, 3}};
  table["Upsample"] = {resize_rule, {1}};
  table["ConvTranspose"] = {conv_transpose_rule};
  table["Col2Im"] = {col2im_rule, {1, 2}};
  table["GridSample"] = {grid_sample_rule};
  table["RoiAlign"] = {roi_align_rule};
  table["MaxRoiPool"] = {max_roi_pool_rule};
  table["DeformConv"] = {deform_conv_rule};
}

}  // namespace minirt
