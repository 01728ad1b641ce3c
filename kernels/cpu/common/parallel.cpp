#include "kernels/cpu/common/parallel.h"

#include <hwy/cache_control.h>
#include <hwy/targets.h>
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
#include <tuple>
#include <utility>
#include <vector>

#include "core/fork.h"
#include "core/limits.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/os.h"

namespace minirt::cpu {

struct Team::State {
  int threads = 1;
  bool borrows_arena = false;
  /// Absent for a team of one, and for one that borrows its caller's.
  std::optional<tbb::task_arena> arena;
  /// Whether a worker has come since the caller last sent for some.
  std::atomic<bool> was_helped = true;
};

namespace {

using Clock = std::chrono::steady_clock;

constexpr std::int64_t kMostShares = 32;
/// How long a worker stays with us before oneTBB gets the chance to send it elsewhere.
constexpr std::chrono::milliseconds kTurn(2);

/// The fork depth of the first process that has used oneTBB. Its children have none of the workers,
/// and perhaps locks that those held, so they must not touch oneTBB at all.
std::atomic<int> pool_owner = -1;

void report_lost_pool() {
  static std::atomic<int> reported_at = 0;
  if (!log_enabled(LogLevel::Warning)) return;
  if (reported_at.exchange(os::fork_depth()) == os::fork_depth()) return;
  log_message(LogLevel::Warning,
              "this process is a fork of one that had used oneTBB's threads, so each run has one "
              "thread; for more, fork before the first model is loaded, or start a new program");
}

/// Until this is done, HWY_DYNAMIC_POINTER gives a stub that asks the processor on every call.
void choose_instruction_set() {
  hwy::ChosenTarget& chosen = hwy::GetChosenTarget();
  if (!chosen.IsInitialized()) chosen.Update(hwy::SupportedTargets());
}

class Crew;

/// What this thread is working for.
struct Assignment {
  Team::State* team = nullptr;
  /// Only for the caller of a team with its own arena, while it is in no loop or task graph.
  std::optional<Crew>* standing_crew = nullptr;
  Clock::time_point end_of_turn = Clock::time_point::max();
  UpcomingReads upcoming_reads = {};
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
  thread_local Clock::time_point next_try;
  const auto now = Clock::now();
  if (now < next_try) return;
  next_try = now + std::chrono::milliseconds(2);
  os::leave_core();
}

/// A worker that was woken on the caller's core cannot step aside until it runs there, which may be
/// only when no task is left, and then it goes back to sleep. So a caller that has just sent for
/// workers, and got none the last time, lets them have its core for a moment.
void make_way_for_workers() {
  if (core_to_avoid() < 0 || current.team->was_helped.exchange(false)) return;
  thread_local Clock::time_point next_try;
  const auto start = Clock::now();
  if (start < next_try) return;
  std::this_thread::yield();
  // If another program took the core, that must be rare.
  next_try = start + 50 * (Clock::now() - start);
}

/// Tasks that inherit the team, the limits and the floating-point mode of the thread that made the
/// group. It is isolated: a cancellation among the host's own tasks must not cut our loops short.
class TaskGroup {
 public:
  template <typename Work>
  void spawn(Work work) {
    group_.run([this, work] {
      step_aside_from(core_);
      if (thread_index() != 0 && !team_->was_helped) team_->was_helped = true;
      const AssignmentScope assignment({team_, nullptr, Clock::now() + kTurn});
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

/// A thread's wait for another.
class Wait {
 public:
  Wait() = default;
  explicit Wait(std::span<const std::byte> upcoming) : upcoming_(upcoming) {}

  std::int64_t rounds() const { return rounds_; }

  /// Fetches a little of the upcoming memory, as long as there is any. Then it spins, and at last
  /// lets other threads have the core between its looks.
  void pass_a_moment() {
    constexpr std::size_t kPiece = 8 * kAlignment;
    constexpr std::int64_t kSpins = 512;
    if (upcoming_.size() >= kPiece) {
      for (std::size_t at = 0; at < kPiece; at += kAlignment) {
        __builtin_prefetch(&upcoming_[at], 0, 2);
      }
      upcoming_ = upcoming_.subspan(kPiece);
    } else if (rounds_++ < kSpins) {
      hwy::Pause();
    } else {
      std::this_thread::yield();
    }
  }

 private:
  std::span<const std::byte> upcoming_;
  std::int64_t rounds_ = 0;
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

  /// Does tasks until none is left to claim, one has failed, or `goes_on` says no after one.
  /// Returns the wait that follows.
  template <typename GoesOn>
  Wait take_part(GoesOn goes_on) noexcept {
    const std::int64_t own = thread_index();
    const Wait wait = own < std::ssize(upcoming_reads_) ? Wait(upcoming_reads_[own]) : Wait();
    try {
      step_aside_from(core_);
      const LimitScope limits(limits_);
      for (std::int64_t distance = 0; distance < share_count_; ++distance) {
        Share& share = shares_[(own + distance) % share_count_];
        for (std::int64_t task = 0; !has_failed_ && (task = share.take(distance == 0)) >= 0;) {
          body_(task);
          check_interrupt();
          if (!goes_on()) return wait;
        }
      }
    } catch (...) {
      if (!has_failed_.exchange(true)) error_ = std::current_exception();
    }
    return wait;
  }

  void rethrow_any_error() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::int64_t share_count_;
  FunctionRef<void(std::int64_t)> body_;
  const Limits* limits_ = current_limits();
  int core_ = core_to_avoid();
  UpcomingReads upcoming_reads_ = current.upcoming_reads;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr error_;
  std::array<Share, kMostShares> shares_;
};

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
    if (const std::int64_t missing = helpers - hired_; missing > 0) {
      hired_ += missing;
      send_for(missing);
      make_way_for_workers();
    }
    Wait wait = loop.take_part([&] {
      if (vacancies_.load(std::memory_order_relaxed) > 0) send_for(vacancies_.exchange(0));
      return true;
    });
    open_ticket_ = 0;
    while (working_ != 0) wait.pass_a_moment();
    loop.rethrow_any_error();
  }

 private:
  /// A loop must outlive its helpers' part in it, also if they cannot all be sent for.
  void send_for(std::int64_t count) {
    try {
      in_arena([&] {
        for (; count > 0; --count) group_.spawn([this] { serve(); });
      });
    } catch (const std::bad_alloc&) {
      is_dismissed_ = true;
    }
  }

  /// A worker looks at its own tasks first, unless its arena must make way for another. So in ours
  /// it can leave itself the task of coming back. In the host's, that would come before the host's
  /// own tasks, so the caller sends for it.
  void hand_over() {
    if (current.team->arena) return send_for(1);
    ++vacancies_;
  }

  void serve() {
    std::uint64_t served = 0;
    const auto has_work = [&](std::uint64_t ticket) { return ticket != 0 && ticket != served; };
    for (Wait wait; !is_dismissed_;) {
      if (const std::uint64_t ticket = open_ticket_; has_work(ticket)) {
        ++working_;
        wait = open_ticket_ == ticket ? loop_->take_part([] { return !is_turn_over(); }) : Wait();
        --working_;
        if (is_turn_over()) return hand_over();
        served = ticket;
      } else if (wait.rounds() < patience_) {
        wait.pass_a_moment();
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
  /// Those of the hired who have left at the end of their turn, and are to be sent for again.
  alignas(kAlignment) std::atomic<std::int64_t> vacancies_ = 0;
};

void run_tasks_here(FunctionRef<void(Spawn)> start, FunctionRef<void(std::int32_t, Spawn)> body) {
  std::vector<std::int32_t> ready;
  const auto spawn = [&](std::int32_t task) { ready.push_back(task); };
  start(spawn);
  while (!ready.empty()) {
    const std::int32_t task = ready.back();
    ready.pop_back();
    body(task, spawn);
  }
}

}  // namespace

bool is_pool_lost() {
  const int owner = pool_owner.load(std::memory_order_relaxed);
  return owner >= 0 && owner != os::fork_depth();
}

Team::Team(int threads) : state_(std::make_unique<State>()) {
  state_->threads = threads;
  state_->borrows_arena = threads == 0;
  if (threads == 1 || is_pool_lost()) return;
  pool_owner = os::fork_depth();
  if (state_->borrows_arena) return;
  // oneTBB prints a warning if an arena asks for more threads than the process allows.
  const auto allowed = static_cast<int>(
      tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism));
  // Between arenas of one priority, oneTBB may leave a worker where it is for as long as both have
  // work. With a lower one, the host's tasks come first.
  state_->arena.emplace(std::min(threads, allowed), 1, tbb::task_arena::priority::low).initialize();
}

Team::~Team() {
  if (state_->arena && is_pool_lost()) std::ignore = state_.release();
}

void Team::run(FunctionRef<void()> work) {
  choose_instruction_set();
  if (state_->threads != 1 && is_pool_lost()) {
    report_lost_pool();
    state_->threads = 1;
  }
  const AssignmentScope until_the_crew_has_left({state_.get()});
  if (!state_->borrows_arena || is_pool_lost()) {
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

bool is_turn_over() {
  return Clock::now() >= current.end_of_turn;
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

void Foresight::expect(UpcomingReads reads) {
  current.upcoming_reads = reads;
}

void run_task_graph(FunctionRef<void(Spawn)> start, FunctionRef<void(std::int32_t, Spawn)> body) {
  if (team_size() == 1) return run_tasks_here(start, body);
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
    group.run_and_wait([&] {
      start(spawner);
      make_way_for_workers();
    });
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
