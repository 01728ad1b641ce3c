#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <limits>

#include "graph/onnx/export.h"
#include "tests/text_models.h"

namespace minirt::testing {
namespace {

using namespace std::string_literals;

void expect_refusal(const std::string& body, const std::string& message) {
  expect_error(ErrorKind::InvalidModel, message, [&] {
    import_text("(float[2, 3] x, int64[2, 3] i) => (float[2, 3] y) { " + body + " }");
  });
}

TEST(Import, NamesWhatIsWrongWithANode) {
  expect_refusal("y = Add(x, ghost)", "nothing produces the value 'ghost'");
  expect_refusal("a = Add(x, y) y = Neg(a)", "cycle");
  expect_refusal("y = Neg(x) y = Abs(x)", "'y' is defined twice");
  expect_refusal("[mine] y = Add(x)", "node 'mine' (Add): it has 1 inputs, but needs 2");
  expect_refusal("y = Add(x, i)", "input 1 is int64, but must be float32");
  expect_refusal("y = Sqrt(i)", "cannot have the type int64");
  expect_refusal("y = Softmax <axis = 1.0> (x)", "'axis' must be INT, not FLOAT");
  expect_refusal("y = Softmax <axes = [1]> (x)", "no attribute 'axes'");
  expect_refusal("y = Softmax <axis = 2> (x)", "axis 2 is out of range for rank 2");
  expect_refusal("y = Transpose <perm = [0, 0]> (x)", "listed twice");
  expect_refusal("y = MatMul(x, x)", "cannot multiply (2,3) by (2,3)");
}

TEST(Import, NamesWhatAFileIsInstead) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "empty"},
      {"version https://git-lfs.example/spec/v1\n", "Git LFS"},
      {"\n<!DOCTYPE html><html>", "web page"},
      {"PK\3\4rest", "PyTorch checkpoint"},
      {"\x48\0\0\0\0\0\0\0{\"w\":1}"s, "safetensors"},
      {"\x08\x08\x3a\xe8\x07\x0a\x02", "truncated"},
      {"<ir_version: 10> main (float x) => (float y) { y = }", "text format"},
      {"<ir_version: 10> " + std::string(100000, '{'), "nested"}};
  for (const auto& [bytes, message] : cases) {
    expect_error(ErrorKind::InvalidModel, message,
                 [&file = bytes] { import_model(std::as_bytes(std::span(file))); });
  }
}

TEST(Import, EscapesControlCharactersInNames) {
  expect_refusal("y = Neg(\"\x1b[2J\")", "'\\x1b[2J'");
}

TEST(Import, SortsNodesAndInlinesFunctions) {
  const ModelGraph model = import_text(R"(
      (float[3] x) => (float[3] y) { y = lab.Twice <slope = 0.5> (a) a = Abs(x) }
      <domain: "lab", opset_import: ["": 21]>
      Twice <slope> (p) => (q) { r = LeakyRelu <alpha: float = @slope> (p) q = Add(r, r) })");
  EXPECT_EQ(operators_of(*model.graph), "Abs LeakyRelu Add");
  EXPECT_EQ(model.graph->sorted_nodes()[1]->attributes.real("alpha"), 0.5F);
}

class Files : public ::testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  const std::filesystem::path folder_ =
      std::filesystem::path(::testing::TempDir()) / format("minirt-import-{}", getpid());
};

TEST_F(Files, ExportKeepsTheOpsetAndItsSpelling) {
  const ModelGraph model = import_text(R"((float[n, 4] x) => (float[n, 1] y, float[n, 4] same) {
      a = Clip <min = 0.0> (x) b = lab.Strange <level = 3> (a) y = ReduceMax <axes = [1]> (b) same = Identity(x) })",
                                       9);
  export_model(model, folder_ / "out.onnx");
  const ModelGraph again = import_model(folder_ / "out.onnx");
  EXPECT_EQ(again.opsets.at(""), 9);
  const auto texts = [](const ModelGraph& source) {
    return join(source.graph->sorted_nodes(), "; ", [](const Node* node) { return node->text(); });
  };
  EXPECT_EQ(texts(again), texts(model));
}

TEST_F(Files, LargeWeightsGoBesideTheModelWithoutHarmingTheOldOne) {
  const std::string weights = join(identity_permutation(300), ",");
  const ModelGraph model = import_text("(float[300] x) => (float[300] y) <float[300] w = {" +
                                       weights + "}> { y = Add(x, w) }");
  const std::filesystem::path path = folder_ / "out.onnx";
  export_model(model, path, 100);
  std::filesystem::copy(path, folder_ / "old.onnx");
  export_model(model, path, 100);
  for (const char* name : {"old.onnx", "out.onnx"}) {
    const ModelGraph again = import_model(folder_ / name);
    EXPECT_EQ(again.graph->sorted_nodes()[0]->input(1)->constant().data<float>()[299], 299);
  }
  std::filesystem::resize_file(folder_ / "out.onnx.data", 1000);
  expect_error(ErrorKind::InvalidModel, "cut short", [&] { import_model(folder_ / "old.onnx"); });
  std::filesystem::remove(folder_ / "out.onnx.data");
  expect_error(ErrorKind::InvalidModel, "out.onnx.data",
               [&] { import_model(folder_ / "old.onnx"); });
  expect_error(ErrorKind::WriteFailed, "missing",
               [&] { export_model(model, folder_ / "missing/out.onnx"); });
}

std::vector<double> through(DType dtype, const std::vector<double>& values) {
  const Tensor back =
      Tensor::copy_of(values, {std::ssize(values)}).cast(dtype).cast(DType::Float64);
  return {back.data<double>().begin(), back.data<double>().end()};
}

TEST(Tensor, CastsRoundToEvenAndSaturateAsOnnxSays) {
  using ::testing::ElementsAre;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  EXPECT_THAT(through(DType::Float16, {2049, 2051, 65519, 65520, 0x1p-25, 0x1.1p-25}),
              ElementsAre(2048, 2052, 65504, kInfinity, 0, 0x1p-24));
  EXPECT_THAT(through(DType::BFloat16, {257, 259, -0.0}), ElementsAre(256, 260, 0));
  EXPECT_THAT(through(DType::Float8E4M3FN, {1000, -kInfinity, 0x1p-9}),
              ElementsAre(448, -448, 0x1p-9));
  EXPECT_THAT(through(DType::Int32, {-2.9, 1e20, std::nan("")}), ElementsAre(-2, INT32_MAX, 0));
  EXPECT_THAT(through(DType::Int4, {7, 8, -9}), ElementsAre(7, 0, 0));
}

TEST(Tensor, MisuseIsAnError) {
  const std::vector<float> values(6);
  expect_error(ErrorKind::InvalidArgument, "takes 8 elements",
               [&] { Tensor::view(values, {2, 4}); });
  expect_error(ErrorKind::InvalidArgument, "read-only",
               [&] { Tensor::view(values, {6}).mutable_data<float>(); });
  expect_error(ErrorKind::InvalidArgument, "not int32",
               [&] { Tensor::view(values, {6}).data<int>(); });
  expect_error(ErrorKind::OutOfMemory, "overflows",
               [] { Tensor::zeros(DType::Bool, {1LL << 32, 1LL << 32}); });
  expect_error(ErrorKind::OutOfMemory, "memory", [] { Tensor::zeros(DType::Bool, {1LL << 50}); });
}

}  // namespace
}  // namespace minirt::testing
