// Operators that place or find elements by their indices.

#include <algorithm>

#include "graph/operator.h"

namespace minirt {
namespace {

/// Requires that the indices reach no further than the data, except along the axis.
void check_element_indices(const ShapeContext& context) {
  const Dims& data = context.shape(0);
  const Dims& indices = context.shape(1);
  require(data.size() == indices.size(), "the data has rank {}, but the indices have rank {}",
          data.size(), indices.size());
  const std::size_t axis = context.axis();
  for (std::size_t other = 0; other < data.size(); ++other) {
    require(other == axis || !indices[other].is_at_least(data[other] + 1),
            "the indices are longer than the data along axis {}", other);
  }
}

void gather_elements_rule(ShapeContext& context) {
  context.set_shape(0, context.shape(1));
  check_element_indices(context);
}

/// The shape of the slices that tuples of indices pick.
Dims picked_shape(const ShapeContext& context, std::int64_t batch_axes) {
  const Dims& data = context.shape(0);
  Dims shape = context.shape(1);
  require(batch_axes >= 0 && batch_axes < std::ssize(shape),
          "indices of rank {} cannot have {} batch axes", shape.size(), batch_axes);
  if (!shape.back().is_constant()) throw NotKnown{};
  const std::int64_t consumed = batch_axes + shape.back().value();
  require(consumed <= std::ssize(data), "the indices name {} axes, but the data has {}", consumed,
          data.size());
  for (std::int64_t axis = 0; axis < batch_axes; ++axis) {
    require(may_equal(data[axis], shape[axis]), "data and indices differ in batch axis {}", axis);
  }
  shape.pop_back();
  shape.insert(shape.end(), data.begin() + consumed, data.end());
  return shape;
}

void gather_nd_rule(ShapeContext& context) {
  context.set_shape(0, picked_shape(context, context.attributes().integer("batch_dims")));
}

void require_updates(const ShapeContext& context, std::size_t input, const Dims& expected) {
  if (may_equal(context.shape(input), expected)) return;
  fail(ErrorKind::InvalidModel, "the updates have the shape {}, not {}",
       dims_text(context.shape(input)), dims_text(expected));
}

void scatter_elements_rule(ShapeContext& context) {
  same_shape(context);
  check_element_indices(context);
  require_updates(context, 2, context.shape(1));
}

void scatter_nd_rule(ShapeContext& context) {
  same_shape(context);
  require_updates(context, 2, picked_shape(context, 0));
}

void tensor_scatter_rule(ShapeContext& context) {
  same_shape(context);
  context.attributes().choice("mode", {"linear", "circular"});
  const std::size_t axis = context.axis();
  require(axis > 0, "the axis cannot be the batch axis");
  Dims expected = context.shape(0);
  if (context.rank(1) == context.rank(0)) {
    expected[axis] = min(expected[axis], context.shape(1)[axis]);
  }
  require_updates(context, 1, expected);
  require(!context.has_input(2) || may_equal(context.shape(2), Dims{expected[0]}),
          "there must be one write index for each batch");
}

void max_unpool_rule(ShapeContext& context) {
  const Attributes& attributes = context.attributes();
  const Extents& kernel = attributes.integers("kernel_shape");
  const std::size_t count = kernel.size();
  const Extents strides = attributes.get_or("strides", Extents(count, 1));
  const Extents pads = attributes.get_or("pads", Extents(2 * count));
  Dims shape = context.shape(0);
  require(shape.size() == count + 2 && strides.size() == count && pads.size() == 2 * count,
          "kernel_shape, strides and pads do not fit an input of rank {}", shape.size());
  for (std::size_t axis = 0; axis < count; ++axis) {
    Dim& extent = shape[axis + 2];
    extent = (extent - 1) * strides[axis] + kernel[axis] - pads[axis] - pads[count + axis];
  }
  context.set_shape(0, context.has_input(2) ? context.extents_from(2) : shape);
  require(may_equal(context.shape(0), context.shape(1)), "there must be one index for each value");
}

void reverse_sequence_rule(ShapeContext& context) {
  same_shape(context);
  const std::size_t batch = context.axis("batch_axis");
  require(batch + context.axis("time_axis") == 1, "batch_axis and time_axis must be 0 and 1");
  require(may_equal(context.shape(1), Dims{context.shape(0)[batch]}),
          "there must be one length for each batch");
}

void trilu_rule(ShapeContext& context) {
  same_shape(context);
  require(context.rank(0) >= 2, "the input must have at least 2 axes");
  require(!context.has_input(1) || context.length(1) == 1, "k must be a scalar");
}

void eye_like_rule(ShapeContext& context) {
  const Attributes& attributes = context.attributes();
  context.set_dtype(0, attributes.has("dtype") ? attributes.dtype("dtype") : context.dtype(0));
  same_shape(context);
  require(context.rank(0) == 2, "the input must be a matrix");
}

/// The only element of an input that gives an extent, in any numeric type.
Dim extent_from(const ShapeContext& context, std::size_t input) {
  if (!context.knows_contents(input)) return Dim::unknown();
  require(context.length(input) == 1, "input {} must have one element", input);
  if (!is_floating(context.dtype(input))) return context.contents(input).front();
  return context.constant(input).cast(DType::Int64).data<std::int64_t>().front();
}

void one_hot_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  const std::size_t axis = normalize_axis(context.attributes().integer("axis"), shape.size() + 1);
  shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), extent_from(context, 1));
  context.set_shape(0, std::move(shape));
  require(context.length(2) == 2, "there must be two values, for off and on");
}

void top_k_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  Dim& length = shape[context.axis()];
  const Dim k = extent_from(context, 1);
  if (k.is_at_least(length + 1)) {
    fail(ErrorKind::InvalidModel, "k is {}, but the axis has {} elements", k.text(), length.text());
  }
  length = k;
  context.set_shape(0, shape);
  context.set_shape(1, shape);
}

}  // namespace

void define_indexing_operators(OperatorTable& table) {
  table["GatherElements"] = {gather_elements_rule};
  table["GatherND"] = {gather_nd_rule};
  table["Scatter"] = table["ScatterElements"] = {scatter_elements_rule};
  table["ScatterND"] = {scatter_nd_rule};
  table["TensorScatter"] = {tensor_scatter_rule};
  table["MaxUnpool"] = {max_unpool_rule, {2}};
  table["ReverseSequence"] = {reverse_sequence_rule};
  table["Trilu"] = {trilu_rule};
  table["EyeLike"] = {eye_like_rule};
  table["OneHot"] = {one_hot_rule, {1}};
  table["TopK"] = {top_k_rule, {1}};
}

}  // namespace minirt
