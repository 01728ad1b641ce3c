#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "core/format.h"
#include "minirt/dtype.h"

namespace minirt {

/// The element type with this ONNX number, if minirt has it.
std::optional<DType> dtype_from_onnx(std::int64_t number);

/// The bits of an element in a file, which may be fewer than the byte that it takes in memory.
int dtype_bits(DType dtype);

bool is_signed(DType dtype);

/// True if every value of `from` is exactly a value of `to`.
bool converts_exactly(DType from, DType to);

/// The type to compute in: float32 for narrower floats, which are storage only.
DType compute_type(DType dtype);

/// Calls `visitor(T{})`, where T is the C++ arithmetic type of `dtype`. Bool is visited as uint8_t,
/// and narrow integers as the byte that holds them. Any other type is an error.
template <typename Visitor>
decltype(auto) visit_arithmetic(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::Float32: return visitor(float{});
    case DType::Float64: return visitor(double{});
    case DType::Int2:
    case DType::Int4:
    case DType::Int8: return visitor(std::int8_t{});
    case DType::Int16: return visitor(std::int16_t{});
    case DType::Int32: return visitor(std::int32_t{});
    case DType::Int64: return visitor(std::int64_t{});
    case DType::Bool:
    case DType::UInt2:
    case DType::UInt4:
    case DType::UInt8: return visitor(std::uint8_t{});
    case DType::UInt16: return visitor(std::uint16_t{});
    case DType::UInt32: return visitor(std::uint32_t{});
    case DType::UInt64: return visitor(std::uint64_t{});
    default: fail(ErrorKind::Unsupported, "the element type {} is not supported here", dtype);
  }
}

/// Calls `visitor(T{})` with the unsigned integer of an element's size, for code that only moves
/// elements. A string is a pointer that its tensor, or the run, keeps valid; null is "".
template <typename Visitor>
decltype(auto) visit_storage(DType dtype, Visitor&& visitor) {
  switch (dtype_size(dtype)) {
    case 1: return visitor(std::uint8_t{});
    case 2: return visitor(std::uint16_t{});
    case 4: return visitor(std::uint32_t{});
    case 8: return visitor(std::uint64_t{});
    default: fail(ErrorKind::Unsupported, "the element type {} is not supported here", dtype);
  }
}

}  // namespace minirt
