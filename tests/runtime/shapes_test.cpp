// Shapes before a run, buffers that are larger than needed, and what is settled at load.

#include "minirt/minirt.h"
#include "tests/text_models.h"

namespace minirt::testing {
namespace {

using ::testing::ElementsAre;

Model load_graph(const std::string& graph, const LoadOptions& options = {}) {
  const std::string text = model_text(graph);
  return Model::load_from_memory(std::as_bytes(std::span(text)), options);
}

std::string type_for(const Model& model, const std::map<std::string, Shape>& shapes) {
  return type_text(infer_outputs_from_shapes(model, shapes).at(0));
}

TEST(InferOutputs, FollowsWindowsAndArithmeticOnShapes) {
  const Model model =
      load_graph(R"((float[n, 1, w] x) => (float[?, ?, ?] y) <float[1] half = {0.5}> {
      p = MaxPool <kernel_shape = [3], strides = [2]> (x)
      s = Shape(p) f = Cast <to = 1> (s) h = Mul(f, half) up = Ceil(h) sizes = Cast <to = 7> (up)
      y = Resize(p, "", "", sizes) })");
  const TensorMap inputs = {{"x", Tensor::zeros(DType::Float32, {4, 1, 999})}};
  EXPECT_THAT(model.run(inputs)[0].shape(), ElementsAre(2, 1, 250));
  EXPECT_EQ(type_text(infer_outputs(model, inputs)[0]), "float32 (2,1,250)");
  EXPECT_EQ(type_for(model, {{"x", {6, 1, 9}}}), "float32 (3,1,2)");
}

TEST(InferOutputs, ReadsSmallInputsAndLeavesOpenWhatOnlyARunTells) {
  const Model model = load_graph(R"((float[n] x, int64[2] s) => (float[?, ?] y, int64[1, ?] z) {
      y = Reshape(x, s) z = NonZero(x) })");
  const std::vector<ValueInfo> outputs =
      infer_outputs(model, {{"x", Tensor::zeros(DType::Float32, {6})},
                            {"s", Tensor::copy_of<std::int64_t>({-1, 2}, {2})}});
  EXPECT_EQ(type_text(outputs[0]), "float32 (3,2)");
  EXPECT_EQ(type_text(outputs[1]), "int64 (1,?)");
  EXPECT_EQ(type_for(model, {{"x", {6}}}), "float32 (?,?)");
}

TEST(InferOutputs, TakesTheBranchOfAnIfAndLeavesTheModelAsItWas) {
  const Model model = load_graph(R"((float[n] x, bool c) => (float[?] y) {
      y = If(c) <then_branch = t () => (float[?] a) { a = Concat <axis = 0> (x, x) },
                 else_branch = e () => (float[?] b) { b = Neg(x) }> })");
  const auto feed = [](std::int64_t size, bool condition) {
    return TensorMap{{"x", Tensor::zeros(DType::Float32, {size})},
                     {"c", Tensor::scalar(condition)}};
  };
  EXPECT_EQ(type_text(infer_outputs(model, feed(3, true))[0]), "float32 (6)");
  EXPECT_EQ(type_text(infer_outputs(model, feed(3, false))[0]), "float32 (3)");
  EXPECT_THAT(model.run(feed(5, true))[0].shape(), ElementsAre(10));
}

TEST(InferOutputs, HeedsAFedDefaultAndRefusesWhatDoesNotFit) {
  const Model model = load_graph(
      "(float[n, 2] x, float[m, 2] b) => (float[?, 2] y) <float[1, 2] b = {1, 2}> { y = Add(x, b) "
      "}");
  EXPECT_EQ(type_for(model, {{"x", {1, 2}}, {"b", {5, 2}}}), "float32 (5,2)");
  const auto expect_refusal = [&](const char* message, const std::map<std::string, Shape>& shapes) {
    expect_error(ErrorKind::InvalidInput, message, [&] { type_for(model, shapes); });
  };
  expect_refusal("'x' must be float32 (n,2)", {{"x", {1, 3}}});
  expect_refusal("'x' must be", {{"x", {-1, 2}}});
  expect_refusal("no input named 'z'", {{"z", {1}}});
  expect_refusal("(Add)", {{"x", {3, 2}}, {"b", {5, 2}}});
}

TEST(Buffer, TakesAnyResultThatFitsAgainAndAgain) {
  const Model model = load_graph(R"((float[n, m] x) => (float[m, n] t, int64[2, ?] z) {
      t = Transpose(x) z = NonZero(x) })");
  std::vector<float> floats(6, 9);
  TensorMap outputs = {{"t", Tensor::view(floats, {6}).as_buffer()},
                       {"z", Tensor::zeros(DType::Int64, {3, 4}).as_buffer()}};
  model.run_into({{"x", Tensor::copy_of<float>({0, 2, 0, 0}, {2, 2})}}, outputs);
  EXPECT_THAT(floats, ElementsAre(0, 0, 2, 0, 9, 9));
  EXPECT_THAT(outputs["z"].data<std::int64_t>(), ElementsAre(0, 1));
  model.run_into({{"x", Tensor::copy_of<float>({1, 2, 3, 4, 5, 6}, {2, 3})}}, outputs);
  EXPECT_THAT(outputs["t"].shape(), ElementsAre(3, 2));
  EXPECT_THAT(outputs["z"].shape(), ElementsAre(2, 6));
  expect_error(ErrorKind::InvalidInput, "only 6 elements",
               [&] { model.run_into({{"x", Tensor::zeros(DType::Float32, {7, 1})}}, outputs); });
  EXPECT_THAT(floats, ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_THAT(outputs["z"].storage().shape(), ElementsAre(12));
}

TEST(Buffer, MayHoldAnInputInThePartThatItDoesNotUseYet) {
  const Model model =
      load_graph("(float[n] x) => (float[?] y) { m = Neg(x) y = Concat <axis = 0> (m, x) }");
  std::vector<float> memory = {0, 1, 2, 0};
  Tensor buffer = Tensor::view(memory, {4}).as_buffer();
  buffer.set_shape({0});
  TensorMap outputs = {{"y", buffer}};
  model.run_into({{"x", Tensor::view(memory.data() + 1, {2})}}, outputs);
  EXPECT_THAT(memory, ElementsAre(-1, -2, 1, 2));
}

TEST(LoadOptions, FixNamedDimensions) {
  const char* graph = "(float[n, m] x, float[n, 1] b) => (float[n, m] y) { y = Add(x, b) }";
  const Model model = load_graph(graph, {.dimensions = {{"n", 2}}});
  EXPECT_EQ(type_text(model.inputs()[1]), "float32 (2,1)");
  EXPECT_EQ(type_text(model.outputs()[0]), "float32 (2,m)");
  const Tensor one = Tensor::zeros(DType::Float32, {1, 1});
  expect_error(ErrorKind::InvalidInput, "(2,m)", [&] { model.run({{"x", one}, {"b", one}}); });
  expect_error(ErrorKind::InvalidArgument, "the names are: m, n",
               [&] { load_graph(graph, {.dimensions = {{"k", 2}}}); });
  expect_error(ErrorKind::InvalidArgument, "cannot be -1",
               [&] { load_graph(graph, {.dimensions = {{"n", -1}}}); });
  const Model open = load_graph(graph, {.dimensions = {{"k", 2}}, .allow_unused_dimensions = true});
  EXPECT_EQ(type_text(open.inputs()[0]), "float32 (n,m)");
}

TEST(LoadOptions, AStopEndsALoadAndNothingAfterIt) {
  const char* graph = "(float x, float b = {1}) => (float y) { y = Add(x, b) }";
  std::stop_source stop;
  const Model model = load_graph(graph, {.stop = stop.get_token()});
  stop.request_stop();
  const Tensor two = Tensor::scalar(2.0F);
  EXPECT_THAT(model.run({{"x", two}, {"b", two}})[0].data<float>(), ElementsAre(4));
  expect_error(ErrorKind::Cancelled, "", [&] { load_graph(graph, {.stop = stop.get_token()}); });
}

}  // namespace
}  // namespace minirt::testing
