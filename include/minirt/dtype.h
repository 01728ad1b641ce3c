#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "minirt/export.h"

namespace minirt {

/// An element type, numbered as in ONNX. Types narrower than a byte take one byte per element.
enum class DType : std::int32_t {
  Undefined = 0,
  Float32 = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  String = 8,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  UInt32 = 12,
  UInt64 = 13,
  BFloat16 = 16,
  Float8E4M3FN = 17,
  Float8E4M3FNUZ = 18,
  Float8E5M2 = 19,
  Float8E5M2FNUZ = 20,
  UInt4 = 21,
  Int4 = 22,
  Float4E2M1 = 23,
  Float8E8M0 = 24,
  UInt2 = 25,
  Int2 = 26,
  Float6E2M3 = 27,
  Float6E3M2 = 28,
  Sequence = 1000,  ///< The elements are tensors.
};

/// The bits of an IEEE half-precision number. Tensor::cast converts to and from float.
struct Float16 {
  std::uint16_t bits;
};

/// The upper 16 bits of a float.
struct BFloat16 {
  std::uint16_t bits;
};

/// The type's name as NumPy spells it, such as "float32".
MINIRT_API std::string_view dtype_name(DType dtype);

/// The bytes that one element takes in memory.
MINIRT_API std::size_t dtype_size(DType dtype);

MINIRT_API bool is_floating(DType dtype);

/// True for signed and unsigned integers, but not for bool.
MINIRT_API bool is_integer(DType dtype);

/// The element type that matches a C++ type.
template <typename T>
constexpr DType dtype_of() {
  using Plain = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<Plain, bool>) {
    return DType::Bool;
  } else if constexpr (std::is_same_v<Plain, float>) {
    return DType::Float32;
  } else if constexpr (std::is_same_v<Plain, double>) {
    return DType::Float64;
  } else if constexpr (std::is_same_v<Plain, Float16>) {
    return DType::Float16;
  } else if constexpr (std::is_same_v<Plain, BFloat16>) {
    return DType::BFloat16;
  } else {
    static_assert(std::is_integral_v<Plain>, "this C++ type is no tensor element");
    constexpr bool is_signed = std::is_signed_v<Plain>;
    switch (sizeof(Plain)) {
      case 1: return is_signed ? DType::Int8 : DType::UInt8;
      case 2: return is_signed ? DType::Int16 : DType::UInt16;
      case 4: return is_signed ? DType::Int32 : DType::UInt32;
      default: return is_signed ? DType::Int64 : DType::UInt64;
    }
  }
}

}  // namespace minirt
