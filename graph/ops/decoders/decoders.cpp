#include "graph/ops/decoders/decoders.h"

#include <algorithm>

#include "core/dtype.h"
#include "graph/operator.h"

namespace minirt {
namespace {

void rotate_rule(ShapeContext& context) {
  const RotationSettings settings = RotationSettings::of(context.attributes());
  require(is_floating(context.dtype(0)), "features of {} cannot be turned", context.dtype(0));
  for (const std::size_t index : {0, 1, 2}) {
    require(context.rank(index) >= 1 && context.rank(index) <= 4,
            "an operand must have one to four axes");
  }
  Dims shape = context.shape(0);
  const Dim depth = shape.back();
  const Dim turned = settings.features != 0 ? Dim(settings.features) : depth;
  require(!turned.is_constant() || (turned.value() >= 0 && turned.value() % 2 == 0),
          "{} features do not make pairs", turned.text());
  require(!(turned - 1).is_at_least(depth), "{} of {} features cannot be turned", turned.text(),
          depth.text());
  const Dim columns = settings.is_per_feature ? turned : floor_divide(turned, 2);
  for (const std::size_t index : {1, 2}) {
    Dims table = context.shape(index);
    require(!(columns - 1).is_at_least(table.back()),
            "a table of {} columns cannot turn {} features", table.back().text(), turned.text());
    table.back() = depth;
    shape = broadcast_shapes(shape, table);
  }
  context.set_shape(0, std::move(shape));
}

void slide_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  const Dims& entries = context.shape(1);
  bool fits = shape.size() == 4 && entries.size() == 4;
  for (const std::size_t axis : {0, 1, 3}) {
    fits = fits && may_equal(shape[axis], entries[axis]);
    if (fits && !shape[axis].is_constant()) shape[axis] = entries[axis];
  }
  require(fits, "a cache of {} cannot take entries of {}", dims_text(context.shape(0)),
          dims_text(entries));
  require(context.dtype(0) == context.dtype(1), "a cache of {} cannot take entries of {}",
          context.dtype(0), context.dtype(1));
  for (const std::size_t index : {2, 3}) {
    require(may_equal(context.shape(index), Dims{shape[0]}),
            "there must be one length for each batch");
  }
  const std::int64_t window = context.attributes().integer("window");
  // With room beyond the window, its rows move only once in that many tokens.
  shape[2] = nonzero_or(shape[2], Dim(window) + window / 4);
  context.set_shape(0, shape);
  shape[2] = max(shape[2], min(shape[2], window) - 1 + entries[2]);
  context.set_dtype(1, context.dtype(0));
  context.set_shape(1, shape);
  for (const std::size_t index : {2, 3}) {
    context.set_dtype(index, DType::Int64);
    context.set_shape(index, {shape[0], 1, entries[2], 1});
  }
}

void expert_matmul_rule(ShapeContext& context) {
  const Dims& x = context.shape(0);
  const Dims& matrices = context.shape(1);
  const Dims& choices = context.shape(2);
  require(x.size() == 3 && matrices.size() == 2 && choices.size() == 2 &&
              may_equal(x[0], choices[0]) && (may_equal(x[1], 1) || may_equal(x[1], choices[1])),
          "tokens of {} do not go with choices of {}", dims_text(x), dims_text(choices));
  require(may_equal(x[2], matrices[1]), "the experts take {} features, not {}", matrices[1].text(),
          x[2].text());
  context.set_dtype(0, DType::Float32);
  context.set_shape(0, {choices[0], choices[1],
                        floor_divide(matrices[0], context.attributes().integer("experts"))});
}

}  // namespace

RotationSettings RotationSettings::of(const Attributes& attributes) {
  return {attributes.get_or<std::int64_t>("features", 0), attributes.flag("interleaved"),
          attributes.flag("per_feature")};
}

Attributes RotationSettings::attributes() const {
  Attributes result;
  if (features != 0) result.set("features", features);
  if (is_interleaved) result.set("interleaved", std::int64_t{1});
  if (is_per_feature) result.set("per_feature", std::int64_t{1});
  return result;
}

void define_decoder_operators(OperatorTable& table) {
  table[std::string(kRotateOp)] = {rotate_rule};
  table[std::string(kSlideOp)] = {slide_rule};
  table[std::string(kExpertMatMulOp)] = {expert_matmul_rule};
}

}  // namespace minirt
