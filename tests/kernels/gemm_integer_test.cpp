#include "kernels/cpu/gemm_integer.h"

#include <gtest/gtest.h>

#include "core/format.h"
#include "kernels/cpu/engines.h"
#include "tests/kernels/epilogue_cases.h"
#include "tests/kernels/harness.h"

namespace minirt::testing {
namespace {

/// `k` counts pairs.
void check_pairs(std::mt19937& random, std::int64_t m, std::int64_t n, std::int64_t k,
                 DType result) {
  SCOPED_TRACE(format("{} x {} x {} pairs to {}", m, n, k, result));
  // Of one sign, so that long sums leave the range in which floats are exact.
  std::vector<std::int16_t> a(m * k * 2);
  std::vector<std::int16_t> b(k * n * 2);
  for (std::int16_t& value : a) value = static_cast<std::int16_t>(pick(random, 0, 255));
  for (std::int16_t& value : b) value = static_cast<std::int16_t>(pick(random, -255, 0));
  std::vector<double> expected;
  for (std::int64_t row = 0; row < m; ++row) {
    for (std::int64_t column = 0; column < n; ++column) {
      std::int32_t sum = 0;
      for (std::int64_t step = 0; step < 2 * k; ++step) {
        sum += a[row * 2 * k + step] * b[(step / 2 * n + column) * 2 + step % 2];
      }
      expected.push_back(result == DType::Int32 ? sum : double{static_cast<float>(sum)});
    }
  }
  GemmProblem problem = {DType::Float32, {}, m, n, k, {{}, k, 1}, {{}, n, 1}};
  const GemmWeights weights = {reinterpret_cast<const float*>(b.data()), k, n, n, 1};
  problem.packed_b = cpu::as_integer_pairs(cpu::pack(weights), result);
  std::vector<Tensor> inputs = {Tensor::copy_of(a, {m, 2 * k}), {}};
  if (result == DType::Float32 && k < 100) {
    problem.epilogue = random_epilogue(random, n, inputs, expected);
  }
  const Tensor c = Tensor::zeros(result, {m, n});
  run_kernel(cpu::prepare(problem), inputs, {c});
  if (!problem.epilogue) return expect_close(c, expected, 0);
  // An epilogue may subtract the sum again, and leave its rounding error.
  const std::vector<double> found = as_doubles(c);
  for (std::size_t index = 0; index < found.size(); ++index) {
    ASSERT_NEAR(found[index], expected[index], 2 * 255 * 255 * static_cast<double>(k) * 0x1p-22);
  }
}

TEST(IntegerGemm, IsExactForEveryTileAndAcrossSlices) {
  for_each_simd_target([] {
    std::mt19937 random(1);
    for (const DType result : {DType::Int32, DType::Float32}) {
      for (std::int64_t m = 1; m <= 20; ++m) {
        check_pairs(random, m, pick(random, 1, 140), pick(random, 1, 40), result);
      }
      check_pairs(random, 11, 71, 2100, result);
      check_pairs(random, 130, 128, 33, result);
    }
  });
}

}  // namespace
}  // namespace minirt::testing
