// Runs a program's stages.

#include "core/limits.h"
#include "core/memory.h"
#include "graph/inference.h"
#include "runtime/device/run.h"
#include "runtime/run/program.h"
#include "runtime/run/scheduler.h"

namespace minirt {
namespace {

void require_fitting_buffer(const Tensor& buffer, DType dtype, const Shape& shape,
                            const std::string& name) {
  if (dtype == DType::String || dtype == DType::Sequence) {
    fail(ErrorKind::InvalidInput, "the output '{}' is a {}, which takes no buffer", name, dtype);
  }
  if (buffer.dtype() == dtype && buffer.shape() == shape) return;
  fail(ErrorKind::InvalidInput, "the output '{}' is {} {}, but its buffer is {} {}", name, dtype,
       shape_text(shape), buffer.dtype(), shape_text(buffer.shape()));
}

Tensor allocate_output(DType dtype, const Shape& shape, const Node& producer,
                       const DeviceRun* device) {
  try {
    if (device != nullptr) return device->allocate_output(dtype, shape);
    Tensor output = Tensor::uninitialized(dtype, shape);
    touch_pages(output.mutable_raw_data(), output.byte_size());
    return output;
  } catch (const Error& error) {
    rethrow_for_node(error, producer, ErrorKind::RunFailed);
  }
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
  }

 private:
  Frame& frame_;
};

}  // namespace

void Program::run(std::span<const Tensor* const> inputs, std::span<Tensor* const> outputs,
                  RunState& run, bool own_outputs) const {
  Frame& frame = run.frame(id_);
  if (frame.storage.empty()) {
    frame.values.clear();
    for (const Value* value : slot_values_) frame.values.push_back(&value->constant());
    frame.plans.resize(stages_.size());
    frame.storage.resize(slot_values_.size());
  }
  const FrameScope scope(frame);
  std::ranges::copy(inputs, frame.values.begin());

  for (std::size_t index = 0; index < stages_.size(); ++index) {
    const Stage& stage = stages_[index];
    frame.arguments.clear();
    for (const Slot slot : stage.inputs)
      frame.arguments.push_back(slot != kNoSlot ? frame.values[slot] : nullptr);
    if (stage.segment) {
      run_segment(index, outputs, frame, run);
    } else {
      run_eager(stage, frame, run);
    }
    for (const Slot slot : stage.last_reads) frame.storage[slot] = {};
  }

  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const Tensor& result = *frame.values[output_slots_[index]];
    Tensor& output = *outputs[index];
    if (&result == &output) continue;
    if (!output.has_value()) {
      output = own_outputs ? result.clone() : result;
      continue;
    }
    require_fitting_buffer(output, result.dtype(), result.shape(),
                           graph_->declared_outputs()[index].name);
    if (result.size() > 0)
      copy_bytes(output.mutable_raw_data(), result.raw_data(), result.byte_size());
  }
}

void Program::run_segment(std::size_t index, std::span<Tensor* const> outputs, Frame& frame,
                          RunState& run) const {
  const Stage& stage = stages_[index];
  Frame::LastPlan& last = frame.plans[index];
  stage.segment->write_key(frame.arguments, run.rooms, frame.key);
  if (!last.plan || frame.key != last.key) {
    last.plan = stage.segment->plan_for(frame.key, frame.arguments, run.rooms, run.threads);
    last.key.swap(frame.key);
    frame.key.reserve(last.key.size());
  }
  if (run.described_plans != nullptr && id_ == 0) {
    stage.segment->bind(frame.arguments, run.rooms, run.threads,
                        &run.described_plans->emplace_back());
  }
  const Plan& plan = *last.plan;

  const auto address = [](const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer);
  };
  const auto target_of = [&](Slot slot) -> Tensor& {
    return direct_outputs_[slot] ? *outputs[*direct_outputs_[slot]] : frame.storage[slot];
  };
  frame.bases.assign({0, address(run.device ? nullptr : run.arena(plan.arena_bytes))});
  for (const Tensor* input : frame.arguments) frame.bases.push_back(address(input->raw_data()));
  for (std::size_t position = 0; position < stage.outputs.size(); ++position) {
    const Slot slot = stage.outputs[position];
    const auto& [dtype, shape] = plan.outputs[position];
    Tensor& target = target_of(slot);
    if (const CacheRoom* room = find_room(run.rooms, slot_values_[slot])) {
      target = room->stand_in(shape[room->axis]);
    } else if (target.has_value()) {
      require_fitting_buffer(target, dtype, shape,
                             graph_->declared_outputs()[*direct_outputs_[slot]].name);
    } else {
      target = allocate_output(dtype, shape, *slot_values_[slot]->producer, run.device.get());
    }
    frame.values[slot] = &target;
    frame.bases.push_back(address(target.mutable_raw_data()));
  }
  if (run.device) {
    for (const Slot slot : stage.outputs) frame.arguments.push_back(frame.values[slot]);
    run.device->execute(last.plan, frame.arguments, run.profiler != nullptr,
                        [&](const std::uintptr_t* bases) { execute(plan, bases, run); });
  } else {
    execute(plan, frame.bases.data(), run);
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
  EagerCall call{node, frame.arguments, results, stage.eager.state, &run};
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
