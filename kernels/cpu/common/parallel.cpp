#include "kernels/cpu/common/parallel.h"

#include <hwy/cache_control.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <optional>
#include <thread>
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

class Crew;

/// What this thread is working for.
struct Assignment {
  Team::State* team = nullptr;
  /// Only for the caller of a team with its own arena, while it is in no loop or task graph.
  std::optional<Crew>* standing_crew = nullptr;
};

thread_local Assignment current;

class AssignmentScope {
 public:
  explicit AssignmentScope(Assignment assignment) : outer_(std::exchange(current, assignment)) {}
  ~AssignmentScope() { current = outer_; }
  AssignmentScope(const AssignmentScope&) = delete;
  AssignmentScope& operator=(const AssignmentScope&) = delete;

 private:
  Assignment outer_;
};

/// Free when this thread is in the arena already.
void in_arena(FunctionRef<void()> work) {
  if (!current.team->arena) return work();
  current.team->arena->execute(work);
}

/// The core that workers should keep off: the caller's, unless the threads are the host's.
int core_to_avoid() {
  return current.team->arena && thread_index() == 0 ? os::current_core() : -1;
}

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
      const AssignmentScope assignment({team_});
      const LimitScope limits(limits_);
      work();
    });
  }

  /// Calls `work` here, then helps with the spawned tasks. Rethrows the first error of any.
  void run_and_wait(FunctionRef<void()> work) { group_.run_and_wait(work); }
  void wait() { group_.wait(); }

 private:
  Team::State* team_ = current.team;
  const Limits* limits_ = current_limits();
  int core_ = core_to_avoid();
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

/// One call of parallel_for.
class Loop {
 public:
  Loop(std::int64_t count, std::int64_t threads, FunctionRef<void(std::int64_t)> body)
      : share_count_(std::min(threads, kMostShares)), body_(body) {
    for (std::int64_t index = 0; index < share_count_; ++index) {
      shares_[index].assign(count * index / share_count_, count * (index + 1) / share_count_);
    }
  }

  /// Does tasks until none is left to claim, or one has failed.
  void take_part() noexcept {
    try {
      step_aside_from(core_);
      const LimitScope limits(limits_);
      const std::int64_t own = thread_index();
      for (std::int64_t distance = 0; distance < share_count_; ++distance) {
        Share& share = shares_[(own + distance) % share_count_];
        for (std::int64_t task = 0; !has_failed_ && (task = share.take(distance == 0)) >= 0;) {
          body_(task);
          check_interrupt();
        }
      }
    } catch (...) {
      if (!has_failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void rethrow_any_error() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::int64_t share_count_;
  FunctionRef<void(std::int64_t)> body_;
  const Limits* limits_ = current_limits();
  int core_ = core_to_avoid();
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr error_;
  std::array<Share, kMostShares> shares_;
};

/// Spins at first, and then lets other threads have the core between its looks.
void wait_a_moment(std::int64_t round) {
  constexpr std::int64_t kSpins = 512;
  if (round < kSpins) return hwy::Pause();
  std::this_thread::yield();
}

/// Workers that help one thread with its loops. They wait for its next loop where they are, which
/// is several times quicker than going back to oneTBB and being sent again.
class Crew {
 public:
  /// A worker leaves after `patience` rounds without work.
  explicit Crew(std::int64_t patience) : patience_(patience) {}
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() {
    is_dismissed_ = true;
    in_arena([&] { group_.wait(); });
  }

  void run(Loop& loop, std::int64_t helpers) {
    loop_ = &loop;
    open_ticket_ = ++last_ticket_;
    // The loop must outlive its helpers' part in it, also if they cannot all be sent for.
    try {
      if (hired_ < helpers) in_arena([&] { hire(helpers - hired_); });
    } catch (const std::bad_alloc&) {
      is_dismissed_ = true;
    }
    loop.take_part();
    open_ticket_ = 0;
    for (std::int64_t round = 0; working_ != 0; ++round) wait_a_moment(round);
    loop.rethrow_any_error();
  }

 private:
  void hire(std::int64_t count) {
    for (; count > 0; --count) {
      ++hired_;
      group_.spawn([this] { serve(); });
    }
  }

  void serve() {
    std::uint64_t served = 0;
    const auto has_work = [&](std::uint64_t ticket) { return ticket != 0 && ticket != served; };
    for (std::int64_t idle = 0; !is_dismissed_; ++idle) {
      if (const std::uint64_t ticket = open_ticket_; has_work(ticket)) {
        ++working_;
        if (open_ticket_ == ticket) loop_->take_part();
        --working_;
        served = ticket;
        idle = 0;
      } else if (idle < patience_) {
        wait_a_moment(idle);
      } else {
        --hired_;
        if (!has_work(open_ticket_)) return;
        ++hired_;  // That loop may have counted on this worker.
      }
    }
  }

  TaskGroup group_;
  std::int64_t patience_;
  std::uint64_t last_ticket_ = 0;
  /// Numbers the loop that may be joined, or is 0.
  alignas(kAlignment) std::atomic<std::uint64_t> open_ticket_ = 0;
  Loop* loop_ = nullptr;
  std::atomic<std::int64_t> hired_ = 0;
  std::atomic<std::int64_t> working_ = 0;
  std::atomic<bool> is_dismissed_ = false;
};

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
  const AssignmentScope until_the_crew_has_left({state_.get()});
  if (state_->arena) {
    std::optional<Crew> crew;
    current.standing_crew = &crew;
    return work();
  }
  state_->threads = tbb::this_task_arena::max_concurrency();
  // While it waits, this thread must not take up a task of the host's, which would run under our
  // limits and floating-point mode, and might want a lock that our caller holds.
  tbb::this_task_arena::isolate(work);
}

int team_size() {
  return current.team != nullptr ? current.team->threads : 1;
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
  Loop loop(count, threads, body);
  std::optional<Crew>* standing = current.standing_crew;
  const AssignmentScope in_a_loop({current.team});
  // Amid other parallel work, the host's too, a helper that is done has better things to do than to
  // wait.
  if (standing == nullptr) return Crew(0).run(loop, threads - 1);
  constexpr std::int64_t kPatience = 2048;  // About a millisecond.
  if (!*standing) standing->emplace(kPatience);
  (*standing)->run(loop, threads - 1);
}

void run_task_graph(FunctionRef<void(Spawn)> start, FunctionRef<void(std::int32_t, Spawn)> body) {
  struct Spawner {
    TaskGroup* group;
    FunctionRef<void(std::int32_t, Spawn)> body;

    void operator()(std::int32_t task) const {
      group->spawn([this, task] { body(task, *this); });
    }
  };
  if (current.standing_crew != nullptr) current.standing_crew->reset();
  const AssignmentScope in_a_graph({current.team});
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
