#include "runtime/bind/segment.h"

#include <algorithm>

#include "core/limits.h"
#include "graph/inference.h"
#include "graph/operator.h"
#include "runtime/bind/binder.h"
#include "runtime/bind/plan_description.h"
#include "runtime/bind/planner.h"

namespace minirt {
namespace {

struct BoundValue {
  ValueType type;
  View view;
  bool is_result = false;
};

BoundValue bind_constant(const Tensor& tensor, Recorder& recorder) {
  return {ValueType::of_constant(tensor), recorder.add_constant(tensor)};
}

/// A weight that was packed has left only its type behind.
BoundValue bind_placeholder(const ValueType& type) {
  const Extents shape = to_extents(type.shape.value()).value();
  return {type, {kNoBuffer, type.dtype, 0, shape, dense_strides(shape)}};
}

/// `value_of` finds the BoundValue of each of the node's inputs and outputs.
template <typename ValueOf>
void bind_node(const CompiledNode& compiled, Recorder& recorder, ValueOf value_of) {
  const Node& node = *compiled.node;
  std::vector<const ValueType*> types(node.inputs.size());
  std::vector<const View*> views(node.inputs.size());
  for (std::size_t index = 0; index < node.inputs.size(); ++index) {
    if (node.inputs[index] == nullptr) continue;
    const BoundValue& input = value_of(node.inputs[index]);
    types[index] = &input.type;
    views[index] = &input.view;
  }
  ShapeContext shapes(node, std::move(types));
  infer_types(shapes);

  recorder.set_node(&node);
  recorder.set_immediate(compiled.runs_at_bind);
  Binder binder(recorder, shapes, std::move(views), compiled.state,
                value_of(node.output()).is_result);
  const auto has_elements = [](const View& view) { return view.size() > 0; };
  if (std::ranges::any_of(binder.outputs(), has_elements)) compiled.implementation->bind(binder);

  for (std::size_t index = 0; index < node.outputs.size(); ++index) {
    if (!binder.needs_output(index)) continue;
    BoundValue& output = value_of(node.outputs[index]);
    output.type = {binder.output_type(index), std::move(shapes.outputs()[index].shape)};
    output.view = std::move(binder.outputs()[index]);
    if (!compiled.runs_at_bind) continue;
    output.view = binder.dense(output.view);
    output.type.constant = recorder.read(output.view);
  }
  recorder.set_immediate(false);
}

void append_bytes(std::string& key, const void* bytes, std::size_t count) {
  key.append(static_cast<const char*>(bytes), count);
}

void append_room(std::string& key, std::optional<Tensor::Room> room) {
  key += room ? 'R' : '-';
  if (!room) return;
  append_bytes(key, &room->axis, sizeof(room->axis));
  append_bytes(key, &room->capacity, sizeof(room->capacity));
}

}  // namespace

Segment::Segment(std::vector<CompiledNode> nodes, std::vector<const Value*> outputs,
                 Placement* device)
    : nodes_(std::move(nodes)), outputs_(std::move(outputs)), device_(device) {
  std::unordered_map<const Value*, std::size_t> input_positions;
  for (const CompiledNode& compiled : nodes_) {
    const Node& node = *compiled.node;
    updates_inputs_ |= compiled.implementation->updates_input;
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      const Value* value = node.inputs[index];
      if (value == nullptr) continue;
      if (local_indices_.emplace(value, local_indices_.size()).second) {
        if (value->is_constant() || value->is_packed) {
          constants_.push_back(value);
        } else {
          input_positions[value] = inputs_.size();
          inputs_.push_back({value});
        }
      }
      const auto position = input_positions.find(value);
      if (position != input_positions.end() && is_read_at_bind(compiled, index)) {
        inputs_[position->second].is_keyed = true;
      }
    }
    for (const Value* value : node.outputs) local_indices_.emplace(value, local_indices_.size());
  }
}

bool is_read_at_bind(const CompiledNode& compiled, std::size_t input) {
  const Node& node = *compiled.node;
  if (compiled.runs_at_bind) return !reads_only_shape(node);
  return node.definition != nullptr && std::ranges::count(node.definition->shape_inputs, input) > 0;
}

void Segment::write_key(const SegmentCall& call, std::string& key) const {
  key.clear();
  for (std::size_t index = 0; index < call.inputs.size(); ++index) {
    const Tensor& tensor = *call.inputs[index];
    key += static_cast<char>(tensor.dtype());
    key += static_cast<char>(tensor.shape().size());
    append_bytes(key, tensor.shape().data(), tensor.shape().size() * sizeof(std::int64_t));
    if (inputs_[index].is_keyed) append_bytes(key, tensor.raw_data(), tensor.byte_size());
    key += call.is_spare[index] ? 'S' : '-';
    append_room(key, tensor.room());
  }
  const bool has_spares = std::ranges::find(call.is_spare, true) != call.is_spare.end();
  for (const Destination& output : call.outputs) {
    key += output.input ? 'I' : has_spares && output.is_new ? 'N' : '-';
    if (output.input) append_bytes(key, &*output.input, sizeof(std::size_t));
    append_room(key, output.room);
  }
}

Plan Segment::bind(const SegmentCall& call, int threads, PlannedSegment* description) const {
  const std::vector<const Tensor*>& inputs = call.inputs;
  Recorder recorder(device_);
  std::vector<BoundValue> values(local_indices_.size());
  const auto value_of = [&](const Value* value) -> BoundValue& {
    return values[local_indices_.at(value)];
  };
  for (const Value* value : constants_) {
    value_of(value) = value->is_packed ? bind_placeholder(value->type)
                                       : bind_constant(value->constant(), recorder);
  }
  std::vector<BufferId> input_buffers(inputs.size(), kNoBuffer);
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& tensor = *inputs[index];
    if (!tensor.has_value() || tensor.dtype() == DType::Sequence) {
      fail(ErrorKind::RunFailed, "the value '{}' is not a tensor", inputs_[index].value->label());
    }
    BoundValue& input = value_of(inputs_[index].value);
    if (inputs_[index].is_keyed) {
      input = bind_constant(tensor.clone(), recorder);
      continue;
    }
    input = {ValueType::of_shape(tensor), recorder.add_input(tensor, index)};
    input_buffers[index] = input.view.buffer;
  }
  for (const Destination& output : call.outputs) {
    if (output.input) recorder.mark_overwritten(value_of(inputs_[*output.input].value).view);
  }
  for (const Value* value : outputs_) value_of(value).is_result = true;

  for (const CompiledNode& compiled : nodes_) {
    check_interrupt();
    try {
      bind_node(compiled, recorder, value_of);
    } catch (const Error& error) {
      rethrow_for_node(error, *compiled.node, ErrorKind::RunFailed);
    }
  }

  std::vector<Result> results;
  for (const Value* value : outputs_) {
    results.push_back({value_of(value).view, value->producer, call.outputs[results.size()]});
  }
  std::vector<Plan::Output> outputs =
      place_results(recorder, results, input_buffers, call.is_spare);
  if (device_ != nullptr) device_->finish(recorder);
  // A device has one queue, so its steps run in order.
  Plan plan = make_plan(recorder, device_ != nullptr ? 1 : threads);
  plan.outputs = std::move(outputs);
  if (description != nullptr) *description = describe_plan(plan, recorder, nodes_, inputs.size());
  return plan;
}

std::vector<Tensor> evaluate_node(const Node& node) {
  const Implementation* implementation = find_implementation(node);
  if (implementation == nullptr || implementation->setup != nullptr) return {};
  std::vector<Tensor> results(node.outputs.size());
  if (implementation->runs_eagerly(node)) {
    std::vector<const Tensor*> inputs;
    for (const Value* input : node.inputs)
      inputs.push_back(input != nullptr ? &input->constant() : nullptr);
    const std::any no_state;
    EagerCall call{node, inputs, results, no_state, nullptr};
    implementation->run(call);
    return results;
  }
  Recorder recorder;
  std::unordered_map<const Value*, BoundValue> values;
  for (const Value* input : node.inputs) {
    if (input != nullptr) values[input] = bind_constant(input->constant(), recorder);
  }
  const auto value_of = [&](const Value* value) -> BoundValue& { return values[value]; };
  bind_node({&node, implementation, {}, true}, recorder, value_of);
  for (std::size_t index = 0; index < results.size(); ++index) {
    const Tensor& result = values[node.outputs[index]].type.constant;
    // Strings that were only moved still belong to the inputs.
    results[index] = result.dtype() == DType::String ? result.clone() : result;
  }
  return results;
}

}  // namespace minirt
