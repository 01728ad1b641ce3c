// Arrays of more than 2^31 elements. These need 5 GB, so they run only on demand:
//   build/bin/kernels_tests --gtest_also_run_disabled_tests --gtest_filter='*Huge*'

#include <gtest/gtest.h>

#include <array>
#include <cstring>

#include "core/memory.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/prepare.h"
#include "minirt/tensor.h"

namespace minirt {
namespace {

constexpr std::int64_t kRows = 46'349;
constexpr std::int64_t kColumns = 47'017;
constexpr std::int64_t kCount = kRows * kColumns;
static_assert(kCount > (std::int64_t{1} << 31) + 100 * kColumns);

/// A prime, so that an offset which lost its high bits finds another value.
constexpr std::int64_t kPeriod = 251;
constexpr std::int64_t kSampleStep = 4099;

Tensor periodic_bytes() {
  Tensor x = Tensor::uninitialized(DType::UInt8, {kCount});
  std::uint8_t* bytes = x.mutable_data<std::uint8_t>().data();
  for (std::int64_t at = 0; at < kPeriod; ++at) bytes[at] = at;
  for (std::int64_t done = kPeriod; done < kCount; done *= 2) {
    std::memcpy(bytes + done, bytes, std::min(done, kCount - done));
  }
  return x;
}

template <typename T, typename Problem, typename Expected>
void expect_outputs(const Problem& problem, const std::array<const void*, 2>& inputs,
                    std::int64_t count, const Expected& expected) {
  const Kernel kernel = cpu::prepare(problem);
  const auto workspace = allocate(kernel.workspace_bytes);
  Tensor y = Tensor::uninitialized(dtype_of<T>(), {count});
  void* output = y.mutable_raw_data();
  cpu::Team(2).run([&] { kernel.run({inputs.data(), &output, workspace.get()}); });
  for (std::int64_t at = count - 1; at >= 0; at -= kSampleStep) {
    ASSERT_EQ(y.data<T>()[at], static_cast<T>(expected(at))) << kernel.name << " at " << at;
  }
}

/// The sum of the first elements.
std::int64_t sum_before(std::int64_t end) {
  const std::int64_t rest = end % kPeriod;
  return end / kPeriod * (kPeriod * (kPeriod - 1) / 2) + rest * (rest - 1) / 2;
}

TEST(DISABLED_Huge, TransposeAndGather) {
  const Tensor x = periodic_bytes();
  expect_outputs<std::uint8_t>(
      CopyProblem{DType::UInt8, DType::UInt8, {kColumns, kRows}, {1, kColumns}, {kRows, 1}},
      {x.raw_data()}, kCount,
      [](std::int64_t at) { return (at % kRows * kColumns + at / kRows) % kPeriod; });
  const std::int32_t last = -1;
  expect_outputs<std::uint8_t>(GatherProblem{DType::UInt8, DType::Int32, {1, kRows, kColumns}, 1},
                               {x.raw_data(), &last}, kColumns,
                               [](std::int64_t at) { return (kCount - kColumns + at) % kPeriod; });
}

TEST(DISABLED_Huge, Reduce) {
  Tensor x = periodic_bytes();
  expect_outputs<std::uint8_t>(
      ReduceProblem{ReduceOp::Sum, DType::UInt8, {kRows, kColumns}, {false, true}}, {x.raw_data()},
      kRows,
      [](std::int64_t at) { return sum_before((at + 1) * kColumns) - sum_before(at * kColumns); });
  x.mutable_data<std::uint8_t>().back() = 255;
  expect_outputs<std::int64_t>(ReduceProblem{ReduceOp::ArgMax, DType::UInt8, {kCount}, {true}},
                               {x.raw_data()}, 1, [](std::int64_t) { return kCount - 1; });
  expect_outputs<std::uint8_t>(
      ReduceProblem{ReduceOp::Max, DType::UInt8, {kRows, kColumns}, {true, false}}, {x.raw_data()},
      kColumns, [](std::int64_t at) { return at == kColumns - 1 ? 255 : kPeriod - 1; });
}

TEST(DISABLED_Huge, Scan) {
  const Tensor x = periodic_bytes();
  expect_outputs<std::uint8_t>(ScanProblem{DType::UInt8, {1, kCount, 1}}, {x.raw_data()}, kCount,
                               [](std::int64_t at) { return sum_before(at + 1); });
}

}  // namespace
}  // namespace minirt
