#include "runtime/run/plan_cache.h"

#include "tests/runtime/support.h"

namespace minirt::testing {
namespace {

/// Its plan has a table of 32 bytes for each element of the output, so 1 MiB for every 512 inputs.
/// That of float32 has another size on each processor.
const std::string kUpsample = R"((double[n] x) => (double y) <float[1] scale = {64}> {
    y = Resize <mode = "linear"> (x, "", scale) })";

/// Making a plan takes hundreds of allocations, and a run that finds one takes few.
bool makes_a_plan(const Model& model, std::int64_t length) {
  const TensorMap inputs = {{"x", ramp({length}).cast(DType::Float64)}};
  const std::int64_t before = Allocations::made;
  model.run(inputs);
  return Allocations::made - before > 30;
}

TEST(PlanCache, KeepsAsManyPlansAsFitItsBytes) {
  const Model model = load(kUpsample, {.threads = 1});
  constexpr std::int64_t kFifth = (PlanCache::kMostBytes >> 20) * 512 / 5 - 50;
  for (std::int64_t more = 0; more < 7; ++more) EXPECT_TRUE(makes_a_plan(model, kFifth + more));
  // The latest, and five earlier ones.
  for (std::int64_t more = 6; more > 0; --more) EXPECT_FALSE(makes_a_plan(model, kFifth + more));
  EXPECT_TRUE(makes_a_plan(model, kFifth));
}

TEST(PlanCache, KeepsAHugePlanOnlyWhileItIsTheLatest) {
  const Model model = load(kUpsample, {.threads = 1});
  constexpr std::int64_t kHuge = (PlanCache::kMostBytes >> 20) * 512 + 1;
  EXPECT_TRUE(makes_a_plan(model, 3));
  EXPECT_TRUE(makes_a_plan(model, kHuge));
  EXPECT_FALSE(makes_a_plan(model, kHuge));
  EXPECT_FALSE(makes_a_plan(model, 3));
  EXPECT_TRUE(makes_a_plan(model, kHuge));
}

TEST(PlanCache, CountsInTheMemoryLimitAndMakesWayForARun) {
  const Model model = load(kUpsample, {.threads = 1, .max_memory = 4 << 20});
  EXPECT_TRUE(makes_a_plan(model, 512));
  EXPECT_TRUE(makes_a_plan(model, 3));
  EXPECT_FALSE(makes_a_plan(model, 512));
  // This fits, but not beside the first.
  EXPECT_TRUE(makes_a_plan(model, 3 * 512));
  EXPECT_TRUE(makes_a_plan(model, 512));
  expect_error(ErrorKind::OutOfMemory, "limit of 4.0 MiB", [&] { makes_a_plan(model, 4 * 512); });
}

}  // namespace
}  // namespace minirt::testing
