#include "minirt/cache.h"

#include "tests/runtime/support.h"

namespace minirt::testing {
namespace {

using ::testing::ElementsAre;

constexpr const char* kDecoder = R"(
    (float[2, 3, past, 16] keys, float[2, 3, past, 16] values, float[2, 3, fresh, 16] x)
        => (float all_keys, float y, float all_values, int64 before) {
      before = Shape <start = 2, end = 3> (keys)
      k = Sin(x)
      v = Cos(x)
      all_keys = Concat <axis = -2> (keys, k)
      all_values = Concat <axis = 2> (values, v)
      turned = Transpose <perm = [0, 1, 3, 2]> (all_keys)
      scores = MatMul(x, turned)
      weights = Softmax(scores)
      y = MatMul(weights, all_values)
    })";

std::vector<Cache> empty_caches(std::int64_t capacity) {
  return {{"values", Tensor::zeros(DType::Float32, {2, 3, capacity, 16})},
          {"keys", Tensor::zeros(DType::Float32, {2, 3, capacity + 1, 16})}};
}

TEST(Cache, GivesWhatFeedingTheOutputsBackGives) {
  for (const bool optimize : {true, false}) {
    const Model model = load(kDecoder, {.optimize = optimize});
    std::vector<Cache> caches = empty_caches(12);
    Tensor keys = ramp({2, 3, 0, 16});
    Tensor values = keys;
    for (const std::int64_t fresh : {7, 1, 1, 0, 3}) {
      const Tensor x = ramp({2, 3, fresh, 16}, 0.01F / static_cast<float>(1 + keys.shape()[2]));
      const TensorMap expected = model.run({{"keys", keys}, {"values", values}, {"x", x}});
      keys = expected["all_keys"];
      values = expected["all_values"];
      const TensorMap found = run_with_caches(model, {{"x", x}}, caches);
      ASSERT_EQ(found.size(), 2);
      EXPECT_THAT(values_of(found["y"]),
                  ::testing::Pointwise(::testing::FloatNear(1e-6F), values_of(expected["y"])));
      EXPECT_TRUE(same_bits(found["before"], expected["before"]));
      EXPECT_EQ(caches[1].length, keys.shape()[2]);
    }
    EXPECT_TRUE(same_bits(caches[0].buffer, values));
  }
}

TEST(Cache, AFullOneIsAnErrorThatLosesNothing) {
  const Model model = load(
      "(float[2, n] past, float[2, 2] x) => (float all) "
      "{ all = Concat <axis = 1> (past, x) }");
  std::vector<Cache> caches = {{"past", Tensor::zeros(DType::Float32, {2, 3})}};
  const auto step = [&](float scale) {
    run_with_caches(model, {{"x", ramp({2, 2}, scale)}}, caches);
  };
  step(1);
  expect_error(ErrorKind::InvalidInput, "it has room for 3, and needs 4", [&] { step(2); });
  EXPECT_EQ(caches[0].length, 2);
  EXPECT_THAT(values_of(caches[0].buffer), ElementsAre(0, 1, 0, 2, 3, 0));
  caches[0].length = 1;
  step(10);
  EXPECT_THAT(values_of(caches[0].buffer), ElementsAre(0, 0, 10, 2, 20, 30));
}

TEST(Cache, RefusesWhatDoesNotFit) {
  const Model model = load(kDecoder);
  const auto refuses = [&](const std::string& message, auto spoil) {
    std::vector<Cache> caches = empty_caches(4);
    spoil(caches);
    expect_error(ErrorKind::InvalidInput, message,
                 [&] { run_with_caches(model, {{"x", ramp({2, 3, 1, 16})}}, caches); });
  };
  refuses("no input named 'key'", [](auto& caches) { caches[1].input = "key"; });
  refuses("cannot hold 5", [](auto& caches) { caches[0].length = 5; });
  refuses("cannot hold -1", [](auto& caches) { caches[0].length = -1; });
  refuses("cannot hold 0", [](auto& caches) { caches[0].buffer = {}; });
  refuses("must be float32", [](auto& caches) { caches[0].buffer = ramp({2, 3, 4, 8}); });
  refuses("overlaps", [](auto& caches) { caches[0].buffer = caches[1].buffer; });
}

TEST(Cache, IsRightAlsoWhereItCannotGrowInPlace) {
  for (const std::string body :
       {"all = Concat <axis = 1> (past, x) y = NonZero(past)",
        "all = Concat <axis = 1> (past, x) y = NonZero(all)",
        R"(y = Neg(x) all = If(go) <else_branch = a () => (float p) { p = Identity(x) },
             then_branch = b () => (float q) { q = Concat <axis = 1> (past, x) }>)"}) {
    const Model model =
        load("(float[2, n] past, float[2, 1] x, bool go) => (all, y) { " + body + " }");
    std::vector<Cache> caches = {{"past", ramp({2, 3}), 1}};
    TensorMap inputs = {{"x", ramp({2, 1}, 9)}, {"go", Tensor::scalar(true)}};
    const Tensor y = run_with_caches(model, inputs, caches)["y"];
    EXPECT_EQ(caches[0].length, 2);
    EXPECT_THAT(values_of(caches[0].buffer), ElementsAre(0, 0, 2, 3, 9, 5));
    inputs.set("past", Tensor::copy_of({0.0F, 3.0F}, {2, 1}));
    EXPECT_TRUE(same_bits(y, model.run(inputs)["y"]));
  }
}

TEST(Cache, MayHaveAFixedShape) {
  const Model model = load(R"((float[3] past, int64[1] at, float[1] x) => (float all) {
      all = ScatterElements(past, at, x) })");
  std::vector<Cache> caches = {{"past", ramp({3})}};
  run_with_caches(
      model, {{"at", Tensor::copy_of<std::int64_t>({1}, {1})}, {"x", Tensor::copy_of({7.0F}, {1})}},
      caches);
  EXPECT_THAT(values_of(caches[0].buffer), ElementsAre(0, 7, 2));
}

TEST(Cache, RefusesAnInputThatNoOutputExtends) {
  for (const std::string body : {"all = Concat <axis = 1> (x, past) y = Neg(x)",
                                 "all = Neg(x) both = Concat <axis = 1> (past, x) y = Neg(both)"}) {
    const Model model = load("(float[2, n] past, float[2, 1] x) => (all, y) { " + body + " }");
    std::vector<Cache> caches = {{"past", ramp({2, 4}), 1}};
    expect_error(ErrorKind::Unsupported, "cannot grow in place",
                 [&] { run_with_caches(model, {{"x", ramp({2, 1})}}, caches); });
  }
}

}  // namespace
}  // namespace minirt::testing
