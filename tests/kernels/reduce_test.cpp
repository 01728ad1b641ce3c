#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/dtype.h"
#include "kernels/cpu/prepare.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/random_shapes.h"

namespace minirt::testing {
namespace {

using enum ReduceOp;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

constexpr std::array kOps = {Sum, Mean,      Prod,   Min,       Max,    L1,
                             L2,  SumSquare, LogSum, LogSumExp, ArgMin, ArgMax};
constexpr std::array kTypes = {DType::Float32, DType::Float32, DType::Float32,  DType::Float64,
                               DType::Float16, DType::Int64,   DType::BFloat16, DType::Int32,
                               DType::Int16,   DType::Int8,    DType::UInt64,   DType::UInt32,
                               DType::UInt16,  DType::UInt8};

Tensor tensor_of(DType type, const std::vector<double>& values) {
  return Tensor::view(values.data(), {std::ssize(values)}).cast(type).clone();
}

double rounding_tolerance(DType type) {
  switch (type) {
    case DType::Float64: return 1e-12;
    case DType::Float32: return 1e-5;
    case DType::Float16: return 0x1p-10;
    case DType::BFloat16: return 0x1p-7;
    default: return 0;
  }
}

bool finds_index(ReduceOp op) {
  return op == ArgMin || op == ArgMax;
}

double index_of_extreme(const ReduceProblem& problem, const std::vector<double>& values) {
  const double sign = problem.op == Min || problem.op == ArgMin ? -1 : 1;
  const auto beats = [&](double a, double b) {
    return !std::isnan(b) && (std::isnan(a) || sign * a > sign * b);
  };
  std::size_t best = 0;
  for (std::size_t at = 1; at < values.size(); ++at) {
    const bool ties = !beats(values[best], values[at]);
    if (problem.select_last_index ? ties : beats(values[at], values[best])) best = at;
  }
  return static_cast<double>(best);
}

double reduce_naively(const ReduceProblem& problem, const std::vector<double>& values) {
  const ReduceOp op = problem.op;
  if (finds_index(op)) return index_of_extreme(problem, values);
  if (op == Min || op == Max) return values[std::lround(index_of_extreme(problem, values))];
  double total = op == Prod ? 1 : 0;
  for (const double x : values) {
    switch (op) {
      case Prod: total *= x; break;
      case L1: total += std::abs(x); break;
      case L2:
      case SumSquare: total += x * x; break;
      case LogSumExp: total += std::exp(x); break;
      default: total += x;
    }
  }
  if (op == Mean) return total / static_cast<double>(values.size());
  if (op == L2) return std::sqrt(total);
  return op == LogSum || op == LogSumExp ? std::log(total) : total;
}

Tensor run(const ReduceProblem& problem, const Tensor& x) {
  std::int64_t outputs = 1;
  for (std::size_t axis = 0; axis < problem.extents.size(); ++axis) {
    if (!problem.reduced[axis]) outputs *= problem.extents[axis];
  }
  Tensor y = Tensor::uninitialized(finds_index(problem.op) ? DType::Int64 : x.dtype(), {outputs});
  run_kernel(cpu::prepare(problem), {x}, {y});
  return y;
}

void check_reduce(const ReduceProblem& problem, const Tensor& x) {
  const auto letter = [](bool reduced) { return reduced ? "R" : "K"; };
  SCOPED_TRACE(format("operation {} on {} {} as {}", static_cast<int>(problem.op), problem.type,
                      join(problem.extents), join(problem.reduced, "", letter)));
  Extents kept = problem.extents;
  for (std::size_t axis = 0; axis < kept.size(); ++axis) {
    if (problem.reduced[axis]) kept[axis] = 1;
  }
  Extents output_strides = dense_strides(kept);
  for (std::size_t axis = 0; axis < kept.size(); ++axis) {
    if (problem.reduced[axis]) output_strides[axis] = 0;
  }
  const std::vector<double> values = as_doubles(x);
  std::vector<std::vector<double>> groups(element_count(kept));
  for_each_offset(problem.extents, dense_strides(problem.extents), output_strides,
                  [&](std::int64_t from, std::int64_t to) { groups[to].push_back(values[from]); });
  std::vector<double> expected;
  expected.reserve(groups.size());
  for (const auto& group : groups) expected.push_back(reduce_naively(problem, group));

  double tolerance = 0;
  if (!finds_index(problem.op)) expected = as_doubles(tensor_of(problem.type, expected));
  if (!finds_index(problem.op) && problem.op != Min && problem.op != Max) {
    tolerance = rounding_tolerance(problem.type);
  }
  for_each_simd_target([&] { expect_close(run(problem, x), expected, tolerance); });
}

/// Values whose sums and products stay in range, and do not cancel.
Tensor tame_values(ReduceOp op, DType type, std::int64_t count, std::mt19937& random) {
  const bool may_be_negative = is_signed(type) && op != LogSum;
  std::vector<double> values(count);
  for (double& value : values) {
    const auto draw = static_cast<double>(random() % 64);
    value = is_floating(type) ? (draw + 1) / 64 : draw + 1;
    if (op == Prod) value = random() % count < 4 ? 2 : 1;
    if (may_be_negative && random() % 8 == 0) value = -value;
    // With a wider spread, results would round either way around the greatest integer.
    if (op == LogSumExp && !is_floating(type)) value = std::fmod(draw, 3);
  }
  return tensor_of(type, values);
}

ReduceProblem random_problem(ReduceOp op, DType type, std::int64_t max_count,
                             std::mt19937& random) {
  ReduceProblem problem{op, type, random_extents(6, max_count, random), {}, random() % 2 == 0};
  const std::size_t rank = problem.extents.size();
  const std::size_t only_axis = random() % std::max<std::size_t>(rank, 1);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    problem.reduced.push_back(finds_index(op) ? axis == only_axis : random() % 2 == 0);
  }
  return problem;
}

TEST(Reduce, MatchesNaiveLoopsOnRandomShapes) {
  std::mt19937 random(1);
  for (int round = 0; round < 1200; ++round) {
    const ReduceOp op = pick(kOps, random);
    const DType type = pick(kTypes, random);
    const std::int64_t max_count = round % 15 == 0 ? 200'000 : round % 3 == 0 ? 10'000 : 500;
    const ReduceProblem problem = random_problem(op, type, max_count, random);
    check_reduce(problem, tame_values(op, type, element_count(problem.extents), random));
  }
}

TEST(Reduce, SharesLongAxesBetweenThreads) {
  std::mt19937 random(2);
  for (const ReduceOp op : {SumSquare, Min, ArgMax, LogSumExp}) {
    for (const Extents& extents : {Extents{1, 150'001, 1}, {2, 33'001, 3}, {1, 70, 4500}}) {
      const ReduceProblem problem{op, DType::Float32, extents, {false, true, false}};
      check_reduce(problem, tame_values(op, problem.type, element_count(extents), random));
    }
  }
}

TEST(Reduce, TakesWideRowsFromBeyondTheCache) {
  std::mt19937 random(5);
  const ReduceProblem problem{Min, DType::Float64, {37, 171, 245}, {true, false, true}};
  check_reduce(problem, random_tensor(problem.type, {element_count(problem.extents)}, random));
}

TEST(Reduce, FindsIndicesInNarrowColumns) {
  std::mt19937 random(4);
  for (int round = 0; round < 200; ++round) {
    const DType type = pick(std::array{DType::Float32, DType::Float64, DType::Int32}, random);
    const Extents extents = {1 + round % 2, 8 + round, 2 + round % 7};
    const ReduceProblem problem{pick(std::array{ArgMin, ArgMax}, random),
                                type,
                                extents,
                                {false, true, false},
                                round % 3 == 0};
    check_reduce(problem, tame_values(problem.op, type, element_count(extents), random));
  }
}

TEST(Reduce, HandlesNaNAndInfinitiesWhereverTheySit) {
  constexpr std::array kSensitiveOps = {Min, Max, ArgMin, ArgMax, LogSumExp};
  std::mt19937 random(3);
  for (int round = 0; round < 400; ++round) {
    const DType type = pick(std::array{DType::Float32, DType::Float64, DType::Float16}, random);
    const ReduceProblem problem =
        random_problem(pick(kSensitiveOps, random), type, round % 20 == 0 ? 50'000 : 300, random);
    std::vector<double> values(element_count(problem.extents), -kInfinity);
    if (round % 2 == 0) values = as_doubles(random_tensor(type, {std::ssize(values)}, random));
    for (const double special : {kNaN, kNaN, kInfinity, -kInfinity, 1.0}) {
      if (random() % 2 == 0) values[random() % values.size()] = special;
    }
    check_reduce(problem, tensor_of(type, values));
  }
}

TEST(Reduce, FindsTheExtremesOfBools) {
  std::mt19937 random(4);
  for (int round = 0; round < 60; ++round) {
    const ReduceProblem problem =
        random_problem(round % 2 == 0 ? Min : Max, DType::Bool, 3000, random);
    std::vector<double> values(element_count(problem.extents), problem.op == Min ? 1 : 0);
    values[random() % values.size()] = problem.op == Min ? 0 : 1;
    check_reduce(problem, tensor_of(DType::Bool, values));
  }
}

TEST(Reduce, GivesTheIdentityForAnEmptyAxis) {
  const auto expect = [](ReduceOp op, DType type, double value) {
    const Tensor y = run({op, type, {2, 0}, {false, true}}, Tensor::uninitialized(type, {2, 0}));
    expect_close(y, {value, value}, 0);
  };
  for (const ReduceOp op : {Sum, L1, L2, SumSquare}) expect(op, DType::Float32, 0);
  for (const ReduceOp op : {Max, LogSum, LogSumExp}) expect(op, DType::Float16, -kInfinity);
  expect(Prod, DType::Int64, 1);
  expect(Mean, DType::Float64, kNaN);
  expect(Min, DType::Float32, kInfinity);
  expect(Min, DType::Int8, 127);
  expect(Max, DType::Int8, -128);
  expect(Max, DType::Int64, -0x1p63);
  expect(Min, DType::UInt16, 65535);
  expect(Min, DType::Bool, 1);
  expect(Max, DType::Bool, 0);
  EXPECT_THROW(cpu::prepare(ReduceProblem{ArgMax, DType::Float32, {0}, {true}}), Error);
}

TEST(Reduce, LongSumsDoNotDrift) {
  constexpr std::int64_t kCount = 3 << 20;
  const Tensor tenths = tensor_of(DType::Float32, std::vector<double>(kCount, 0.1));
  for_each_simd_target([&] {
    for (const std::int64_t width : {1, 3, 16, 96}) {
      const Tensor means =
          run({Mean, DType::Float32, {kCount / width, width}, {true, false}}, tenths);
      expect_close(means, std::vector<double>(width, 0.1F), 3e-7);
    }
  });
}

TEST(Reduce, IntegersAreExactAndHalvesAccumulateInFloat32) {
  constexpr std::int64_t kLarge = (std::int64_t{1} << 60) + 1;
  const std::vector<std::int64_t> large = {kLarge, kLarge + 2, kLarge + 1};
  const Tensor x = Tensor::view(large.data(), {3});
  const std::vector<std::uint64_t> unsigned_values = {1, ~std::uint64_t{0}};
  for_each_simd_target([&] {
    EXPECT_EQ(run({Sum, DType::Int64, {3}, {true}}, x).data<std::int64_t>()[0], 3 * kLarge + 3);
    EXPECT_EQ(run({Mean, DType::Int64, {3}, {true}}, x).data<std::int64_t>()[0], kLarge + 1);
    EXPECT_EQ(run({Max, DType::Int64, {3}, {true}}, x).data<std::int64_t>()[0], kLarge + 2);
    expect_close(run({Min, DType::UInt64, {2}, {true}}, Tensor::view(unsigned_values.data(), {2})),
                 {1}, 0);
    expect_close(run({Mean, DType::Int32, {2}, {true}}, tensor_of(DType::Int32, {2e9, 2e9})), {2e9},
                 0);
    const Tensor halves = tensor_of(DType::Float16, std::vector<double>(5000, 100));
    expect_close(run({Mean, DType::Float16, {5000}, {true}}, halves), {100}, 0);
    const Tensor huge = tensor_of(DType::Float32, {1000, 1000});
    expect_close(run({LogSumExp, DType::Float32, {2}, {true}}, huge), {1000 + std::log(2)}, 1e-7);
  });
}

}  // namespace
}  // namespace minirt::testing
