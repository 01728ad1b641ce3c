#include "core/dtype.h"

#include <algorithm>
#include <array>

#include "minirt/tensor.h"

namespace minirt {
namespace {

enum class Family { Other, Signed, Unsigned, Floating };

struct Traits {
  std::string_view name = "undefined";
  int bits = 0;
  Family family = Family::Other;
  /// Integers up to 2^precision are exact.
  int precision = 0;
};

// Indexed by ONNX's number.
constexpr std::array<Traits, 29> kTraits = {{
    {},
    {"float32", 32, Family::Floating, 24},
    {"uint8", 8, Family::Unsigned, 8},
    {"int8", 8, Family::Signed, 7},
    {"uint16", 16, Family::Unsigned, 16},
    {"int16", 16, Family::Signed, 15},
    {"int32", 32, Family::Signed, 31},
    {"int64", 64, Family::Signed, 63},
    {"string", 8 * sizeof(const std::string*)},
    {"bool", 8},
    {"float16", 16, Family::Floating, 11},
    {"float64", 64, Family::Floating, 53},
    {"uint32", 32, Family::Unsigned, 32},
    {"uint64", 64, Family::Unsigned, 64},
    {},  // complex64
    {},  // complex128
    {"bfloat16", 16, Family::Floating, 8},
    {"float8_e4m3fn", 8, Family::Floating, 4},
    {"float8_e4m3fnuz", 8, Family::Floating, 4},
    {"float8_e5m2", 8, Family::Floating, 3},
    {"float8_e5m2fnuz", 8, Family::Floating, 3},
    {"uint4", 4, Family::Unsigned, 4},
    {"int4", 4, Family::Signed, 3},
    {"float4_e2m1fn", 4, Family::Floating, 2},
    {"float8_e8m0fnu", 8, Family::Floating, 0},
    {"uint2", 2, Family::Unsigned, 2},
    {"int2", 2, Family::Signed, 1},
    {"float6_e2m3fn", 6, Family::Floating, 4},
    {"float6_e3m2fn", 6, Family::Floating, 3},
}};
constexpr Traits kSequenceTraits = {"sequence", 8 * sizeof(Tensor)};

const Traits& traits(DType dtype) {
  if (dtype == DType::Sequence) return kSequenceTraits;
  const auto number = static_cast<std::size_t>(dtype);
  return kTraits[number < kTraits.size() ? number : 0];
}

}  // namespace

std::string_view dtype_name(DType dtype) {
  return traits(dtype).name;
}

std::size_t dtype_size(DType dtype) {
  return (traits(dtype).bits + 7) / 8;
}

int dtype_bits(DType dtype) {
  return traits(dtype).bits;
}

bool is_floating(DType dtype) {
  return traits(dtype).family == Family::Floating;
}

bool is_integer(DType dtype) {
  const Family family = traits(dtype).family;
  return family == Family::Signed || family == Family::Unsigned;
}

bool is_signed(DType dtype) {
  return traits(dtype).family == Family::Signed || is_floating(dtype);
}

std::optional<DType> dtype_from_onnx(std::int64_t number) {
  if (number < 0 || number >= std::ssize(kTraits) || kTraits[number].bits == 0) return {};
  return static_cast<DType>(number);
}

bool converts_exactly(DType from, DType to) {
  if (from == to) return true;
  const bool to_wide_float = is_floating(to) && dtype_bits(to) >= 16;
  if (is_floating(from)) return is_floating(to) && dtype_bits(to) >= std::max(32, dtype_bits(from));
  if (!is_integer(to) && !to_wide_float) return false;
  if (from == DType::Bool) return true;
  const bool keeps_sign = is_signed(to) || !is_signed(from);
  return is_integer(from) && keeps_sign && traits(from).precision <= traits(to).precision;
}

DType compute_type(DType dtype) {
  return is_floating(dtype) && dtype_bits(dtype) < 32 ? DType::Float32 : dtype;
}

}  // namespace minirt
