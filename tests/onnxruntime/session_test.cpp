#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <nlohmann/json.hpp>
#include <thread>

#include "tests/onnxruntime/support.h"

namespace minirt::testing {
namespace {

std::string scratch_path(const std::string& name) {
  return ::testing::TempDir() + std::to_string(getpid()) + name;
}

Ort::SessionOptions profiling() {
  Ort::SessionOptions options;
  options.EnableProfiling(scratch_path("trace").c_str());
  return options;
}

TEST(Session, DescribesItsModel) {
  const Ort::Session session =
      session_of(R"((float[n, 3] x, float[3] b = {1, 2, 3}) => (float[n, 3] y) {
      y = Add(x, b) })");
  EXPECT_THAT(session.GetInputNames(), ElementsAre("x"));
  EXPECT_THAT(session.GetOutputNames(), ElementsAre("y"));
  EXPECT_THAT(session.GetOverridableInitializerNames(), ElementsAre("b"));
  const Ort::TypeInfo type = session.GetOutputTypeInfo(0);
  EXPECT_THAT(type.GetTensorTypeAndShapeInfo().GetShape(), ElementsAre(-1, 3));
  EXPECT_STREQ(type.GetTensorTypeAndShapeInfo().GetSymbolicDimensions().at(0), "n");
  expect_status(ORT_FAIL, "index 1", [&] { session.GetInputTypeInfo(1); });
}

TEST(Session, GivesTheFilesExtentWhereItInfersNone) {
  const Ort::TypeInfo type =
      session_of("(float[n] x) => (int64[1, 5] y) { y = NonZero(x) }").GetOutputTypeInfo(0);
  EXPECT_THAT(type.GetTensorTypeAndShapeInfo().GetShape(), ElementsAre(1, 5));
}

TEST(Session, ItsMetadataOutlivesIt) {
  const Ort::ModelMetadata metadata = session_of(kNegation).GetModelMetadata();
  Ort::AllocatorWithDefaultOptions allocator;
  EXPECT_STREQ(metadata.GetProducerNameAllocated(allocator).get(), "maker");
  EXPECT_EQ(metadata.GetVersion(), 7);
  EXPECT_STREQ(metadata.GetCustomMetadataMapKeysAllocated(allocator).at(1).get(), "b");
  EXPECT_STREQ(metadata.LookupCustomMetadataMapAllocated("b", allocator).get(), "two");
  EXPECT_EQ(metadata.LookupCustomMetadataMapAllocated("c", allocator), nullptr);
}

TEST(Session, ErrorsHaveOnnxRuntimesCodes) {
  const Ort::Env environment;
  const auto load = [&](const std::string& path) { Ort::Session(environment, path.c_str(), {}); };
  const std::string path = scratch_path("damaged.onnx");
  expect_status(ORT_NO_SUCHFILE, "damaged.onnx", [&] { load(path); });
  std::ofstream(path) << "\xff\xff\xff";
  expect_status(ORT_INVALID_PROTOBUF, "damaged.onnx", [&] { load(path); });
  std::filesystem::remove(path);
  expect_status(ORT_INVALID_PROTOBUF, "", [&] { Ort::Session(environment, "\xff\xff", 2, {}); });
  expect_status(ORT_INVALID_GRAPH, "'z'", [] { session_of("() => (float y) { y = Neg(z) }"); });
  expect_status(ORT_NOT_IMPLEMENTED, "Frob",
                [] { session_of("(float x) => (float y) { y = Frob(x) }"); });
  Ort::SessionOptions cancelled;
  cancelled.SetLoadCancellationFlag(true);
  expect_status(ORT_MODEL_LOAD_CANCELED, "", [&] { session_of(kNegation, cancelled); });

  Ort::Session session = session_of(kNegation);
  std::vector<double> numbers = {1};
  expect_status(ORT_INVALID_ARGUMENT, "float32", [&] { run_on(session, view_of(numbers)); });
  expect_status(ORT_INVALID_ARGUMENT, "'x' is null", [&] { run_on(session, Ort::Value()); });
}

TEST(Session, FixesFreeDimensionsAndIgnoresOthers) {
  Ort::SessionOptions options;
  Ort::ThrowOnError(Ort::GetApi().AddFreeDimensionOverrideByName(options, "n", 4));
  Ort::ThrowOnError(Ort::GetApi().AddFreeDimensionOverrideByName(options, "absent", 1));
  const Ort::TypeInfo type = session_of(kNegation, options.Clone()).GetOutputTypeInfo(0);
  EXPECT_THAT(type.GetTensorTypeAndShapeInfo().GetShape(), ElementsAre(4));
}

TEST(Session, KeepsEntriesAndHeedsTheOneForDenormals) {
  Ort::SessionOptions options;
  options.AddConfigEntry("session.set_denormal_as_zero", "1");
  EXPECT_EQ(options.GetConfigEntry("session.set_denormal_as_zero"), "1");
  EXPECT_FALSE(options.HasConfigEntry("other"));
  const char* graph = "(float[n] x) => (float[n] y) { y = Add(x, x) }";
  std::vector<float> tiny = {1e-40F};
  Ort::Session flushing = session_of(graph, options);
  Ort::Session keeping = session_of(graph);
  EXPECT_EQ(elements_of(run_on(flushing, view_of(tiny)))[0], 0);
  EXPECT_GT(elements_of(run_on(keeping, view_of(tiny)))[0], 0);
}

TEST(Session, TakesWeightsFromTheCallersMemory) {
  std::vector<float> weight = {5, 6};
  std::vector<float> file = {0, 10, 20};
  const Ort::Value replacement = view_of(weight);
  Ort::SessionOptions options;
  options.AddInitializer("w", replacement);
  options.AddExternalInitializersFromFilesInMemory({"data"}, {reinterpret_cast<char*>(file.data())},
                                                   {12});
  Ort::Session session = session_of(R"((float[2] x) => (float[2] y)
      <float[2] w = {1, 1}, float[2] b = ["location": "data", "offset": "4"]> {
        m = Mul(x, w) y = Add(m, b) })",
                                    options);
  std::ranges::fill(weight, 0);
  std::ranges::fill(file, 0);
  std::vector<float> x = {1, 2};
  EXPECT_THAT(elements_of(run_on(session, view_of(x))), ElementsAre(15, 32));
}

TEST(Session, KeepsAWeightWhoseHandleIsReleased) {
  const auto filled = [](float number) {
    const std::int64_t count = 2;
    auto value = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), &count, 1);
    std::fill_n(value.GetTensorMutableData<float>(), count, number);
    return value;
  };
  Ort::SessionOptions options;
  std::vector<Ort::Value> weights;
  weights.push_back(filled(5));
  options.AddExternalInitializers({"w"}, weights);
  weights.clear();
  const Ort::Value x = filled(2);  // It would get the memory that was freed.
  Ort::Session session =
      session_of("(float[2] x) => (float[2] y) <float[2] w = {1, 1}> { y = Mul(x, w) }", options);
  EXPECT_THAT(elements_of(run_on(session, x)), ElementsAre(10, 10));
}

TEST(Session, SavesTheOptimizedModel) {
  const std::string path = scratch_path("optimized.onnx");
  Ort::SessionOptions options;
  options.SetOptimizedModelFilePath(path.c_str());
  session_of(kNegation, options);
  Ort::Session saved(Ort::Env(), path.c_str(), {});
  std::filesystem::remove(path);
  std::vector<float> x = {1};
  EXPECT_THAT(elements_of(run_on(saved, view_of(x))), ElementsAre(-1));
}

TEST(Session, LeavesTheOldFileIfItCannotSaveTheOptimizedModel) {
  const std::string path = scratch_path("optimized.ort");
  std::ofstream(path) << "old";
  Ort::SessionOptions options;
  options.SetOptimizedModelFilePath(path.c_str());
  expect_status(ORT_INVALID_ARGUMENT, ".onnx", [&] { session_of(kNegation, options); });
  EXPECT_EQ(std::filesystem::file_size(path), 3);
  std::filesystem::remove(path);
}

TEST(Session, WritesAProfile) {
  Ort::Session session = session_of(kNegation, profiling());
  std::vector<float> x = {1};
  run_on(session, view_of(x));
  Ort::AllocatorWithDefaultOptions allocator;
  const std::string path = session.EndProfilingAllocated(allocator).get();
  const nlohmann::json events = nlohmann::json::parse(std::ifstream(path));
  std::filesystem::remove(path);
  ASSERT_EQ(events.size(), 2);
  EXPECT_EQ(events[0]["name"], "y_kernel_time");
  EXPECT_EQ(events[1]["name"], "model_run");
  EXPECT_STREQ(session.EndProfilingAllocated(allocator).get(), "");
}

TEST(Run, UpdatesABufferThatIsBothInputAndOutputWhereItLies) {
  Ort::Session session = session_of(
      R"((float[4] past, int64[1, 1] at, float[1] x) => (float[4] present) {
        present = ScatterND(past, at, x) })",
      profiling());
  std::vector<float> cache = {1, 2, 3, 4};
  std::vector<std::int64_t> at = {2};
  std::vector<float> x = {9};
  Ort::Value values[] = {view_of(cache), view_of(at, {1, 1}), view_of(x)};
  const char* names[] = {"past", "at", "x", "present"};
  session.Run({}, names, values, 3, names + 3, values, 1);
  EXPECT_THAT(cache, ElementsAre(1, 2, 9, 4));
  const std::string path = session.EndProfilingAllocated(Ort::AllocatorWithDefaultOptions()).get();
  for (const auto& event : nlohmann::json::parse(std::ifstream(path)))
    EXPECT_THAT(event["args"].value("kernel", ""), ::testing::Not(HasSubstr("copy")));
  std::filesystem::remove(path);
}

TEST(Run, TakesOtherNamesOrdersAndShapesEachTime) {
  Ort::Session session = session_of(
      "(float[n] a, float[n] b) => (float[n] c, float[n] d) { c = Sub(a, b) d = Neg(a) }");
  std::vector<float> one = {5, 7};
  std::vector<float> two = {1, 2};
  const Ort::Value inputs[] = {view_of(one), view_of(two)};
  const char* names[] = {"a", "b", "a", "c", "d", "c"};
  const std::vector<Ort::Value> first = session.Run({}, names, inputs, 2, names + 3, 2);
  const std::vector<Ort::Value> second = session.Run({}, names + 1, inputs, 2, names + 4, 2);
  EXPECT_THAT(elements_of(session.Run({}, names, inputs, 2, names + 4, 1)[0]), ElementsAre(-5, -7));
  EXPECT_THAT(elements_of(first[0]), ElementsAre(4, 5));
  EXPECT_THAT(elements_of(second[1]), ElementsAre(-4, -5));
  Ort::Value small = view_of(one, {1});
  expect_status(ORT_INVALID_ARGUMENT, "its buffer",
                [&] { session.Run({}, names, inputs, 2, names + 3, &small, 1); });
}

TEST(Run, ThreadsShareASession) {
  Ort::Session session = session_of(kNegation);
  std::vector<std::jthread> threads;
  for (int own = 1; own <= 3; ++own) {
    threads.emplace_back([&session, x = std::vector<float>(own, own)]() mutable {
      for (int round = 0; round < 100; ++round)
        ASSERT_EQ(elements_of(run_on(session, view_of(x))), std::vector(x.size(), -x[0]));
    });
  }
}

TEST(Run, IsTerminatedFromAnotherThreadUntilThatIsTakenBack) {
  Ort::Session session =
      session_of(R"((int64[1] x) => (float y) <bool yes = {1}, float zero = {0}> {
      trips = Squeeze(x)
      y = Loop(trips, yes, zero) <body = b (int64 i, bool c, float v) => (bool d, float w) {
        d = Identity(c) w = Cos(v) }> })");
  std::vector<std::int64_t> trips = {1L << 60};
  Ort::RunOptions options;
  {
    const std::jthread other([&] { options.SetTerminate(); });
    expect_status(ORT_FAIL, "terminate flag", [&] { run_on(session, view_of(trips), options); });
  }
  options.UnsetTerminate();
  trips = {1};
  EXPECT_THAT(elements_of(run_on(session, view_of(trips), options)), ElementsAre(1));
}

TEST(Run, AsyncCallsBackWithTheOutputsOrAStatusAndMayReleaseTheSession) {
  struct Waiting {
    Ort::Session session = session_of(kNegation);
    std::promise<OrtErrorCode> code;
  } waiting;
  const auto call_back = [](void* context, OrtValue**, std::size_t count, OrtStatus* status) {
    Waiting& own = *static_cast<Waiting*>(context);
    if (count == 1) own.session = Ort::Session(nullptr);
    std::promise<OrtErrorCode> code = std::exchange(own.code, {});
    code.set_value(status != nullptr ? Ort::Status(status).GetErrorCode() : ORT_OK);
  };
  std::vector<float> numbers = {1, 2};
  const Ort::Value x = view_of(numbers);
  Ort::Value y;
  const auto run = [&](const char* input) {
    const char* output = "y";
    std::future<OrtErrorCode> code = waiting.code.get_future();
    waiting.session.RunAsync({}, &input, &x, 1, &output, &y, 1, call_back, &waiting);
    return code.get();
  };
  EXPECT_EQ(run("wrong"), ORT_INVALID_ARGUMENT);
  EXPECT_EQ(run("x"), ORT_OK);
  EXPECT_THAT(elements_of(y), ElementsAre(-1, -2));
}

TEST(Binding, WritesIntoBoundValuesAndMakesTheOthersAnew) {
  Ort::Session session = session_of(
      "(float[n] x) => (float[n] y, float s) { y = Neg(x) s = ReduceSum <keepdims = 0> (x) }");
  std::vector<float> x = {1, 2, 3};
  float sum = 0;
  Ort::IoBinding binding(session);
  binding.BindInput("x", view_of(x, {2}));
  binding.BindOutput("y", host());
  binding.BindOutput("s", Ort::Value::CreateTensor(host(), &sum, 1, nullptr, 0));
  session.Run({}, binding);
  const std::vector<Ort::Value> first = binding.GetOutputValues();
  EXPECT_EQ(sum, 3);
  binding.BindInput("x", view_of(x));
  session.Run({}, binding);
  EXPECT_EQ(sum, 6);
  EXPECT_THAT(binding.GetOutputNames(), ElementsAre("y", "s"));
  EXPECT_THAT(elements_of(first[0]), ElementsAre(-1, -2));
  EXPECT_THAT(elements_of(binding.GetOutputValues()[0]), ElementsAre(-1, -2, -3));
  binding.ClearBoundOutputs();
  expect_status(ORT_INVALID_ARGUMENT, "no output", [&] { session.Run({}, binding); });
}

}  // namespace
}  // namespace minirt::testing
