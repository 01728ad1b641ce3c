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

/// Such a plan takes far longer to run than to make, and its tables may be as large as its input.
bool is_huge(const Plan& plan) {
  constexpr std::size_t kHugeBytes = std::size_t{32} << 20;
  return plan.arena_bytes > kHugeBytes || std::ranges::any_of(plan.outputs, [](const auto& output) {
           return byte_count(output.dtype, output.shape) > kHugeBytes;
         });
}

/// A Concat whose first input lies in a CacheRoom, where the others are appended to it.
void bind_extension(Binder& binder) {
  const CacheRoom& room = **binder.state<const CacheRoom*>();
  const std::size_t axis = room.axis;
  if (binder.output_shape()[axis] > room.buffer.shape()[axis]) {
    fail(ErrorKind::InvalidInput, "the cache '{}' is full: it has room for {}, and needs {}",
         room.concat->input(0)->name, room.buffer.shape()[axis], binder.output_shape()[axis]);
  }
  View whole = binder.input(0);
  for (const View& part : binder.inputs(1)) {
    const std::int64_t start = whole.shape[axis];
    whole.shape[axis] += part.shape[axis];
    binder.copy(part, whole.sliced(axis, start, part.shape[axis]));
  }
  binder.set_output(0, whole);
}

void append_bytes(std::string& key, const void* bytes, std::size_t count) {
  key.append(static_cast<const char*>(bytes), count);
}

}  // namespace

Segment::Segment(std::vector<CompiledNode> nodes, std::vector<const Value*> outputs,
                 Placement* device)
    : nodes_(std::move(nodes)), outputs_(std::move(outputs)), device_(device) {
  std::unordered_map<const Value*, std::size_t> input_positions;
  for (const CompiledNode& compiled : nodes_) {
    const Node& node = *compiled.node;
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

void Segment::write_key(std::span<const Tensor* const> inputs, CacheRooms rooms,
                        std::string& key) const {
  key.clear();
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& tensor = *inputs[index];
    key += static_cast<char>(tensor.dtype());
    key += static_cast<char>(tensor.shape().size());
    append_bytes(key, tensor.shape().data(), tensor.shape().size() * sizeof(std::int64_t));
    if (inputs_[index].is_keyed) append_bytes(key, tensor.raw_data(), tensor.byte_size());
    const CacheRoom* room = find_room(rooms, inputs_[index].value);
    key += room != nullptr ? 'R' : '-';
    if (room != nullptr) append_bytes(key, &room->buffer.shape()[room->axis], sizeof(std::int64_t));
  }
}

std::shared_ptr<const Plan> Segment::plan_for(const std::string& key,
                                              std::span<const Tensor* const> inputs,
                                              CacheRooms rooms, int threads) const {
  {
    const std::scoped_lock lock(cache_.mutex);
    if (const auto found = cache_.by_key.find(key); found != cache_.by_key.end()) {
      cache_.entries.splice(cache_.entries.begin(), cache_.entries, found->second);
      return found->second->second;
    }
  }
  auto plan = std::make_shared<const Plan>(bind(inputs, rooms, threads));
  if (is_huge(*plan)) return plan;

  // A plan's size goes with the number of nodes.
  const std::size_t capacity = std::clamp<std::size_t>(32768 / nodes_.size(), 4, 256);
  const std::scoped_lock lock(cache_.mutex);
  if (cache_.by_key.contains(key)) return plan;
  if (cache_.entries.size() >= capacity) {
    cache_.by_key.erase(cache_.entries.back().first);
    cache_.entries.pop_back();
  }
  cache_.entries.emplace_front(key, plan);
  cache_.by_key.emplace(cache_.entries.front().first, cache_.entries.begin());
  return plan;
}

Plan Segment::bind(std::span<const Tensor* const> inputs, CacheRooms rooms, int threads,
                   PlannedSegment* description) const {
  Recorder recorder(device_);
  std::vector<BoundValue> values(local_indices_.size());
  const auto value_of = [&](const Value* value) -> BoundValue& {
    return values[local_indices_.at(value)];
  };
  for (const Value* value : constants_) {
    value_of(value) = value->is_packed ? bind_placeholder(value->type)
                                       : bind_constant(value->constant(), recorder);
  }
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
    const CacheRoom* room = find_room(rooms, inputs_[index].value);
    const Shape& stored = room != nullptr ? room->buffer.shape() : tensor.shape();
    input = {ValueType::of_shape(tensor), recorder.add_input(tensor.dtype(), stored, index)};
    input.view.shape = tensor.shape();
  }
  for (const Value* value : outputs_) value_of(value).is_result = true;

  for (const CompiledNode& compiled : nodes_) {
    check_interrupt();
    try {
      static constexpr Implementation kExtension = {bind_extension};
      if (const CacheRoom* room = find_room(rooms, compiled.node->output())) {
        bind_node({compiled.node, &kExtension, room}, recorder, value_of);
      } else {
        bind_node(compiled, recorder, value_of);
      }
    } catch (const Error& error) {
      rethrow_for_node(error, *compiled.node, ErrorKind::RunFailed);
    }
  }

  std::vector<Plan::Output> results;
  Operations operations(recorder);
  for (const Value* value : outputs_) {
    const View& view = value_of(value).view;
    const Location location{
        static_cast<std::uint32_t>(Location::kFirstInput + inputs.size() + results.size())};
    results.push_back({view.dtype, view.shape});
    if (find_room(rooms, value) != nullptr || recorder.try_pin(view, location)) continue;
    const View target = operations.allocate(view.dtype, view.shape);
    recorder.set_node(value->producer);
    operations.copy(view, target);
    recorder.try_pin(target, location);
  }
  if (device_ != nullptr) device_->finish(recorder);
  // A device has one queue, so its steps run in order.
  Plan plan = make_plan(recorder, device_ != nullptr ? 1 : threads);
  plan.outputs = std::move(results);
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
