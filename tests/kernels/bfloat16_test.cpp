// Where the processor has no instruction for bfloat16, the same kernel emulates it.

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "core/format.h"
#include "core/weights/weights.h"
#include "kernels/cpu/prepare.h"
#include "tests/kernels/epilogue_cases.h"
#include "tests/kernels/harness.h"

namespace minirt::testing {
namespace {

std::vector<double> rounded(const Tensor& tensor) {
  return as_doubles(tensor.cast(DType::BFloat16));
}

std::shared_ptr<const PackedWeights> pack_rounded(const Tensor& tensor, WeightUse use = {}) {
  Weights weights = Weights::of(tensor.clone());
  weights.allows_bfloat16 = true;
  return cpu::pack(std::move(weights), use);
}

/// For a of m x k, or of k x m, and weights of n x k.
void check_product(std::mt19937& random, std::int64_t m, std::int64_t n, std::int64_t k) {
  SCOPED_TRACE(format("{} x {} x {}", m, n, k));
  const bool is_transposed = pick(random, 0, 3) == 0;
  const DType stored = pick(random, 0, 3) == 0 ? DType::Float16 : DType::Float32;
  const WeightUse use = {.spares_memory = pick(random, 0, 1) == 0};
  GemmProblem problem = {DType::Float32, {}, m, n, k, {{}, k, 1}, {{}, 1, k}};
  if (is_transposed) problem.a = {{}, 1, m};
  std::vector<Tensor> inputs = {random_tensor(DType::Float32, {m * k}, random), {}};
  const Tensor weights = random_tensor(stored, {n, k}, random);
  const std::vector<double> a = rounded(inputs[0]);
  const std::vector<double> b = rounded(weights);
  std::vector<double> expected(m * n);
  for (std::int64_t index = 0; index < m * n; ++index) {
    for (std::int64_t step = 0; step < k; ++step) {
      expected[index] +=
          a[index / n * problem.a.row + step * problem.a.column] * b[index % n * k + step];
    }
  }
  problem.epilogue = random_epilogue(random, n, inputs, expected);
  for_each_simd_target([&] {
    problem.packed_b = pack_rounded(weights, use);
    const Kernel kernel = cpu::prepare(problem);
    ASSERT_EQ(kernel.name, "gemm-bfloat16");
    const Tensor c = Tensor::uninitialized(DType::Float32, {m * n});
    run_kernel(kernel, inputs, {c});
    expect_close(c, expected, 5e-7 * static_cast<double>(k + 8));
  });
}

TEST(Bfloat16, AProductIsThatOfItsRoundedFactors) {
  std::mt19937 random(1);
  for (std::int64_t m = 1; m <= 13; ++m) {
    for (const std::int64_t n : {47, 64, 125}) check_product(random, m, n, pick(random, 16, 70));
  }
  check_product(random, 110, 190, 65);
  check_product(random, 7, 64, 2101);
}

TEST(Bfloat16, ANaNStaysInItsRow) {
  std::mt19937 random(2);
  constexpr std::int64_t kDepth = 17;
  Tensor a = Tensor::zeros(DType::Float32, {3, kDepth});
  a.mutable_data<float>()[kDepth] = std::numeric_limits<float>::quiet_NaN();
  std::vector<double> expected(3 * 64);
  std::fill_n(expected.begin() + 64, 64, std::nan(""));
  GemmProblem problem = {DType::Float32, {}, 3, 64, kDepth, {{}, kDepth, 1}, {{}, 1, kDepth}};
  for_each_simd_target([&] {
    problem.packed_b = pack_rounded(random_tensor(DType::Float32, {64, kDepth}, random));
    const Tensor c = Tensor::uninitialized(DType::Float32, {3 * 64});
    run_kernel(cpu::prepare(problem), {a, {}}, {c});
    expect_close(c, expected, 0);
  });
}

TEST(Bfloat16, AConvolutionIsThatOfItsRoundedFactors) {
  std::mt19937 random(3);
  for (const std::int64_t size : {1, 3}) {
    for (const std::int64_t groups : {1, 2}) {
      const WindowAxis axis = {14, 14, size, 1, 1, size / 2, size / 2};
      const std::int64_t inputs = groups == 1 ? 32 : 17;
      ConvProblem problem = {DType::Float32, 1, inputs * groups, 60 * groups, groups, {axis, axis}};
      const Tensor x = random_tensor(DType::Float32, {14 * 14 * inputs * groups}, random);
      const Tensor filters =
          random_tensor(DType::Float32, {60 * groups, inputs, size, size}, random);
      const Tensor bias = random_tensor(DType::Float32, {60 * groups}, random);
      const auto as_rounded = [](const Tensor& tensor) {
        return tensor.cast(DType::BFloat16).cast(DType::Float32);
      };
      const Tensor expected = Tensor::uninitialized(DType::Float32, {14 * 14 * 60 * groups});
      run_kernel(cpu::prepare(problem), {as_rounded(x), as_rounded(filters), bias}, {expected});
      problem.may_use_winograd = true;
      for_each_simd_target([&] {
        problem.packed_filters = pack_rounded(filters, {.groups = groups});
        const Kernel kernel = cpu::prepare(problem);
        ASSERT_EQ(kernel.name, "conv-bfloat16");
        const Tensor y = Tensor::uninitialized(DType::Float32, expected.shape());
        run_kernel(kernel, {x, {}, bias}, {y});
        expect_close(y, as_doubles(expected), 1e-4);
      });
    }
  }
}

}  // namespace
}  // namespace minirt::testing
