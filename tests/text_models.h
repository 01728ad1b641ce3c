#pragma once

// Models written in ONNX's text format, for the tests of the layers above the kernels.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <span>
#include <string>

#include "core/format.h"
#include "graph/onnx/import.h"

namespace minirt::testing {

/// A whole model from a graph's signature and body. It may use the domain "lab".
inline std::string model_text(const std::string& graph, int opset = 21) {
  std::string text =
      format(R"(<ir_version: 10, opset_import: ["": {}, "lab": 1]> main {})", opset, graph);
  // The fuzzer starts from these models.
  if (const char* folder = std::getenv("MINIRT_SAVE_MODELS")) {
    std::ofstream(format("{}/{}.onnxtxt", folder, std::hash<std::string>()(text))) << text;
  }
  return text;
}

inline ModelGraph import_text(const std::string& graph, int opset = 21) {
  const std::string text = model_text(graph, opset);
  return import_model(std::as_bytes(std::span(text)));
}

/// The operators that the outputs need, in dataflow order, as in "Transpose Relu".
inline std::string operators_of(const Graph& graph) {
  return join(graph.sorted_nodes(), " ", [](const Node* node) { return node->op; });
}

template <typename Action>
void expect_error(ErrorKind kind, const std::string& part_of_message, Action action) {
  try {
    action();
    ADD_FAILURE() << "no error, where one should say: " << part_of_message;
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    EXPECT_THAT(error.what(), ::testing::HasSubstr(part_of_message));
  }
}

}  // namespace minirt::testing
