// Tensors and their types, from and to ONNX's messages.

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/dtype.h"
#include "core/limits.h"
#include "graph/onnx/protos.h"
#include "graph/shape_context.h"

namespace minirt {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian numbers");

/// A typed field, whose numbers may be wider than the elements.
template <typename Field>
Tensor from_field(const Field& field, DType dtype, const Shape& shape) {
  const std::int64_t count = element_count(shape);
  require(field.size() == count, "its shape takes {} values, but it has {}", count, field.size());
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  auto* bytes = static_cast<char*>(tensor.mutable_raw_data());
  const std::size_t size = dtype_size(dtype);
  for (const auto& number : field)
    bytes = static_cast<char*>(std::memcpy(bytes, &number, size)) + size;
  return tensor;
}

/// The elements as the file has them: those narrower than a byte are still packed.
Tensor stored_elements(const onnx::TensorProto& proto, DType dtype, const Shape& shape,
                       WeightSource& weights) {
  if (proto.data_location() == onnx::TensorProto::EXTERNAL)
    return weights.read_external(proto, dtype, shape);
  if (proto.has_raw_data()) return weights.read_raw(proto.raw_data(), dtype, shape);
  switch (dtype) {
    case DType::Float32: return from_field(proto.float_data(), dtype, shape);
    case DType::Float64: return from_field(proto.double_data(), dtype, shape);
    case DType::Int64: return from_field(proto.int64_data(), dtype, shape);
    case DType::UInt32:
    case DType::UInt64: return from_field(proto.uint64_data(), dtype, shape);
    default: return from_field(proto.int32_data(), dtype, shape);
  }
}

Tensor unpack(const Tensor& packed, DType dtype, const Shape& shape) {
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  const auto* source = static_cast<const std::uint8_t*>(packed.raw_data());
  auto* target = static_cast<std::uint8_t*>(tensor.mutable_raw_data());
  const int bits = dtype_bits(dtype);
  const auto sign_bit = static_cast<int>(code_sign_bit(dtype));
  Pace pace;
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    pace.add();
    const std::int64_t first = index * bits;
    // One of 6 bits may end in the next byte.
    const int window = source[first / 8] | source[(first + bits - 1) / 8] << 8;
    const int field = (window >> first % 8) & ((1 << bits) - 1);
    target[index] = (field ^ sign_bit) - sign_bit;
  }
  return tensor;
}

Shape checked_shape(const onnx::TensorProto& proto) {
  Shape shape(proto.dims().begin(), proto.dims().end());
  require(shape.size() <= kMaxRank, "its rank of {} is beyond the limit of {}", shape.size(),
          kMaxRank);
  double estimate = 1;
  for (const std::int64_t extent : shape) estimate *= std::max(static_cast<double>(extent), 1.0);
  require(estimate < 0x1p53, "its shape {} overflows", shape_text(shape));
  return shape;
}

Tensor packed_bytes(const onnx::TensorProto& proto, DType dtype, const Shape& shape,
                    WeightSource& weights) {
  const Shape bytes = {divide_up(element_count(shape) * dtype_bits(dtype), 8)};
  return stored_elements(proto, DType::UInt8, bytes, weights);
}

Tensor read_tensor(const onnx::TensorProto& proto, WeightSource& weights) {
  const std::optional<DType> dtype = dtype_from_onnx(proto.data_type());
  if (!dtype) fail(ErrorKind::Unsupported, "element type {} is not supported", proto.data_type());
  const Shape shape = checked_shape(proto);
  if (dtype == DType::String) {
    return Tensor::strings({proto.string_data().begin(), proto.string_data().end()}, shape);
  }
  const bool has_bytes =
      proto.has_raw_data() || proto.data_location() == onnx::TensorProto::EXTERNAL;
  if (dtype_bits(*dtype) == 6 && !has_bytes) {
    const auto fits = [](std::int32_t code) { return code >= 0 && code < 64; };
    require(std::ranges::all_of(proto.int32_data(), fits), "a value has more than 6 bits");
  } else if (dtype_bits(*dtype) < 8) {
    return unpack(packed_bytes(proto, *dtype, shape, weights), *dtype, shape);
  }
  if (dtype == DType::Bool) {
    // Any number but 0 is true, and kernels count on 1.
    return stored_elements(proto, has_bytes ? DType::UInt8 : DType::Int32, shape, weights)
        .cast(*dtype);
  }
  return stored_elements(proto, *dtype, shape, weights);
}

Dimension import_dimension(const onnx::TensorShapeProto::Dimension& proto) {
  if (proto.has_dim_value() && proto.dim_value() >= 0) return {proto.dim_value(), {}};
  const std::string& name = proto.dim_param();
  return {{}, name == "?" || name == "None" || name == "-1" ? "" : name};
}

template <typename Read>
auto naming_tensor(const onnx::TensorProto& proto, Read read) {
  try {
    return read();
  } catch (const Error& error) {
    const bool is_misfit = error.kind() == ErrorKind::InvalidArgument;
    fail(is_misfit ? ErrorKind::InvalidModel : error.kind(), "tensor '{}': {}", proto.name(),
         error.what());
  }
}

}  // namespace

Tensor import_tensor(const onnx::TensorProto& proto, WeightSource& weights) {
  return naming_tensor(proto, [&] { return read_tensor(proto, weights); });
}

std::optional<Weights> import_packed(const onnx::TensorProto& proto, WeightSource& weights) {
  constexpr std::int64_t kLeastSize = 1 << 12;
  const std::optional<DType> dtype = dtype_from_onnx(proto.data_type());
  const WeightFormat* format = dtype ? find_weight_format(dtype_name(*dtype)) : nullptr;
  if (format == nullptr || format->bits() >= 8 || proto.dims_size() < 2) return {};
  return naming_tensor(proto, [&]() -> std::optional<Weights> {
    const Shape shape = checked_shape(proto);
    if (element_count(shape) < kLeastSize) return {};
    return Weights::of(*format, packed_bytes(proto, *dtype, shape, weights), shape);
  });
}

Tensor import_tensor(const onnx::SparseTensorProto& proto, WeightSource& weights) {
  const Tensor values = import_tensor(proto.values(), weights);
  Tensor tensor = Tensor::zeros(values.dtype(), {proto.dims().begin(), proto.dims().end()});
  if (values.size() == 0 && !proto.has_indices()) return tensor;
  Tensor indices = import_tensor(proto.indices(), weights);
  require(is_integer(indices.dtype()), "the sparse tensor '{}' has indices of type {}",
          proto.values().name(), indices.dtype());
  indices = indices.cast(DType::Int64);
  // An index is either flat, or has a coordinate for each axis.
  const Extents bounds = indices.shape().size() == 2 ? tensor.shape() : Extents{tensor.size()};
  require(values.dtype() != DType::String && indices.size() == values.size() * std::ssize(bounds),
          "the sparse tensor '{}' needs numbers, and an index for each", proto.values().name());
  const std::size_t size = dtype_size(values.dtype());
  const std::int64_t* coordinate = indices.data<std::int64_t>().data();
  for (std::int64_t entry = 0; entry < values.size(); ++entry) {
    std::int64_t flat = 0;
    for (const std::int64_t bound : bounds) {
      require(*coordinate >= 0 && *coordinate < bound, "a sparse index is out of range");
      flat = flat * bound + *coordinate++;
    }
    std::memcpy(static_cast<char*>(tensor.mutable_raw_data()) + flat * size,
                static_cast<const char*>(values.raw_data()) + entry * size, size);
  }
  return tensor;
}

std::string raw_bytes(const Tensor& tensor) {
  const auto* elements = static_cast<const char*>(tensor.raw_data());
  const int bits = dtype_bits(tensor.dtype());
  if (bits >= 8) return {elements, tensor.byte_size()};
  std::string packed(divide_up(tensor.size() * bits, 8), '\0');
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    const std::int64_t first = index * bits;
    int field = (elements[index] & ((1 << bits) - 1)) << first % 8;
    for (std::int64_t at = first / 8; field != 0; ++at, field >>= 8) {
      packed[at] = static_cast<char>(packed[at] | field);
    }
  }
  return packed;
}

void export_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int>(tensor.dtype()));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
  if (tensor.dtype() != DType::String) return proto.set_raw_data(raw_bytes(tensor));
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    proto.add_string_data(tensor.string_at(index));
  }
}

void add_external_entry(onnx::TensorProto& proto, std::string_view key, const std::string& value) {
  proto.set_data_location(onnx::TensorProto::EXTERNAL);
  onnx::StringStringEntryProto* entry = proto.add_external_data();
  entry->set_key(key);
  entry->set_value(value);
}

ValueInfo import_value_info(const onnx::ValueInfoProto& proto) {
  ValueInfo info;
  info.name = proto.name();
  const onnx::TypeProto* type = &proto.type();
  if (type->has_map_type()) {
    const auto keys = dtype_from_onnx(type->map_type().key_type());
    const auto values = dtype_from_onnx(type->map_type().value_type().tensor_type().elem_type());
    if (values && (keys == DType::String || keys == DType::Int64)) {
      info.key_dtype = keys.value_or(DType::Undefined);
      info.dtype = *values;
    }
    return info;
  }
  info.is_optional = type->has_optional_type();
  if (info.is_optional) type = &type->optional_type().elem_type();
  info.is_sequence = type->has_sequence_type();
  if (info.is_sequence) type = &type->sequence_type().elem_type();
  info.dtype = dtype_from_onnx(type->tensor_type().elem_type()).value_or(DType::Undefined);
  if (!type->tensor_type().has_shape()) return info;
  info.shape.emplace();
  for (const auto& dimension : type->tensor_type().shape().dim()) {
    info.shape->push_back(import_dimension(dimension));
  }
  return info;
}

void export_type(const ValueInfo& info, onnx::TypeProto& proto) {
  onnx::TypeProto* type = &proto;
  if (info.is_optional) type = type->mutable_optional_type()->mutable_elem_type();
  if (info.is_sequence) type = type->mutable_sequence_type()->mutable_elem_type();
  if (info.is_map()) {
    type->mutable_map_type()->set_key_type(static_cast<int>(info.key_dtype));
    type = type->mutable_map_type()->mutable_value_type();
  }
  type->mutable_tensor_type()->set_elem_type(static_cast<int>(info.dtype));
  if (!info.shape) return;
  onnx::TensorShapeProto* shape = type->mutable_tensor_type()->mutable_shape();
  for (const Dimension& dimension : *info.shape) {
    onnx::TensorShapeProto::Dimension* exported = shape->add_dim();
    if (dimension.extent) exported->set_dim_value(*dimension.extent);
    if (!dimension.name.empty()) exported->set_dim_param(dimension.name);
  }
}

}  // namespace minirt
