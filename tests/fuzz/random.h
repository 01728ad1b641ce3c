#pragma once

// Numbers, shapes and tensors: mostly plausible, and now and then at the edge of their type.

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>

#include "graph/onnx/protos.h"

// libFuzzer's own mutations of bytes.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t capacity);

namespace minirt::fuzz {

class Random {
 public:
  explicit Random(std::uint32_t seed) : engine_(seed) {}

  int below(std::size_t count) { return static_cast<int>(engine_() % count); }
  bool one_in(std::size_t count) { return below(count) == 0; }
  /// The range must not be empty.
  template <typename Range>
  auto& pick(Range& items) {
    return *std::next(std::begin(items), below(std::size(items)));
  }
  template <typename T>
  T pick(std::initializer_list<T> items) {
    return items.begin()[below(items.size())];
  }

  std::int64_t integer();
  float real();
  std::string text();
  DType dtype();
  std::int64_t extent();
  Shape shape();
  /// The shape with one axis changed, added or dropped.
  Shape similar(Shape shape);
  /// Throws an Error if it would be large.
  Tensor tensor(DType dtype, const Shape& shape);

  /// Changes a tensor's type, shape or elements. Throws an Error if it cannot be read.
  void mutate(onnx::TensorProto& proto);
  void mutate(std::string& bytes);

 private:
  std::mt19937 engine_;
};

Tensor to_tensor(const onnx::TensorProto& proto);
/// Replaces all but the name.
void assign(onnx::TensorProto& proto, const Tensor& tensor);
/// The elements, repeated or cut to fit. Throws an Error if it would be large.
Tensor resized(const Tensor& tensor, const Shape& shape);

/// Hands a mutator's result to libFuzzer, and returns its size. What is too long is dropped.
std::size_t deliver(const std::string& bytes, std::uint8_t* data, std::size_t size,
                    std::size_t capacity);

}  // namespace minirt::fuzz
