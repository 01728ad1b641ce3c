#include <cmath>
#include <random>

#include "core/axes.h"
#include "graph/dim.h"
#include "tests/text_models.h"

namespace minirt::testing {
namespace {

TEST(Dim, SimplifiesPolynomials) {
  const Dim n = Dim::named("n");
  const Dim m = Dim::named("m");
  EXPECT_EQ((n + 1) * (n - 1), n * n - 1);
  EXPECT_EQ(n * m - m * n, Dim(0));
  EXPECT_EQ(floor_divide(4 * n + 7, 2).text(), "2*n+3");
  EXPECT_EQ(divide_exactly(12 * n * m, 3 * m), 4 * n);
  EXPECT_FALSE(divide_exactly(12 * n, 3 * m));
}

TEST(Dim, ASymbolMayBeZeroOrOneOrLarge) {
  const Dim n = Dim::named("n");
  EXPECT_TRUE(n.is_at_least(0));
  EXPECT_FALSE(n.is_at_least(1));
  EXPECT_FALSE(Dim(1 << 30).is_at_least(n));
  EXPECT_NE(broadcast(n, Dim::named("m")), n);
  EXPECT_NE(Dim::unknown(), Dim::unknown());
}

TEST(Dim, ANameTiesNothingTogether) {
  const Dim one = Dim::named("n");
  const Dim two = Dim::named("n");
  EXPECT_NE(one, two);
  EXPECT_NE(one.key(), two.key());
  EXPECT_NE(broadcast(one, two), one);
  EXPECT_EQ(broadcast(one, two).value().name(), "n");
}

TEST(Dim, BroadcastingDoesNotDependOnItsOrder) {
  const Dims n = unknown_dims(3);
  const auto both = [](const Dim& one, const Dim& two) { return broadcast(one, two).value(); };
  const Dim all = both(both(n[0], n[1]), n[2]);
  EXPECT_EQ(both(n[1], both(n[2], n[0])), all);
  EXPECT_EQ(both(both(n[2], n[0]), all), all);
  EXPECT_EQ(both(all, min(both(n[0], n[2]), 512)), all);
  EXPECT_NE(both(n[0], min(n[1], 512)), n[0]);
}

TEST(Dim, StaysSmallAndRefusesToOverflow) {
  Dim dim = Dim::named("n");
  for (int step = 0; step < 1000; ++step) dim = max(dim * Dim::named("m") + 1, dim);
  EXPECT_LT(dim.key().size(), 2000U);
  expect_error(ErrorKind::InvalidModel, "overflows", [] { return Dim(INT64_MAX) + 1; });
}

TEST(Dim, RandomExpressionsAgreeWithNumbers) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const auto n = static_cast<double>(random() % 5);
    const auto m = static_cast<double>(random() % 9);
    std::vector<std::pair<Dim, double>> pool = {
        {Dim::named("n"), n}, {Dim::named("m"), m}, {1, 1}, {-3, -3}};
    const std::uint64_t unknowns = Dim::unknown_count();
    for (int step = 0; step < 5; ++step) {
      const auto [a, x] = pool[random() % pool.size()];
      const auto [b, y] = pool[random() % pool.size()];
      const std::vector<std::pair<Dim, double>> results = {{a + b, x + y},
                                                           {a - b, x - y},
                                                           {a * b, x * y},
                                                           {min(a, b), std::min(x, y)},
                                                           {max(a, b), std::max(x, y)},
                                                           {floor_divide(a, 3), std::floor(x / 3)}};
      const auto& [dim, number] = results[random() % results.size()];
      if (dim.is_newer_than(unknowns)) continue;
      ASSERT_EQ(dim.estimate([&](const std::string& name) { return name == "n" ? n : m; }), number)
          << dim.text();
      ASSERT_TRUE(!a.is_at_least(b) || x >= y) << a.text() << " >= " << b.text();
      pool.emplace_back(dim, number);
    }
  }
}

TEST(Axes, MergeForNumbersAndSymbolsAlike) {
  const ReduceForm<Dim> form =
      merge_reduction(Dims{Dim::named("n"), 128, 512, 512}, {true, false, true, true});
  EXPECT_EQ(form.pattern + dims_text(form.extents), "RKR(n,128,262144)");
  EXPECT_EQ(merge_reduction(Extents{4, 1, 5}, {false, true, false}).pattern, "K");
  EXPECT_TRUE(moves_no_data(Extents{1, 1, 1024, 4096}, {2, 0, 3, 1}));
  EXPECT_FALSE(moves_no_data(Dims{Dim::named("n"), 4}, {1, 0}));
}

std::string inferred(const std::string& inputs, const std::string& body, int opset = 21) {
  return import_text(format("({}) => (float y) {{ {} }}", inputs, body), opset)
      .graph->outputs()[0]
      ->type.text();
}

TEST(Inference, FollowsSymbolsThroughAnExportersBookkeeping) {
  EXPECT_EQ(inferred("float[b, s, 12] x", R"(
      shape = Shape <end = 2> (x) tail = Constant <value_ints = [3, -1]> ()
      target = Concat <axis = 0> (shape, tail) y = Reshape(x, target))"),
            "float32 (b,s,3,4)");
  EXPECT_EQ(inferred("float[n, 3, h, 224] x, float[8, 3, 7, 7] w",
                     "y = Conv <strides = [2, 2], pads = [3, 3, 3, 3]> (x, w)"),
            "float32 (n,8,((h+1)/2),112)");
  EXPECT_EQ(inferred("float[n, 2] a, float[m, 2] b", "y = Concat <axis = 0> (a, b)"),
            "float32 (n+m,2)");
}

TEST(Inference, OldOpsetsSayTheSameWithAttributes) {
  EXPECT_EQ(inferred("float[n, 4, 5] x", "y = ReduceMax <axes = [1], keepdims = 0> (x)", 11),
            "float32 (n,5)");
  EXPECT_EQ(inferred("float[n, 4] x", "y = Slice <starts = [1], ends = [3], axes = [1]> (x)", 9),
            "float32 (n,2)");
  EXPECT_EQ(inferred("float[n, 4, 5] x, float[4] b", "y = Add <broadcast = 1, axis = 1> (x, b)", 6),
            "float32 (n,4,5)");
}

}  // namespace
}  // namespace minirt::testing
