#include <filesystem>
#include <fstream>
#include <new>
#include <stdexcept>

#include "minirt/minirt.h"
#include "tests/text_models.h"

namespace minirt::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Types = std::vector<TensorType>;

Model load_with(const CustomOperator& op, const std::string& graph) {
  const std::string text = model_text(graph);
  return Model::load_from_memory(std::as_bytes(std::span(text)), {.operators = {op}});
}

std::vector<float> result_of(const Model& model, const TensorMap& inputs) {
  const Tensor result = model.run(inputs)[0];
  return {result.data<float>().begin(), result.data<float>().end()};
}

Types like_input(const ShapeCall& call) {
  return {call.inputs[0]};
}

CustomOperator lab(std::function<void(OperatorCall&)> run,
                   std::function<Types(const ShapeCall&)> rule = like_input) {
  return {.domain = "lab", .name = "Op", .shape_rule = std::move(rule), .run = std::move(run)};
}

void scale(OperatorCall& call) {
  const float factor = call.attributes["by"].data<float>()[0];
  std::ranges::transform(call.inputs[0].data<float>(),
                         call.outputs[0].mutable_data<float>().begin(),
                         [&](float value) { return value * factor; });
}

void do_nothing(OperatorCall&) {}

TensorMap one_two() {
  return {{"x", Tensor::copy_of<float>({1, 2}, {2})}};
}

constexpr const char* kOneNode = "(float[n] x) => (float[?] y) { y = lab.Op <by = 3.0> (x) }";

TEST(CustomOperator, RunsBetweenOthersOnDenseTensorsAndKeepsSymbols) {
  const Model model = load_with(lab(scale), R"((float[n, 2] x) => (float[?, ?] y) {
      t = Transpose(x) s = lab.Op <by = 10.0> (t) y = Neg(s) })");
  EXPECT_EQ(type_text(model.outputs()[0]), "float32 (2,n)");
  EXPECT_THAT(result_of(model, {{"x", Tensor::copy_of<float>({1, 2, 3, 4}, {2, 2})}}),
              ElementsAre(-10, -30, -20, -40));
  EXPECT_THAT(result_of(model, {{"x", Tensor::zeros(DType::Float32, {0, 2})}}), IsEmpty());
}

TEST(CustomOperator, RunsWhereRanksAreUnknownAtLoad) {
  const Model model = load_with(lab(scale), R"((float[] x) => (float[] y) {
      s = lab.Op <by = 2.0> (x) r = Relu(s) y = Add(r, x) })");
  EXPECT_THAT(result_of(model, one_two()), ElementsAre(3, 6));
}

TEST(CustomOperator, RunsInLoopsAndInlinedBranches) {
  const Model model = load_with(lab(scale), R"((float[n] x) => (float[n] y)
    <int64 trips = {3}, bool yes = {1}> {
      l = Loop(trips, yes, x) <body = b (int64 i, bool c, float[n] v) => (bool d, float[n] w) {
        d = Identity(c) w = lab.Op <by = 2.0> (v) }>
      y = If(yes) <then_branch = t () => (float[n] a) { a = lab.Op <by = -1.0> (l) },
                   else_branch = e () => (float[n] b) { b = Identity(l) }> })");
  EXPECT_THAT(result_of(model, one_two()), ElementsAre(-8, -16));
}

TEST(CustomOperator, IsNeitherFoldedNorMergedEvenUnderAStandardName) {
  float calls = 0;
  CustomOperator counter =
      lab([&](OperatorCall& call) { call.outputs[0] = Tensor::scalar(++calls); });
  counter.domain = "ai.onnx";
  counter.name = "Identity";
  const Model model = load_with(counter, R"(() => (float y) <float c = {0}> {
      a = Identity(c) b = Identity(c) y = Mul(a, b) })");
  EXPECT_EQ(calls, 0);
  EXPECT_THAT(result_of(model, {}), ElementsAre(1 * 2));
  EXPECT_THAT(result_of(model, {}), ElementsAre(3 * 4));
}

TEST(CustomOperator, MayChooseAnExtentWhoseNameTiesItToNoOther) {
  const auto repeat = [](OperatorCall& call) {
    call.outputs[0] = Tensor::zeros(DType::Float32, {call.attributes["n"].data<std::int64_t>()[0]});
  };
  const auto open = [](const ShapeCall&) { return Types{{DType::Float32, {{.name = "count"}}}}; };
  const Model model = load_with(lab(repeat, open), R"((float[n] x) => (float[2] y) {
      a = lab.Op <n = 3> (x) b = lab.Op <n = 5> (x) s = Shape(a) t = Shape(b)
      both = Concat <axis = 0> (s, t) y = Cast <to = 1> (both) })");
  EXPECT_THAT(result_of(model, one_two()), ElementsAre(3, 5));
}

TEST(CustomOperator, TakesTextAndOmittedInputsAndMayHaveOutputsToSpare) {
  const auto rule = [](const ShapeCall& call) {
    EXPECT_EQ(call.inputs.at(1).dtype, DType::Undefined);
    return Types{{DType::String}, {DType::Int8}};
  };
  const auto run = [](OperatorCall& call) {
    EXPECT_FALSE(call.inputs.at(1).has_value());
    EXPECT_EQ(call.outputs.at(1).dtype(), DType::Int8);
    call.outputs[0] = Tensor::strings({call.attributes["words"].string_at(1)}, {});
  };
  const Model model =
      load_with(lab(run, rule),
                R"((float[n] x) => (string y) { y = lab.Op <words = ["a", "b"]> (x, "", x) })");
  EXPECT_EQ(model.run(one_two())[0].string_at(0), "b");
}

TEST(CustomOperator, WhatItThrowsBecomesAnErrorAndFreesAllOfTheRun) {
  std::function<void()> misbehave;
  std::weak_ptr<float> result_memory;
  const auto run = [&](OperatorCall& call) {
    const auto memory = std::make_shared<float>(7.0F);
    result_memory = memory;
    call.outputs[0] = Tensor::view(DType::Float32, memory.get(), {1}, memory);
    misbehave();
  };
  const Model model = load_with(lab(run), kOneNode);
  const TensorMap inputs = {{"x", Tensor::zeros(DType::Float32, {1})}};
  const auto expect_failure = [&](ErrorKind kind, const std::string& message, const auto& thrown) {
    misbehave = [&] { throw thrown; };
    expect_error(kind, "node 'y' (custom lab::Op): " + message, [&] { model.run(inputs); });
    EXPECT_TRUE(result_memory.expired());
  };
  expect_failure(ErrorKind::RunFailed, "no luck", std::domain_error("no luck"));
  expect_failure(ErrorKind::RunFailed, "it threw something", 42);
  expect_failure(ErrorKind::OutOfMemory, "", std::bad_alloc());
  expect_failure(ErrorKind::Cancelled, "enough", Error(ErrorKind::Cancelled, "enough"));
  misbehave = [] {};
  EXPECT_THAT(result_of(model, inputs), ElementsAre(7));
}

TEST(CustomOperator, ItsRuleRefusesInputsAtLoadOrAtRun) {
  const auto only_three = [](const ShapeCall& call) {
    if (call.inputs[0].shape[0].extent.value_or(3) != 3) throw std::length_error("it takes three");
    return like_input(call);
  };
  const CustomOperator op = lab(scale, only_three);
  expect_error(ErrorKind::InvalidModel, "it takes three",
               [&] { load_with(op, "(float[2] x) => (float[2] y) { y = lab.Op(x) }"); });
  const Model model = load_with(op, kOneNode);
  expect_error(ErrorKind::RunFailed, "it takes three", [&] { model.run(one_two()); });
}

TEST(CustomOperator, OutputsAreHeldToWhatTheRuleSaid) {
  const auto expect_refusal = [](const CustomOperator& op, const std::string& message) {
    expect_error(ErrorKind::RunFailed, message, [&] { load_with(op, kOneNode).run(one_two()); });
  };
  const auto giving = [](const Tensor& tensor) {
    return lab([=](OperatorCall& call) { call.outputs[0] = tensor; });
  };
  expect_refusal(giving(Tensor::zeros(DType::Float32, {3})), "(3), but its rule said float32 (2)");
  expect_refusal(giving(Tensor::zeros(DType::Int32, {2})), "output 0 is int32");
  expect_refusal(giving({}), "it did not set output 0");

  // At load, this keeps the input's symbol, and so claims that the extent stays the same.
  const auto doubling = [](const ShapeCall& call) {
    TensorType type = call.inputs[0];
    if (type.shape[0].extent) *type.shape[0].extent *= 2;
    return Types{type};
  };
  expect_refusal(lab(do_nothing, doubling), "(4), but its rule said float32 (2)");
}

TEST(CustomOperator, WritesStraightIntoTheOutputUnlessThatIsAnInput) {
  const void* written = nullptr;
  const auto reverse = [&](OperatorCall& call) {
    written = call.outputs[0].raw_data();
    EXPECT_THAT(call.outputs[0].data<float>(), ElementsAre(0, 0));
    std::ranges::reverse_copy(call.inputs[0].data<float>(),
                              call.outputs[0].mutable_data<float>().begin());
  };
  const Model model = load_with(lab(reverse), kOneNode);
  const Tensor made = model.run(one_two())[0];
  EXPECT_EQ(made.raw_data(), written);

  std::vector<float> memory = {7, 7, 7};
  for (const Tensor& buffer :
       {Tensor::view(memory.data(), {2}), Tensor::view(memory, {3}).as_buffer()}) {
    TensorMap outputs = {{"y", buffer}};
    model.run_into(one_two(), outputs);
    EXPECT_EQ(written, memory.data());
    EXPECT_THAT(outputs[0].shape(), ElementsAre(2));
    EXPECT_THAT(memory, ElementsAre(2, 1, 7));
  }
  TensorMap outputs = {{"y", Tensor::view(memory.data() + 1, {2})}};
  model.run_into({{"x", Tensor::view(memory.data(), {2})}}, outputs);
  EXPECT_THAT(memory, ElementsAre(2, 1, 2));
}

TEST(CustomOperator, OneThatFillsItsOutputsFindsThemAsTheyWere) {
  CustomOperator op = lab(do_nothing);
  op.fills_outputs = true;
  TensorMap outputs = {{"y", Tensor::copy_of<float>({5, 6}, {2})}};
  load_with(op, kOneNode).run_into(one_two(), outputs);
  EXPECT_THAT(outputs[0].data<float>(), ElementsAre(5, 6));
}

TEST(CustomOperator, EachNodeHasItsOwnState) {
  CustomOperator op = lab([](OperatorCall& call) {
    float& total = std::any_cast<float&>(*call.state);
    total += call.inputs[0].data<float>()[0];
    call.outputs[0].mutable_data<float>()[0] = total;
  });
  op.setup = [](const SetupCall& call) -> std::any {
    EXPECT_FALSE(call.constants.at(0).has_value());
    if (call.constants.size() < 2) throw std::length_error(call.node_name + " has no start");
    return call.constants[1].data<float>()[0] * call.attributes["by"].data<float>()[0];
  };
  const Model model = load_with(op, R"((float[n] x) => (float[n] y) <float c = {10}> {
      a = lab.Op <by = 1.0> (x, c) y = lab.Op <by = 10.0> (a, c) })");
  EXPECT_THAT(result_of(model, one_two()), ElementsAre(100 + 11, 0));
  EXPECT_THAT(result_of(model, one_two()), ElementsAre(111 + 12, 0));
  expect_error(ErrorKind::InvalidModel, "y has no start", [&] { load_with(op, kOneNode); });
}

TEST(CustomOperator, ItsParallelLoopDoesEachTaskAndPassesOnErrorsAndStops) {
  std::function<void()> in_a_task = [] {};
  const auto run = [&](OperatorCall& call) {
    const std::span<float> y = call.outputs[0].mutable_data<float>();
    call.parallel_for(std::ssize(y), [&](std::int64_t task) {
      in_a_task();
      y[task] += 1;
    });
  };
  const Model model = load_with(lab(run), kOneNode);
  const TensorMap inputs = {{"x", Tensor::zeros(DType::Float32, {1000})}};
  EXPECT_EQ(result_of(model, inputs), std::vector<float>(1000, 1));
  in_a_task = [] { throw std::domain_error("no luck"); };
  expect_error(ErrorKind::RunFailed, "no luck", [&] { model.run(inputs); });
  std::stop_source stop;
  in_a_task = [&] { stop.request_stop(); };
  expect_error(ErrorKind::Cancelled, "", [&] { model.run(inputs, {.stop = stop.get_token()}); });
}

TEST(CustomOperator, NodesAndDefinitionsThatDoNotFitAreRefusedAtLoad) {
  const auto expect_refusal = [](ErrorKind kind, const std::string& message, const char* body) {
    const std::string signature = "(float[n] x, seq(float[n]) s) => (float[n] y)";
    expect_error(kind, message, [&] { load_with(lab(scale), signature + body); });
  };
  expect_refusal(ErrorKind::InvalidModel, "input 0 is missing", "{ y = lab.Op() }");
  expect_refusal(ErrorKind::InvalidModel, "its rule gives 1", "{ y, z = lab.Op(x) }");
  expect_refusal(ErrorKind::Unsupported, "input 0 must be a tensor", "{ y = lab.Op(s) }");
  expect_refusal(ErrorKind::Unsupported, "the attribute 'g'",
                 "{ y = lab.Op <g = g () => (float[n] z) { z = Neg(x) }> (x) }");
  expect_error(ErrorKind::InvalidArgument, "a function to run",
               [] { load_with(lab(nullptr), kOneNode); });
  expect_error(ErrorKind::InvalidModel, "the type", [] {
    load_with(lab(do_nothing, [](const ShapeCall&) { return Types(1); }), kOneNode);
  });
}

TEST(CustomOperator, SummariesCountItAsSupportedAndExportKeepsItsName) {
  const std::filesystem::path path = ::testing::TempDir() + format("custom_{}.onnx", getpid());
  std::ofstream(path) << model_text(kOneNode);
  const LoadOptions options = {.operators = {lab(scale)}};
  EXPECT_THAT(summarize_model(path, options).unsupported_operators, IsEmpty());
  optimize_model(path, path, {.load = options});
  EXPECT_THAT(summarize_model(path).unsupported_operators, ElementsAre("lab::Op"));
  EXPECT_THAT(result_of(Model::load(path, options), one_two()), ElementsAre(3, 6));
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace minirt::testing
