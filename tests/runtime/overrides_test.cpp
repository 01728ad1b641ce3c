// Inputs that have a default.

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "graph/onnx/export.h"
#include "tests/runtime/support.h"

namespace minirt::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

constexpr const char* kAffine = R"((float[2] x, float[2] a, float[2] b) => (float[2] y)
    <float[2] a = {2, 3}, float[2] b = {10, 20}> { p = Mul(x, a) y = Add(p, b) })";

Tensor pair_of(float value) {
  return Tensor::copy_of({value, value}, {2});
}

/// Counts how often a model is compiled for what a run feeds.
class Compilations {
 public:
  Compilations() {
    set_log_callback(
        [this](LogLevel, std::string_view line) { count += line.starts_with("compiling") ? 1 : 0; },
        LogLevel::Info);
  }
  ~Compilations() { set_log_callback({}); }
  Compilations(const Compilations&) = delete;
  Compilations& operator=(const Compilations&) = delete;

  int count = 0;
};

TEST(Overrides, AreListedApartAndLastForOneRun) {
  const Model model = load(kAffine);
  ASSERT_EQ(model.inputs().size(), 1U);
  ASSERT_EQ(model.overridable_inputs().size(), 2U);
  EXPECT_EQ(type_text(model.overridable_inputs()[1]), "float32 (2)");
  const Tensor x = pair_of(1);
  EXPECT_THAT(values_of(model.run({{"b", pair_of(0)}, {"x", x}})[0]), ElementsAre(2, 3));
  EXPECT_THAT(values_of(model.run({{"x", x}})[0]), ElementsAre(12, 23));
  EXPECT_THAT(values_of(model.run({{"x", x}, {"a", pair_of(5)}})[0]), ElementsAre(15, 25));
  EXPECT_THAT(values_of(model.run({{"x", x}, {"a", pair_of(6)}})[0]), ElementsAre(16, 26));
  expect_error(ErrorKind::InvalidInput, "'a' must be", [&] { model.run({{"a", ramp({3})}}); });
  expect_error(ErrorKind::InvalidInput, "missing: 'x'", [&] { model.run({{"a", x}}); });
}

TEST(Overrides, MayBeCaches) {
  const Model model = load(R"((float[n] past, float[2] x) => (float present)
      <float[1] past = {7}> { present = Concat <axis = 0> (past, x) })");
  std::array caches = {Cache{"past", Tensor::zeros(DType::Float32, {4})}};
  for (const float value : {1.0F, 2.0F}) run_with_caches(model, {{"x", pair_of(value)}}, caches);
  EXPECT_THAT(values_of(caches[0].buffer), ElementsAre(1, 1, 2, 2));
  EXPECT_THAT(values_of(model.run({{"x", pair_of(3)}})[0]), ElementsAre(7, 3, 3));
}

TEST(Overrides, ConcurrentCallersCompileEachSetOnce) {
  const Model model = load(kAffine);
  const Compilations compilations;
  {
    std::vector<std::jthread> callers(12);
    for (std::size_t index = 0; index < callers.size(); ++index) {
      callers[index] = std::jthread([&, feeds_a = index % 2 == 0] {
        const TensorMap inputs = {{"x", pair_of(1)}, {feeds_a ? "a" : "b", pair_of(0)}};
        for (int round = 0; round < 5; ++round)
          EXPECT_EQ(values_of(model.run(inputs)[0])[0], feeds_a ? 10 : 2);
      });
    }
  }
  EXPECT_EQ(compilations.count, 2);
}

TEST(Overrides, CompilingHeedsTheRunsLimits) {
  const Model model = load(kAffine);
  const TensorMap inputs = {{"x", pair_of(1)}, {"a", pair_of(0)}};
  const std::stop_source source;
  source.request_stop();
  const Compilations compilations;
  expect_error(ErrorKind::Timeout, "limit", [&] { model.run(inputs, {.timeout = Seconds(0)}); });
  expect_error(ErrorKind::Cancelled, "stop",
               [&] { model.run(inputs, {.stop = source.get_token()}); });
  EXPECT_THAT(values_of(model.run(inputs)[0]), ElementsAre(10, 20));
  EXPECT_EQ(compilations.count, 3);
}

/// A file of 16 MiB, whose weights are folded and packed.
class LargeOverrides : public ::testing::Test {
 protected:
  static constexpr std::int64_t kSide = 2048;
  static constexpr std::size_t kBytes = kSide * kSide * sizeof(float);

  void SetUp() override {
    std::filesystem::create_directories(folder_);
    const ModelGraph source = import_text(R"((float[1, 2048] x, float[?, ?] w, float scale) =>
        (float y) <float[1, 1] w = {0}, float scale = {2}> { s = Mul(w, scale) y = MatMul(x, s) })");
    source.graph->defaults()["w"] = filled({kSide, kSide}, 3);
    export_model(source, path_);
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  static Tensor filled(const Shape& shape, float value) {
    Tensor tensor = Tensor::zeros(DType::Float32, shape);
    std::ranges::fill(tensor.mutable_data<float>(), value);
    return tensor;
  }

  static void expect_results(const Model& model) {
    const Tensor x = filled({1, kSide}, 1);
    EXPECT_THAT(values_of(model.run({{"x", x}, {"scale", Tensor::scalar(5.0F)}})[0]),
                Each(15 * kSide));
    EXPECT_THAT(values_of(model.run({{"x", x}})[0]), Each(6 * kSide));
    EXPECT_THAT(values_of(model.run({{"x", x}, {"w", filled({kSide, 2}, 1)}})[0]),
                ElementsAre(2 * kSide, 2 * kSide));
  }

  const std::filesystem::path folder_ =
      std::filesystem::path(::testing::TempDir()) / format("minirt-overrides-{}", getpid());
  const std::filesystem::path path_ = folder_ / "model.onnx";
};

TEST_F(LargeOverrides, NeedNeitherTheFileNorTheBytes) {
  std::string bytes(std::filesystem::file_size(path_), '\0');
  std::ifstream(path_).read(bytes.data(), std::ssize(bytes));
  const Model from_memory = Model::load_from_memory(std::as_bytes(std::span(bytes)));
  const Model from_file = Model::load(path_);
  std::ranges::fill(bytes, 'x');
  std::ofstream(path_) << bytes;
  expect_results(from_memory);
  expect_results(from_file);
}

TEST_F(LargeOverrides, HoldTheirWeightsOnceAndCountEachVariant) {
  // Loading has two copies for a moment, and would not fit with a third.
  const Model model = Model::load(path_, {.max_memory = 2 * kBytes + kBytes / 2});
  const Tensor x = filled({1, kSide}, 1);
  EXPECT_THAT(values_of(model.run({{"x", x}, {"w", filled({kSide, 1}, 1)}})[0]), Each(2 * kSide));
  const TensorMap wide = {{"x", x}, {"w", filled({kSide, 2 * kSide}, 1)}};
  expect_error(ErrorKind::OutOfMemory, "limit", [&] { model.run(wide); });
}

TEST_F(LargeOverrides, StayInMemoryWhereNoFileCanBeWritten) {
  const char* outer = std::getenv("TMPDIR");
  const std::string before = outer != nullptr ? outer : "";
  setenv("TMPDIR", (folder_ / "absent").c_str(), 1);
  std::string warning;
  set_log_callback([&](LogLevel, std::string_view line) { warning = line; });
  const Model model = Model::load(path_);
  set_log_callback({});
  setenv("TMPDIR", before.c_str(), 1);
  EXPECT_THAT(warning, ::testing::HasSubstr("stay in memory"));
  expect_results(model);
}

}  // namespace
}  // namespace minirt::testing
