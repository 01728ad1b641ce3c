// Sequences and maps, and what can be asked of any value.

#include <utility>

#include "api/onnxruntime/table.h"
#include "api/onnxruntime/types.h"
#include "api/onnxruntime/value.h"

namespace minirt::ort {
namespace {

const std::vector<OrtValue>& items_of(const OrtValue& value) {
  if (value.kind != ONNX_TYPE_SEQUENCE && value.kind != ONNX_TYPE_MAP)
    refuse("the value is neither a sequence nor a map");
  return value.items;
}

/// What GetValue hands out is the caller's to change.
OrtValue deep_copy(const OrtValue& value) {
  if (value.kind == ONNX_TYPE_TENSOR) return from_tensor(to_tensor(value).clone());
  OrtValue copy{value.kind};
  for (const OrtValue& item : value.items) copy.items.push_back(deep_copy(item));
  return copy;
}

OrtValue make_container(ONNXType kind, std::span<const OrtValue* const> parts) {
  if (kind == ONNX_TYPE_MAP && parts.size() == 2) {
    for (const OrtValue* part : parts) view_of(*not_null(part));
    return map_value(to_tensor(*parts[0]), to_tensor(*parts[1]));
  }
  if (kind != ONNX_TYPE_SEQUENCE || parts.empty())
    refuse("a value is made as a map of two tensors, or as a sequence of at least one item");
  OrtValue sequence{kind};
  for (const OrtValue* part : parts) {
    if (not_null(part)->kind != ONNX_TYPE_TENSOR && part->kind != ONNX_TYPE_MAP)
      refuse("a sequence holds tensors or maps");
    if (part->kind != parts[0]->kind || part->view.dtype() != parts[0]->view.dtype())
      refuse("the items of a sequence must have one type");
    sequence.items.push_back(*part);
  }
  return sequence;
}

/// The shapes of what a container holds are left open.
OrtTypeInfo type_of(const OrtValue& value) {
  if (value.kind == ONNX_TYPE_MAP)
    return container_type(value.kind, type_of(value.items[1]), value.items[0].view.dtype());
  if (value.kind == ONNX_TYPE_SEQUENCE) {
    const OrtTypeInfo any_tensor{ONNX_TYPE_TENSOR};
    return container_type(value.kind, value.items.empty() ? any_tensor : type_of(value.items[0]));
  }
  return {value.kind, {.element = element_type(value.view.dtype()), .has_shape = false}};
}

}  // namespace

void add_container_functions(OrtApi& api) {
  implement(api.CreateValue,
            [](const OrtValue* const* parts, std::size_t count, ONNXType kind, OrtValue*& out) {
              out = new OrtValue(make_container(kind, array(parts, count)));
            });
  implement(api.GetValueCount,
            [](const OrtValue& value, std::size_t& out) { out = items_of(value).size(); });
  implement(api.GetValue, [](const OrtValue& value, int index, OrtAllocator*, OrtValue*& out) {
    if (index < 0 || std::cmp_greater_equal(index, items_of(value).size())) {
      refuse("there is no item " + std::to_string(index) + " among " +
             std::to_string(value.items.size()));
    }
    out = new OrtValue(deep_copy(value.items[index]));
  });

  implement(api.GetValueType, [](const OrtValue& value, ONNXType& out) { out = value.kind; });
  implement(api.HasValue,
            [](const OrtValue& value, int& out) { out = value.kind != ONNX_TYPE_UNKNOWN ? 1 : 0; });
  implement(api.IsTensor,
            [](const OrtValue& value, int& out) { out = value.kind == ONNX_TYPE_TENSOR ? 1 : 0; });
  implement(api.IsSparseTensor, [](const OrtValue&, int& out) { out = 0; });
  implement(api.GetTypeInfo, [](const OrtValue& value, OrtTypeInfo*& out) {
    OrtTypeInfo type = type_of(value);
    if (value.kind == ONNX_TYPE_TENSOR) type.tensor = {type.tensor.element, value.view.shape()};
    out = new OrtTypeInfo(std::move(type));
  });
}

}  // namespace minirt::ort
