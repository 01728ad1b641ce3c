// Ten times the graph takes about ten times the work. A test counts allocations, on a small stack;
// times are measured on demand:
//   build/bin/runtime_tests --gtest_also_run_disabled_tests --gtest_filter='*Growth*'

#include <pthread.h>

#include <chrono>

#include "tests/runtime/support.h"

namespace minirt::testing {
namespace {

/// A graph from v0 to the last v. In its step, {0} is the step's number and {1} the next one.
struct Family {
  std::string_view name;
  std::string_view step;
  /// What each step adds to every element.
  float gain;
};

const std::vector<Family> kFamilies = {
    {"chain", "a{0} = Sub(one, v{0}) v{1} = Neg(a{0})", -1},
    {"cancelling_pairs", "t{0} = Transpose(v{0}) v{1} = Transpose(t{0})", 0},
    {"diamonds", "a{0} = Add(v{0}, one) b{0} = Add(a{0}, a{0}) v{1} = Sub(b{0}, a{0})", 1},
    {"readers_of_one_value", "r{0} = LeakyRelu <alpha = {0}.0> (v0) v{1} = Max(v{0}, r{0})", 0},
    {"weights",
     "w{0} = Constant <value_floats = [{0}.0, {1}.0]> () a{0} = Sub(v{0}, w{0}) v{1} = Add(a{0}, "
     "w{0})",
     0},
    {"reductions", "a{0} = Add(v{0}, one) m{0} = ReduceMin(a{0}) v{1} = Max(a{0}, m{0})", 1},
    {"reshapes",
     "s{0} = Shape(v{0}) a{0} = Add(v{0}, one) f{0} = Flatten <axis = 0> (a{0}) v{1} = "
     "Reshape(f{0}, s{0})",
     1},
    {"symbols",
     "s{0} = Shape(v{0}) p{0} = Mul(s{0}, s{0}) q{0} = Div(p{0}, s{0}) v{1} = Expand(v{0}, q{0})",
     0},
    {"segments",
     "s{0} = SequenceConstruct(v{0}) a{0} = SequenceAt(s{0}, zero) v{1} = Add(a{0}, one)", 1},
};

struct Cost {
  std::int64_t allocations;
  Seconds time;
};

/// Of loading and running once.
Cost cost_of(const Family& family, int steps) {
  std::string nodes;
  for (int step = 0; step < steps; ++step) {
    const int next = step + 1;
    nodes += format_arguments(family.step, fmt::make_format_args(step, next)) + "\n";
  }
  const std::int64_t before = Allocations::made;
  const auto start = std::chrono::steady_clock::now();
  const Model model = load(
      format("(float[n, 2] v0) => (float v{}) <float one = {{1}}, int64 zero = {{0}}> {{ {} }}",
             steps, nodes));
  const Tensor result = model.run({{"v0", ramp({2, 2})}})[0];
  EXPECT_EQ(values_of(result).at(3), 3 + family.gain * static_cast<float>(steps));
  return {Allocations::made - before, std::chrono::steady_clock::now() - start};
}

class Growth : public ::testing::TestWithParam<Family> {};

TEST_P(Growth, IsLinearAndNeverRecursesOverTheNodes) {
  const auto compare = [](void*) -> void* {
    EXPECT_LT(cost_of(GetParam(), 3000).allocations, 12 * cost_of(GetParam(), 300).allocations);
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 << 10);
  pthread_t thread = {};
  ASSERT_EQ(pthread_create(&thread, &attributes, compare, nullptr), 0);
  pthread_join(thread, nullptr);
}

TEST_P(Growth, DISABLED_Time) {
  cost_of(GetParam(), 100);
  const double small = 1e3 * cost_of(GetParam(), 3000).time.count();
  const double large = 1e3 * cost_of(GetParam(), 30'000).time.count();
  std::cout << format("{}: {:.0f} ms for 3,000 steps, {:.0f} ms for 30,000: {:.1f} times\n",
                      GetParam().name, small, large, large / small);
}

INSTANTIATE_TEST_SUITE_P(Each, Growth, ::testing::ValuesIn(kFamilies),
                         [](const auto& test) { return std::string(test.param.name); });

}  // namespace
}  // namespace minirt::testing
