// The shapes of LSTM, GRU and RNN, which run as a Scan.

#include "graph/ops/control_flow.h"

namespace minirt {
namespace {

template <std::int64_t gates>
void recurrent_rule(ShapeContext& context) {
  const Attributes& attributes = context.attributes();
  const auto shape_of = [&](std::size_t index) {
    Dims shape = context.input(index).shape.value_or(unknown_dims(3));
    require(shape.size() == 3, "input {} must have 3 axes, not {}", index, shape.size());
    return shape;
  };
  const bool is_batch_first = attributes.flag("layout");
  const Dims x = shape_of(0);
  const Dim& steps = x[is_batch_first ? 1 : 0];
  const Dim& batch = x[is_batch_first ? 0 : 1];
  const Dim hidden =
      attributes.has("hidden_size") ? attributes.integer("hidden_size") : shape_of(2)[2];
  const Dim directions = attributes.text("direction") == "bidirectional" ? 2 : 1;
  const Dims state =
      is_batch_first ? Dims{batch, directions, hidden} : Dims{directions, batch, hidden};

  const std::vector<Dims> expected = {x,
                                      {directions, hidden * gates, x[2]},
                                      {directions, hidden * gates, hidden},
                                      {directions, hidden * gates * 2},
                                      {batch},
                                      state,
                                      state,
                                      {directions, hidden * 3}};
  for (std::size_t index = 1; index < expected.size(); ++index) {
    if (!context.has_input(index) || !context.input(index).shape) continue;
    require(may_equal(context.shape(index), expected[index]),
            "input {} has the shape {}, but must have {}", index, dims_text(context.shape(index)),
            dims_text(expected[index]));
  }
  context.set_shape(0, is_batch_first ? Dims{batch, steps, directions, hidden}
                                      : Dims{steps, directions, batch, hidden});
  context.set_shape(1, state);
  context.set_shape(2, state);
}

}  // namespace

void define_recurrent_operators(OperatorTable& table) {
  table["RNN"] = {recurrent_rule<1>};
  table["GRU"] = {recurrent_rule<3>};
  table["LSTM"] = {recurrent_rule<4>};
}

}  // namespace minirt
