#include "kernels/map_lowering.h"

#include <algorithm>
#include <bitset>
#include <numeric>
#include <utility>

#include "core/dtype.h"

namespace minirt {
namespace {

/// Inputs and their widened forms, and up to five steps for each instruction.
constexpr std::size_t kMaxValues = 2 * MapProgram::kMaxInputs + 5 * MapProgram::kMaxInstructions;

bool is_defined(MapOp op, DType type) {
  if (op == MapOp::Where) return true;
  if (type == DType::String) return op == MapOp::Equal;
  switch (op) {
    case MapOp::Not:
    case MapOp::And:
    case MapOp::Or:
    case MapOp::Xor: return type == DType::Bool;
    case MapOp::BitwiseNot:
    case MapOp::ShiftLeft:
    case MapOp::ShiftRight: return is_integer(type);
    case MapOp::BitwiseAnd:
    case MapOp::BitwiseOr:
    case MapOp::BitwiseXor: return !is_floating(type);
    default: return true;
  }
}

/// The other operators take integers by way of float64.
bool has_integer_form(MapOp op) {
  const bool is_unary = op < MapOp::IsNaN;
  return !is_unary || op == MapOp::Abs || op == MapOp::Neg || op == MapOp::Sign ||
         op == MapOp::Relu;
}

/// Emits steps on numbered values, and then gives each value a slot.
class Lowering {
 public:
  explicit Lowering(const MapProgram& program) : program_(program) {
    std::copy(program.input_types.begin(), program.input_types.end(), types_.begin());
    std::iota(value_of_register_.begin(), value_of_register_.end(), 0);
    steps_.reserve(program.instructions.size() + 2);
  }

  LoweredMap lower() {
    std::size_t next_register = input_count();
    for (const MapInstruction& instruction : program_.instructions) {
      value_of_register_[next_register++] = lower(instruction);
    }
    const Value result = value_of_register_[next_register - 1];
    const bool is_last = !steps_.empty() && steps_.back().result == result;
    if (!is_last || types_[result] != program_.result_type()) cast(result, program_.result_type());
    const std::size_t slot_count = assign_slots();
    return {std::move(steps_), slot_count};
  }

 private:
  using Value = std::uint8_t;

  std::size_t input_count() const { return program_.input_types.size(); }

  Value emit(MapStep step) {
    step.result = input_count() + steps_.size();
    std::fill(step.operands.begin() + step.operand_count, step.operands.end(), step.operands[0]);
    types_[step.result] = step.result_type;
    steps_.push_back(step);
    return step.result;
  }

  Value cast(Value value, DType type) {
    return emit({MapOp::Cast, 1, {value}, 0, types_[value], type, 0, 0});
  }

  Value convert(Value value, DType type) {
    if (types_[value] == type) return value;
    if (type != compute_type(types_[value])) return cast(value, type);
    if (widened_[value] == 0) widened_[value] = cast(value, type);
    return widened_[value];
  }

  DType working_type(MapOp op, const std::array<Value, 3>& operands) const {
    if (op == MapOp::Where) {
      const DType type = types_[operands[1]];
      return type == types_[operands[2]] ? type : compute_type(type);
    }
    const DType type = compute_type(types_[operands[0]]);
    if (!is_integer(type)) return type;
    if (op == MapOp::Pow && types_[operands[1]] != type) {
      return is_floating(types_[operands[1]]) ? DType::Float64 : DType::Int64;
    }
    return has_integer_form(op) ? type : DType::Float64;
  }

  Value lower(const MapInstruction& instruction) {
    const MapOpInfo& info = map_op_info(instruction.op);
    std::array<Value, 3> operands = {};
    for (int index = 0; index < info.operand_count; ++index) {
      operands[index] = value_of_register_[instruction.operands[index]];
    }
    MapOp op = instruction.op;
    const DType type = working_type(op, operands);
    if (!is_defined(op, type)) fail(ErrorKind::Unsupported, "{} does not take {}", info.name, type);
    if (op == MapOp::Cast) return convert(operands[0], instruction.type);
    for (int index = 0; index < info.operand_count; ++index) {
      const bool is_condition = op == MapOp::Where && index == 0;
      operands[index] = convert(operands[index], is_condition ? DType::Bool : type);
    }
    if (op == MapOp::Greater || op == MapOp::GreaterOrEqual) {
      op = op == MapOp::Greater ? MapOp::Less : MapOp::LessOrEqual;
      std::swap(operands[0], operands[1]);
    }
    const Value result =
        emit({op, static_cast<std::uint8_t>(info.operand_count), operands, 0, type,
              info.returns_bool ? DType::Bool : type, instruction.alpha, instruction.beta});
    return convert(result, instruction.type);
  }

  std::size_t assign_slots() {
    std::array<std::uint8_t, kMaxValues> last_reader = {};
    for (const MapStep& step : steps_) {
      last_reader[step.result] = step.result;
      for (const Value operand : step.operands) last_reader[operand] = step.result;
    }
    std::array<std::uint8_t, kMaxValues> slot_of = {};
    std::iota(slot_of.begin(), slot_of.begin() + input_count(), 0);
    std::bitset<LoweredMap::kMaxSlots> is_taken;
    std::size_t slot_count = 0;
    for (MapStep& step : steps_) {
      const Value result = step.result;
      std::size_t slot = input_count();
      while (is_taken[slot]) ++slot;
      slot_count = std::max(slot_count, slot + 1);
      is_taken[slot] = last_reader[result] != result;
      step.result = slot_of[result] = slot;
      for (Value& operand : step.operands) {
        if (last_reader[operand] == result) is_taken[slot_of[operand]] = false;
        operand = slot_of[operand];
      }
    }
    return slot_count;
  }

  const MapProgram& program_;
  std::vector<MapStep> steps_;
  std::array<DType, kMaxValues> types_;
  /// 0 until a value has been widened to its compute type.
  std::array<Value, kMaxValues> widened_ = {};
  std::array<Value, MapProgram::kMaxInputs + MapProgram::kMaxInstructions> value_of_register_;
};

}  // namespace

LoweredMap lower_map(const MapProgram& program) {
  if (program.input_types.size() > MapProgram::kMaxInputs || program.instructions.empty() ||
      program.instructions.size() > MapProgram::kMaxInstructions) {
    fail(ErrorKind::Unsupported, "an elementwise program cannot have {} inputs and {} instructions",
         program.input_types.size(), program.instructions.size());
  }
  return Lowering(program).lower();
}

void fail_division_by_zero() {
  fail(ErrorKind::RunFailed, "an integer is divided by zero");
}

}  // namespace minirt
