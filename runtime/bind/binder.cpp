#include "runtime/bind/binder.h"

namespace minirt {

Binder::Binder(Recorder& recorder, OpenBinding& open, const ShapeContext& shapes,
               std::vector<const View*> inputs, const std::any& state, bool makes_result)
    : Operations(recorder),
      open_(&open),
      shapes_(&shapes),
      inputs_(std::move(inputs)),
      state_(&state),
      makes_result_(makes_result) {
  for (const ValueType& type : shapes.outputs()) {
    std::optional<Extents> shape = type.shape ? to_extents(*type.shape) : std::nullopt;
    if (!shape || type.dtype == DType::Undefined) {
      fail(ErrorKind::Unsupported, "the type or shape of an output cannot be told from the inputs");
    }
    element_count(*shape);  // Refuses a size that would overflow.
    Extents strides = dense_strides(*shape);
    outputs_.push_back({kNoBuffer, type.dtype, 0, std::move(*shape), std::move(strides)});
  }
}

const View& Binder::input(std::size_t index) const {
  require(has_input(index), "input {} is missing", index);
  return *inputs_[index];
}

std::vector<View> Binder::inputs(std::size_t first) const {
  std::vector<View> views;
  for (std::size_t index = first; index < inputs_.size(); ++index) {
    if (has_input(index)) views.push_back(input(index));
  }
  return views;
}

bool Binder::needs_output(std::size_t index) const {
  return index < outputs_.size() && !node().outputs[index]->uses.empty();
}

void Binder::set_output(std::size_t index, const View& view) {
  if (!needs_output(index) || outputs_[index].size() == 0) return;
  outputs_[index] = reshape(converted(view, output_type(index)), output_shape(index));
}

}  // namespace minirt
