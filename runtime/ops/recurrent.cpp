// The one loop that has a kernel of its own.

#include "graph/ops/recurrent.h"

#include <array>

#include "graph/ops/products/weights.h"
#include "kernels/cpu/scan/recurrence.h"
#include "runtime/bind/binder.h"
#include "runtime/ops/table.h"
#include "runtime/run/node_setup.h"

namespace minirt {
namespace {

using RecurrentWeights = std::array<PackedSlot, 3>;

std::any pack_recurrence(NodeSetup& setup) {
  RecurrentWeights slots;
  for (std::size_t input = RecurrenceInput::InputWeights; PackedSlot& slot : slots) {
    const Value* value = setup.node().input(input);
    const std::optional<Weights> weights =
        value != nullptr ? held_weights(value, false) : std::nullopt;
    if (weights) slot = setup.pack(input, *weights, {});
    ++input;
  }
  return slots;
}

cpu::RecurrentCell recurrent_cell(const Binder& binder) {
  if (binder.has_input(RecurrenceInput::CandidateWeights))
    return cpu::RecurrentCell::GruResettingFirst;
  return static_cast<cpu::RecurrentCell>(
      binder.attributes().choice("cell", {"RNN", "LSTM", "GRU"}));
}

void bind_recurrence(Binder& binder) {
  using Input = RecurrenceInput;
  std::vector<View> inputs(Input::Count);
  const View& given = binder.input(Input::X);
  const View& x = inputs[Input::X] = given.strides[2] == 1 ? given : binder.dense(given);
  const Extents& state = binder.output_shape(1);
  cpu::Recurrence problem{recurrent_cell(binder),
                          x.shape[0],
                          state[0],
                          x.shape[2],
                          state[1],
                          binder.attributes().flag("backwards"),
                          x.strides[0],
                          x.strides[1]};
  const auto* slots = binder.state<RecurrentWeights>();
  for (std::size_t index = Input::InputWeights; index < Input::Count; ++index) {
    const std::size_t which = index - Input::InputWeights;
    if (slots != nullptr && which < slots->size() && (*slots)[which] != nullptr) {
      problem.packed[which] = *(*slots)[which];
    } else if (binder.has_input(index)) {
      inputs[index] =
          binder.dense(binder.input(index), index == Input::Lengths ? DType::Int64 : x.dtype);
    }
  }
  std::vector<View> outputs(3);
  for (std::size_t index = binder.needs_output(0) ? 0 : 1; index < binder.outputs().size();
       ++index) {
    outputs[index] = binder.allocate(x.dtype, binder.output_shape(index));
  }
  binder.launch(cpu::prepare_recurrence(problem), inputs, outputs);
  for (std::size_t index = 0; index < binder.outputs().size(); ++index) {
    binder.set_output(index, outputs[index]);
  }
}

}  // namespace

void implement_recurrence(ImplementationTable& table) {
  table[std::string(kRecurrenceOp)] = {bind_recurrence, pack_recurrence};
}

}  // namespace minirt
