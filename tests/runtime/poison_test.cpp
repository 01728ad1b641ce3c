// Deliberate faults, which AddressSanitizer must report although they stay within the arena.

#include "core/poison.h"

#include <gtest/gtest.h>

#include "runtime/bind/planner.h"
#include "runtime/run/scheduler.h"

namespace minirt::testing {
namespace {

constexpr std::int64_t kLength = 16;  // A whole cache line, so that no padding follows.

/// Runs two steps. The first writes a value, and the second, `last`, writes two others.
void run_steps(const std::function<void(const float* earlier, float* one, float* two)>& last) {
  Recorder recorder;
  const auto allocate = [&] { return recorder.allocate(DType::Float32, {kLength}, {0}); };
  const float* earlier = nullptr;
  const auto remember = [&](const Operands& operands) { earlier = operands.output<float>(0); };
  const auto finish = [&](const Operands& operands) {
    last(earlier, operands.output<float>(0), operands.output<float>(1));
  };
  // It is too large for its place to be reused.
  recorder.launch({"first", remember}, {}, {{recorder.allocate(DType::Float32, {4096}, {0})}});
  recorder.launch({"last", finish}, {}, {{allocate(), allocate()}});
  const Plan plan = make_plan(recorder, 1);
  RunState run(1, 1);
  const std::array bases = {std::uintptr_t{0},
                            reinterpret_cast<std::uintptr_t>(run.arena.reserve(plan.arena_bytes))};
  execute(plan, bases.data(), run);
}

TEST(PoisonedArena, ReportsOverrunsAndStaleUses) {
  if (!kSanitized) GTEST_SKIP() << "Only `make sanitize` poisons the arena";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  run_steps([](const float*, float* one, float* two) { one[kLength - 1] = two[0] = 1; });
  EXPECT_DEATH(run_steps([](const float*, float* one, float*) { one[kLength] = 1; }),
               "use-after-poison");
  EXPECT_DEATH(run_steps([](const float* earlier, float* one, float*) { one[0] = earlier[0]; }),
               "use-after-poison");
}

}  // namespace
}  // namespace minirt::testing
