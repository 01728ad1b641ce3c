// Operators that sample images, or spread windows over them.

#include "graph/ops/images/image.h"

#include "graph/ops/products/convolution.h"

namespace minirt {
namespace {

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
  table["ConvTranspose"] = {conv_transpose_rule};
  table["Col2Im"] = {col2im_rule, {1, 2}};
  table["GridSample"] = {grid_sample_rule};
  table["RoiAlign"] = {roi_align_rule};
  table["MaxRoiPool"] = {max_roi_pool_rule};
  table["DeformConv"] = {deform_conv_rule};
}

}  // namespace minirt
