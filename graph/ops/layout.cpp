// Operators that rearrange or repeat all the elements of one input.

#include "graph/ops/layout.h"

#include <algorithm>

#include "graph/operator.h"

namespace minirt {
namespace {

void identity_rule(ShapeContext& context) {
  context.outputs().front() = context.input(0);
}

/// Whether a Reshape with no -1 can succeed if its target is 0 at `axis` and the extent there is
/// not.
bool can_replace_zero(const Dims& source, const Dims& target, Dims shape, std::size_t axis) {
  const auto vanishes = [&](const Dim& extent) { return target[axis].is_zero_only_with(extent); };
  if (!vanishes(product(source)) && std::ranges::none_of(source, vanishes)) return true;
  // The input is empty then, so another axis of the result must be.
  shape[axis] = 1;
  return !product(shape).is_at_least(1);
}

void reshape_rule(ShapeContext& context) {
  const Dims target = context.extents_from(1);
  const std::optional<Dims>& source = context.input(0).shape;
  const auto refuse = [&] {
    fail(ErrorKind::InvalidModel, "cannot reshape {} to {}",
         source ? dims_text(*source) : "a tensor", dims_text(target));
  };
  const bool copies_zeros = !context.attributes().flag("allowzero");
  Dims shape = target;
  std::optional<std::size_t> inferred;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Dim& extent = shape[axis];
    if (extent == -1) {
      if (inferred) refuse();
      inferred = axis;
      extent = 1;
    } else if (extent == 0 && copies_zeros) {
      if (source && axis >= source->size()) refuse();
      extent = source ? (*source)[axis] : Dim::unknown();
    } else if (!extent.is_at_least(0)) {
      if (extent.is_constant()) refuse();
      extent = Dim::unknown();
    } else if (copies_zeros && context.knows_contents(1) && (!source || axis < source->size())) {
      // A computed extent may turn out to be 0.
      extent = nonzero_or(extent, source ? (*source)[axis] : Dim::unknown());
    }
  }
  for (std::size_t axis = 0; source && !inferred && axis < shape.size(); ++axis) {
    const bool is_computed = !target[axis].is_constant() && target[axis].is_at_least(0);
    if (is_computed && shape[axis] != target[axis] &&
        !can_replace_zero(*source, target, shape, axis)) {
      shape[axis] = target[axis];
    }
  }
  if (inferred) {
    const Dim rest = product(shape);
    const Dim total = source ? product(*source) : Dim::unknown();
    std::optional<Dim> quotient = divide_exactly(total, rest);
    if (!quotient && rest.is_constant()) {
      if (rest == 0) refuse();
      quotient = floor_divide(total, rest.value());
    }
    shape[*inferred] = quotient ? *quotient : Dim::unknown();
  }
  if (source && !may_equal(product(*source), product(shape))) refuse();
  context.set_shape(0, std::move(shape));
}

void flatten_rule(ShapeContext& context) {
  context.set_shape(0, unknown_dims(2));
  const Dims& shape = context.shape(0);
  const bool is_past_end = context.attributes().integer("axis") == std::ssize(shape);
  const std::size_t axis = is_past_end ? shape.size() : context.axis();
  context.set_shape(0, {product(shape, 0, axis), product(shape, axis)});
}

void squeeze_rule(ShapeContext& context) {
  const Dims& shape = context.shape(0);
  const bool has_axes = context.has_input(1) && context.length(1) > 0;
  const std::vector<bool> listed =
      axis_mask(has_axes ? context.integers(1) : Extents{}, shape.size());
  Dims result;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (!has_axes && !shape[axis].is_constant()) throw NotKnown{};
    if (listed[axis] && !may_equal(shape[axis], 1)) {
      fail(ErrorKind::InvalidModel, "axis {} of {} is not of length 1", axis, dims_text(shape));
    }
    if (has_axes ? !listed[axis] : shape[axis] != 1) result.push_back(shape[axis]);
  }
  context.set_shape(0, std::move(result));
}

void unsqueeze_rule(ShapeContext& context) {
  const Dims& shape = context.shape(0);
  const Extents axes = context.integers(1);
  Dims result;
  auto next = shape.begin();
  for (const bool is_new : axis_mask(axes, shape.size() + axes.size())) {
    result.push_back(is_new ? 1 : *next++);
  }
  context.set_shape(0, std::move(result));
}

void transpose_rule(ShapeContext& context) {
  if (!context.input(0).shape && context.attributes().has("perm")) {
    return context.set_shape(0, unknown_dims(context.attributes().integers("perm").size()));
  }
  const Dims& shape = context.shape(0);
  context.set_shape(0, permuted(shape, transpose_permutation(context.node(), shape.size())));
}

void expand_rule(ShapeContext& context) {
  context.set_shape(0, broadcast_shapes(context.shape(0), context.extents_from(1)));
}

Dims expand_contents(const ShapeContext& context) {
  const Dims contents = context.contents(0);
  const std::size_t count = product(*context.outputs().front().shape).value();
  if (contents.size() != 1 && contents.size() != count) throw NotKnown{};
  return contents.size() == count ? contents : Dims(count, contents.front());
}

void tile_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  const Dims repeats = context.extents_from(1);
  require(repeats.size() == shape.size(), "there are {} repeats for {} axes", repeats.size(),
          shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    require(!repeats[axis].is_constant() || repeats[axis].value() >= 0, "a repeat is negative");
    shape[axis] = shape[axis] * repeats[axis];
  }
  context.set_shape(0, std::move(shape));
}

Dim divided(const Dim& extent, const Dim& block) {
  require(!extent.is_constant() || extent.value() % block.value() == 0,
          "an extent of {} does not divide into blocks of {}", extent.value(), block.value());
  return floor_divide(extent, block.value());
}

/// DepthToSpace and SpaceToDepth.
void block_rule(ShapeContext& context) {
  const Dim block = context.attributes().integer("blocksize");
  const Dims& x = context.shape(0);
  require(x.size() == 4, "the input must have 4 axes, not {}", x.size());
  require(block.value() > 0, "the block size must be positive");
  if (context.node().op == "DepthToSpace") {
    context.set_shape(0, {x[0], divided(x[1], block * block), x[2] * block, x[3] * block});
  } else {
    context.set_shape(0, {x[0], x[1] * block * block, divided(x[2], block), divided(x[3], block)});
  }
}

}  // namespace

Extents transpose_permutation(const Node& node, std::size_t rank) {
  if (!node.attributes.has("perm")) {
    Extents reversed = identity_permutation(static_cast<std::int64_t>(rank));
    std::ranges::reverse(reversed);
    return reversed;
  }
  Extents permutation = node.attributes.integers("perm");
  require(permutation.size() == rank, "perm has {} entries for {} axes", permutation.size(), rank);
  axis_mask(permutation, rank);
  for (std::int64_t& axis : permutation)
    axis = static_cast<std::int64_t>(normalize_axis(axis, rank));
  return permutation;
}

bool is_reshaping(const Node& node) {
  return node.op == "Reshape" || node.op == "Squeeze" || node.op == "Unsqueeze" ||
         node.op == "Flatten";
}

bool is_inactive_dropout(const ShapeContext& context) {
  if (!context.has_input(2) || context.integer(2) == 0) return true;
  if (!context.has_input(1) || context.length(1) != 1) return false;
  return context.constant(1).cast(DType::Float64).data<double>().front() == 0;
}

void define_layout_operators(OperatorTable& table) {
  table["Identity"] = {identity_rule, {}, same_contents};
  table["Reshape"] = {reshape_rule, {1}, same_contents};
  table["Flatten"] = {flatten_rule, {}, same_contents};
  table["Squeeze"] = {squeeze_rule, {1}, same_contents};
  table["Unsqueeze"] = {unsqueeze_rule, {1}, same_contents};
  table["Transpose"] = {transpose_rule};
  table["Expand"] = {expand_rule, {1}, expand_contents};
  table["Tile"] = {tile_rule, {1}};
  table["DepthToSpace"] = {block_rule};
  table["SpaceToDepth"] = {block_rule};
  table["Dropout"] = {same_shape, {1, 2}};
}

}  // namespace minirt
