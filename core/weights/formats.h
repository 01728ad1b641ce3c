#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "minirt/dtype.h"

namespace minirt {

/// What the code of one weight stands for.
struct WeightFormat {
  std::string_view name;
  /// The element type that holds a code.
  DType code_type;
  /// For codes of up to 8 bits: the value of each.
  std::vector<float> values = {};

  int bits() const;
  /// Whether a code is an integer that stands for itself.
  bool is_integer() const;
};

/// The sign bit of a signed integer of up to 8 bits, and 0 for any other type. Flipping it makes a
/// code unsigned, and then subtracting it extends the sign.
std::uint32_t code_sign_bit(DType dtype);

const std::vector<WeightFormat>& weight_formats();

/// Null if there is none of that name. That of an element type has the type's name.
const WeightFormat* find_weight_format(std::string_view name);

}  // namespace minirt
