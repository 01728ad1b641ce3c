#pragma once

// These tests use ONNX Runtime's own C++ wrapper, as its clients do.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <onnxruntime_cxx_api.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace minirt::testing {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Extents = std::vector<std::int64_t>;

inline std::string ort_model_text(const std::string& graph) {
  return R"(<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3], producer_name: "maker",
             model_version: 7, metadata_props: ["a": "one", "b": "two"]> main )" +
         graph;
}

inline Ort::Session session_of(const std::string& graph, const Ort::SessionOptions& options = {}) {
  const Ort::Env environment;
  const std::string text = ort_model_text(graph);
  return {environment, text.data(), text.size(), options};
}

constexpr const char* kNegation = "(float[n] x) => (float[n] y) { y = Neg(x) }";

inline Ort::MemoryInfo host() {
  return Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
}

template <typename T>
Ort::Value view_of(std::vector<T>& elements, Extents shape = {}) {
  if (shape.empty()) shape = {std::ssize(elements)};
  return Ort::Value::CreateTensor(host(), elements.data(), elements.size(), shape.data(),
                                  shape.size());
}

inline Ort::Value strings_of(const std::vector<const char*>& texts) {
  const std::int64_t count = std::ssize(texts);
  Ort::Value value = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), &count, 1,
                                              ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  value.FillStringTensor(texts.data(), texts.size());
  return value;
}

template <typename T = float>
std::vector<T> elements_of(const Ort::Value& value) {
  const T* first = value.GetTensorData<T>();
  return {first, first + value.GetTensorTypeAndShapeInfo().GetElementCount()};
}

inline Ort::Value item_of(const Ort::Value& container, int index) {
  return container.GetValue(index, Ort::AllocatorWithDefaultOptions());
}

/// For a model from x to y.
inline Ort::Value run_on(Ort::Session& session, const Ort::Value& x,
                         const Ort::RunOptions& options = {}) {
  const char* input = "x";
  const char* output = "y";
  return std::move(session.Run(options, &input, &x, 1, &output, 1)[0]);
}

template <typename Action>
void expect_status(OrtErrorCode code, const std::string& part_of_message, Action action) {
  try {
    action();
    ADD_FAILURE() << "no error, where one should say: " << part_of_message;
  } catch (const Ort::Exception& error) {
    EXPECT_EQ(error.GetOrtErrorCode(), code) << error.what();
    EXPECT_THAT(error.what(), HasSubstr(part_of_message));
  }
}

}  // namespace minirt::testing
