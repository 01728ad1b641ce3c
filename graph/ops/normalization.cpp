// Operators that normalize by the statistics of rows, channels or neighbours.

#include <algorithm>

#include "graph/operator.h"

namespace minirt {
namespace {

void layer_normalization_rule(ShapeContext& context) {
  for (const std::size_t statistic : {1, 2}) {
    context.set_dtype(statistic, context.attributes().dtype("stash_type"));
  }
  Dims shape = context.shape(0);
  context.set_shape(0, shape);
  require_broadcasts_to(context, 1, shape);
  require_broadcasts_to(context, 2, shape);
  std::fill(shape.begin() + static_cast<std::ptrdiff_t>(context.axis()), shape.end(), 1);
  context.set_shape(1, shape);
  context.set_shape(2, shape);
}

/// For a normalization whose other inputs and outputs have one value per channel.
void per_channel_rule(ShapeContext& context) {
  const Dims& shape = context.shape(0);
  context.set_shape(0, shape);
  require(!shape.empty(), "the input is a scalar");
  const Dims channels = {shape.size() > 1 ? shape[1] : 1};
  for (std::size_t index = 1; index < context.input_count(); ++index) {
    context.set_shape(index, channels);
    if (may_equal(context.shape(index), channels)) continue;
    fail(ErrorKind::InvalidModel, "input {} has the shape {}, not {}", index,
         dims_text(context.shape(index)), dims_text(channels));
  }
}

void group_normalization_rule(ShapeContext& context) {
  per_channel_rule(context);
  const std::int64_t groups = context.attributes().integer("num_groups");
  require(context.rank(0) >= 2 && groups > 0, "it needs a channel axis, and at least one group");
  const Dim& channels = context.shape(0)[1];
  require(!channels.is_constant() || channels.value() % groups == 0,
          "{} channels do not divide into {} groups", channels.value(), groups);
}

void local_response_rule(ShapeContext& context) {
  same_shape(context);
  const std::int64_t size = context.attributes().integer("size");
  require(context.rank(0) >= 2, "the input has no channel axis");
  require(size > 0 && std::in_range<std::int32_t>(size), "the size cannot be {}", size);
}

}  // namespace

void define_normalization_operators(OperatorTable& table) {
  table["LayerNormalization"] = table["RMSNormalization"] = {layer_normalization_rule};
  table["BatchNormalization"] = table["InstanceNormalization"] = {per_channel_rule};
  table["GroupNormalization"] = {group_normalization_rule};
  table["LRN"] = {local_response_rule};
}

}  // namespace minirt
