#include "minirt/device.h"
#include "api/model_impl.h"
#include "core/format.h"
#include "runtime/device/run.h"

namespace minirt {
namespace {

DeviceContext& context_of(const Model& model) {
  DeviceContext* context = model.impl().device();
  if (context == nullptr) fail(ErrorKind::InvalidArgument, "the model was loaded for the CPU");
  return *context;
}

void require_numbers(DType dtype) {
  if (is_floating(dtype) || is_integer(dtype) || dtype == DType::Bool) return;
  fail(ErrorKind::InvalidInput, "a tensor of {} cannot be in a device's memory", dtype);
}

/// Its elements must not be touched.
Tensor as_tensor(const DeviceTensor& tensor) {
  if (tensor.dtype == DType::Undefined) return {};
  require_numbers(tensor.dtype);
  return Tensor::view(tensor.dtype, tensor.data, tensor.shape, tensor.owner);
}

DeviceTensor as_device_tensor(Tensor tensor) {
  return {tensor.dtype(), tensor.shape(), tensor.mutable_raw_data(),
          std::make_shared<Tensor>(tensor)};
}

Tensor fetch(DeviceContext& context, const Tensor& on_device, std::optional<void*> stream) {
  if (!on_device.has_value()) return {};
  Tensor on_host = Tensor::uninitialized(on_device.dtype(), on_device.shape());
  context.copy(on_device, on_host, stream);
  return on_host;
}

/// For a model whose shapes or control flow depend on values, which the host has to see.
void run_through_host(const Model& model, TensorMap inputs, TensorMap& outputs,
                      const DeviceRunOptions& options) {
  DeviceContext& context = context_of(model);
  for (auto& [name, tensor] : inputs) tensor = fetch(context, tensor, options.stream);
  TensorMap results = outputs;
  for (auto& [name, tensor] : results) {
    if (tensor.has_value()) tensor = Tensor::uninitialized(tensor.dtype(), tensor.shape());
  }
  model.run_into(inputs, results, options.run);
  for (auto& [name, tensor] : outputs) {
    const Tensor& result = results[name];
    require_numbers(result.dtype());
    if (!tensor.has_value()) tensor = context.allocate(result.dtype(), result.shape());
    context.copy(result, tensor, options.stream);
  }
}

}  // namespace

std::string device_name(const Model& model) {
  const DeviceContext* context = model.impl().device();
  return context != nullptr ? context->device().name() : "cpu";
}

DeviceTensor to_device(const Model& model, const Tensor& tensor) {
  require_numbers(tensor.dtype());
  Tensor copy = context_of(model).allocate(tensor.dtype(), tensor.shape());
  context_of(model).copy(tensor, copy);
  return as_device_tensor(copy);
}

Tensor to_host(const Model& model, const DeviceTensor& tensor) {
  return fetch(context_of(model), as_tensor(tensor), {});
}

void run_on_device(const Model& model, const DeviceTensorMap& inputs, DeviceTensorMap& outputs,
                   const DeviceRunOptions& options) {
  context_of(model);
  for (const ValueInfo& output : model.outputs()) require_numbers(output.dtype);
  TensorMap sources;
  TensorMap targets = outputs.empty() ? model.impl().interface().empty_outputs() : TensorMap();
  for (const auto& [name, tensor] : inputs) sources.set(name, as_tensor(tensor));
  for (const auto& [name, tensor] : outputs) targets.set(name, as_tensor(tensor));
  if (model.impl().program().is_one_plain_segment()) {
    const DeviceCall call{options.stream};
    model.impl().run(sources, targets, options.run, {.device_call = &call});
  } else {
    run_through_host(model, sources, targets, options);
  }
  for (const auto& [name, tensor] : targets) {
    if (outputs[name].dtype == DType::Undefined) outputs[name] = as_device_tensor(tensor);
  }
}

}  // namespace minirt
