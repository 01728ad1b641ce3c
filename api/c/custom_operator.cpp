// The C API's custom operators.

#include <string>
#include <utility>
#include <vector>

#include "api/c/handles.h"

struct minirt_call {
  explicit minirt_call(const minirt::TensorMap& tensors) {
    for (const auto& [name, tensor] : tensors) attributes.emplace_back(name, minirt_tensor{tensor});
  }

  std::vector<std::pair<std::string, minirt_tensor>> attributes;
  // A shape rule has these two, and `run` the other two.
  std::vector<minirt_value_info> input_infos;
  std::vector<minirt::TensorType> output_types;
  std::vector<minirt_tensor> inputs;
  std::vector<minirt_tensor> outputs;
  std::shared_ptr<void> state;
  /// Only for `run`.
  const minirt::OperatorCall* running = nullptr;
};

namespace minirt::c_api {
namespace {

void call_back(minirt_operator_callback callback, void* context, minirt_call& call) {
  const std::exception_ptr earlier = last_exception;
  const minirt_status status = callback(context, &call);
  if (status == MINIRT_OK) return;
  if (last_exception != earlier) std::rethrow_exception(last_exception);
  fail(ErrorKind::InvalidArgument, "its callback returned the status {}", status);
}

std::vector<TensorType> call_shape_rule(minirt_operator_callback rule, void* context,
                                        const ShapeCall& shapes) {
  minirt_call call(shapes.attributes);
  for (const auto& [dtype, shape] : shapes.inputs)
    call.input_infos.push_back({{.dtype = dtype, .shape = shape}});
  call_back(rule, context, call);
  return std::move(call.output_types);
}

std::any call_setup(minirt_operator_callback setup, void* context, const SetupCall& node) {
  minirt_call call(node.attributes);
  for (const Tensor& constant : node.constants) call.inputs.push_back({constant});
  call_back(setup, context, call);
  return call.state;
}

void call_run(minirt_operator_callback run, void* context, OperatorCall& tensors) {
  minirt_call call(tensors.attributes);
  call.running = &tensors;
  if (const auto* state = std::any_cast<std::shared_ptr<void>>(tensors.state)) call.state = *state;
  for (const Tensor& input : tensors.inputs) call.inputs.push_back({input});
  for (const Tensor& output : tensors.outputs) call.outputs.push_back({output});
  call_back(run, context, call);
  for (std::size_t index = 0; index < call.outputs.size(); ++index)
    tensors.outputs[index] = call.outputs[index].tensor;
}

template <typename Handles>
auto* tensor_at(Handles& handles, std::size_t index) {
  return index < handles.size() && handles[index].tensor.has_value() ? &handles[index] : nullptr;
}

}  // namespace
}  // namespace minirt::c_api

using minirt::DType;
using minirt::ErrorKind;
using minirt::fail;
using namespace minirt::c_api;

minirt_status minirt_load_options_add_operator(minirt_load_options* options, const char* domain,
                                               const char* name, size_t required_inputs,
                                               minirt_operator_callback shape_rule,
                                               minirt_operator_callback run, void* context) {
  return guarded([&] {
    minirt::CustomOperator custom{
        .domain = required(domain, "domain"),
        .name = required(name, "name"),
        .shape_rule = std::bind_front(call_shape_rule, required(shape_rule, "shape_rule"), context),
        .run = std::bind_front(call_run, required(run, "run"), context),
        .required_inputs = required_inputs};
    required(options, "options")->options.operators.push_back(std::move(custom));
  });
}

minirt_status minirt_load_options_extend_operator(minirt_load_options* options,
                                                  minirt_operator_callback setup, void* context,
                                                  int fills_outputs) {
  return guarded([&] {
    auto& operators = required(options, "options")->options.operators;
    if (operators.empty()) fail(ErrorKind::InvalidArgument, "no operator has been added");
    if (setup != nullptr) operators.back().setup = std::bind_front(call_setup, setup, context);
    operators.back().fills_outputs = fills_outputs != 0;
  });
}

size_t minirt_call_input_count(const minirt_call* call) {
  return call != nullptr ? call->input_infos.size() + call->inputs.size() : 0;
}

const minirt_tensor* minirt_call_attribute(const minirt_call* call, const char* name) {
  if (call == nullptr || name == nullptr) return nullptr;
  for (const auto& [key, tensor] : call->attributes) {
    if (key == name) return &tensor;
  }
  return nullptr;
}

minirt_status minirt_call_fail(minirt_call* /*call*/, const char* message) {
  return guarded([&] { fail(ErrorKind::InvalidArgument, "{}", required(message, "message")); });
}

const minirt_value_info* minirt_call_input_info(const minirt_call* call, size_t index) {
  if (call == nullptr || index >= call->input_infos.size()) return nullptr;
  const minirt_value_info& input = call->input_infos[index];
  return input.info.dtype != DType::Undefined ? &input : nullptr;
}

minirt_status minirt_call_add_output(minirt_call* call, minirt_dtype dtype, const int64_t* extents,
                                     const char* const* axis_names, size_t rank) {
  return guarded([&] {
    minirt::TensorType type{static_cast<DType>(dtype)};
    for (const int64_t extent : array(extents, rank, "extents")) {
      const char* name = axis_names != nullptr ? axis_names[type.shape.size()] : nullptr;
      minirt::Dimension& dimension = type.shape.emplace_back();
      if (extent != -1) dimension.extent = extent;
      if (name != nullptr) dimension.name = name;
    }
    required(call, "call")->output_types.push_back(std::move(type));
  });
}

minirt_status minirt_call_set_state(minirt_call* call, void* state, void (*release)(void*)) {
  return guarded([&] {
    if (required(call, "call")->running != nullptr)
      fail(ErrorKind::InvalidArgument, "a node's state is set only by its setup");
    call->state = std::shared_ptr<void>(state, release != nullptr ? release : +[](void*) {});
  });
}

void* minirt_call_state(const minirt_call* call) {
  return call != nullptr ? call->state.get() : nullptr;
}

minirt_status minirt_call_parallel_for(const minirt_call* call, int64_t count,
                                       void (*body)(void*, int64_t), void* context) {
  return guarded([&] {
    if (required(call, "call")->running == nullptr)
      fail(ErrorKind::InvalidArgument, "a parallel loop is only for an operator's run");
    call->running->parallel_for(count, std::bind_front(required(body, "body"), context));
  });
}

const minirt_tensor* minirt_call_input(const minirt_call* call, size_t index) {
  return call != nullptr ? tensor_at(call->inputs, index) : nullptr;
}

minirt_tensor* minirt_call_output(minirt_call* call, size_t index) {
  return call != nullptr ? tensor_at(call->outputs, index) : nullptr;
}

minirt_status minirt_call_set_output(minirt_call* call, size_t index, const minirt_tensor* tensor) {
  return guarded([&] {
    std::vector<minirt_tensor>& outputs = required(call, "call")->outputs;
    if (index >= outputs.size()) {
      fail(ErrorKind::InvalidArgument, "there is no output {} among {}", index, outputs.size());
    }
    outputs[index].tensor = required(tensor, "tensor")->tensor.clone();
  });
}
