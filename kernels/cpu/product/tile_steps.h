#pragma once

#include <cstdint>

namespace minirt::cpu {

/// One float32 operation on a tile that is in registers.
struct TileStep {
  enum class Kind : std::uint8_t {
    // With the number `first`; Clip goes from that to `second`.
    Add,
    Sub,
    Mul,
    Div,
    Clip,
    /// `first` takes the place of a NaN.
    ReplaceNan,
    // With no operand.
    Relu,
    Round,
    HardSwish,
    // With a matrix, which may repeat one row.
    AddMatrix,
    MulMatrix,
    /// Adds (matrix - first) * second.
    AddUInt8Matrix,
    AddInt8Matrix,
  };

  Kind kind;
  float first = 0;
  float second = 0;
  const void* matrix = nullptr;
  std::int64_t row_stride = 0;
};

}  // namespace minirt::cpu
