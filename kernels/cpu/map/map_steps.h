#pragma once

// The loops that run one step of an elementwise program over a rectangle.

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/cpu/common/cast.h"
#include "kernels/cpu/map/map_evaluator.h"
#include "kernels/map_lowering.h"

namespace minirt::cpu {

struct StepTarget {
  void* data;
  std::int64_t row_stride;
  std::int64_t rows;
  std::int64_t columns;
};

struct PreparedStep;
using StepFunction = void (*)(const PreparedStep& step, const MapEvaluator::Input* slots,
                              const StepTarget& target);

struct PreparedStep : MapStep {
  StepFunction function;
  std::optional<Cast> cast = {};
  /// For a quantizing step: the inputs that hold its bounds.
  std::array<std::uint8_t, 2> bounds = {};
};

std::vector<PreparedStep> prepare_steps(const LoweredMap& program);

/// The same steps with a quantizing one in place of the last four or five, if those are
/// QuantizeLinear's. Else nothing.
std::vector<PreparedStep> with_quantizing_step(std::span<const PreparedStep> steps,
                                               std::size_t input_count);

/// Plain loops, for any step but Where.
StepFunction scalar_step(const MapStep& step);

// Vector loops, or null where there is none. Those for integers include Where, for any type.
StepFunction float_step(const MapStep& step);
StepFunction integer_step(const MapStep& step);

/// Casts its first operand to float32 from integers of up to 16 bits, subtracts the third if it
/// `subtracts`, and multiplies by the second.
StepFunction dequantizing_step(DType source, bool subtracts);

/// Divides its first operand by the second, rounds, adds the third if it `adds`, clips and casts,
/// from float32 to integers of 8 or 16 bits. Each bound must be one number, which int32 can hold.
StepFunction quantizing_step(DType result, bool adds);

}  // namespace minirt::cpu
