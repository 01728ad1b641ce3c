#include "optimizer/match.h"

#include <algorithm>
#include <cmath>

#include "core/dtype.h"

namespace minirt {

const Node* produced_by(const Value* value, std::string_view op) {
  const Node* node = value != nullptr ? value->producer : nullptr;
  return node != nullptr && node->op == op && node->output() == value ? node : nullptr;
}

bool is_read_only_by(const Value* value, const Node& reader) {
  return value->uses.size() <= reader.inputs.size() &&
         std::ranges::all_of(value->uses, [&](const Use& use) { return use.node == &reader; });
}

bool are_constant(const Node& node, std::size_t first_input) {
  const auto is_fixed = [](const Value* input) { return input == nullptr || input->is_constant(); };
  return std::all_of(node.inputs.begin() + static_cast<std::ptrdiff_t>(first_input),
                     node.inputs.end(), is_fixed);
}

std::optional<double> scalar_value(const Value* value) {
  if (value == nullptr || !value->is_constant() || value->constant().size() != 1) return {};
  if (!is_floating(value->type.dtype) && !is_integer(value->type.dtype)) return {};
  return value->constant().cast(DType::Float64).data<double>().front();
}

bool is_close(double number, double expected, DType dtype) {
  // Two constants may have been rounded. Those of float32 are often typed in with six digits.
  double tolerance = 1e-6;
  if (dtype == DType::Float64) tolerance = 1e-15;
  if (dtype_bits(dtype) < 32) tolerance = dtype == DType::Float16 ? 0x1p-10 : 0x1p-7;
  return std::abs(number - expected) <= tolerance * std::abs(expected);
}

bool have_same_shape(const Value* left, const Value* right) {
  return left->type.shape && left->type.shape == right->type.shape;
}

std::vector<std::pair<Value*, Value*>> either_order(const Node& node) {
  return {{node.input(0), node.input(1)}, {node.input(1), node.input(0)}};
}

Extents marked_axes(const std::vector<bool>& mask) {
  Extents axes;
  for (std::int64_t axis = 0; axis < std::ssize(mask); ++axis) {
    if (mask[axis]) axes.push_back(axis);
  }
  return axes;
}

Value* try_constant_reshape(Builder& builder, Value* value, const Dims& shape,
                            std::optional<std::size_t> inferred_axis) {
  const std::optional<Dims>& source = value->type.shape;
  if (source == shape) return value;
  Extents target;
  std::optional<std::size_t> open_axis;
  bool may_be_empty = false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim& extent = shape[axis];
    if (extent.is_constant() && extent.value() > 0) {
      target.push_back(extent.value());
    } else if (source && axis < source->size() && (*source)[axis] == extent) {
      target.push_back(0);
      may_be_empty |= !extent.is_at_least(1);
    } else {
      if (open_axis) return nullptr;
      open_axis = axis;
      target.push_back(-1);
    }
  }
  // Beside an extent of 0, a -1 could be anything.
  if (open_axis && may_be_empty && open_axis != inferred_axis) return nullptr;
  return builder.reshape(value, target);
}

}  // namespace minirt
