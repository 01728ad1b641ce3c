#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <string>
#include <vector>

#include "minirt/value_info.h"

struct OrtTensorTypeAndShapeInfo {
  ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  /// An open extent is -1.
  minirt::Shape shape = {};
  /// Those that it lacks are empty.
  std::vector<std::string> names = {};
  bool has_shape = true;
};

/// Also serves as the handle of a sequence's, a map's or an optional's type.
struct OrtTypeInfo {
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  /// For a map, `element` is the type of the keys.
  OrtTensorTypeAndShapeInfo tensor = {};
  /// The type of the items, of the values, or of what may be there.
  std::shared_ptr<const OrtTypeInfo> inner = {};
};

namespace minirt::ort {

ONNXTensorElementDataType element_type(DType dtype);
DType dtype_from(ONNXTensorElementDataType element);

OrtTypeInfo container_type(ONNXType kind, OrtTypeInfo inner, DType keys = DType::Undefined);
OrtTypeInfo declared_type(const ValueInfo& info);

}  // namespace minirt::ort
