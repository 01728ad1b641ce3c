#include "kernels/cpu/common/parallel.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>

#include <atomic>
#include <semaphore>
#include <thread>
#include <vector>

#include "core/format.h"
#include "core/limits.h"

namespace minirt::cpu {
namespace {

TEST(Parallel, RunsEveryTaskOnceEvenWhenNested) {
  std::vector<std::atomic<int>> calls(1000);
  Team(4).run([&] {
    parallel_for(10, [&](std::int64_t outer) {
      parallel_for(100, [&](std::int64_t inner) { ++calls[outer * 100 + inner]; });
    });
  });
  for (const auto& count : calls) EXPECT_EQ(count, 1);
}

TEST(Parallel, EachOfManyLoopsSeesAllThatTheOneBeforeWrote) {
  std::vector<int> cells(8);
  Team(3).run([&] {
    for (int round = 0; round < 3000; ++round) {
      const std::vector<int> before = cells;
      parallel_for(8, [&](std::int64_t task) { cells[task] = before[(task + 3) % 8] + 1; });
      // Both send the waiting workers away.
      if (round % 500 == 1) std::this_thread::sleep_for(std::chrono::milliseconds(5));
      if (round % 500 == 2) run_task_graph([](Spawn spawn) { spawn(0); }, [](auto, Spawn) {});
    }
  });
  EXPECT_EQ(cells, std::vector<int>(8, 3000));
}

TEST(Parallel, AnErrorReachesTheCallerAndTheTeamStaysUsable) {
  Team team(2);
  const auto failing = [](std::int64_t task) {
    if (task == 57) fail(ErrorKind::RunFailed, "task {}", task);
  };
  EXPECT_THROW(team.run([&] { parallel_for(100, failing); }), Error);
  std::atomic<int> done = 0;
  team.run([&] { parallel_for(100, [&](std::int64_t) { ++done; }); });
  EXPECT_EQ(done, 100);
}

TEST(Parallel, StopsBetweenTasksWhenAsked) {
  std::stop_source source;
  const Limits limits{.deadline = {}, .stop = source.get_token(), .memory = {}};
  const LimitScope scope(&limits);
  std::atomic<int> done = 0;
  const auto body = [&](std::int64_t) {
    source.request_stop();
    ++done;
  };
  EXPECT_THROW(Team(2).run([&] { parallel_for(1000, body); }), Error);
  EXPECT_LE(done, 2);
}

TEST(Parallel, ATaskGraphRunsWhatItsTasksSpawn) {
  std::atomic<int> leaves = 0;
  const auto split = [&](std::int32_t depth, Spawn spawn) {
    if (depth == 0) ++leaves;
    for (int child = 0; depth > 0 && child < 2; ++child) spawn(depth - 1);
  };
  Team(2).run([&] { run_task_graph([](Spawn spawn) { spawn(8); }, split); });
  EXPECT_EQ(leaves, 256);
}

/// A pool with one worker, which a run takes before the host has a task for it. The run goes on
/// until that task has been done and the worker is back, so a worker that is kept fails the test.
class OneWorker : public ::testing::Test {
 protected:
  void work_a_little() {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    if (std::this_thread::get_id() == caller_) return;
    if (host_is_served_) is_back_ = true;
    if (!host_has_asked_.exchange(true)) asked_.release();
  }

  bool is_over() const { return is_back_ || std::chrono::steady_clock::now() > patience_; }

  void expect_shared(tbb::task_arena& hosts_arena, FunctionRef<void()> run) {
    const std::jthread host([&] {
      if (asked_.try_acquire_until(patience_)) hosts_arena.enqueue([&] { host_is_served_ = true; });
    });
    run();
    EXPECT_TRUE(is_back_);
    while (host_has_asked_ && !host_is_served_) std::this_thread::yield();
  }

  void long_loop() {
    parallel_for(1'000'000, [&](std::int64_t) {
      if (!is_over()) work_a_little();
    });
  }

  const tbb::global_control pool_{tbb::global_control::max_allowed_parallelism, 2};
  tbb::task_arena host_arena_{2};

 private:
  const std::thread::id caller_ = std::this_thread::get_id();
  const std::chrono::steady_clock::time_point patience_ =
      std::chrono::steady_clock::now() + std::chrono::seconds(10);
  std::binary_semaphore asked_{0};
  std::atomic<bool> host_has_asked_ = false;
  std::atomic<bool> host_is_served_ = false;
  std::atomic<bool> is_back_ = false;
};

TEST_F(OneWorker, ServesTheHostAmidOneLongLoop) {
  expect_shared(host_arena_, [&] { Team(2).run([&] { long_loop(); }); });
}

TEST_F(OneWorker, ServesTheHostAmidManyShortLoops) {
  expect_shared(host_arena_, [&] {
    Team(2).run([&] {
      while (!is_over()) parallel_for(2, [&](std::int64_t) { work_a_little(); });
    });
  });
}

TEST_F(OneWorker, ServesTheHostAmidATaskGraph) {
  const auto chain = [&](std::int32_t task, Spawn spawn) {
    while (!is_over() && !is_turn_over()) work_a_little();
    if (!is_over()) spawn(task);
  };
  const auto start = [](Spawn spawn) {
    spawn(0);
    spawn(1);
  };
  expect_shared(host_arena_, [&] { Team(2).run([&] { run_task_graph(start, chain); }); });
}

TEST_F(OneWorker, ServesTheHostInTheArenaThatARunBorrows) {
  expect_shared(host_arena_,
                [&] { host_arena_.execute([&] { Team(0).run([&] { long_loop(); }); }); });
}

TEST(Parallel, TheInstructionSetIsChosenBeforeAnyKernelIsPrepared) {
  hwy::GetChosenTarget().DeInit();
  Team(1).run([] { EXPECT_TRUE(hwy::GetChosenTarget().IsInitialized()); });
}

}  // namespace
}  // namespace minirt::cpu
