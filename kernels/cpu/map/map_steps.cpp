// Chooses the loops for a program. Each step is a pass over a block, and quantized models spell
// their commonest operators in three to five of them, so those have loops of their own.

#include "kernels/cpu/map/map_steps.h"

#include <algorithm>

#include "core/dtype.h"

namespace minirt::cpu {
namespace {

PreparedStep prepared(const MapStep& step) {
  const DType type = step.operand_type;
  if (step.op == MapOp::Cast) return {step, scalar_step(step), Cast(type, step.result_type)};
  const bool is_on_floats = is_floating(type) && step.op != MapOp::Where;
  const StepFunction function = is_on_floats ? float_step(step) : integer_step(step);
  return {step, function != nullptr ? function : scalar_step(step)};
}

/// Whether one of the steps reads what the slot holds before them.
bool is_read(std::span<const MapStep> steps, std::uint8_t slot) {
  for (const MapStep& step : steps) {
    if (std::ranges::count(step.operands, slot) > 0) return true;
    if (step.result == slot) break;
  }
  return false;
}

/// Takes DequantizeLinear's two or three steps off the front, if they are there.
std::optional<PreparedStep> take_dequantizing_step(std::span<const MapStep>& steps) {
  const MapStep& cast = steps[0];
  const bool subtracts = steps.size() > 1 && steps[1].op == MapOp::Sub;
  const std::size_t last = subtracts ? 2 : 1;
  if (steps.size() <= last || cast.op != MapOp::Cast || steps[last].op != MapOp::Mul ||
      cast.result_type != DType::Float32 || !is_integer(cast.operand_type) ||
      dtype_size(cast.operand_type) > 2) {
    return {};
  }
  PreparedStep whole{steps[last], dequantizing_step(cast.operand_type, subtracts)};
  whole.operands = {cast.operands[0], steps[last].operands[1], steps[1].operands[1]};
  for (std::size_t index = 0; index < last; ++index) {
    const std::uint8_t skipped = steps[index].result;
    if (steps[index + 1].operands[0] != skipped || is_read(steps.subspan(index + 2), skipped) ||
        steps[index + 1].operands[1] == skipped) {
      return {};
    }
  }
  if (std::ranges::count(whole.operands, whole.result) > 0) return {};
  steps = steps.subspan(last + 1);
  return whole;
}

}  // namespace

std::vector<PreparedStep> prepare_steps(const LoweredMap& program) {
  std::vector<PreparedStep> steps;
  steps.reserve(program.steps.size());
  for (std::span<const MapStep> rest = program.steps; !rest.empty();) {
    if (const std::optional<PreparedStep> whole = take_dequantizing_step(rest)) {
      steps.push_back(*whole);
    } else {
      steps.push_back(prepared(rest[0]));
      rest = rest.subspan(1);
    }
  }
  return steps;
}

std::vector<PreparedStep> with_quantizing_step(std::span<const PreparedStep> steps,
                                               std::size_t input_count) {
  using enum MapOp;
  const bool adds = steps.size() >= 5 && steps[steps.size() - 3].op == Add;
  const std::size_t length = adds ? 5 : 4;
  if (steps.size() < length) return {};
  const std::span tail = steps.last(length);
  const PreparedStep& clip = tail[length - 2];
  const DType result = tail.back().result_type;
  if (tail[0].op != Div || tail[1].op != Round || clip.op != Clip || tail.back().op != Cast ||
      !is_integer(result) || (dtype_bits(result) != 8 && dtype_bits(result) != 16)) {
    return {};
  }
  for (std::size_t index = 1; index < length; ++index) {
    const PreparedStep& step = tail[index];
    if (step.operands[0] != tail[index - 1].result || step.operand_type != DType::Float32)
      return {};
  }
  const std::uint8_t zero = adds ? tail[2].operands[1] : tail[0].operands[1];
  const bool is_zero_made_within = adds && (zero == tail[0].result || zero == tail[1].result);
  if (is_zero_made_within || std::max(clip.operands[1], clip.operands[2]) >= input_count) return {};
  std::vector<PreparedStep> shorter(steps.begin(), steps.end() - std::ssize(tail) + 1);
  shorter.back().function = quantizing_step(result, adds);
  shorter.back().operands[2] = zero;
  shorter.back().bounds = {clip.operands[1], clip.operands[2]};
  return shorter;
}

}  // namespace minirt::cpu
