#include "kernels/cpu/common/parallel.h"

#include <gtest/gtest.h>

#include <atomic>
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

}  // namespace
}  // namespace minirt::cpu
