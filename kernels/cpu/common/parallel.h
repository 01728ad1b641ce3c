#pragma once

// The only code that talks to oneTBB.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "core/function_ref.h"

namespace minirt::cpu {

/// True in the child of a fork, if the parent had made a team of more than one.
bool is_pool_lost();

/// The threads of one run. Concurrent runs each have a team, whose workers come from the one pool
/// of the process. Where that is lost, a team is one thread.
class Team {
 public:
  explicit Team(int threads);  ///< With 0, the team is whichever task arena `run` is called in.
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  /// Calls `work` on this thread. Within it, parallel_for and run_task_graph use the team.
  void run(FunctionRef<void()> work);

  struct State;

 private:
  std::unique_ptr<State> state_;
};

/// The size of the current team, or 1 outside any. It may steer who does a task, but never where a
/// sum is cut.
int team_size();

/// This thread's place in the current team.
int thread_index();

/// Calls `body(task)` for every task in [0, count), on the current team or else on this thread.
/// Each thread starts on the same share of the range every time, so a step finds in its own cache
/// what the step before wrote. The run's deadline is checked between tasks, so each should take
/// between some 10 microseconds and a few milliseconds.
void parallel_for(std::int64_t count, FunctionRef<void(std::int64_t)> body);

/// Some memory for each thread of the team.
using UpcomingReads = std::span<const std::span<const std::byte>>;

/// While it lives, a thread that is done with its part in one of this thread's loops spends its
/// wait on fetching memory into its cache. Memory is the limit for a product of one row, and would
/// otherwise idle at every barrier and during every small step.
class Foresight {
 public:
  Foresight() = default;
  ~Foresight() { expect({}); }
  Foresight(const Foresight&) = delete;
  Foresight& operator=(const Foresight&) = delete;

  /// What each thread is to fetch from now on. The list must outlive its use, but what it points to
  /// need not.
  static void expect(UpcomingReads reads);
};

/// Hands a task to the team.
using Spawn = FunctionRef<void(std::int32_t)>;

/// Calls `start`, and `body` for each task that either of them spawns, until none is left.
void run_task_graph(FunctionRef<void(Spawn)> start, FunctionRef<void(std::int32_t, Spawn)> body);

/// Whether a task of a graph has kept its thread for so long that it should spawn the rest of its
/// work, which lets the host's own tasks have the thread.
bool is_turn_over();

/// This thread's scratch memory, aligned to 64 bytes and bounded by cache sizes, not by the input.
/// It is valid until the thread next calls this function or parallel_for.
std::byte* thread_scratch(std::size_t bytes);

}  // namespace minirt::cpu
