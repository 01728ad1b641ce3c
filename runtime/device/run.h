#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/function_ref.h"
#include "runtime/bind/plan.h"
#include "runtime/device/context.h"

namespace minirt {

/// What one run has to itself on the device: a queue, an arena and recorded graphs.
class DeviceRun {
 public:
  /// Runs a plan's steps, given the addresses that its locations count from.
  using RunSteps = FunctionRef<void(const std::uintptr_t*)>;

  explicit DeviceRun(DeviceContext& context)
      : context_(&context), queue_(context.device().make_queue()) {}

  /// The one that is executing on this thread.
  static DeviceRun& current();

  const DeviceContext& context() const { return *context_; }

  /// The run's work will wait for what is queued on that stream of the caller's.
  void start(std::optional<void*> stream) { stream_ = stream; }

  /// Copies within, to or from the device, and waits for that.
  void copy(const Tensor& source, Tensor& target);

  /// Runs a segment to its end. `tensors` are its inputs and then its outputs. Those on the host,
  /// which have no room, are copied there and back.
  void execute(const std::shared_ptr<const Plan>& plan, std::span<const Tensor* const> tensors,
               bool is_timed, RunSteps run_steps);

  /// A plan that needs this is never recorded.
  DeviceQueue& queue_for_cpu_step();
  /// Waits for the device, if steps are being timed.
  void end_step();

 private:
  /// A graph holds addresses, so it serves one plan at one set of them.
  struct Recording {
    std::weak_ptr<const Plan> plan;
    std::vector<std::uintptr_t> bases;
    std::function<void()> replay = {};
  };

  void place(const Plan& plan, std::span<const Tensor* const> tensors);
  void queue_steps(const std::shared_ptr<const Plan>& plan, RunSteps run_steps);

  DeviceContext* context_;
  std::unique_ptr<DeviceQueue> queue_;
  std::optional<void*> stream_;
  std::shared_ptr<std::byte> arena_;
  std::size_t arena_capacity_ = 0;
  std::vector<std::uintptr_t> bases_;
  /// The most recently used first.
  std::list<Recording> recordings_;
  bool is_timed_ = false;
  bool has_cpu_steps_ = false;
};

}  // namespace minirt
