#include <cstring>

#include "tests/onnxruntime/support.h"

namespace minirt::testing {
namespace {

using Slot = OrtStatus* (*)();

std::vector<Slot> slots_of(const void* table, std::size_t count) {
  std::vector<Slot> slots(count);
  std::memcpy(slots.data(), table, count * sizeof(Slot));
  return slots;
}

TEST(Table, ServesOldAndNewVersionsAndHasNoNullSlot) {
  for (const std::uint32_t version : {1, 16, 24, 29, 32}) {
    const OrtApi* api = OrtGetApiBase()->GetApi(version);
    ASSERT_NE(api, nullptr);
    EXPECT_THAT(slots_of(api, 600), ::testing::Each(::testing::NotNull()));
  }
  EXPECT_EQ(OrtGetApiBase()->GetApi(1000), nullptr);
  EXPECT_THAT(Ort::GetVersionString(), ::testing::MatchesRegex(R"(1\.[0-9]+\.[0-9]+)"));
  EXPECT_THAT(Ort::GetBuildInfoString(), HasSubstr("minirt"));
  EXPECT_THAT(slots_of(Ort::GetApi().GetCompileApi(), 40), ::testing::Each(::testing::NotNull()));
}

TEST(Table, WhatIsNotImplementedSaysSoOrDoesNothing) {
  const OrtApi& api = Ort::GetApi();
  expect_status(ORT_NOT_IMPLEMENTED, "CreateLoraAdapter",
                [&] { Ort::ThrowOnError(api.CreateLoraAdapter("a", nullptr, nullptr)); });
  const std::vector<Slot> slots = slots_of(&api, 600);
  expect_status(ORT_NOT_IMPLEMENTED, "index 599", [&] { Ort::ThrowOnError(slots[599]()); });
  EXPECT_EQ(api.GetTrainingApi(ORT_API_VERSION), nullptr);
  api.ReleaseLoraAdapter(nullptr);
}

TEST(Table, ANullArgumentIsAnErrorAndReleasingNullIsNone) {
  const OrtApi& api = Ort::GetApi();
  std::size_t count = 0;
  expect_status(ORT_INVALID_ARGUMENT, "null",
                [&] { Ort::ThrowOnError(api.SessionGetInputCount(nullptr, &count)); });
  expect_status(ORT_INVALID_ARGUMENT, "null",
                [&] { Ort::ThrowOnError(api.CreateSessionOptions(nullptr)); });
  api.ReleaseSession(nullptr);
  api.ReleaseEnv(nullptr);
  api.ReleaseStatus(nullptr);
  api.ReleaseAllocator(nullptr);
}

TEST(Table, ListsTheCpuLastAndRefusesProvidersThatItLacks) {
  EXPECT_EQ(Ort::GetAvailableProviders().back(), "CPUExecutionProvider");
  Ort::SessionOptions options;
  expect_status(ORT_INVALID_ARGUMENT, "XNNPACK",
                [&] { options.AppendExecutionProvider("XNNPACK"); });
  OrtCUDAProviderOptions missing;
  missing.device_id = 99;
  expect_status(ORT_EP_FAIL, "cuda:99", [&] { options.AppendExecutionProvider_CUDA(missing); });
  Ort::CUDAProviderOptions cuda;
  cuda.Update({{"device_id", "first"}});
  EXPECT_EQ(cuda.GetCUDAProviderOptionsAsString(), "device_id=first");
  expect_status(ORT_INVALID_ARGUMENT, "whole number",
                [&] { options.AppendExecutionProvider_CUDA_V2(*cuda); });
  EXPECT_EQ(session_of(kNegation, options).GetInputCount(), 1);
  EXPECT_STREQ(Ort::Env().GetEpDevices().at(0).EpName(), "CPUExecutionProvider");
}

TEST(Table, TheLogGoesToTheEnvironmentsFunctionWhileThatLives) {
  std::string heard;
  const auto listen = [](void* context, OrtLoggingLevel, const char*, const char* id, const char*,
                         const char* message) {
    static_cast<std::string*>(context)->append(id).append(": ").append(message);
  };
  {
    const Ort::Env environment(ORT_LOGGING_LEVEL_INFO, "app", listen, &heard);
    session_of(kNegation);
    EXPECT_THAT(heard, HasSubstr("app: loaded a model"));
  }
  heard.clear();
  session_of(kNegation);
  EXPECT_EQ(heard, "");
}

}  // namespace
}  // namespace minirt::testing
