// Every format that weights keep from the file to the kernel.

#include "core/weights/formats.h"

#include <algorithm>
#include <cstdint>

#include "core/convert.h"
#include "core/dtype.h"

namespace minirt {
namespace {

/// The format whose codes are the elements of a type.
WeightFormat format_of(DType dtype) {
  WeightFormat format = {dtype_name(dtype), dtype};
  if (format.bits() > 8) return format;
  const std::uint32_t sign_bit = code_sign_bit(dtype);
  for (std::uint32_t code = 0; code < 1U << format.bits(); ++code) {
    const auto element = static_cast<std::uint8_t>((code ^ sign_bit) - sign_bit);
    convert_elements(dtype, &element, DType::Float32, &format.values.emplace_back(), 1);
  }
  return format;
}

}  // namespace

std::uint32_t code_sign_bit(DType dtype) {
  const int bits = dtype_bits(dtype);
  return bits <= 8 && is_integer(dtype) && is_signed(dtype) ? 1U << (bits - 1) : 0;
}

const std::vector<WeightFormat>& weight_formats() {
  static const std::vector<WeightFormat> formats = {
      format_of(DType::Float32),
      format_of(DType::Float16),
      format_of(DType::BFloat16),
      format_of(DType::Int8),
      format_of(DType::UInt8),
      format_of(DType::Int4),
      format_of(DType::UInt4),
      format_of(DType::Int2),
      format_of(DType::UInt2),
      format_of(DType::Float4E2M1),
      format_of(DType::Float8E4M3FN),
      format_of(DType::Float8E5M2),
      // The two of bitsandbytes, whose codes stand for fractions of their block's maximum.
      {"fp4",
       DType::UInt4,
       {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, 0, -1.0F / 192, -2.0F / 3, -1,
        -1.0F / 3, -0.5F, -1.0F / 6, -0.25F}},
      {"nf4",
       DType::UInt4,
       {-1, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.09105004F, 0,
        0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1}},
  };
  return formats;
}

int WeightFormat::bits() const {
  return dtype_bits(code_type);
}

bool WeightFormat::is_integer() const {
  return minirt::is_integer(code_type) && name == dtype_name(code_type);
}

const WeightFormat* find_weight_format(std::string_view name) {
  const auto found = std::ranges::find(weight_formats(), name, &WeightFormat::name);
  return found != weight_formats().end() ? &*found : nullptr;
}

}  // namespace minirt
