#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/prepare.h"
#include "tests/kernels/harness.h"

namespace minirt::testing {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();

std::vector<double> log_softmax(std::vector<double> values, const AxisSplit& shape) {
  for (std::int64_t line = 0; line < shape.outer * shape.inner; ++line) {
    double* x = &values[line / shape.inner * shape.length * shape.inner + line % shape.inner];
    double maximum = -kInf;
    double sum = 0;
    const std::int64_t end = shape.length * shape.inner;
    for (std::int64_t at = 0; at < end; at += shape.inner) maximum = std::max(maximum, x[at]);
    for (std::int64_t at = 0; at < end; at += shape.inner) sum += std::exp(x[at] - maximum);
    for (std::int64_t at = 0; at < end; at += shape.inner) x[at] = x[at] - maximum - std::log(sum);
  }
  return values;
}

void check_softmax(const Tensor& x, const AxisSplit& shape) {
  const std::vector<double> logarithms = log_softmax(as_doubles(x), shape);
  const double tolerance = x.dtype() == DType::Float32 ? 1e-6 : 1e-12;
  const Tensor y = Tensor::uninitialized(x.dtype(), x.shape());
  for_each_simd_target([&] {
    run_kernel(cpu::prepare(SoftmaxProblem{x.dtype(), shape, true}), {x}, {y});
    expect_close(y, logarithms, tolerance);
    run_kernel(cpu::prepare(SoftmaxProblem{x.dtype(), shape, false}), {x}, {y});
    const std::vector<double> found = as_doubles(y);
    for (std::size_t at = 0; at < found.size(); ++at) {
      const double expected = std::exp(logarithms[at]);
      ASSERT_EQ(std::isnan(found[at]), std::isnan(expected)) << at;
      if (std::isnan(expected)) continue;
      ASSERT_NEAR(found[at], expected, 2 * tolerance * expected) << at;
    }
  });
}

TEST(Softmax, MatchesTheReferenceOnAnyAxis) {
  std::mt19937 random(1);
  const std::vector<AxisSplit> shapes = {{1, 1, 1},    {3, 5, 1},    {5000, 2, 1},   {300, 12, 1},
                                         {7, 64, 1},   {90, 131, 1}, {1, 100003, 1}, {3, 7, 2},
                                         {2, 300, 19}, {2, 5, 600}};
  for (const AxisSplit& shape : shapes) {
    for (const DType type : {DType::Float32, DType::Float64}) {
      check_softmax(random_tensor(type, {shape.outer, shape.length, shape.inner}, random), shape);
    }
  }
}

TEST(Softmax, TheLogarithmOfAProbabilityNearOneKeepsItsDigits) {
  for (const AxisSplit& shape : {AxisSplit{20, 3, 1}, AxisSplit{2, 37, 1}, AxisSplit{2, 9, 5}}) {
    for (const DType type : {DType::Float32, DType::Float64}) {
      Tensor wide = Tensor::uninitialized(DType::Float64, {shape.outer, shape.length, shape.inner});
      const std::span<double> values = wide.mutable_data<double>();
      for (std::int64_t at = 0; at < wide.size(); ++at) {
        values[at] = at / shape.inner % shape.length == 0 ? 5 : -45;
      }
      const double expected = -static_cast<double>(shape.length - 1) * std::exp(-50.0);
      const Tensor y = Tensor::uninitialized(type, wide.shape());
      for_each_simd_target([&] {
        run_kernel(cpu::prepare(SoftmaxProblem{type, shape, true}), {wide.cast(type)}, {y});
        EXPECT_NEAR(as_doubles(y).front() / expected, 1, 2e-6);
      });
    }
  }
}

TEST(Softmax, HandlesMasksLargeValuesAndNaN) {
  std::mt19937 random(2);
  for (const AxisSplit& shape : {AxisSplit{20, 3, 1}, AxisSplit{20, 37, 1}, AxisSplit{20, 9, 5}}) {
    const std::int64_t slab = shape.length * shape.inner;
    Tensor x = random_tensor(DType::Float64, {shape.outer, slab}, random);
    const std::span<double> values = x.mutable_data<double>();
    std::fill_n(values.begin(), slab + 2, -kInf);
    std::fill_n(values.begin() + 2 * slab, slab, -3e38);
    values[3 * slab] = 1e30;
    values[4 * slab + 1] = kInf;
    values[5 * slab] = values[7 * slab - 1] = std::nan("");
    check_softmax(x, shape);
    check_softmax(x.cast(DType::Float32), shape);
  }
}

}  // namespace
}  // namespace minirt::testing
