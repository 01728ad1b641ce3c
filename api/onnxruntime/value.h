#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "api/onnxruntime/memory.h"
#include "minirt/tensor.h"

/// A copy shares the elements.
struct OrtValue {
  /// Unknown for an empty optional.
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  /// A tensor's type, shape and address. It owns nothing, which makes it cheap to pass to a run.
  /// The elements lie as ONNX Runtime has them: as std::string, or packed if narrower than a byte.
  minirt::Tensor view = {};
  /// Null for the caller's memory.
  std::shared_ptr<const void> owner = {};
  OrtMemoryInfo memory = {};
  /// The items of a sequence, or the keys and the values of a map.
  std::vector<OrtValue> items = {};
};

namespace minirt::ort {

/// Whether it is a tensor that minirt can read and write as it lies.
bool is_plain(const OrtValue& value);

/// Refuses any value but a tensor.
const Tensor& view_of(const OrtValue& value);
void* elements_of(const OrtValue& value);
/// Refuses any value but a tensor of strings.
std::span<std::string> strings_of(const OrtValue& value);

/// How many elements share a byte, which is 1 for all but the narrow types.
int elements_per_byte(DType dtype);
/// Refuses a shape that is negative, or too large.
std::size_t stored_bytes(DType dtype, const Shape& shape);

OrtValue tensor_value(DType dtype, Shape shape, void* elements, std::shared_ptr<const void> owner,
                      const OrtMemoryInfo& memory = host_memory());
OrtValue string_value(Shape shape, std::vector<std::string> strings);
/// Sorts the entries by key, and keeps the first of each, as ONNX Runtime's maps do.
OrtValue map_value(const Tensor& keys, const Tensor& values);

/// It may view the value's memory.
Tensor to_tensor(const OrtValue& value);
/// The tensor owns its memory. With `labels`, each row of scores becomes a map.
OrtValue from_tensor(Tensor tensor, const Tensor& labels = {});

}  // namespace minirt::ort
