// Makes tensors, and hands out their elements and shapes.

#include <utility>

#include "api/onnxruntime/table.h"
#include "api/onnxruntime/types.h"
#include "api/onnxruntime/value.h"

namespace minirt::ort {
namespace {

Shape shape_from(const std::int64_t* extents, std::size_t rank) {
  const std::span given = array(extents, rank);
  return {given.begin(), given.end()};
}

OrtValue new_tensor(OrtAllocator& allocator, DType dtype, Shape shape) {
  const std::size_t bytes = stored_bytes(dtype, shape);
  if (dtype == DType::String)
    return string_value(std::move(shape), std::vector<std::string>(bytes / dtype_size(dtype)));
  const OrtMemoryInfo& memory = *not_null(allocator.Info(&allocator));
  // minirt's own memory is aligned for its kernels, and large blocks of it are quicker to fill.
  if (is_host_allocator(allocator)) {
    const auto block = std::make_shared<Tensor>(Tensor::uninitialized(dtype, shape));
    return tensor_value(dtype, std::move(shape), block->mutable_raw_data(), block, memory);
  }
  const std::shared_ptr<void> block(allocate_bytes(allocator, bytes), FreeWith{&allocator});
  return tensor_value(dtype, std::move(shape), block.get(), block, memory);
}

OrtValue borrowed_tensor(const OrtMemoryInfo& memory, void* elements, std::size_t bytes,
                         DType dtype, Shape shape) {
  if (dtype == DType::String) refuse("a tensor of strings cannot lie in the caller's memory");
  if (const std::size_t needed = stored_bytes(dtype, shape); bytes < needed) {
    refuse("the shape " + shape_text(shape) + " takes " + std::to_string(needed) +
           " bytes, but there are " + std::to_string(bytes));
  }
  return tensor_value(dtype, std::move(shape), elements, {}, memory);
}

void* element_at(const OrtValue& value, std::span<const std::int64_t> position) {
  if (!is_plain(value)) refuse("the value is not a tensor of whole bytes");
  const Shape& shape = value.view.shape();
  bool fits = position.size() == shape.size();
  std::int64_t index = 0;
  for (std::size_t axis = 0; fits && axis < shape.size(); ++axis) {
    fits = position[axis] >= 0 && position[axis] < shape[axis];
    if (fits) index = index * shape[axis] + position[axis];
  }
  if (!fits) refuse(shape_text(position) + " is no place in the shape " + shape_text(shape));
  return static_cast<std::byte*>(elements_of(value)) + index * dtype_size(value.view.dtype());
}

}  // namespace

void add_tensor_functions(OrtApi& api) {
  using Element = ONNXTensorElementDataType;
  implement(api.CreateTensorAsOrtValue, [](OrtAllocator& allocator, const std::int64_t* extents,
                                           std::size_t rank, Element element, OrtValue*& out) {
    out = new OrtValue(new_tensor(allocator, dtype_from(element), shape_from(extents, rank)));
  });
  implement(api.CreateTensorWithDataAsOrtValue,
            [](const OrtMemoryInfo& memory, void* elements, std::size_t bytes,
               const std::int64_t* extents, std::size_t rank, Element element, OrtValue*& out) {
              out = new OrtValue(borrowed_tensor(memory, elements, bytes, dtype_from(element),
                                                 shape_from(extents, rank)));
            });
  implement(api.CreateTensorWithDataAndDeleterAsOrtValue,
            [](OrtAllocator& deleter, void* elements, std::size_t bytes,
               const std::int64_t* extents, std::size_t rank, Element element, OrtValue*& out) {
              auto value = std::make_unique<OrtValue>(
                  borrowed_tensor(*not_null(deleter.Info(&deleter)), elements, bytes,
                                  dtype_from(element), shape_from(extents, rank)));
              value->owner = Allocated<void>(elements, {&deleter});
              out = value.release();
            });
  release_by_delete(api.ReleaseValue);

  implement(api.GetTensorMutableData,
            [](const OrtValue& value, void*& out) { out = elements_of(value); });
  implement(api.GetTensorData,
            [](const OrtValue& value, const void*& out) { out = elements_of(value); });
  implement(api.TensorAt, [](const OrtValue& value, const std::int64_t* position, std::size_t rank,
                             void*& out) { out = element_at(value, array(position, rank)); });
  implement(api.GetTensorSizeInBytes, [](const OrtValue& value, std::size_t& out) {
    if (view_of(value).dtype() == DType::String) refuse("a tensor of strings has no size in bytes");
    out = stored_bytes(value.view.dtype(), value.view.shape());
  });
  implement(api.GetTensorMemoryInfo, [](const OrtValue& value, const OrtMemoryInfo*& out) {
    view_of(value);
    out = &value.memory;
  });
  implement(api.GetTensorTypeAndShape, [](const OrtValue& value, OrtTensorTypeAndShapeInfo*& out) {
    const Tensor& view = view_of(value);
    out = new OrtTensorTypeAndShapeInfo{element_type(view.dtype()), view.shape()};
  });
  implement(
      api.GetTensorElementTypeAndShapeDataReference,
      [](const OrtValue& value, Element& element, const std::int64_t*& extents, std::size_t& rank) {
        element = element_type(view_of(value).dtype());
        rank = value.view.shape().size();
        extents = rank > 0 ? value.view.shape().data() : nullptr;
      });
}

}  // namespace minirt::ort
