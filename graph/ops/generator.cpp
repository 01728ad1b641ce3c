// Operators that make a tensor from a shape, or a shape from a tensor.

#include <algorithm>
#include <cmath>

#include "graph/operator.h"

namespace minirt {
namespace {

Dims shape_contents(const ShapeContext& context) {
  const Dims& shape = context.shape(0);
  const auto rank = std::ssize(shape);
  const auto clamped = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const std::int64_t start = clamped(context.attributes().integer("start"));
  const std::int64_t end = clamped(context.attributes().get_or("end", rank));
  return {shape.begin() + start, shape.begin() + std::max(start, end)};
}

void shape_rule(ShapeContext& context) {
  context.set_shape(0, unknown_dims(1));
  context.set_shape(0, {std::ssize(shape_contents(context))});
}

void size_rule(ShapeContext& context) {
  context.set_shape(0, {});
}

Dims size_contents(const ShapeContext& context) {
  return {product(context.shape(0))};
}

void constant_of_shape_rule(ShapeContext& context) {
  const Tensor value = context.attributes().get_or("value", Tensor::scalar(0.0F));
  require(value.size() == 1, "the value must have one element, not {}", value.size());
  context.set_dtype(0, value.dtype());
  context.set_shape(0, context.extents_from(0));
}

Dims constant_of_shape_contents(const ShapeContext& context) {
  const Tensor value = context.attributes().get<Tensor>("value").cast(DType::Int64);
  return Dims(product(context.contents(0)).value(), value.data<std::int64_t>().front());
}

void range_rule(ShapeContext& context) {
  context.set_shape(0, unknown_dims(1));
  for (const std::size_t index : {0, 1, 2}) {
    require(context.length(index) == 1, "input {} must be a scalar", index);
  }
  if (is_floating(context.dtype(0))) {
    const auto number = [&](std::size_t index) {
      return context.constant(index).cast(DType::Float64).data<double>().front();
    };
    // As NumPy does, though in the input's own precision, so that 0.3f / 0.1f is 3.
    double steps = (number(1) - number(0)) / number(2);
    if (context.dtype(0) != DType::Float64) steps = static_cast<float>(steps);
    require(steps < 0x1p62, "the range has no end");
    return context.set_shape(0, {static_cast<std::int64_t>(std::ceil(std::max(steps, 0.0)))});
  }
  const std::int64_t step = context.integer(2);
  require(step != 0, "the step is 0");
  const Dim sign = step > 0 ? 1 : -1;
  const Dim span = (context.contents(1).front() - context.contents(0).front()) * sign;
  context.set_shape(0, {max(ceil_divide(span, (sign * step).value()), 0)});
}

Dims range_contents(const ShapeContext& context) {
  Dims result(context.outputs().front().shape->front().value(), context.contents(0).front());
  const std::int64_t step = context.integer(2);
  for (std::size_t index = 1; index < result.size(); ++index)
    result[index] = result[index - 1] + step;
  return result;
}

}  // namespace

void define_generator_operators(OperatorTable& table) {
  table["Shape"] = {shape_rule, {}, shape_contents};
  table["Size"] = {size_rule, {}, size_contents};
  table["ConstantOfShape"] = {constant_of_shape_rule, {0}, constant_of_shape_contents};
  table["Range"] = {range_rule, {0, 1, 2}, range_contents};
}

}  // namespace minirt
