#include <algorithm>
#include <cfenv>

#include "minirt/inspect.h"
#include "tests/runtime/support.h"

namespace minirt::testing {
namespace {

using ::testing::ElementsAre;

const std::string kNegate = "(float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }";

TEST(Model, OutputsOwnTheirMemoryAndOutliveTheModel) {
  std::vector<float> x = {1, 2};
  const TensorMap outputs =
      load(R"((float[2] x) => (float y, float same, float fixed, float twin) <float c = {7}> {
      y = Neg(x) same = Identity(x) fixed = Identity(c) twin = Identity(y) })")
          .run({{"x", Tensor::view(x, {2})}});
  x = {0, 0};
  EXPECT_THAT(values_of(outputs["y"]), ElementsAre(-1, -2));
  EXPECT_THAT(values_of(outputs["same"]), ElementsAre(1, 2));
  EXPECT_THAT(values_of(outputs["fixed"]), ElementsAre(7));
  EXPECT_THAT(values_of(outputs["twin"]), ElementsAre(-1, -2));
  EXPECT_NE(outputs["twin"].raw_data(), outputs["y"].raw_data());
}

TEST(Model, DescribesItsInputsAndOutputs) {
  const Model model =
      load(R"((int64[batch, ?] ids) => (float[?, ?, ?] y) <float[3, 1] table = {1, 2, 3}> {
      y = Gather(table, ids) })");
  EXPECT_EQ(type_text(model.inputs().at(0)), "int64 (batch,?)");
  EXPECT_EQ(model.inputs().at(0).index_limit, 3);
  EXPECT_EQ(type_text(model.outputs().at(0)), "float32 (batch,?,1)");
}

TEST(Model, WritesIntoTheCallersBuffers) {
  const Model model = load(kNegate);
  std::vector<float> y(4);
  TensorMap outputs = {{"y", Tensor::view(y, {2, 2})}};
  model.run_into({{"x", ramp({2, 2})}}, outputs);
  EXPECT_THAT(y, ElementsAre(0, -1, -2, -3));
  expect_error(ErrorKind::InvalidInput, "is float32 (3,2), but its buffer is float32 (2,2)",
               [&] { model.run_into({{"x", ramp({3, 2})}}, outputs); });
  model.run_into({{"x", outputs["y"]}}, outputs);
  EXPECT_THAT(y, ElementsAre(0, 1, 2, 3));
}

TEST(Model, RefusesInputsThatDoNotFit) {
  const Model model = load("(float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }");
  const auto expect_refusal = [&](const TensorMap& inputs, const std::string& message) {
    expect_error(ErrorKind::InvalidInput, message, [&] { model.run(inputs); });
  };
  expect_refusal({{"a", ramp({2})}}, "missing: 'b'");
  expect_refusal({{"a", ramp({2})}, {"c", ramp({2})}}, "no input named 'c'; its inputs are: a, b");
  expect_refusal({{"a", ramp({2})}, {"b", ramp({2, 1})}},
                 "must be float32 (n), but it is float32 (2,1)");
  expect_refusal({{"a", ramp({2})}, {"b", ramp({3})}}, "'n' is 2 in the input 'a', but 3 in 'b'");
}

TEST(Model, NamesAllUnsupportedOperatorsUnlessTheOutputsDoNotNeedThem) {
  const std::string graph = "(float[2] x) => (float[2] y) { a = Neg(x) b = lab.One(a) y = Two(b) }";
  expect_error(ErrorKind::Unsupported, "Two, lab::One", [&] { load(graph); });
  EXPECT_THAT(values_of(load(graph, {.outputs = {"a"}}).run({{"x", ramp({2})}})["a"]),
              ElementsAre(0, -1));
}

TEST(Model, BindsAgainForEqualShapesWithDifferentValues) {
  const Model given =
      load("(float[6] x, int64[2] s) => (float y) { r = Reshape(x, s) y = Transpose(r) }");
  const Model computed = load(
      "(float[6] x, int64[2] s) => (float y) { t = Abs(s) r = Reshape(x, t) y = Transpose(r) }");
  for (const Model& model : {given, computed}) {
    const auto run = [&](std::int64_t rows, std::int64_t columns) {
      return values_of(
          model.run({{"x", ramp({6})}, {"s", Tensor::copy_of({rows, columns}, {2})}})[0]);
    };
    for (int round = 0; round < 2; ++round) {
      EXPECT_THAT(run(2, 3), ElementsAre(0, 3, 1, 4, 2, 5));
      EXPECT_THAT(run(3, 2), ElementsAre(0, 2, 4, 1, 3, 5));
      expect_error(ErrorKind::RunFailed, "cannot reshape (6) to (4,2)", [&] { run(4, 2); });
    }
  }
}

TEST(Model, MovesStringsLikeAnyOtherElement) {
  const Model model =
      load("(string[2, 2] x) => (string y) { t = Transpose(x) y = Concat <axis = 1> (t, x) }");
  const Tensor y = model.run({{"x", Tensor::strings({"a", "b", "c", "d"}, {2, 2})}})[0];
  EXPECT_EQ(
      join(identity_permutation(8), "", [&](std::int64_t index) { return y.string_at(index); }),
      "acabbdcd");
}

TEST(Model, GivesItsOwnStringsToOutliveIt) {
  const Tensor y = load(R"((int64[3] x) => (string y) <string[2] labels = {"no", "yes"}> {
                             y = Gather(labels, x) })")
                       .run({{"x", Tensor::copy_of<std::int64_t>({1, 0, 1}, {3})}})[0];
  EXPECT_EQ(y.string_at(0) + y.string_at(1) + y.string_at(2), "yesnoyes");
}

TEST(Model, PadsBeyondTheInputsOwnLength) {
  const auto padded = [](const std::string& mode) {
    return values_of<float>(load(format(R"((float[3] x) => (float y) <int64[2] p = {{5, 4}}> {{
        y = Pad <mode = "{}"> (x, p) }})",
                                        mode))
                                .run({{"x", ramp({3})}})[0]);
  };
  EXPECT_THAT(padded("reflect"), ElementsAre(1, 0, 1, 2, 1, 0, 1, 2, 1, 0, 1, 2));
  EXPECT_THAT(padded("wrap"), ElementsAre(1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0));
  EXPECT_THAT(padded("edge"), ElementsAre(0, 0, 0, 0, 0, 0, 1, 2, 2, 2, 2, 2));
}

TEST(Model, ARepeatedRunAllocatesNothingButItsOutputs) {
  for (const std::int64_t size : {4, 32, 300}) {
    const Model model = load(branches(4, 2), {.threads = 2});
    const TensorMap inputs = {{"x", ramp({size, size}, 0.01F)}};
    TensorMap outputs = model.run(inputs);
    // A worker's scratch memory comes with its first task, whichever run that is in.
    std::int64_t fewest = INT64_MAX;
    for (int round = 0; round < 5; ++round) {
      const std::int64_t before = Allocations::made;
      model.run_into(inputs, outputs);
      fewest = std::min(fewest, Allocations::made - before);
    }
    EXPECT_EQ(fewest, 0) << size;
  }
}

TEST(Model, StopsAtALimitAndStaysUsable) {
  const Model model = load(branches(2, 2), {.max_memory = 1 << 20});
  const TensorMap small = {{"x", ramp({8, 8})}};
  std::stop_source source;
  source.request_stop();
  expect_error(ErrorKind::Cancelled, "stopped",
               [&] { model.run(small, {.stop = source.get_token()}); });
  expect_error(ErrorKind::Timeout, "time limit",
               [&] { model.run(small, {.timeout = Seconds(0)}); });
  expect_error(ErrorKind::OutOfMemory, "limit of 1.0 MiB",
               [&] { model.run({{"x", ramp({500, 500})}}); });
  expect_error(ErrorKind::Timeout, "time limit", [] { load(kNegate, {.timeout = Seconds(0)}); });
  EXPECT_EQ(model.run(small)[0].shape(), Shape({16, 8}));
}

TEST(Model, NeitherHeedsNorChangesTheCallersRoundingMode) {
  const Model model = load("(float a, float b) => (float y) { y = Div(a, b) }");
  std::fesetround(FE_TOWARDZERO);
  const Tensor y = model.run({{"a", Tensor::scalar(1.0F)}, {"b", Tensor::scalar(3.0F)}})[0];
  const int mode = std::fegetround();
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(mode, FE_TOWARDZERO);
  EXPECT_THAT(values_of(y), ElementsAre(0x1.555556p-2F));
}

TEST(Model, LogsOnlyToItsCallback) {
  std::vector<std::string> messages;
  set_log_callback([&](LogLevel, std::string_view text) { messages.emplace_back(text); },
                   LogLevel::Info);
  load(kNegate);
  set_log_callback({});
  load(kNegate);
  EXPECT_THAT(messages, ElementsAre(::testing::HasSubstr("loaded a model")));
}

PlannedSegment plan_of(const std::string& graph, const Shape& shape, int threads = 2) {
  return plan_run(load(graph, {.threads = threads}), {{"x", ramp(shape)}}).at(0);
}

TEST(Plan, ATransposeThatIsTrivialForTheseShapesTakesNoStep) {
  const std::string graph =
      "(float[n, 4] x) => (float y) { [flip] t = Transpose(x) y = Softmax <axis = 0> (t) }";
  const PlannedSegment plan = plan_of(graph, {1, 4});
  EXPECT_EQ(plan.steps.size(), 1U);
  EXPECT_THAT(plan.free_nodes, ElementsAre("flip (Transpose)"));
  EXPECT_EQ(plan_of(graph, {3, 4}).steps.size(), 2U);
}

TEST(Plan, ProducersWriteStraightIntoAConcat) {
  const PlannedSegment plan =
      plan_of("(float[n, 4] x) => (float y) { a = Exp(x) b = Neg(x) y = Concat <axis = 0> (a, b) }",
              {3, 4});
  EXPECT_EQ(plan.arena_bytes, 0U);
  for (const PlannedStep& step : plan.steps)
    EXPECT_TRUE(step.op != "Concat" || step.kernel == "in-place");
}

TEST(Plan, AChainTakesTurnsInAFewSlots) {
  EXPECT_LE(plan_of(branches(1, 50), {64, 64}, 1).arena_bytes,
            2 * plan_of(branches(1, 2), {64, 64}, 1).arena_bytes);
}

TEST(Plan, StepsThatMayRunTogetherShareNoMemory) {
  EXPECT_FALSE(plan_of(branches(8, 3), {32, 32}, 1).is_side_by_side);
  const PlannedSegment plan = plan_of(branches(8, 3), {32, 32});
  ASSERT_TRUE(plan.is_side_by_side);
  std::vector<std::vector<bool>> follows;
  for (const PlannedStep& step : plan.steps) {
    std::vector<bool> ancestors(plan.steps.size());
    for (const std::size_t earlier : step.waits_for) {
      ancestors[earlier] = true;
      for (std::size_t other = 0; other < earlier; ++other)
        ancestors[other] = ancestors[other] || follows[earlier][other];
    }
    for (std::size_t other = 0; other < follows.size(); ++other) {
      const PlannedArray& written = step.outputs.at(0);
      const auto clashes = [&](const PlannedArray& array) {
        return written.place == "arena" && array.place == "arena" && array.offset == written.offset;
      };
      EXPECT_TRUE(ancestors[other] || (std::ranges::none_of(plan.steps[other].inputs, clashes) &&
                                       std::ranges::none_of(plan.steps[other].outputs, clashes)));
    }
    follows.push_back(ancestors);
  }
}

}  // namespace
}  // namespace minirt::testing
