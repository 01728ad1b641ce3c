// Operators that combine the elements along some axes: reductions, scans and softmax.

#include "graph/ops/reduction.h"

#include <algorithm>

#include "graph/operator.h"

namespace minirt {
namespace {

void reduce_rule(ShapeContext& context) {
  const Dims& shape = context.shape(0);
  const bool keeps_axes = context.attributes().flag("keepdims");
  if (keeps_axes) context.set_shape(0, unknown_dims(shape.size()));
  const std::vector<bool> reduced = reduced_axes(context);
  Dims result;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (!reduced[axis] || keeps_axes) result.push_back(reduced[axis] ? 1 : shape[axis]);
  }
  context.set_shape(0, std::move(result));
}

Dims product_contents(const ShapeContext& context) {
  if (context.dtype(0) != DType::Int64 || reduced_axes(context) != std::vector{true})
    throw NotKnown{};
  return {product(context.contents(0))};
}

void arg_rule(ShapeContext& context) {
  reduce_rule(context);
  const bool has_results = product(*context.outputs().front().shape).is_at_least(1);
  require(context.shape(0)[context.axis()] != 0 || !has_results, "the axis is empty");
}

void cumulative_rule(ShapeContext& context) {
  same_shape(context);
  normalize_axis(context.integer(1), context.rank(0));
}

void softmax_rule(ShapeContext& context) {
  same_shape(context);
  context.axis();
}

}  // namespace

bool is_reduction(const Node& node) {
  return std::ranges::count(kReduceOperators, node.op) > 0;
}

std::vector<bool> reduced_axes(const ShapeContext& context) {
  const std::size_t rank = context.rank(0);
  if (context.attributes().has("axis"))
    return axis_mask({context.attributes().integer("axis")}, rank);
  const bool has_axes = context.has_input(1) && context.length(1) > 0;
  std::vector<bool> reduced(rank, !has_axes && !context.attributes().flag("noop_with_empty_axes"));
  if (!has_axes) return reduced;
  for (const std::int64_t axis : context.integers(1)) reduced[normalize_axis(axis, rank)] = true;
  return reduced;
}

void define_reduction_operators(OperatorTable& table) {
  for (const std::string_view op : kReduceOperators) table[std::string(op)] = {reduce_rule, {1}};
  table["ReduceProd"].contents_rule = product_contents;
  table["ArgMin"] = table["ArgMax"] = {arg_rule};
  table["CumSum"] = table["CumProd"] = {cumulative_rule, {1}};
  table["Softmax"] = table["LogSoftmax"] = table["Hardmax"] = {softmax_rule};
  table["LpNormalization"] = {softmax_rule};
}

}  // namespace minirt
