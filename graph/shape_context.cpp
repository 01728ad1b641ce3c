#include "graph/shape_context.h"

#include <algorithm>

namespace minirt {
namespace {

std::vector<const ValueType*> types_of(const std::vector<Value*>& values) {
  std::vector<const ValueType*> types;
  types.reserve(values.size());
  for (const Value* value : values) types.push_back(value != nullptr ? &value->type : nullptr);
  return types;
}

}  // namespace

ShapeContext::ShapeContext(const Node& node) : ShapeContext(node, types_of(node.inputs)) {}

ShapeContext::ShapeContext(const Node& node, std::vector<const ValueType*> inputs)
    : node_(&node), inputs_(std::move(inputs)), outputs_(node.outputs.size()) {}

const ValueType& ShapeContext::input(std::size_t index) const {
  require(has_input(index), "input {} is missing", index);
  return *inputs_[index];
}

bool ShapeContext::knows_contents(std::size_t index) const {
  return input(index).constant.has_value() || input(index).contents;
}

const Dims& ShapeContext::shape(std::size_t index) const {
  const std::optional<Dims>& dims = input(index).shape;
  if (!dims) throw NotKnown{};
  return *dims;
}

Dims ShapeContext::contents(std::size_t index) const {
  std::optional<Dims> elements = input(index).elements();
  if (!elements) throw NotKnown{};
  return std::move(*elements);
}

Extents ShapeContext::integers(std::size_t index) const {
  std::optional<Extents> numbers = to_extents(contents(index));
  if (!numbers) throw NotKnown{};
  return std::move(*numbers);
}

std::int64_t ShapeContext::integer(std::size_t index) const {
  const Extents numbers = integers(index);
  require(numbers.size() == 1, "input {} must have one element, not {}", index, numbers.size());
  return numbers.front();
}

const Tensor& ShapeContext::constant(std::size_t index) const {
  if (!input(index).constant.has_value()) throw NotKnown{};
  return input(index).constant;
}

std::size_t ShapeContext::length(std::size_t index) const {
  const Dim count = product(shape(index));
  if (!count.is_constant()) throw NotKnown{};
  return count.value();
}

Dims ShapeContext::extents_from(std::size_t index) const {
  require(length(index) <= kMaxRank, "a rank of {} is beyond the limit of {}", length(index),
          kMaxRank);
  return knows_contents(index) ? contents(index) : unknown_dims(length(index));
}

std::size_t ShapeContext::axis(std::string_view attribute) const {
  return normalize_axis(attributes().integer(attribute), rank(0));
}

void ShapeContext::set_shape(std::size_t index, Dims shape) {
  require(shape.size() <= kMaxRank, "a rank of {} is beyond the limit of {}", shape.size(),
          kMaxRank);
  const auto is_negative = [](const Dim& dim) { return dim.is_constant() && dim.value() < 0; };
  if (std::ranges::any_of(shape, is_negative)) {
    fail(ErrorKind::InvalidModel, "the result would have the shape {}", dims_text(shape));
  }
  if (index < outputs_.size()) outputs_[index].shape = std::move(shape);
}

void ShapeContext::set_dtype(std::size_t index, DType dtype) {
  if (index < outputs_.size()) outputs_[index].dtype = dtype;
}

bool may_equal(const Dim& left, const Dim& right) {
  return !left.is_constant() || !right.is_constant() || left == right;
}

bool may_equal(const Dims& left, const Dims& right) {
  return std::ranges::equal(left, right,
                            [](const Dim& one, const Dim& two) { return may_equal(one, two); });
}

std::size_t normalize_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  require(axis >= -count && axis < count, "axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + count : axis;
}

std::vector<bool> axis_mask(const Extents& axes, std::size_t rank) {
  std::vector<bool> mask(rank);
  for (const std::int64_t axis : axes) {
    const std::size_t position = normalize_axis(axis, rank);
    require(!mask[position], "axis {} is listed twice", position);
    mask[position] = true;
  }
  return mask;
}

Dims broadcast_shapes(const Dims& left, const Dims& right) {
  const Dims& shorter = left.size() < right.size() ? left : right;
  Dims result = left.size() < right.size() ? right : left;
  for (std::size_t axis = 0; axis < shorter.size(); ++axis) {
    Dim& extent = result[result.size() - shorter.size() + axis];
    std::optional<Dim> common = broadcast(extent, shorter[axis]);
    if (!common) {
      fail(ErrorKind::InvalidModel, "the shapes {} and {} do not broadcast", dims_text(left),
           dims_text(right));
    }
    extent = std::move(*common);
  }
  return result;
}

void require_broadcasts_to(const ShapeContext& context, std::size_t index, const Dims& target) {
  if (!context.has_input(index) || !context.input(index).shape) return;
  if (may_equal(broadcast_shapes(context.shape(index), target), target)) return;
  fail(ErrorKind::InvalidModel, "input {} has the shape {}, which does not broadcast to {}", index,
       dims_text(context.shape(index)), dims_text(target));
}

void same_shape(ShapeContext& context) {
  for (std::size_t index = 0; index < context.outputs().size(); ++index) {
    context.set_shape(index, context.shape(0));
  }
}

Dims same_contents(const ShapeContext& context) {
  return context.contents(0);
}

}  // namespace minirt
