#pragma once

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

const std::vector<WeightFormat>& weight_formats();

/// Null if there is none of that name. That of an element type has the type's name.
const WeightFormat* find_weight_format(std::string_view name);

}  // namespace minirt
