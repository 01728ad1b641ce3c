#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/map_program.h"

namespace minirt {

/// An instruction whose operands all have one type, apart from Where's condition. Only Cast and
/// Where see floats narrower than float32. Greater and GreaterOrEqual have become their mirrors.
struct MapStep {
  MapOp op;
  std::uint8_t operand_count;
  /// Slots. Those beyond the count repeat the first.
  std::array<std::uint8_t, 3> operands;
  /// A slot that is neither an input's nor one of this step's operands.
  std::uint8_t result;
  DType operand_type;
  DType result_type;
  float alpha;
  float beta;
};

/// A program as devices run it. The first slots hold the inputs, and the others are reused.
struct LoweredMap {
  /// Every register in two types, and the casts around one step.
  static constexpr std::size_t kMaxSlots =
      2 * (MapProgram::kMaxInputs + MapProgram::kMaxInstructions) + 4;

  std::vector<MapStep> steps;
  std::size_t slot_count = 0;
};

/// Makes every conversion a step of its own. Throws if an operator does not take its operands.
LoweredMap lower_map(const MapProgram& program);

/// What every device says of an element for which scalar::divides_by_zero holds.
[[noreturn]] void fail_division_by_zero();

}  // namespace minirt
