// Converts between ONNX Runtime's values and minirt's tensors.

#include "api/onnxruntime/value.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "api/onnxruntime/table.h"

namespace minirt::ort {
namespace {

Tensor unpacked(const OrtValue& value) {
  const DType dtype = value.view.dtype();
  const int share = elements_per_byte(dtype);
  const int bits = 8 / share;
  const int sign = dtype == DType::Int4 || dtype == DType::Int2 ? 1 << (bits - 1) : 0;
  Tensor tensor = Tensor::uninitialized(dtype, value.view.shape());
  const auto* source = static_cast<const std::uint8_t*>(value.view.raw_data());
  auto* target = static_cast<std::uint8_t*>(tensor.mutable_raw_data());
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    const int code = (source[index / share] >> (index % share * bits)) & ((1 << bits) - 1);
    target[index] = (code ^ sign) - sign;
  }
  return tensor;
}

OrtValue packed(const Tensor& tensor) {
  const int share = elements_per_byte(tensor.dtype());
  const int bits = 8 / share;
  const auto bytes =
      std::make_shared<std::vector<std::uint8_t>>(stored_bytes(tensor.dtype(), tensor.shape()));
  const auto* source = static_cast<const std::uint8_t*>(tensor.raw_data());
  for (std::int64_t index = 0; index < tensor.size(); ++index)
    (*bytes)[index / share] |= (source[index] & ((1 << bits) - 1)) << (index % share * bits);
  return tensor_value(tensor.dtype(), tensor.shape(), bytes->data(), bytes);
}

/// The positions of the distinct keys, in their sorted order.
std::vector<std::int64_t> key_order(const Tensor& keys) {
  std::vector<std::int64_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  const auto sort_by = [&](auto key_at) {
    std::ranges::stable_sort(order, {}, key_at);
    order.erase(std::ranges::unique(order, {}, key_at).begin(), order.end());
  };
  if (keys.dtype() == DType::String) {
    sort_by([&](std::int64_t index) -> std::string_view { return keys.string_at(index); });
  } else {
    sort_by([numbers = keys.data<std::int64_t>()](std::int64_t index) { return numbers[index]; });
  }
  return order;
}

/// A vector of the elements at these distances from `first`.
OrtValue picked(const Tensor& tensor, const std::vector<std::int64_t>& order,
                std::int64_t first = 0) {
  const Shape shape = {std::ssize(order)};
  if (tensor.dtype() == DType::String) {
    std::vector<std::string> strings;
    strings.reserve(order.size());
    for (const std::int64_t index : order) strings.push_back(tensor.string_at(first + index));
    return string_value(shape, std::move(strings));
  }
  Tensor result = Tensor::uninitialized(tensor.dtype(), shape);
  const std::size_t size = dtype_size(tensor.dtype());
  const auto* source = static_cast<const std::byte*>(tensor.raw_data());
  auto* target = static_cast<std::byte*>(result.mutable_raw_data());
  for (const std::int64_t index : order)
    target = std::copy_n(source + (first + index) * size, size, target);
  return from_tensor(std::move(result));
}

OrtValue labelled_rows(const Tensor& scores, const Tensor& labels) {
  const std::vector<std::int64_t> order = key_order(labels);
  const OrtValue keys = picked(labels, order);
  OrtValue rows{ONNX_TYPE_SEQUENCE};
  for (std::int64_t first = 0; first < scores.size(); first += labels.size())
    rows.items.push_back({.kind = ONNX_TYPE_MAP, .items = {keys, picked(scores, order, first)}});
  return rows;
}

OrtMemoryInfo memory_of(const Tensor& tensor) {
  if (tensor.is_on_host()) return {};
  const std::string device = tensor.device();
  return {.name = "Cuda",
          .id = std::stoi(device.substr(device.find(':') + 1)),
          .device_type = OrtMemoryInfoDeviceType_GPU};
}

}  // namespace

bool is_plain(const OrtValue& value) {
  const DType dtype = value.view.dtype();
  return value.kind == ONNX_TYPE_TENSOR && dtype != DType::String && elements_per_byte(dtype) == 1;
}

const Tensor& view_of(const OrtValue& value) {
  if (value.kind != ONNX_TYPE_TENSOR) refuse("the value is not a tensor");
  return value.view;
}

void* elements_of(const OrtValue& value) {
  return const_cast<void*>(view_of(value).address());
}

std::span<std::string> strings_of(const OrtValue& value) {
  if (view_of(value).dtype() != DType::String) refuse("the tensor does not hold strings");
  return {static_cast<std::string*>(elements_of(value)),
          static_cast<std::size_t>(value.view.size())};
}

int elements_per_byte(DType dtype) {
  switch (dtype) {
    case DType::UInt4:
    case DType::Int4:
    case DType::Float4E2M1: return 2;
    case DType::UInt2:
    case DType::Int2: return 4;
    default: return 1;
  }
}

std::size_t stored_bytes(DType dtype, const Shape& shape) {
  std::size_t bytes = dtype_size(dtype);
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes))
      refuse("a tensor cannot have the shape " + shape_text(shape));
  }
  const std::size_t share = elements_per_byte(dtype);
  return bytes / share + (bytes % share != 0 ? 1 : 0);
}

OrtValue tensor_value(DType dtype, Shape shape, void* elements, std::shared_ptr<const void> owner,
                      const OrtMemoryInfo& memory) {
  return {ONNX_TYPE_TENSOR,
          memory.is_on_host()
              ? Tensor::view(dtype, elements, std::move(shape))
              : Tensor::device_view(memory.device(), dtype, elements, std::move(shape)),
          std::move(owner), memory};
}

OrtValue string_value(Shape shape, std::vector<std::string> strings) {
  const auto owner = std::make_shared<std::vector<std::string>>(std::move(strings));
  return tensor_value(DType::String, std::move(shape), owner->data(), owner);
}

OrtValue map_value(const Tensor& keys, const Tensor& values) {
  if (keys.shape().size() > 1 || values.shape().size() > 1 || keys.size() != values.size())
    refuse("a map takes a vector of keys, and one of as many values");
  if (keys.dtype() != DType::String && keys.dtype() != DType::Int64)
    refuse("the keys of a map are strings or int64");
  const std::vector<std::int64_t> order = key_order(keys);
  return {.kind = ONNX_TYPE_MAP, .items = {picked(keys, order), picked(values, order)}};
}

Tensor to_tensor(const OrtValue& value) {
  if (is_plain(value) || value.kind == ONNX_TYPE_UNKNOWN) return value.view;
  if (value.kind != ONNX_TYPE_TENSOR) {
    std::vector<Tensor> items;
    items.reserve(value.items.size());
    for (const OrtValue& item : value.items) items.push_back(to_tensor(item));
    return Tensor::sequence(std::move(items));
  }
  if (value.view.dtype() != DType::String) return unpacked(value);
  const std::span<const std::string> strings = strings_of(value);
  return Tensor::strings({strings.begin(), strings.end()}, value.view.shape());
}

OrtValue from_tensor(Tensor tensor, const Tensor& labels) {
  if (!tensor.has_value()) return {};
  if (labels.size() > 0) return labelled_rows(tensor, labels);
  if (tensor.dtype() == DType::Sequence) {
    OrtValue sequence{ONNX_TYPE_SEQUENCE};
    for (const Tensor& item : tensor.items()) sequence.items.push_back(from_tensor(item));
    return sequence;
  }
  if (tensor.dtype() == DType::String) {
    std::vector<std::string> strings(tensor.size());
    for (std::int64_t index = 0; index < tensor.size(); ++index)
      strings[index] = tensor.string_at(index);
    return string_value(tensor.shape(), std::move(strings));
  }
  if (elements_per_byte(tensor.dtype()) > 1) return packed(tensor);
  const auto owner = std::make_shared<const Tensor>(std::move(tensor));
  return tensor_value(owner->dtype(), owner->shape(), const_cast<void*>(owner->address()), owner,
                      memory_of(*owner));
}

}  // namespace minirt::ort
