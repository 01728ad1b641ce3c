#include <gtest/gtest.h>

#include <array>
#include <stop_token>

#include "core/dtype.h"
#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/common/stream.h"
#include "kernels/cpu/prepare.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/random_shapes.h"

namespace minirt::testing {
namespace {

constexpr std::array kTypes = {DType::Float32, DType::Float32, DType::Float64,  DType::Float16,
                               DType::Int64,   DType::Int32,   DType::BFloat16, DType::Int8,
                               DType::UInt64,  DType::UInt32,  DType::UInt16};

/// The values are such that every partial result is exact in float32, in whatever order.
void check_scan(const ScanProblem& problem, std::mt19937& random) {
  const auto [outer, length, inner] = problem.shape;
  SCOPED_TRACE(format("{} ({}, {}, {}), exclusive {}, reverse {}, multiply {}", problem.type, outer,
                      length, inner, problem.exclusive, problem.reverse, problem.multiply));
  std::vector<double> values(outer * length * inner);
  for (double& value : values) {
    value = problem.multiply ? (random() % length < 3 ? 2 : 1) : static_cast<int>(random() % 4);
    if (is_signed(problem.type) && random() % 3 == 0) value = -value;
  }
  std::vector<double> totals(values.size());
  for (std::int64_t line = 0; line < outer * inner; ++line) {
    double total = problem.multiply ? 1 : 0;
    for (std::int64_t step = 0; step < length; ++step) {
      const std::int64_t row = problem.reverse ? length - 1 - step : step;
      const std::int64_t at = (line / inner * length + row) * inner + line % inner;
      const double next = problem.multiply ? total * values[at] : total + values[at];
      totals[at] = problem.exclusive ? total : next;
      total = next;
    }
  }
  const Shape shape = {std::ssize(values)};
  const Tensor x = Tensor::view(values.data(), shape).cast(problem.type);
  const auto expected = as_doubles(Tensor::view(totals.data(), shape).cast(problem.type));
  for_each_simd_target([&] {
    const Tensor y = Tensor::uninitialized(problem.type, shape);
    run_kernel(cpu::prepare(problem), {x}, {y});
    expect_close(y, expected, 0);
  });
}

ScanProblem random_problem(DType type, AxisSplit shape, std::mt19937& random) {
  return {type, shape, random() % 2 == 0, random() % 2 == 0, random() % 4 == 0};
}

TEST(Scan, MatchesNaiveLoopsOnRandomShapes) {
  std::mt19937 random(1);
  for (int round = 0; round < 600; ++round) {
    Extents extents = random_extents(3, round % 20 == 0 ? 200'000 : 3000, random);
    extents.resize(3, 1);
    std::ranges::shuffle(extents, random);
    const AxisSplit shape{extents[0], extents[1], extents[2]};
    check_scan(random_problem(pick(kTypes, random), shape, random), random);
  }
}

TEST(Scan, PassesACarryFromBlockToBlock) {
  std::mt19937 random(2);
  for (const AxisSplit shape : {AxisSplit{1, 140'001, 1}, {2, 40'001, 3}, {1, 83, 2101}}) {
    for (const DType type : {DType::Float32, DType::Int64, DType::Float16, DType::Float64}) {
      const ScanProblem problem = random_problem(type, shape, random);
      const std::int64_t elements = shape.outer * shape.length * shape.inner;
      const bool streams = cpu::exceeds_cache(2 * elements * static_cast<int>(dtype_size(type)));
      EXPECT_EQ(cpu::prepare(problem).name,
                shape.inner <= 3 || streams ? "scan-chained-blocks" : "scan-strips");
      check_scan(problem, random);
    }
  }
  const ScanProblem beyond_cache = random_problem(DType::Float64, {1, 350, 2101}, random);
  EXPECT_EQ(cpu::prepare(beyond_cache).name, "scan-chained-blocks");
  check_scan(beyond_cache, random);
}

TEST(Scan, RoundsAlikeOnAnyThreadsAndStreamsWhatExceedsTheCache) {
  std::mt19937 random(3);
  constexpr std::int64_t kLength = 2'100'001;
  const Tensor x = random_tensor(DType::Float64, {kLength}, random);
  const Tensor y = Tensor::uninitialized(DType::Float64, {kLength});
  std::vector<double> expected = as_doubles(x);
  for (std::int64_t at = 1; at < kLength; ++at) expected[at] += expected[at - 1];
  run_kernel(cpu::prepare(ScanProblem{DType::Float64, {1, kLength, 1}}), {x}, {y});
  expect_close(y, expected, 1e-9);
}

TEST(Scan, AStopLeavesNoThreadWaitingForACarry) {
  std::vector<float> x(1 << 20);
  std::vector<float> y(x.size());
  const Kernel kernel = cpu::prepare(ScanProblem{DType::Float32, {1, std::ssize(x), 1}});
  std::vector<std::byte> workspace(kernel.workspace_bytes);
  const void* input = x.data();
  void* output = y.data();
  std::stop_source source;
  source.request_stop();
  const Limits limits{.deadline = {}, .stop = source.get_token(), .memory = {}};
  const LimitScope scope(&limits);
  EXPECT_THROW(cpu::Team(3).run([&] { kernel.run({&input, &output, workspace.data()}); }), Error);
}

}  // namespace
}  // namespace minirt::testing
