// The shapes of LSTM, GRU and RNN, and of what they are lowered to.

#include "graph/ops/recurrent.h"

#include "graph/operator.h"

namespace minirt {
namespace {

void require_shapes(const ShapeContext& context, const std::vector<Dims>& expected) {
  for (std::size_t index = 1; index < expected.size(); ++index) {
    if (!context.has_input(index) || !context.input(index).shape) continue;
    require(may_equal(context.shape(index), expected[index]),
            "input {} has the shape {}, but must have {}", index, dims_text(context.shape(index)),
            dims_text(expected[index]));
  }
}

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
  require_shapes(context, expected);
  context.set_shape(0, is_batch_first ? Dims{batch, steps, directions, hidden}
                                      : Dims{steps, directions, batch, hidden});
  context.set_shape(1, state);
  context.set_shape(2, state);
}

/// The kernel relies on all of this, and the model's own shapes may not have been known at load.
void recurrence_rule(ShapeContext& context) {
  using Input = RecurrenceInput;
  const Dims x = context.shape(Input::X);
  const Dims state = context.shape(Input::State);
  require(x.size() == 3 && state.size() == 2, "the input must have 3 axes, and each state 2");
  const Dim& hidden = state[1];
  const std::string& cell = context.attributes().text("cell");
  const Dim units = hidden * (cell == "LSTM" ? 4 : (cell == "GRU" ? 3 : 1));
  const Dim state_units = context.has_input(Input::CandidateWeights) ? hidden * 2 : units;
  require_shapes(context, {x,
                           {units, x[2]},
                           {state_units, hidden},
                           {hidden, hidden},
                           {units},
                           {units},
                           {x[1]},
                           {x[1], hidden},
                           {x[1], hidden}});
  context.set_shape(0, Dims{x[0], x[1], hidden});
  context.set_shape(1, state);
  context.set_shape(2, state);
}

}  // namespace

void define_recurrent_operators(OperatorTable& table) {
  table["RNN"] = {recurrent_rule<1>};
  table["GRU"] = {recurrent_rule<3>};
  table["LSTM"] = {recurrent_rule<4>};
  table[std::string(kRecurrenceOp)] = {recurrence_rule};
}

}  // namespace minirt
