// A user's operator. It runs eagerly, so on the caller's thread and on whole, dense tensors.

#include "core/memory.h"
#include "graph/custom_operator.h"
#include "runtime/ops/eager.h"
#include "runtime/run/bools.h"
#include "runtime/run/program.h"

namespace minirt {
namespace {

struct CustomState {
  TensorMap attributes;
  /// The user's, who may change it.
  std::shared_ptr<std::any> own = std::make_shared<std::any>();
};

std::any setup_custom(NodeSetup& setup) {
  const Node& node = setup.node();
  CustomState state{attribute_tensors(node.attributes)};
  if (!node.custom->setup) return state;
  SetupCall call{node.name, state.attributes};
  for (const Value* input : node.inputs)
    call.constants.push_back(input != nullptr ? input->constant() : Tensor());
  call_user_code([&] { *state.own = node.custom->setup(call); });
  return state;
}

/// The shape rule's word on the inputs of this call.
std::vector<ValueType> custom_output_types(const EagerCall& call, const TensorMap& attributes) {
  std::vector<ValueType> types(call.inputs.size());
  std::vector<const ValueType*> present(types.size());
  for (std::size_t index = 0; index < types.size(); ++index) {
    if (call.inputs[index] == nullptr) continue;
    require(call.inputs[index]->has_value(), "input {} must be a tensor", index);
    types[index] = ValueType::of_shape(*call.inputs[index]);
    present[index] = &types[index];
  }
  return apply_custom_rule(ShapeContext(call.node, std::move(present)), attributes);
}

/// The extents of this call, for the symbols that the inputs' shapes had at load.
Dims with_extents_of(const EagerCall& call, Dims shape) {
  for (std::size_t index = 0; index < call.inputs.size(); ++index) {
    const Value* input = call.node.input(index);
    if (input == nullptr || !input->type.shape) continue;
    const Shape& extents = call.inputs[index]->shape();
    for (std::size_t axis = 0; axis < std::min(extents.size(), input->type.shape->size()); ++axis) {
      const Dim& symbol = (*input->type.shape)[axis];
      if (!symbol.is_constant()) std::ranges::replace(shape, symbol, Dim(extents[axis]));
    }
  }
  return shape;
}

void require_promised(const EagerCall& call, std::size_t index, ValueType promised) {
  const Tensor& output = call.outputs[index];
  require(output.has_value(), "it did not set output {}", index);
  if (promised.shape) promised.shape = with_extents_of(call, *promised.shape);
  const bool has_dtype = promised.dtype == DType::Undefined || promised.dtype == output.dtype();
  const bool has_shape = !promised.shape || may_equal(*promised.shape, to_dims(output.shape()));
  require(has_dtype && has_shape, "output {} is {} {}, but its rule said {}", index, output.dtype(),
          shape_text(output.shape()), promised.text());
}

/// Empty if the operator must make it.
Tensor prepare_output(const EagerCall& call, std::size_t index, const ValueType& type) {
  const std::optional<Extents> shape = to_extents(type.shape.value());
  if (!shape || type.dtype == DType::String) return {};
  Tensor buffer = index < call.outputs.size() ? call.outputs[index] : Tensor();
  const bool fits = buffer.shape() == *shape || buffer.buffer_size() >= element_count(*shape);
  Tensor output = fits && buffer.dtype() == type.dtype
                      ? Tensor::view(type.dtype, buffer.mutable_raw_data(), *shape)
                      : Tensor::uninitialized(type.dtype, *shape);
  if (!call.node.custom->fills_outputs) clear_bytes(output.mutable_raw_data(), output.byte_size());
  return output;
}

void run_custom(EagerCall& call) {
  const auto& state = std::any_cast<const CustomState&>(call.state);
  OperatorCall user_call{.attributes = state.attributes, .state = state.own.get()};
  for (const Tensor* input : call.inputs)
    user_call.inputs.push_back(input != nullptr ? *input : Tensor());
  const std::vector<ValueType> types = custom_output_types(call, user_call.attributes);
  for (const ValueType& type : types)
    user_call.outputs.push_back(prepare_output(call, user_call.outputs.size(), type));

  call_user_code([&] { call.node.custom->run(user_call); });

  user_call.outputs.resize(call.outputs.size());
  for (std::size_t index = 0; index < call.outputs.size(); ++index) {
    const Tensor output = with_plain_bools(user_call.outputs[index]);
    const bool lasts = output.owns_memory() || output.address() == call.outputs[index].address();
    call.outputs[index] = lasts ? output : output.clone();
    require_promised(call, index, types[index]);
    // Rewrites have relied on what the rule said at load.
    require_promised(call, index, call.node.outputs[index]->type);
  }
}

}  // namespace

const Implementation& custom_implementation() {
  static const Implementation implementation = {.run = run_custom, .setup = setup_custom};
  return implementation;
}

}  // namespace minirt
