#pragma once

// A chain of elementwise operators as a short program. The optimizer builds these, and each
// device interprets them: on their own, or as the epilogue of a matrix product.

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "minirt/dtype.h"

namespace minirt {

/// Each means what the ONNX operator of that name does, unless noted. Integers wrap around, and an
/// integer divided by zero is an error.
enum class MapOp : std::uint8_t {
  // clang-format off
  Abs, Neg, Sign, Reciprocal, Sqrt, Floor, Ceil, Round, Exp, Expm1, Log, Log1p, Erf,
  Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
  Relu, LeakyRelu, ThresholdedRelu, Elu, Celu, Selu, Shrink,
  Sigmoid, HardSigmoid, HardSwish, Swish, Softplus, Softsign, Mish, Gelu,
  GeluTanh,  // Gelu with approximate = "tanh".
  IsNaN,
  IsInf,     // alpha is detect_negative, and beta detect_positive.
  Not, BitwiseNot,
  Cast,      // To the instruction's type, between any two numeric types.
  Add, Sub, Mul, Div, Min, Max, PRelu,
  Pow,       // The exponent may have another type than the base.
  Mod,       // The result has the divisor's sign.
  FMod,      // The result has the dividend's sign.
  And, Or, Xor, BitwiseAnd, BitwiseOr, BitwiseXor, ShiftLeft, ShiftRight,
  Equal, Less, LessOrEqual, Greater, GreaterOrEqual,
  Where,
  Clip,      // Min(Max(x, low), high), always with all three operands.
  // clang-format on
};

struct MapOpInfo {
  MapOp op;
  std::string_view name;
  int operand_count;
  bool returns_bool = false;
  /// The ONNX attributes that become an instruction's alpha and beta.
  std::string_view alpha = {};
  std::string_view beta = {};
};

/// In the order of MapOp.
std::span<const MapOpInfo> map_ops();

inline const MapOpInfo& map_op_info(MapOp op) {
  return map_ops()[static_cast<std::size_t>(op)];
}

struct MapInstruction {
  MapOp op;
  /// The result's type. Floats narrower than float32 are computed as float32, and then rounded.
  DType type;
  /// Registers: first come the program's inputs, then the result of each instruction.
  std::array<std::uint8_t, 3> operands = {};
  float alpha = 0;
  float beta = 0;

  bool operator==(const MapInstruction&) const = default;
};

struct MapProgram {
  static constexpr std::size_t kMaxInputs = 12;
  static constexpr std::size_t kMaxInstructions = 24;

  std::vector<DType> input_types;
  /// At least one. The last gives the program's result.
  std::vector<MapInstruction> instructions;

  DType result_type() const { return instructions.back().type; }
  DType register_type(std::size_t index) const {
    const std::size_t inputs = input_types.size();
    return index < inputs ? input_types[index] : instructions[index - inputs].type;
  }
  bool operator==(const MapProgram&) const = default;
};

}  // namespace minirt
