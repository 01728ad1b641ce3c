#include <gtest/gtest.h>

#include <cmath>

#include "kernels/cpu/prepare.h"
#include "tests/kernels/harness.h"

namespace minirt::testing {
namespace {

void check_normalize(const NormalizeProblem& problem, const Tensor& x, const Tensor& scale,
                     const Tensor& bias) {
  const auto length = static_cast<std::size_t>(problem.length);
  const auto scales = scale.has_value() ? as_doubles(scale) : std::vector<double>(length, 1);
  const auto biases = bias.has_value() ? as_doubles(bias) : std::vector<double>(length, 0);
  std::vector<double> expected = as_doubles(x);
  std::vector<double> means;
  std::vector<double> factors;
  for (std::int64_t index = 0; index < problem.rows; ++index) {
    const std::span<double> row(&expected[index * length], length);
    double mean = 0;
    double variance = 0;
    for (const double value : row) mean += problem.subtract_mean ? value : 0;
    mean /= static_cast<double>(length);
    for (const double value : row) variance += (value - mean) * (value - mean);
    means.push_back(mean);
    factors.push_back(1 / std::sqrt(variance / static_cast<double>(length) + problem.epsilon));
    for (std::size_t at = 0; at < length; ++at) {
      row[at] = (row[at] - mean) * factors.back() * scales[at] + biases[at];
    }
  }
  const double tolerance = problem.type == DType::Float32 ? 1e-6 : 1e-12;
  const Tensor y = Tensor::uninitialized(problem.type, x.shape());
  const Tensor found_means = Tensor::uninitialized(problem.type, {problem.rows});
  const Tensor found_factors = Tensor::uninitialized(problem.type, {problem.rows});
  for_each_simd_target([&] {
    run_kernel(cpu::prepare(problem), {x, scale, bias}, {y, {}, {}});
    expect_close(y, expected, tolerance);
    run_kernel(cpu::prepare(problem), {x, scale, bias}, {y, found_means, found_factors});
    expect_close(found_means, means, tolerance);
    expect_close(found_factors, factors, tolerance);
  });
}

TEST(Normalize, MatchesTheReference) {
  std::mt19937 random(1);
  for (const Shape& shape : std::vector<Shape>{{1, 1}, {5, 3}, {4, 37}, {70, 384}, {2, 50001}}) {
    for (const DType type : {DType::Float32, DType::Float64}) {
      const Tensor x = random_tensor(type, shape, random);
      const Tensor scale = random_tensor(type, {shape[1]}, random);
      const Tensor bias = random_tensor(type, {shape[1]}, random);
      check_normalize({type, shape[0], shape[1], 1e-5, true}, x, scale, bias);
      check_normalize({type, shape[0], shape[1], 1e-5, true}, x, {}, {});
      check_normalize({type, shape[0], shape[1], 1e-5, false}, x, scale, {});
    }
  }
}

TEST(Normalize, KeepsASmallVarianceOnALargeMean) {
  std::mt19937 random(2);
  Tensor x = random_tensor(DType::Float32, {4, 771}, random);
  for (float& value : x.mutable_data<float>()) value = 10000 + value / 100;
  check_normalize({DType::Float32, 4, 771, 1e-12, true}, x, {}, {});
}

}  // namespace
}  // namespace minirt::testing
