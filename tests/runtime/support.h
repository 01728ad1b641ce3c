#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "minirt/minirt.h"
#include "tests/text_models.h"

namespace minirt::testing {

/// What this program's operator new has seen.
struct Allocations {
  static inline std::atomic<std::int64_t> made = 0;
  static inline std::atomic<std::int64_t> live = 0;
  /// The one that makes `made` this number fails.
  static inline std::atomic<std::int64_t> failing = 0;
};

inline Model load(const std::string& graph, const LoadOptions& options = {}) {
  const std::string text = model_text(graph);
  return Model::load_from_memory(std::as_bytes(std::span(text)), options);
}

template <typename T = float>
std::vector<T> values_of(const Tensor& tensor) {
  return {tensor.data<T>().begin(), tensor.data<T>().end()};
}

inline Tensor ramp(const Shape& shape, float step = 1) {
  Tensor tensor = Tensor::zeros(DType::Float32, shape);
  std::int64_t index = 0;
  for (float& value : tensor.mutable_data<float>())
    value = static_cast<float>(index++ % 101) * step;
  return tensor;
}

/// Chains of MatMul and Softmax that meet only at the end.
inline std::string branches(int count, int length) {
  std::string body;
  std::vector<std::string> ends;
  for (int branch = 0; branch < count; ++branch) {
    body += format("s{0}_0 = LeakyRelu <alpha = {0}.0> (x) ", branch);
    for (int step = 0; step < length; ++step) {
      body += format("p{0}_{1} = MatMul(s{0}_{1}, x) s{0}_{2} = Softmax(p{0}_{1}) ", branch, step,
                     step + 1);
    }
    ends.push_back(format("s{}_{}", branch, length));
  }
  return format("(float[n, n] x) => (float y) {{ {} y = Concat <axis = 0> ({}) }}", body,
                join(ends));
}

inline bool same_bits(const Tensor& one, const Tensor& other) {
  const auto bytes = [](const Tensor& tensor) {
    return std::string_view(static_cast<const char*>(tensor.raw_data()), tensor.byte_size());
  };
  return one.shape() == other.shape() && bytes(one) == bytes(other);
}

}  // namespace minirt::testing
