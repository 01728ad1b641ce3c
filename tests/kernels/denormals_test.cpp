// Some processors are a hundred times slower on a denormal. Any processor notes that it has made
// one, so that is what these tests look at.

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cfenv>
#include <cmath>

#include "kernels/cpu/prepare.h"
#include "tests/kernels/harness.h"

namespace minirt::testing {
namespace {

using enum MapOp;

/// On this thread, whose flags the caller can read.
std::vector<float> run_here(const Kernel& kernel, const std::vector<float>& x) {
  std::vector<float> y(x.size());
  const void* input = x.data();
  void* output = y.data();
  kernel.run({&input, &output});
  return y;
}

std::vector<float> map_here(MapOp op, const std::vector<float>& x) {
  const MapProgram program = {{DType::Float32}, {{op, DType::Float32, {0}, 1, 1}}};
  return run_here(cpu::prepare(MapProblem{program, {std::ssize(x)}, {{1}}}), x);
}

TEST(Denormals, NoActivationMakesOneOnItsWay) {
  std::vector<float> x = {0};
  for (float size = 1e-35F; size < 1e4F; size *= size < 1 ? 1.1F : 1.0003F)
    x.insert(x.end(), {size, -size});
  for_each_simd_target([&] {
    if (hwy::SupportedTargets() == HWY_SSE2) return;  // It has no fused multiply-add.
    for (const MapOp op : {Sigmoid, Tanh, Erf, Gelu, GeluTanh, Swish, Softplus, Mish, Elu, Selu}) {
      std::feclearexcept(FE_UNDERFLOW);
      const std::vector<float> y = map_here(op, x);
      EXPECT_EQ(std::fetestexcept(FE_UNDERFLOW), 0) << map_op_info(op).name;
      for (const float value : y) ASSERT_NE(std::fpclassify(value), FP_SUBNORMAL);
    }
  });
}

TEST(Denormals, AFunctionThatIsLinearNearZeroPassesThemOn) {
  const std::vector<float> x = {0x1p-140F, -0x1p-140F, 0x1p-127F};
  for_each_simd_target([&] {
    for (const MapOp op : {Tanh, Elu, Sin}) EXPECT_EQ(map_here(op, x), x) << map_op_info(op).name;
    for (const MapOp op : {GeluTanh, Swish})
      EXPECT_EQ(map_here(op, x), (std::vector{x[0] / 2, x[1] / 2, x[2] / 2}));
  });
}

TEST(Denormals, SoftmaxGivesNone) {
  std::vector<float> x(4096, 0);
  for (std::size_t at = 0; at < x.size() / 2; ++at) x[at] = -70 - static_cast<float>(at) / 50;
  for_each_simd_target([&] {
    const SoftmaxProblem problem = {DType::Float32, {1, std::ssize(x), 1}, false};
    const std::vector<float> y = run_here(cpu::prepare(problem), x);
    EXPECT_NEAR(y.front(), std::exp(-70.0) / 2048, 1e-39);
    for (const float value : y) ASSERT_NE(std::fpclassify(value), FP_SUBNORMAL);
  });
}

}  // namespace
}  // namespace minirt::testing
