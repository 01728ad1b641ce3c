#include "optimizer/rules/attention/masks.h"

#include <algorithm>
#include <cmath>

#include "core/dtype.h"
#include "graph/ops/layout.h"
#include "optimizer/match.h"

namespace minirt {
namespace {

constexpr int kMostMaskNodes = 100;
/// Beyond any count of keys, and so low that a sum over a whole mask's nodes cannot overflow.
constexpr std::int64_t kFarPosition = std::int64_t{1} << 52;

/// The axes of length 1 that a node inserts before its input's last, if that is all that it does.
std::optional<Extents> inserted_axes(const Node& node) {
  if (!is_reshaping(node) || !node.input(0)->type.shape) return {};
  const Dims& from = *node.input(0)->type.shape;
  const Dims& to = *node.output()->type.shape;
  Extents axes;
  auto left = std::ssize(from);
  for (std::int64_t axis = std::ssize(to) - 1; axis >= 0; --axis) {
    if (left > 0 && from[left - 1] == to[axis]) {
      --left;
    } else if (to[axis] == 1 && axis + 1 < std::ssize(to)) {
      axes.insert(axes.begin(), axis);
    } else {
      return {};
    }
  }
  return left == 0 ? std::optional(axes) : std::nullopt;
}

bool is_plain_number(DType dtype) {
  return dtype == DType::Bool || is_integer(dtype) || is_floating(dtype);
}

double number_of(const Tensor& tensor) {
  return tensor.cast(DType::Float64).data<double>().front();
}

/// The number as a type holds it. Nothing where that takes more than rounding a float.
std::optional<double> held_as(double number, DType dtype) {
  if (dtype == DType::Bool) return number != 0 ? 1 : 0;
  if (std::isnan(number) || !is_plain_number(dtype) || dtype_bits(dtype) < 8) return {};
  if (is_floating(dtype) ? dtype_bits(dtype) < 16 : std::abs(number) > 0x1p50) return {};
  const double held = number_of(Tensor::scalar(number).cast(dtype));
  return is_floating(dtype) || held == number ? std::optional(held) : std::nullopt;
}

/// For the operators that read_arithmetic is given.
double apply_to_numbers(const std::string& op, double left, double right) {
  if (op == "Add") return left + right;
  if (op == "Sub") return left - right;
  if (op == "Mul") return left * right;
  if (op == "Neg") return -left;
  if (op == "Not") return left == 0 ? 1 : 0;
  if (op == "Equal") return left == right ? 1 : 0;
  if (op == "Less") return left < right ? 1 : 0;
  if (op == "Greater") return left > right ? 1 : 0;
  if (op == "LessOrEqual") return left <= right ? 1 : 0;
  if (op == "GreaterOrEqual") return left >= right ? 1 : 0;
  return left;
}

bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, node.op) != ops.end();
}

/// The first element of a constant whose elements rise by one, as a Range does once it is folded.
std::optional<std::int64_t> start_of_steps(const Tensor& constant) {
  const Tensor wide = constant.cast(DType::Int64);
  const auto numbers = wide.data<std::int64_t>();
  if (numbers.empty() || numbers[0] > kFarPosition || numbers[0] < -kFarPosition) return {};
  for (std::int64_t index = 0; index < std::ssize(numbers); ++index) {
    if (numbers[index] != numbers[0] + index) return {};
  }
  return numbers[0];
}

}  // namespace

bool takes_first_columns(const Node& slice) {
  const std::optional<double> axis = scalar_value(slice.input(3));
  const auto last_axis = static_cast<double>(slice.output()->type.shape.value().size()) - 1;
  return (axis == -1.0 || axis == last_axis) && scalar_value(slice.input(1)) == 0.0 &&
         (slice.input(4) == nullptr || scalar_value(slice.input(4)) == 1.0);
}

Places MaskReader::where(Value* condition, bool truth) {
  nodes_left_ = kMostMaskNodes;
  const Places visible = read_condition(condition)[truth ? 1 : 0];
  return visible.has_span() ? visible : where_equal(condition, truth ? 1 : 0);
}

std::optional<MaskReader::AddedMask> MaskReader::as_added_mask(Value* term) {
  nodes_left_ = kMostMaskNodes;
  const std::optional<TwoValued> mask = read(term);
  for (const std::size_t side : {0, 1}) {
    if (mask && mask->numbers[side] == 0 && mask->places[side].has_span()) {
      return AddedMask{mask->places[side], mask->numbers[1 - side]};
    }
  }
  return {};
}

Places MaskReader::both(const Places& left, const Places& right) {
  return {merged("And", left.keep, right.keep), merged("Max", left.starts, right.starts),
          merged("Min", left.ends, right.ends), merged_shapes(left.shape, right.shape)};
}

Visibility MaskReader::as_visibility(const Places& places) {
  return {merged_shapes(places.keep, places.shape), places.starts, places.ends};
}

Value* MaskReader::add(const std::string& op, std::vector<Value*> inputs, Attributes attributes) {
  std::string key = "mask " + op;
  for (const Value* input : inputs) {
    key += '|';
    key += input->is_constant() ? tensor_key(input->constant()) : std::to_string(input->index);
  }
  for (const auto& [name, value] : attributes) key += '|' + name + attribute_key(value);
  const Value* result = rewriter_->add(op, std::move(inputs), std::move(attributes));
  return rewriter_->first_with_key(std::move(key), *result->producer).output();
}

std::optional<MaskReader::TwoValued> MaskReader::read(Value* value) {
  const ValueType& type = value->type;
  if (--nodes_left_ < 0 || !type.shape || !is_plain_number(type.dtype)) return {};
  if (value->is_constant() && value->constant().size() == 1) {
    if (const std::optional<double> number = held_as(number_of(value->constant()), type.dtype)) {
      Places all;
      if (!type.shape->empty())
        all.shape = expanded(nullptr, rewriter_->integers(value->constant().shape()));
      return TwoValued{{*number, *number}, {all, all}};
    }
  }
  std::optional<TwoValued> result;
  if (value->producer != nullptr) result = read_node(*value->producer);
  if (result || type.dtype != DType::Bool) return result;
  return TwoValued{{0, 1}, {where_equal(value, 0), where_equal(value, 1)}};
}

std::optional<MaskReader::TwoValued> MaskReader::read_node(const Node& node) {
  if (const std::optional<Extents> axes = inserted_axes(node)) {
    std::optional<TwoValued> inner = read(node.input(0));
    if (!inner) return {};
    for (Places& place : inner->places) {
      for (Value** part : {&place.keep, &place.starts, &place.ends, &place.shape}) {
        *part = unsqueezed(*part, *axes, node.input(0));
      }
    }
    return inner;
  }
  if (is_one_of(node, {"Expand", "ConstantOfShape"})) {
    const Tensor number = node.attributes.get_or("value", Tensor::scalar(0.0F));
    std::optional<TwoValued> inner =
        read(node.op == "Expand" ? node.input(0) : rewriter_->constant(number.reshaped({})));
    if (!inner) return {};
    for (Places& place : inner->places) place.shape = expanded(place.shape, node.inputs.back());
    return inner;
  }
  if (node.op == "Trilu") return read_triangle(node);
  if (node.op == "Where") return read_choice(node);
  if (node.op == "Slice") return read_first_keys(node);
  if (is_one_of(node, {"And", "Or"})) {
    const std::size_t truth = node.op == "And" ? 1 : 0;
    TwoValued result = {{0, 1}};
    const Places left = read_condition(node.input(0))[truth];
    result.places[truth] = both(left, read_condition(node.input(1))[truth]);
    result.places[1 - truth] = where_equal(node.output(), result.numbers[1 - truth]);
    return result;
  }
  if (is_one_of(node, {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"})) {
    const std::optional<TwoValued> result = read_comparison(node);
    return result ? result : read_arithmetic(node);
  }
  const bool is_arithmetic = is_one_of(node, {"Cast", "Not", "Neg", "Add", "Sub", "Mul", "Equal"});
  return is_arithmetic ? read_arithmetic(node) : std::nullopt;
}

/// At most one operand may have two numbers, which must stay distinct.
std::optional<MaskReader::TwoValued> MaskReader::read_arithmetic(const Node& node) {
  const std::optional<TwoValued> left = read(node.input(0));
  if (!left) return {};
  const std::optional<TwoValued> right =
      node.input(1) != nullptr ? read(node.input(1)) : TwoValued{{0, 0}};
  if (!right || (!left->is_uniform() && !right->is_uniform())) return {};
  TwoValued result = {};
  for (const std::size_t side : {0, 1}) {
    const std::optional<double> number =
        held_as(apply_to_numbers(node.op, left->numbers[side], right->numbers[side]),
                node.output()->type.dtype);
    if (!number) return {};
    result.numbers[side] = *number;
    result.places[side] = both(left->places[side], right->places[side]);
  }
  if (result.is_uniform() != (left->is_uniform() && right->is_uniform())) return {};
  return result;
}

std::optional<MaskReader::TwoValued> MaskReader::read_comparison(const Node& node) {
  const std::optional<Ramp> gap = read_sum(node.input(0), node.input(1), true);
  if (!gap || gap->slope == 0) return {};
  // It comes down to comparing the key's position with a limit.
  const bool rises = gap->slope > 0;
  Value* limit = rises ? add("Neg", {gap->base}) : gap->base;
  const bool holds_below = node.op.starts_with("Less") == rises;
  if (node.op.ends_with("OrEqual") == holds_below) limit = add("Add", {limit, integer(1)});
  return TwoValued{{holds_below ? 1.0 : 0.0, holds_below ? 0.0 : 1.0},
                   divide_keys(limit, gap->positions, gap->shape)};
}

/// One side of the Where must be a number, and the other have just one number besides.
std::optional<MaskReader::TwoValued> MaskReader::read_choice(const Node& node) {
  const std::array sides = {read(node.input(2)), read(node.input(1))};
  if (!sides[0] || !sides[1]) return {};
  const std::size_t truth = sides[1]->is_uniform() ? 0 : 1;
  const TwoValued& varying = truth == 0 ? *sides[0] : *sides[1];
  const TwoValued& filling = truth == 0 ? *sides[1] : *sides[0];
  const double filler = filling.numbers[0];
  const std::size_t kept = varying.numbers[0] == filler ? 1 : 0;
  if (!filling.is_uniform() || varying.numbers[kept] == filler) return {};
  if (!varying.is_uniform() && varying.numbers[1 - kept] != filler) return {};
  const std::array<Places, 2> condition = read_condition(node.input(0));
  const Places inner = both(varying.places[kept], filling.places[0]);
  return TwoValued{
      {varying.numbers[kept], filler},
      {both(condition[truth], inner), varying.is_uniform() ? both(condition[1 - truth], inner)
                                                           : where_equal(node.output(), filler)}};
}

/// Models cut a mask to the keys that a layer has.
std::optional<MaskReader::TwoValued> MaskReader::read_first_keys(const Node& slice) {
  if (!takes_first_columns(slice)) return {};
  std::optional<TwoValued> inner = read(slice.input(0));
  if (!inner) return {};
  Value* end = add("Cast", {slice.input(2)}, {{"to", static_cast<std::int64_t>(DType::Int64)}});
  for (Places& place : inner->places) {
    Value* cut = add("Slice", {merged_shapes(place.keep, place.shape), rewriter_->integers({0}),
                               end, rewriter_->integers({-1})});
    const bool has_keep = place.keep != nullptr;
    place = {has_keep ? cut : nullptr, broadcast_limit(place.starts, cut),
             broadcast_limit(place.ends, cut), has_keep ? nullptr : cut};
  }
  return inner;
}

std::optional<MaskReader::TwoValued> MaskReader::read_triangle(const Node& node) {
  const std::optional<TwoValued> filling = read(node.input(0));
  if (!filling || !filling->is_uniform() || filling->numbers[0] == 0) return {};
  if (node.output()->type.shape->size() < 2) return {};
  Value* shape = filling->places[0].shape;
  Value* rows = add("Range", {integer(0), extent(shape, -2), integer(1)});
  Value* limit = add("Unsqueeze", {rows, rewriter_->integers({1})});
  if (Value* diagonal = node.input(1)) {
    limit = add("Add", {limit, bounded(add("Reshape", {diagonal, rewriter_->integers({})}))});
  }
  const bool is_upper = node.attributes.flag("upper");
  if (!is_upper) limit = add("Add", {limit, integer(1)});
  const double number = filling->numbers[0];
  return TwoValued{{is_upper ? 0 : number, is_upper ? number : 0},
                   divide_keys(limit, shape, shape)};
}

std::optional<MaskReader::Ramp> MaskReader::read_ramp(Value* value) {
  const ValueType& type = value->type;
  if (--nodes_left_ < 0 || !type.shape) return {};
  if (type.dtype != DType::Int32 && type.dtype != DType::Int64) return {};
  if (type.shape->empty() || type.shape->back() == 1) return Ramp{bounded(value)};
  const auto positions_from = [&](Value* start) {
    return Ramp{start, 1, value, expanded(nullptr, add("Shape", {value}))};
  };
  if (value->is_constant()) {
    if (value->constant().size() != value->constant().shape().back()) return {};
    const std::optional<std::int64_t> start = start_of_steps(value->constant());
    return start ? std::optional(positions_from(integer(*start))) : std::nullopt;
  }
  if (value->producer == nullptr) return {};
  const Node& node = *value->producer;
  if (node.op == "Range" && scalar_value(node.input(2)) == 1.0) {
    return positions_from(bounded(add("Reshape", {node.input(0), rewriter_->integers({})})));
  }
  if (node.op == "Cast" && type.dtype == DType::Int64) return read_ramp(node.input(0));
  if (node.op == "Neg") return read_sum(integer(0), node.input(0), true);
  if (is_one_of(node, {"Add", "Sub"}))
    return read_sum(node.input(0), node.input(1), node.op == "Sub");
  const std::optional<Extents> axes = inserted_axes(node);
  std::optional<Ramp> inner = axes || node.op == "Expand" ? read_ramp(node.input(0)) : std::nullopt;
  if (inner && axes) {
    inner->base = unsqueezed(inner->base, *axes, node.input(0));
    inner->shape = unsqueezed(inner->shape, *axes, node.input(0));
  } else if (inner) {
    inner->shape = expanded(inner->shape, node.input(1));
  }
  return inner;
}

/// Only one of the two may depend on the key.
std::optional<MaskReader::Ramp> MaskReader::read_sum(Value* left, Value* right, bool subtracts) {
  const std::optional<Ramp> first = read_ramp(left);
  const std::optional<Ramp> second = first ? read_ramp(right) : std::nullopt;
  if (!first || !second || (first->slope != 0 && second->slope != 0)) return {};
  return Ramp{add(subtracts ? "Sub" : "Add", {first->base, second->base}),
              subtracts ? first->slope - second->slope : first->slope + second->slope,
              first->slope != 0 ? first->positions : second->positions,
              merged_shapes(first->shape, second->shape)};
}

std::array<Places, 2> MaskReader::read_condition(Value* condition) {
  const std::optional<TwoValued> known = read(condition);
  if (!known || known->is_uniform()) return {where_equal(condition, 0), where_equal(condition, 1)};
  const std::size_t truth = known->numbers[1] != 0 ? 1 : 0;
  return {known->places[1 - truth], known->places[truth]};
}

Places MaskReader::where_equal(Value* value, double number) {
  if (value->type.dtype == DType::Bool) return {.keep = number != 0 ? value : add("Not", {value})};
  return {.keep = add("Equal", {value, rewriter_->scalar(number, value->type.dtype)})};
}

std::array<Places, 2> MaskReader::divide_keys(Value* limit, Value* keys, Value* shape) {
  limit = broadcast_limit(limit, keys);
  return {Places{.ends = limit, .shape = shape}, Places{.starts = limit, .shape = shape}};
}

/// A mask for one key is broadcast, so that all keys fare as the first does.
Value* MaskReader::broadcast_limit(Value* limit, Value* keys) {
  const std::optional<Dims>& shape = keys->type.shape;
  if (limit == nullptr || (shape && shape->back().is_at_least(2))) return limit;
  Value* is_broadcast = add("Equal", {extent(keys, -1), integer(1)});
  Value* takes_all = add("And", {is_broadcast, add("Greater", {limit, integer(0)})});
  return add("Where", {takes_all, integer(kFarPosition), limit});
}

Value* MaskReader::merged(const std::string& op, Value* left, Value* right) {
  if (left == nullptr || right == nullptr || left == right) return left != nullptr ? left : right;
  return add(op, {left, right});
}

Value* MaskReader::merged_shapes(Value* left, Value* right) {
  if (left == nullptr || right == nullptr || left == right) return left != nullptr ? left : right;
  return expanded(left, add("Shape", {right}));
}

Value* MaskReader::expanded(Value* bools, Value* target) {
  return add("Expand", {bools != nullptr ? bools : rewriter_->scalar(1, DType::Bool), target});
}

Value* MaskReader::unsqueezed(Value* part, const Extents& axes, const Value* before) {
  if (part == nullptr) return nullptr;
  if (!part->type.shape || !before->type.shape) throw NotKnown{};
  // The part may lack axes in front, and needs none of those that are inserted there.
  auto missing = std::ssize(*before->type.shape) - std::ssize(*part->type.shape);
  Extents own;
  for (const std::int64_t axis : axes) {
    if (axis <= missing) {
      ++missing;
    } else {
      own.push_back(axis - missing);
    }
  }
  return own.empty() ? part : add("Unsqueeze", {part, rewriter_->integers(own)});
}

Value* MaskReader::bounded(Value* integers) {
  if (integers->is_constant() && integers->constant().shape().empty()) {
    const Tensor wide = integers->constant().cast(DType::Int64);
    return integer(std::clamp(wide.data<std::int64_t>().front(), -kFarPosition, kFarPosition));
  }
  if (integers->type.dtype != DType::Int64) {
    return add("Cast", {integers}, {{"to", static_cast<std::int64_t>(DType::Int64)}});
  }
  return add("Max", {add("Min", {integers, integer(kFarPosition)}), integer(-kFarPosition)});
}

Value* MaskReader::integer(std::int64_t number) {
  return rewriter_->constant(Tensor::scalar(number));
}

Value* MaskReader::extent(Value* value, std::int64_t axis) {
  return add("Gather", {add("Shape", {value}), integer(axis)});
}

}  // namespace minirt
