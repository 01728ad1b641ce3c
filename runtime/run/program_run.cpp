// Runs a program's stages.

#include <algorithm>

#include "core/limits.h"
#include "core/memory.h"
#include "graph/inference.h"
#include "runtime/device/run.h"
#include "runtime/run/program.h"
#include "runtime/run/scheduler.h"

namespace minirt {
namespace {

std::uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

bool is_among(const Tensor* tensor, std::span<const Tensor> tensors) {
  return address_of(tensor) - address_of(tensors.data()) < tensors.size_bytes();
}

/// Lets go of a run's values, however it ends.
class FrameScope {
 public:
  explicit FrameScope(Frame& frame) : frame_(frame) {}
  FrameScope(const FrameScope&) = delete;
  FrameScope& operator=(const FrameScope&) = delete;
  ~FrameScope() {
    for (Tensor& tensor : frame_.storage) {
      if (tensor.has_value()) tensor = {};
    }
    frame_.stand_ins.clear();
  }

 private:
  Frame& frame_;
};

}  // namespace

void Program::run(std::span<const Tensor* const> inputs, std::span<Tensor* const> outputs,
                  RunState& run, bool own_outputs, std::span<const Tensor> expendable) const {
  if (plans_) {
    run.plans = plans_.get();
    plans_->count_against_limit();
  }
  Frame& frame = run.frame(id_);
  if (frame.storage.empty()) {
    frame.values.clear();
    for (const Value* value : slot_values_) frame.values.push_back(&value->constant());
    frame.plans.resize(stages_.size());
    frame.storage.resize(slot_values_.size());
  }
  const FrameScope scope(frame);
  std::ranges::copy(inputs, frame.values.begin());
  const Call call{outputs, expendable, frame, run};
  route_outputs(call);
  try {
    for (std::size_t index = 0; index < stages_.size(); ++index) {
      const Stage& stage = stages_[index];
      gather_arguments(stage, call);
      if (stage.segment) {
        run_segment(index, call);
      } else {
        run_eager(stage, frame, run);
      }
      frame.stand_ins.clear();
      for (const Slot slot : stage.last_reads) frame.storage[slot] = {};
    }
    deliver_outputs(call, own_outputs);
  } catch (...) {
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      if (outputs[index]->room()) outputs[index]->set_length(frame.routes[index].length);
    }
    throw;
  }
}

/// Kernels read a tensor as it lies, if that is where they run. All else gets a dense one on the
/// host: an eager node, a plan's key, and the copy to a device.
void Program::gather_arguments(const Stage& stage, const Call& call) const {
  std::vector<const Tensor*>& arguments = call.frame.call.inputs;
  arguments.clear();
  for (const Slot slot : stage.inputs) {
    const Tensor* tensor = slot != kNoSlot ? call.frame.values[slot] : nullptr;
    if (tensor != nullptr && (tensor->room() || !tensor->is_on_host())) {
      call.run.require_reachable(*tensor, slot_values_[slot]->name);
      const bool is_for_kernels =
          stage.segment && !stage.segment->inputs()[arguments.size()].is_keyed;
      const bool is_where_they_run = tensor->is_on_host() == (call.run.device == nullptr);
      if (!is_for_kernels || !is_where_they_run) {
        const bool is_readable = tensor->is_on_host() && tensor->is_dense();
        tensor = &call.frame.stand_ins.emplace_back(is_readable ? tensor->reshaped(tensor->shape())
                                                                : call.run.fetch(*tensor));
      }
    }
    arguments.push_back(tensor);
  }
}

/// Says which of a segment's inputs are spare, and where its outputs go.
void Program::describe_places(std::size_t index, const Call& call) const {
  const Stage& stage = stages_[index];
  Frame& frame = call.frame;
  const bool takes_spares = stage.segment->updates_inputs() && !call.run.device;
  frame.call.is_spare.clear();
  for (const Slot slot : stage.inputs) {
    const Tensor* tensor = frame.call.inputs[frame.call.is_spare.size()];
    const bool is_ours = tensor == &frame.storage[slot] || is_among(tensor, call.expendable);
    frame.call.is_spare.push_back(takes_spares && is_ours && last_stages_[slot] == index &&
                                  tensor->is_sole_owner() && holds_numbers(tensor->dtype()) &&
                                  !tensor->room());
  }
  frame.call.outputs.clear();
  for (const Slot slot : stage.outputs) {
    Destination& destination = frame.call.outputs.emplace_back();
    const std::optional<std::size_t> output = direct_output(slot, frame);
    if (!output) continue;
    const Tensor& buffer = *call.outputs[*output];
    destination = {.is_new = !buffer.has_value(), .room = buffer.room()};
    const std::optional<Slot> input = frame.routes[*output].input;
    // A device has a copy of the host's inputs by the time that it sends an output back.
    if (!input || (call.run.device && buffer.is_on_host())) continue;
    const std::size_t position = std::ranges::find(stage.inputs, *input) - stage.inputs.begin();
    if (position < stage.inputs.size() && !stage.segment->inputs()[position].is_keyed) {
      destination.input = position;
    }
  }
}

void Program::run_segment(std::size_t index, const Call& call) const {
  const Stage& stage = stages_[index];
  Frame& frame = call.frame;
  RunState& run = call.run;
  describe_places(index, call);
  Frame::LastPlan& last = frame.plans[index];
  stage.segment->write_key(frame.call, frame.key);
  std::shared_ptr<const Plan> plan = frame.key == last.key ? last.plan.lock() : nullptr;
  if (!plan) {
    last.plan = plan = run.plans->plan_for(*stage.segment, frame.key, frame.call, run.threads);
    last.key.swap(frame.key);
    frame.key.reserve(last.key.size());
  }
  if (run.described_plans != nullptr && id_ == 0) {
    stage.segment->bind(frame.call, run.threads, &run.described_plans->emplace_back());
  }
  // The cache can be emptied to make room, but this plan stays for as long as it runs.
  std::optional<MemoryCharge> charge;
  if (current_limits() != nullptr && current_limits()->memory) charge.emplace(plan->own_bytes);

  const auto target_of = [&](Slot slot) -> Tensor& {
    const std::optional<std::size_t> output = direct_output(slot, frame);
    return output ? *call.outputs[*output] : frame.storage[slot];
  };
  std::vector<const Tensor*>& tensors = frame.call.inputs;
  for (std::size_t position = 0; position < stage.outputs.size(); ++position) {
    const Slot slot = stage.outputs[position];
    const auto& [dtype, shape, heir_of] = plan->outputs[position];
    Tensor& target = target_of(slot);
    if (target.has_value()) {
      fit_output(direct_outputs_[slot].value(), target, dtype, shape);
    } else if (heir_of) {
      target = tensors[*heir_of]->reshaped(shape);
    } else {
      try {
        target = run.allocate_beside(target, dtype, shape);
      } catch (const Error& error) {
        rethrow_for_node(error, *slot_values_[slot]->producer, ErrorKind::RunFailed);
      }
    }
    tensors.push_back(frame.values[slot] = &target);
  }
  if (run.device) {
    run.device->execute(plan, tensors, run.profiler != nullptr,
                        [&](const std::uintptr_t* bases) { execute(*plan, bases, run); });
  } else {
    frame.bases.assign({0, address_of(run.arena(plan->arena_bytes))});
    for (const Tensor* tensor : tensors) frame.bases.push_back(address_of(tensor->address()));
    execute(*plan, frame.bases.data(), run);
  }

  // Kernels move only the pointers to strings, which the inputs own.
  for (const Slot slot : stage.outputs) {
    Tensor& target = target_of(slot);
    if (target.dtype() == DType::String) target = target.clone();
  }
}

void Program::run_eager(const Stage& stage, Frame& frame, RunState& run) const {
  check_interrupt();
  const Node& node = *stage.eager.node;
  const auto start =
      run.profiler != nullptr ? Profiler::Clock::now() : Profiler::Clock::time_point{};
  std::vector<Tensor> results(node.outputs.size());
  EagerCall call{node, frame.call.inputs, results, stage.eager.state, &run};
  try {
    stage.eager.implementation->run(call);
  } catch (const Error& error) {
    rethrow_for_node(error, node, ErrorKind::RunFailed);
  }
  // The steps of a subgraph have been timed one by one.
  if (run.profiler != nullptr && node.subgraphs().empty()) {
    run.profiler->add(node, {.name = "eager", .run = {}}, start);
  }
  for (std::size_t position = 0; position < results.size(); ++position) {
    const Slot slot = stage.outputs[position];
    frame.storage[slot] = std::move(results[position]);
    frame.values[slot] = &frame.storage[slot];
  }
}

}  // namespace minirt
