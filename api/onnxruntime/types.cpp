// The types and shapes of inputs, outputs and values.

#include "api/onnxruntime/types.h"

#include <algorithm>

#include "api/onnxruntime/table.h"

namespace minirt::ort {
namespace {

OrtTypeInfo scalar_type(DType dtype) {
  return {ONNX_TYPE_TENSOR, {element_type(dtype)}};
}

template <typename Handle>
const Handle* as_container(const OrtTypeInfo& type, ONNXType kind) {
  return type.kind == kind ? reinterpret_cast<const Handle*>(&type) : nullptr;
}

const OrtTypeInfo& container_behind(const void* handle) {
  return *static_cast<const OrtTypeInfo*>(not_null(handle));
}

std::size_t element_count(const Shape& shape) {
  std::size_t count = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0) return SIZE_MAX;  // As -1.
    count *= static_cast<std::size_t>(extent);
  }
  return count;
}

void add_shape_functions(OrtApi& api) {
  using Info = OrtTensorTypeAndShapeInfo;
  implement(api.CreateTensorTypeAndShapeInfo, [](Info*& out) { out = new Info; });
  implement(api.SetTensorElementType,
            [](Info& info, ONNXTensorElementDataType element) { info.element = element; });
  implement(api.SetDimensions, [](Info& info, const std::int64_t* extents, std::size_t rank) {
    const std::span given = array(extents, rank);
    info.shape.assign(given.begin(), given.end());
    info.has_shape = true;
  });
  implement(api.SetSymbolicDimensions, [](Info& info, const char** names, std::size_t rank) {
    info.names.clear();
    for (const char* name : array(names, rank)) info.names.emplace_back(not_null(name));
    if (info.shape.size() < rank) info.shape.resize(rank, -1);
  });
  implement(api.GetTensorElementType,
            [](const Info& info, ONNXTensorElementDataType& out) { out = info.element; });
  implement(api.GetDimensionsCount,
            [](const Info& info, std::size_t& out) { out = info.shape.size(); });
  implement(api.GetDimensions, [](const Info& info, std::int64_t* extents, std::size_t room) {
    const std::span target = array(extents, std::min(room, info.shape.size()));
    std::copy_n(info.shape.begin(), target.size(), target.begin());
  });
  implement(api.GetSymbolicDimensions, [](const Info& info, const char** names, std::size_t room) {
    const std::span target = array(names, std::min(room, info.shape.size()));
    for (std::size_t axis = 0; axis < target.size(); ++axis)
      target[axis] = axis < info.names.size() ? info.names[axis].c_str() : "";
  });
  implement(api.GetTensorShapeElementCount,
            [](const Info& info, std::size_t& out) { out = element_count(info.shape); });
  api.TensorTypeAndShape_HasShape = [](const Info* info) noexcept { return info->has_shape; };
  release_by_delete(api.ReleaseTensorTypeAndShapeInfo);
}

}  // namespace

// The numbers are ONNX's, except that the 2-bit types come one earlier, and E8M0 after them.

ONNXTensorElementDataType element_type(DType dtype) {
  switch (dtype) {
    case DType::UInt2: return ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2;
    case DType::Int2: return ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2;
    default:
      if (dtype > DType::Float4E2M1) return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
      return static_cast<ONNXTensorElementDataType>(dtype);
  }
}

DType dtype_from(ONNXTensorElementDataType element) {
  if (element == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2) return DType::UInt2;
  if (element == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2) return DType::Int2;
  const auto dtype = static_cast<DType>(element);
  if (dtype > DType::Float4E2M1 || dtype_size(dtype) == 0) {
    throw Failure(ORT_NOT_IMPLEMENTED, "minirt has no element type " + std::to_string(element));
  }
  return dtype;
}

OrtTypeInfo container_type(ONNXType kind, OrtTypeInfo inner, DType keys) {
  return {kind, {element_type(keys)}, std::make_shared<OrtTypeInfo>(std::move(inner))};
}

OrtTypeInfo declared_type(const ValueInfo& info) {
  OrtTypeInfo type = scalar_type(info.dtype);
  if (info.is_map()) return container_type(ONNX_TYPE_MAP, type, info.key_dtype);
  if (info.labels.has_value()) {
    return container_type(ONNX_TYPE_SEQUENCE,
                          container_type(ONNX_TYPE_MAP, type, info.labels.dtype()));
  }
  type.tensor.has_shape = info.shape.has_value();
  for (const Dimension& dimension : info.shape.value_or(std::vector<Dimension>())) {
    type.tensor.shape.push_back(dimension.extent.value_or(-1));
    type.tensor.names.push_back(dimension.name);
  }
  if (info.is_sequence) type = container_type(ONNX_TYPE_SEQUENCE, type);
  return info.is_optional ? container_type(ONNX_TYPE_OPTIONAL, type) : type;
}

void add_type_functions(OrtApi& api) {
  add_shape_functions(api);
  implement(api.GetOnnxTypeFromTypeInfo,
            [](const OrtTypeInfo& type, ONNXType& out) { out = type.kind; });
  implement(api.GetDenotationFromTypeInfo,
            [](const OrtTypeInfo&, const char*& text, std::size_t& length) {
              text = "";
              length = 0;
            });
  implement(api.CastTypeInfoToTensorInfo,
            [](const OrtTypeInfo& type, const OrtTensorTypeAndShapeInfo*& out) {
              out = type.kind == ONNX_TYPE_TENSOR ? &type.tensor : nullptr;
            });
  implement(api.CastTypeInfoToMapTypeInfo, [](const OrtTypeInfo& type, const OrtMapTypeInfo*& out) {
    out = as_container<OrtMapTypeInfo>(type, ONNX_TYPE_MAP);
  });
  implement(api.CastTypeInfoToSequenceTypeInfo,
            [](const OrtTypeInfo& type, const OrtSequenceTypeInfo*& out) {
              out = as_container<OrtSequenceTypeInfo>(type, ONNX_TYPE_SEQUENCE);
            });
  implement(api.CastTypeInfoToOptionalTypeInfo,
            [](const OrtTypeInfo& type, const OrtOptionalTypeInfo*& out) {
              out = as_container<OrtOptionalTypeInfo>(type, ONNX_TYPE_OPTIONAL);
            });
  implement(api.GetMapKeyType, [](const void* map, ONNXTensorElementDataType& out) {
    out = container_behind(map).tensor.element;
  });
  const auto copy_inner = [](const void* container, OrtTypeInfo*& out) {
    out = new OrtTypeInfo(*container_behind(container).inner);
  };
  implement(api.GetMapValueType, copy_inner);
  implement(api.GetSequenceElementType, copy_inner);
  implement(api.GetOptionalContainedTypeInfo, copy_inner);
  // No function hands out the types of maps or sequences to be released, so those two do nothing.
  release_by_delete(api.ReleaseTypeInfo);
}

}  // namespace minirt::ort
