#include "kernels/cpu/product/gemm_integer_epilogue.h"

#include <cmath>
#include <utility>

namespace minirt::cpu {

IntegerEpilogue::IntegerEpilogue(const std::optional<Epilogue>& epilogue, DType result)
    : epilogue_(epilogue.value_or(Epilogue{{{result}, {{MapOp::Cast, result}}}, {}})),
      evaluator_(epilogue_.program) {
  const MapProgram& program = epilogue_.program;
  const MapInstruction& last = program.instructions.back();
  stores_bytes_ = last.op == MapOp::Cast && (result == DType::UInt8 || result == DType::Int8);
  const std::size_t registers = program.input_types.size() + program.instructions.size();
  is_chain_ =
      !epilogue || follow(stores_bytes_ ? last.operands[0] : static_cast<int>(registers) - 1);
}

bool IntegerEpilogue::follow(int value) {
  if (value == 0) return true;
  const std::int64_t index = value - std::ssize(epilogue_.program.input_types);
  if (index < 0 || epilogue_.program.instructions[index].type != DType::Float32) return false;
  const MapInstruction& instruction = epilogue_.program.instructions[index];
  auto [chain, other, third] = instruction.operands;
  std::optional<Link> link;
  switch (instruction.op) {
    case MapOp::Cast: return follow(chain);
    case MapOp::Relu: link = {TileStep::Kind::Relu}; break;
    case MapOp::Round: link = {TileStep::Kind::Round}; break;
    case MapOp::Clip:
      if (is_number(other) && is_number(third)) link = {TileStep::Kind::Clip, other, third};
      break;
    case MapOp::Add:
    case MapOp::Mul:
      if (!link_with(instruction.op, other)) std::swap(chain, other);
      [[fallthrough]];
    default: link = link_with(instruction.op, other);
  }
  if (!link || !follow(chain)) return false;
  links_.push_back(*link);
  return true;
}

auto IntegerEpilogue::link_with(MapOp op, int other) const -> std::optional<Link> {
  using Kind = TileStep::Kind;
  if (is_number(other)) {
    if (op == MapOp::Add) return Link{Kind::Add, other};
    if (op == MapOp::Sub) return Link{Kind::Sub, other};
    if (op == MapOp::Mul) return Link{Kind::Mul, other};
    if (op == MapOp::Div) return Link{Kind::Div, other};
  } else if (is_input(other, DType::Float32, 1)) {
    if (op == MapOp::Add) return Link{.kind = Kind::AddMatrix, .matrix = other};
    if (op == MapOp::Mul) return Link{.kind = Kind::MulMatrix, .matrix = other};
  }
  return op == MapOp::Add ? dequantized(other) : std::nullopt;
}

auto IntegerEpilogue::dequantized(int value) const -> std::optional<Link> {
  const MapInstruction* scaling = made_by(value, MapOp::Mul);
  if (scaling == nullptr || !is_number(scaling->operands[1])) return {};
  Link link = {.kind = TileStep::Kind::AddUInt8Matrix, .second = scaling->operands[1]};
  value = scaling->operands[0];
  const MapInstruction* centering = made_by(value, MapOp::Sub);
  if (centering != nullptr && is_number(centering->operands[1])) {
    value = centering->operands[0];
    link.first = centering->operands[1];
  }
  const MapInstruction* cast = made_by(value, MapOp::Cast);
  if (cast == nullptr) return {};
  link.matrix = cast->operands[0];
  if (is_input(link.matrix, DType::UInt8, 1)) return link;
  link.kind = TileStep::Kind::AddInt8Matrix;
  return is_input(link.matrix, DType::Int8, 1) ? std::optional(link) : std::nullopt;
}

const MapInstruction* IntegerEpilogue::made_by(int value, MapOp op) const {
  const std::int64_t index = value - std::ssize(epilogue_.program.input_types);
  if (index < 0) return nullptr;
  const MapInstruction& instruction = epilogue_.program.instructions[index];
  return instruction.op == op && instruction.type == DType::Float32 ? &instruction : nullptr;
}

bool IntegerEpilogue::is_input(int value, DType type, std::int64_t column_stride) const {
  return value >= 1 && value <= std::ssize(epilogue_.strides) &&
         epilogue_.program.input_types[value] == type &&
         epilogue_.strides[value - 1].column == column_stride;
}

bool IntegerEpilogue::is_number(int value) const {
  return is_input(value, DType::Float32, 0) && epilogue_.strides[value - 1].row == 0;
}

std::optional<std::span<const TileStep>> IntegerEpilogue::tile_steps(const void* const* operands,
                                                                     Steps& room) const {
  using Kind = TileStep::Kind;
  if (!is_chain_) return {};
  const auto number = [&](int input) {
    return input != 0 ? *static_cast<const float*>(operands[input - 1]) : 0.0F;
  };
  std::size_t count = 0;
  for (const Link& link : links_) {
    TileStep& step = room[count] = {link.kind, number(link.first), number(link.second)};
    if (link.matrix != 0) {
      step.matrix = operands[link.matrix - 1];
      step.row_stride = epilogue_.strides[link.matrix - 1].row;
    }
    // Adding 0 changes only the sign of a zero, which bytes do not keep.
    const bool does_nothing = (step.kind == Kind::Div && step.first == 1) ||
                              (step.kind == Kind::Add && step.first == 0 && stores_bytes_);
    if (!does_nothing) ++count;
  }
  const std::span<const TileStep> steps(room.data(), count);
  const bool is_bounded = !steps.empty() && steps.back().kind == Kind::Clip &&
                          std::abs(steps.back().first) + std::abs(steps.back().second) < 0x1p31F;
  return !stores_bytes_ || is_bounded ? std::optional(steps) : std::nullopt;
}

void IntegerEpilogue::interpret(const void* const* operands, const Block& block,
                                MapEvaluator::Input sums, void* target,
                                std::int64_t target_stride) const {
  std::array<MapEvaluator::Input, MapProgram::kMaxInputs> inputs = {sums};
  for (std::size_t index = 0; index < epilogue_.strides.size(); ++index) {
    const auto [row, column] = epilogue_.strides[index];
    const std::size_t offset = (block.row * row + block.column * column) *
                               dtype_size(epilogue_.program.input_types[index + 1]);
    inputs[index + 1] = {static_cast<const std::byte*>(operands[index]) + offset, row, column};
  }
  evaluator_.run(inputs.data(), target, target_stride, block.rows, block.columns);
}

}  // namespace minirt::cpu
