#include "kernels/cpu/parallel.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <optional>
#include <utility>

#include "core/limits.h"
#include "core/memory.h"
#include "core/os.h"

namespace minirt::cpu {

struct Team::State {
  int threads = 1;
  /// Absent for a team that borrows its caller's.
  std::optional<tbb::task_arena> arena;
};

namespace {

constexpr std::int64_t kMostShares = 32;

thread_local Team::State* active_team = nullptr;

class TeamScope {
 public:
  explicit TeamScope(Team::State* team) : outer_(std::exchange(active_team, team)) {}
  ~TeamScope() { active_team = outer_; }
  TeamScope(const TeamScope&) = delete;
  TeamScope& operator=(const TeamScope&) = delete;

 private:
  Team::State* outer_;
};

/// In a virtual machine, Linux often wakes a worker on the core of the thread that woke it, and
/// leaves both there for many milliseconds while another core idles.
void step_aside_from(int core) {
  if (os::current_core() != core || thread_index() == 0) return;
  // When all cores are busy, moving gains nothing, so it must be rare.
  thread_local std::chrono::steady_clock::time_point next_try;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_try) return;
  next_try = now + std::chrono::milliseconds(2);
  os::leave_core();
}

/// Tasks that inherit the team, the limits and the floating-point mode of the thread that made the
/// group. It is isolated: a cancellation among the host's own tasks must not cut our loops short.
class TaskGroup {
 public:
  template <typename Work>
  void spawn(Work work) {
    group_.run([this, work] {
      step_aside_from(core_);
      const TeamScope team(team_);
      const LimitScope limits(limits_);
      work();
    });
  }

  /// Calls `work` here, then helps with the spawned tasks. Rethrows the first error of any.
  void run_and_wait(FunctionRef<void()> work) { group_.run_and_wait(work); }

  bool has_failed() { return context_.is_group_execution_cancelled(); }

 private:
  Team::State* team_ = active_team;
  const Limits* limits_ = current_limits();
  /// That of the caller's thread, or -1 if a worker made the group or the threads are the host's.
  int core_ = team_->arena && thread_index() == 0 ? os::current_core() : -1;
  tbb::task_group_context context_{tbb::task_group_context::isolated,
                                   tbb::task_group_context::fp_settings};
  tbb::task_group group_{context_};
};

/// A run of tasks. Its owner takes them from the front, and other threads from the back.
class alignas(kAlignment) Share {
 public:
  void assign(std::int64_t first, std::int64_t end) {
    left_.store({static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(end)},
                std::memory_order_relaxed);
  }

  /// Negative if none is left.
  std::int64_t take(bool is_owner) {
    Range left = left_.load(std::memory_order_relaxed);
    while (left.first < left.end) {
      const Range rest =
          is_owner ? Range{left.first + 1, left.end} : Range{left.first, left.end - 1};
      if (left_.compare_exchange_weak(left, rest)) return is_owner ? left.first : rest.end;
    }
    return -1;
  }

 private:
  struct alignas(std::uint64_t) Range {
    std::uint32_t first;
    std::uint32_t end;
  };

  std::atomic<Range> left_;
};

/// Free when this thread is in the arena already.
void in_arena(FunctionRef<void()> work) {
  if (!active_team->arena) return work();
  active_team->arena->execute(work);
}

}  // namespace

Team::Team(int threads) {
  // oneTBB prints a warning if an arena asks for more threads than the process allows.
  const auto allowed = static_cast<int>(
      tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism));
  state_ = std::make_unique<State>();
  state_->threads = threads;
  if (threads > 0) state_->arena.emplace(std::min(threads, allowed)).initialize();
}

Team::~Team() = default;

void Team::run(FunctionRef<void()> work) {
  const TeamScope team(state_.get());
  if (state_->arena) return work();
  state_->threads = tbb::this_task_arena::max_concurrency();
  // While it waits, this thread must not take up a task of the host's, which would run under our
  // limits and floating-point mode, and might want a lock that our caller holds.
  tbb::this_task_arena::isolate(work);
}

int team_size() {
  return active_team != nullptr ? active_team->threads : 1;
}

int thread_index() {
  return std::max(0, tbb::this_task_arena::current_thread_index());
}

void parallel_for(std::int64_t count, FunctionRef<void(std::int64_t)> body) {
  if (count == 1) return body(0);
  const std::int64_t threads = std::min<std::int64_t>(count, team_size());
  if (threads <= 1 || !std::in_range<std::uint32_t>(count)) {
    for (std::int64_t task = 0; task < count; ++task) {
      check_interrupt();
      body(task);
    }
    return;
  }
  in_arena([&] {
    TaskGroup group;
    std::array<Share, kMostShares> shares;
    const std::int64_t share_count = std::min(threads, kMostShares);
    for (std::int64_t index = 0; index < share_count; ++index) {
      shares[index].assign(count * index / share_count, count * (index + 1) / share_count);
    }
    const auto claim_tasks = [&] {
      const std::int64_t own = thread_index();
      for (std::int64_t distance = 0; distance < share_count; ++distance) {
        Share& share = shares[(own + distance) % share_count];
        for (std::int64_t task = 0; (task = share.take(distance == 0)) >= 0;) {
          body(task);
          if (group.has_failed()) return;
          check_interrupt();  // Only here, so that a task which was claimed is always done.
        }
      }
    };
    group.run_and_wait([&] {
      for (std::int64_t helper = 1; helper < threads; ++helper) group.spawn(claim_tasks);
      claim_tasks();
    });
  });
}

void run_task_graph(FunctionRef<void(Spawn)> start, FunctionRef<void(std::int32_t, Spawn)> body) {
  struct Spawner {
    TaskGroup* group;
    FunctionRef<void(std::int32_t, Spawn)> body;

    void operator()(std::int32_t task) const {
      group->spawn([this, task] { body(task, *this); });
    }
  };
  in_arena([&] {
    TaskGroup group;
    const Spawner spawner{&group, body};
    group.run_and_wait([&] { start(spawner); });
  });
}

std::byte* thread_scratch(std::size_t bytes) {
  thread_local std::shared_ptr<std::byte> scratch;
  thread_local std::size_t capacity = 0;
  if (bytes > capacity) {
    const LimitScope unlimited(nullptr);  // It outlives the run.
    scratch = allocate(bytes);
    capacity = bytes;
  }
  return scratch.get();
}

}  // namespace minirt::cpu
