#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "kernels/cpu/common/parallel.h"
#include "minirt/inspect.h"
#include "minirt/options.h"
#include "runtime/bind/cache_room.h"
#include "runtime/bind/plan.h"

namespace minirt {

class DeviceRun;

/// The values that pass between the stages of one program, and the plans that it last used.
struct Frame {
  struct LastPlan {
    std::string key;
    std::shared_ptr<const Plan> plan;
  };

  /// By slot: where the value is.
  std::vector<const Tensor*> values;
  /// By slot: the value itself, unless it is an input, a constant or an output.
  std::vector<Tensor> storage;
  /// By stage.
  std::vector<LastPlan> plans;
  // These only spare a repeated run its allocations.
  std::vector<const Tensor*> arguments;
  std::vector<std::uintptr_t> bases;
  std::string key;
};

/// Times the steps of a run.
class Profiler {
 public:
  using Clock = std::chrono::steady_clock;

  /// Records work that began at `start` and has just ended. Any thread may call this.
  void add(const Node& node, const Kernel& kernel, Clock::time_point start);
  void report(const std::function<void(const StepProfile&)>& receiver);

 private:
  Clock::time_point run_start_ = Clock::now();
  std::mutex mutex_;
  std::vector<std::pair<const Node*, StepProfile>> steps_;
};

/// Has the system supply the pages of a huge new block. Left to a kernel that writes with a wide
/// stride, one task would wait for all of them, past any deadline.
void touch_pages(void* block, std::size_t bytes);

/// All that one run has to itself. A model keeps these for its next runs.
class RunState {
 public:
  RunState(int planned_threads, int team_threads) : threads(planned_threads), team(team_threads) {}

  Frame& frame(std::size_t program);
  /// Valid until the next call. Segments never overlap in time, so they all share it.
  std::byte* arena(std::size_t bytes);
  /// Gives memory back if the recent runs needed far less of it.
  void finish_run();

  const int threads;
  cpu::Team team;
  /// Null for the CPU.
  std::shared_ptr<DeviceRun> device;
  /// For each step, how many of its dependencies are unfinished.
  std::vector<std::int32_t> pending;
  std::vector<const Tensor*> inputs;
  std::vector<Tensor*> outputs;
  /// Each is null unless the caller asked for it.
  Profiler* profiler = nullptr;
  std::vector<PlannedSegment>* described_plans = nullptr;
  CacheRooms rooms;

 private:
  std::deque<Frame> frames_;
  std::shared_ptr<std::byte> arena_;
  std::size_t arena_capacity_ = 0;
  std::size_t arena_needed_ = 0;
  int oversized_runs_ = 0;
};

}  // namespace minirt
