#include "kernels/cpu/product/epilogue.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace minirt::cpu {
namespace {

using Kind = TileStep::Kind;
using Link = SplitEpilogue::Link;

/// Finds in a program the steps that lead from the sums to one of its registers.
class ChainMatcher {
 public:
  explicit ChainMatcher(const Epilogue& epilogue) : epilogue_(&epilogue) {}

  std::optional<std::vector<Link>> links_to(int value) const {
    if (value == 0) return std::vector<Link>();
    const MapInstruction* instruction = float_instruction(value);
    if (instruction == nullptr) return {};
    auto [chain, other, third] = instruction->operands;
    std::optional<Link> link;
    switch (instruction->op) {
      case MapOp::Cast: return links_to(chain);
      case MapOp::Relu: link = {Kind::Relu}; break;
      case MapOp::Round: link = {Kind::Round}; break;
      case MapOp::HardSwish: link = {Kind::HardSwish}; break;
      case MapOp::Clip:
        if (is_number(other) && is_number(third)) link = {Kind::Clip, other, third};
        break;
      case MapOp::Where: {
        const MapInstruction* test = instruction_of(chain);
        if (test == nullptr || test->op != MapOp::IsNaN || test->operands[0] != third) return {};
        if (is_number(other)) link = {Kind::ReplaceNan, other};
        chain = third;
        break;
      }
      case MapOp::Add:
      case MapOp::Mul:
        if (!link_with(instruction->op, other)) std::swap(chain, other);
        [[fallthrough]];
      default: link = link_with(instruction->op, other);
    }
    std::optional<std::vector<Link>> links = link ? links_to(chain) : std::nullopt;
    if (links) links->push_back(*link);
    return links;
  }

 private:
  std::optional<Link> link_with(MapOp op, int other) const {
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

  std::optional<Link> dequantized(int value) const {
    const MapInstruction* scaling = made_by(value, MapOp::Mul);
    if (scaling == nullptr || !is_number(scaling->operands[1])) return {};
    Link link = {.kind = Kind::AddUInt8Matrix, .second = scaling->operands[1]};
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
    link.kind = Kind::AddInt8Matrix;
    return is_input(link.matrix, DType::Int8, 1) ? std::optional(link) : std::nullopt;
  }

  /// Null for an input.
  const MapInstruction* instruction_of(int value) const {
    const std::int64_t index = value - std::ssize(epilogue_->program.input_types);
    return index >= 0 ? &epilogue_->program.instructions[index] : nullptr;
  }

  /// Null unless an instruction has computed the register, as a float32.
  const MapInstruction* float_instruction(int value) const {
    const MapInstruction* instruction = instruction_of(value);
    return instruction != nullptr && instruction->type == DType::Float32 ? instruction : nullptr;
  }

  const MapInstruction* made_by(int value, MapOp op) const {
    const MapInstruction* instruction = float_instruction(value);
    return instruction != nullptr && instruction->op == op ? instruction : nullptr;
  }

  bool is_input(int value, DType type, std::int64_t column_stride) const {
    return value >= 1 && value <= std::ssize(epilogue_->strides) &&
           epilogue_->program.input_types[value] == type &&
           epilogue_->strides[value - 1].column == column_stride;
  }

  bool is_number(int value) const {
    return is_input(value, DType::Float32, 0) && epilogue_->strides[value - 1].row == 0;
  }

  const Epilogue* epilogue_;
};

/// The program without its first `count` instructions, whose result becomes the first input.
/// Nothing if it needs more of them than that.
std::optional<MapProgram> without_prefix(const MapProgram& program, int count) {
  if (count == 0) return program;
  const auto inputs = static_cast<int>(program.input_types.size());
  const int result = inputs + count - 1;
  MapProgram rest = {program.input_types,
                     {program.instructions.begin() + count, program.instructions.end()}};
  for (MapInstruction& instruction : rest.instructions) {
    for (std::uint8_t& operand :
         std::span(instruction.operands).first(map_op_info(instruction.op).operand_count)) {
      if (operand == 0 || (operand >= inputs && operand < result)) return {};
      if (operand >= result) operand = operand == result ? 0 : operand - count;
    }
  }
  return rest;
}

bool is_byte(DType dtype) {
  return dtype == DType::UInt8 || dtype == DType::Int8;
}

}  // namespace

SplitEpilogue::SplitEpilogue(const std::optional<Epilogue>& epilogue, Tiles tiles, DType result)
    : first_addend_(tiles == Tiles::FloatsWithBias ? 1 : 0),
      sum_type_(epilogue ? epilogue->program.input_types[0] : result),
      result_type_(result),
      links_(std::in_place) {
  if (!epilogue) {
    if (tiles == Tiles::Integers) rest_.emplace(MapProgram{{result}, {{MapOp::Cast, result}}});
    return;
  }
  const MapProgram& program = epilogue->program;
  for (std::size_t index = 0; index < epilogue->strides.size(); ++index) {
    const auto element_size = static_cast<std::int64_t>(dtype_size(program.input_types[index + 1]));
    operands_.push_back({epilogue->strides[index], element_size});
  }
  if (tiles == Tiles::None) {
    rest_.emplace(program);
    return;
  }
  const ChainMatcher matcher(*epilogue);
  const auto last_input = static_cast<int>(program.input_types.size()) - 1;
  const auto length = static_cast<int>(program.instructions.size());
  if (tiles == Tiles::Integers) {
    const MapInstruction& last = program.instructions.back();
    const bool stores_bytes = last.op == MapOp::Cast && is_byte(result);
    links_ = matcher.links_to(stores_bytes ? last.operands[0] : last_input + length);
    rest_.emplace(program);
    return;
  }
  for (int count = length; count >= 0; --count) {
    links_ = matcher.links_to(count == 0 ? 0 : last_input + count);
    if (!links_ || !fits_tile_output(*links_)) continue;
    const std::optional<MapProgram> rest = without_prefix(program, count);
    if (!rest) continue;
    if (count < length) rest_.emplace(*rest);
    return;
  }
}

std::size_t SplitEpilogue::slot_for(const Link& link, std::size_t first_free) const {
  // Only the last addend is prefetched, so a whole matrix goes there.
  return std::max<std::size_t>(first_free, operands_[link.matrix - 1].strides.row != 0 ? 1 : 0);
}

bool SplitEpilogue::fits_tile_output(std::span<const Link> links) const {
  std::size_t first_free = first_addend_;
  for (; !links.empty() && links.front().kind == Kind::AddMatrix; links = links.subspan(1)) {
    first_free = slot_for(links.front(), first_free) + 1;
  }
  if (first_free > TileOutput().addends.size() || links.size() > 1) return false;
  return links.empty() || links[0].kind == Kind::Relu || links[0].kind == Kind::Clip ||
         links[0].kind == Kind::HardSwish;
}

TileStep SplitEpilogue::step_of(const Link& link, const void* const* operands) const {
  const auto number = [&](int input) {
    return input != 0 ? *static_cast<const float*>(operands[input - 1]) : 0.0F;
  };
  if (link.matrix == 0) return {link.kind, number(link.first), number(link.second)};
  return {link.kind, number(link.first), number(link.second), operands[link.matrix - 1],
          operands_[link.matrix - 1].strides.row};
}

TileOutput SplitEpilogue::tile_output(const void* const* operands, float* result,
                                      std::int64_t columns) const {
  TileOutput output = {.data = result, .row_stride = columns};
  std::size_t first_free = first_addend_;
  for (const Link& link : *links_) {
    const TileStep step = step_of(link, operands);
    if (step.kind == Kind::AddMatrix) {
      first_free = slot_for(link, first_free);
      output.addends[first_free++] = {static_cast<const float*>(step.matrix), step.row_stride};
      continue;
    }
    output.activation = step.kind == Kind::HardSwish ? Activation::HardSwish : Activation::Clamp;
    output.low = step.first;
    output.high = step.kind == Kind::Clip ? step.second : std::numeric_limits<float>::infinity();
  }
  return output;
}

std::optional<std::span<const TileStep>> SplitEpilogue::tile_steps(const void* const* operands,
                                                                   Steps& room) const {
  if (!links_) return {};
  std::size_t count = 0;
  for (const Link& link : *links_) {
    const TileStep& step = room[count] = step_of(link, operands);
    // Adding 0 changes only the sign of a zero, which bytes do not keep.
    const bool does_nothing = (step.kind == Kind::Div && step.first == 1) ||
                              (step.kind == Kind::Add && step.first == 0 && is_byte(result_type_));
    if (!does_nothing) ++count;
  }
  const std::span<const TileStep> steps(room.data(), count);
  const bool is_bounded = !steps.empty() && steps.back().kind == Kind::Clip &&
                          std::abs(steps.back().first) + std::abs(steps.back().second) < 0x1p31F;
  return !is_byte(result_type_) || is_bounded ? std::optional(steps) : std::nullopt;
}

void SplitEpilogue::interpret(const void* const* operands, const Block& block,
                              MapEvaluator::Input sums, void* target,
                              std::int64_t target_stride) const {
  std::array<MapEvaluator::Input, MapProgram::kMaxInputs> inputs;
  inputs[0] = sums;
  for (std::size_t index = 0; index < operands_.size(); ++index) {
    const auto& [strides, element_size] = operands_[index];
    const std::int64_t offset = block.row * strides.row + block.column * strides.column;
    inputs[index + 1] = {static_cast<const std::byte*>(operands[index]) + offset * element_size,
                         strides.row, strides.column};
  }
  rest_->run(inputs.data(), target, target_stride, block.rows, block.columns);
}

}  // namespace minirt::cpu
