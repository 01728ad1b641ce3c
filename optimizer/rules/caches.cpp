#include <algorithm>
#include <utility>

#include "graph/shape_context.h"
#include "optimizer/match.h"
#include "optimizer/rewriter.h"
#include "optimizer/rule.h"

namespace minirt {
namespace {

/// The axis whose extent a node reads, and of what, if it reads just one.
std::optional<std::pair<Value*, std::int64_t>> extent_read_by(const Node& node) {
  const Node* shape = node.op == "Gather" ? produced_by(node.input(0), "Shape") : &node;
  const std::optional<Dims>& contents = node.output()->type.contents;
  if (shape == nullptr || !contents || contents->size() != 1) return {};
  if (!shape->input(0)->type.shape || !shape->output()->type.contents) return {};
  const auto rank = std::ssize(shape->input(0)->type.shape.value());
  const std::int64_t start = shape->attributes.integer("start");
  std::int64_t axis = start < 0 ? std::max(start, -rank) + rank : start;
  if (shape != &node) {
    const std::int64_t index = ShapeContext(node).integer(1);
    axis += index < 0 ? index + std::ssize(shape->output()->type.contents.value()) : index;
  }
  return std::pair(shape->input(0), axis);
}

/// Then a layer's masks need not wait for its cache, nor its plan depend on the length.
Outcome measure_parts(Rewriter& rewriter, const Node& node) {
  const auto read = extent_read_by(node);
  const Node* concat = read ? produced_by(read->first, "Concat") : nullptr;
  if (concat == nullptr || concat->inputs.size() != 2) return {};
  Value* past = concat->input(0);
  if (past->producer != nullptr || past->is_constant()) return {};
  const Shape shape = to_extents(node.output()->type.shape.value()).value();
  Value* axis = rewriter.constant(Tensor::copy_of({read->second}, shape));
  const auto extent_of = [&](Value* part) {
    return rewriter.add("Gather", {rewriter.add("Shape", {part}), axis});
  };
  Value* added = extent_of(concat->input(1));
  const bool grows = std::cmp_equal(read->second, ShapeContext(*concat).axis());
  return replace_with(grows ? rewriter.add("Add", {extent_of(past), added}) : added);
}

}  // namespace

void add_cache_rules(std::vector<Rule>& rules) {
  rules.push_back({"measure-cache-parts",
                   "Reads the extents of an extended input from the input and what extends it",
                   Phase::Private,
                   {"Gather", "Shape"},
                   measure_parts});
}

}  // namespace minirt
