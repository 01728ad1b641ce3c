// Operators that take parts of tensors, or put parts together.

#include "graph/ops/slicing.h"

#include <algorithm>

#include "graph/operator.h"

namespace minirt {
namespace {

/// Beyond any extent, yet safe to compute with.
constexpr std::int64_t kFar = std::int64_t{1} << 60;

/// A position that may count from the end, clamped to [low, high].
Dim clamp_position(const Dim& position, const Dim& extent, const Dim& low, const Dim& high) {
  if (position.is_at_least(kFar)) return high;
  if (Dim(-kFar).is_at_least(position)) return min(low, high);
  if (position.is_at_least(0)) return min(position, high);
  if (Dim(-1).is_at_least(position)) return min(max(position + extent, low), high);
  return Dim::unknown() - 1;
}

AxisSlice slice_axis(const Dim& extent, const Dim& start, const Dim& end, std::int64_t step) {
  require(step != 0, "a step is 0");
  step = std::clamp(step, -kFar, kFar);
  const Dim high = step > 0 ? extent : extent - 1;
  const Dim first = clamp_position(start, extent, 0, high);
  const Dim last = clamp_position(end, extent, step > 0 ? 0 : -1, high);
  const Dim length = max(ceil_divide(step > 0 ? last - first : first - last, std::abs(step)), 0);
  return {first, length, length == 0 || length == 1 ? 1 : step};
}

/// The axes that an optional input lists, or else the first `count`.
Extents listed_axes(const ShapeContext& context, std::size_t input, std::size_t count) {
  Extents axes = context.has_input(input) ? context.integers(input)
                                          : identity_permutation(static_cast<std::int64_t>(count));
  axis_mask(axes, context.rank(0));
  for (std::int64_t& axis : axes) axis += axis < 0 ? context.rank(0) : 0;
  return axes;
}

void slice_rule(ShapeContext& context) {
  context.set_shape(0, unknown_dims(context.rank(0)));
  Dims shape;
  for (const AxisSlice& range : slice_ranges(context)) shape.push_back(range.length);
  context.set_shape(0, std::move(shape));
}

Dims slice_contents(const ShapeContext& context) {
  if (context.rank(0) != 1) throw NotKnown{};
  const AxisSlice range = slice_ranges(context).front();
  if (!range.start.is_constant() || !range.length.is_constant()) throw NotKnown{};
  const Dims contents = context.contents(0);
  Dims result;
  for (std::int64_t index = 0; index < range.length.value(); ++index) {
    result.push_back(contents[range.start.value() + index * range.step]);
  }
  return result;
}

void concat_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  const std::size_t axis = context.axis();
  for (std::size_t index = 1; index < context.input_count(); ++index) {
    const Dims& part = context.shape(index);
    bool fits = part.size() == shape.size();
    for (std::size_t other = 0; fits && other < shape.size(); ++other) {
      if (other == axis) continue;
      fits = may_equal(shape[other], part[other]);
      // They are equal if it runs. A cache comes first, and what extends it has the symbols that
      // the rest of the graph has.
      if (!shape[other].is_constant()) shape[other] = part[other];
    }
    if (!fits) {
      fail(ErrorKind::InvalidModel, "{} and {} cannot be joined along axis {}",
           dims_text(context.shape(0)), dims_text(part), axis);
    }
    shape[axis] = shape[axis] + part[axis];
  }
  context.set_shape(0, std::move(shape));
}

Dims concat_contents(const ShapeContext& context) {
  if (context.axis() != 0) throw NotKnown{};
  Dims result;
  for (std::size_t index = 0; index < context.input_count(); ++index) {
    const Dims part = context.contents(index);
    result.insert(result.end(), part.begin(), part.end());
  }
  return result;
}

void split_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  const std::size_t axis = context.axis();
  const auto parts = std::ssize(context.outputs());
  const Dim total = shape[axis];
  Dims lengths;
  if (context.has_input(1)) {
    lengths = context.knows_contents(1) ? context.contents(1) : unknown_dims(parts);
  } else {
    require(context.attributes().get_or("num_outputs", parts) == parts, "num_outputs is not {}",
            parts);
    lengths.assign(parts, ceil_divide(total, parts));
    lengths.back() = total - lengths.front() * (parts - 1);
  }
  require(std::ssize(lengths) == parts, "there are {} lengths for {} outputs", lengths.size(),
          parts);
  Dim sum = 0;
  for (std::size_t index = 0; index < lengths.size(); ++index) {
    sum = sum + lengths[index];
    shape[axis] = lengths[index];
    context.set_shape(index, shape);
  }
  require(may_equal(sum, total), "the lengths add up to {}, not {}", sum.value(), total.value());
}

void pad_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  context.set_shape(0, unknown_dims(shape.size()));
  context.attributes().choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Dims amounts = pad_amounts(context);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = shape[axis] + amounts[axis] + amounts[shape.size() + axis];
  }
  context.set_shape(0, std::move(shape));
  require(!context.has_input(2) || context.length(2) <= 1, "the padding value must be a scalar");
}

void gather_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  const Dims& indices = context.shape(1);
  const auto place = shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(context.axis()));
  shape.insert(place, indices.begin(), indices.end());
  context.set_shape(0, std::move(shape));
}

Dims gather_contents(const ShapeContext& context) {
  if (context.rank(0) != 1) throw NotKnown{};
  const Dims table = context.contents(0);
  Dims result;
  for (const std::int64_t index : context.integers(1)) {
    result.push_back(table[normalize_axis(index, table.size())]);
  }
  return result;
}

}  // namespace

std::vector<AxisSlice> slice_ranges(const ShapeContext& context) {
  const Dims& shape = context.shape(0);
  const std::size_t count = context.length(1);
  require(count <= shape.size(), "there are {} starts for {} axes", count, shape.size());
  const Extents axes = listed_axes(context, 3, count);
  const Extents steps = context.has_input(4) ? context.integers(4) : Extents(count, 1);
  require(context.length(2) == count && axes.size() == count && steps.size() == count,
          "starts, ends, axes and steps differ in length");
  std::vector<AxisSlice> ranges;
  for (const Dim& extent : shape) ranges.push_back({0, extent});
  if (!context.knows_contents(1) || !context.knows_contents(2)) {
    for (const std::int64_t axis : axes) ranges[axis] = {Dim::unknown(), Dim::unknown()};
    return ranges;
  }
  const Dims starts = context.contents(1);
  const Dims ends = context.contents(2);
  for (std::size_t index = 0; index < count; ++index) {
    ranges[axes[index]] = slice_axis(shape[axes[index]], starts[index], ends[index], steps[index]);
  }
  return ranges;
}

Dims pad_amounts(const ShapeContext& context) {
  const std::size_t rank = context.rank(0);
  const Extents axes = listed_axes(context, 3, rank);
  const Dims pads = context.contents(1);
  require(pads.size() == 2 * axes.size(), "there are {} pads for {} axes", pads.size(),
          axes.size());
  Dims amounts(2 * rank);
  for (std::size_t index = 0; index < axes.size(); ++index) {
    amounts[axes[index]] = pads[index];
    amounts[rank + axes[index]] = pads[axes.size() + index];
  }
  return amounts;
}

void define_slicing_operators(OperatorTable& table) {
  table["Slice"] = {slice_rule, {1, 2, 3, 4}, slice_contents};
  table["Concat"] = {concat_rule, {}, concat_contents};
  table["Split"] = {split_rule, {1}};
  table["Pad"] = {pad_rule, {1, 3}};
  table["Gather"] = {gather_rule, {}, gather_contents};
}

}  // namespace minirt
