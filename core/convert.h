#pragma once

#include <cstdint>

#include "minirt/dtype.h"

namespace minirt {

/// How values are fitted into the 8-bit float types, as in the attributes of ONNX's Cast.
struct CastMode {
  enum class PowerOfTwo : std::uint8_t { Up, Down, Nearest };

  bool saturate = true;
  PowerOfTwo round_mode = PowerOfTwo::Up;
};

/// Converts contiguous elements between any two numeric types or bool, one at a time. This defines
/// the result; kernels vectorize the common pairs. Floats round to nearest even. They become
/// integers by truncation: NaN gives 0, and the value saturates to int32 (or to the type itself, if
/// that holds larger values) and then wraps around, as integers do. What integers of 4 or 2 bits
/// cannot hold becomes 0, as in ONNX's reference.
void convert_elements(DType from, const void* source, DType to, void* target, std::int64_t count,
                      CastMode mode = {});

}  // namespace minirt
