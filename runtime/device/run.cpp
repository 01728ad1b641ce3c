#include "runtime/device/run.h"

#include <algorithm>

#include "core/limits.h"

namespace minirt {
namespace {

/// Valid only while that run executes. A device's steps never nest and never change threads.
thread_local DeviceRun* current_run = nullptr;

constexpr std::size_t kMostRecordings = 32;

std::size_t aligned(std::size_t bytes) {
  return round_up(static_cast<std::int64_t>(bytes), 256);
}

}  // namespace

DeviceRun& DeviceRun::current() {
  return *current_run;
}

void DeviceRun::copy(const Tensor& source, Tensor& target) {
  queue_->run([&] {
    if (stream_) queue_->follow(*stream_);
    queue_copy(*queue_, source, target);
  });
}

DeviceQueue& DeviceRun::queue_for_cpu_step() {
  has_cpu_steps_ = true;
  return *queue_;
}

void DeviceRun::end_step() {
  if (is_timed_) queue_->wait();
}

/// The host's tensors get their places after the plan's own buffers.
void DeviceRun::place(const Plan& plan, std::span<const Tensor* const> tensors) {
  std::size_t bytes = aligned(plan.arena_bytes);
  bases_.assign({0, 0});
  for (const Tensor* tensor : tensors) {
    const bool is_on_host = tensor->is_on_host();
    bases_.push_back(is_on_host ? bytes : reinterpret_cast<std::uintptr_t>(tensor->address()));
    if (is_on_host) bytes += aligned(tensor->byte_size());
  }
  if (bytes > arena_capacity_) {
    recordings_.clear();
    arena_.reset();
    arena_capacity_ = 0;
    arena_ = context_->device().allocate(bytes);
    arena_capacity_ = bytes;
  }
  const auto arena = bases_[Location::kArena] = reinterpret_cast<std::uintptr_t>(arena_.get());
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (tensors[index]->is_on_host()) bases_[Location::kFirstInput + index] += arena;
  }
}

/// A plan is launched kernel by kernel the first time, and recorded the second.
void DeviceRun::queue_steps(const std::shared_ptr<const Plan>& plan, RunSteps run_steps) {
  const auto launch_each = [&] { run_steps(bases_.data()); };
  if (is_timed_ || plan->steps.size() < 2) return launch_each();
  const auto known = std::ranges::find_if(recordings_, [&](const Recording& recording) {
    return recording.bases == bases_ && recording.plan.lock() == plan;
  });
  if (known == recordings_.end()) {
    has_cpu_steps_ = false;
    launch_each();
    if (has_cpu_steps_) return;
    if (recordings_.size() == kMostRecordings) recordings_.pop_back();
    recordings_.push_front({plan, bases_});
    return;
  }
  recordings_.splice(recordings_.begin(), recordings_, known);
  check_interrupt();
  if (!known->replay) known->replay = queue_->record(launch_each);
  known->replay();
}

void DeviceRun::execute(const std::shared_ptr<const Plan>& plan,
                        std::span<const Tensor* const> tensors, bool is_timed, RunSteps run_steps) {
  place(*plan, tensors);
  current_run = this;
  is_timed_ = is_timed;
  const std::size_t input_count = tensors.size() - plan->outputs.size();
  const auto transfer = [&](std::size_t index) {
    if (!tensors[index]->is_on_host() || tensors[index]->size() == 0) return;
    void* on_host = const_cast<void*>(tensors[index]->raw_data());
    void* on_device = reinterpret_cast<void*>(bases_[Location::kFirstInput + index]);
    const std::size_t bytes = tensors[index]->byte_size();
    if (index < input_count) return queue_->copy(on_device, on_host, bytes);
    queue_->copy(on_host, on_device, bytes);
  };
  queue_->run([&] {
    if (stream_) queue_->follow(*stream_);
    for (std::size_t index = 0; index < input_count; ++index) transfer(index);
    end_step();
    queue_steps(plan, run_steps);
    for (std::size_t index = input_count; index < tensors.size(); ++index) transfer(index);
  });
}

}  // namespace minirt
