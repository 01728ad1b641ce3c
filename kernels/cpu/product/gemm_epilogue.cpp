#include "kernels/cpu/product/gemm_epilogue.h"

#include <algorithm>
#include <limits>
#include <span>

namespace minirt::cpu {
namespace {

bool reads(const MapInstruction& instruction, int value) {
  const auto used =
      std::span(instruction.operands).first(map_op_info(instruction.op).operand_count);
  return std::ranges::find(used, value) != used.end();
}

/// The program without its first `count` instructions, whose result becomes the first input.
MapProgram without_prefix(const MapProgram& program, int count) {
  const auto inputs = static_cast<int>(program.input_types.size());
  MapProgram rest = {program.input_types,
                     {program.instructions.begin() + count, program.instructions.end()}};
  for (MapInstruction& instruction : rest.instructions) {
    for (std::uint8_t& operand : instruction.operands) {
      if (operand >= inputs) operand = operand < inputs + count ? 0 : operand - count;
    }
  }
  return rest;
}

}  // namespace

SplitEpilogue::SplitEpilogue(const std::optional<Epilogue>& epilogue, bool keep_bias_free)
    : next_addend_(keep_bias_free ? 1 : 0) {
  if (!epilogue) return;
  const MapProgram& program = epilogue->program;
  operands_.reserve(epilogue->strides.size());
  for (std::size_t index = 0; index < epilogue->strides.size(); ++index) {
    const auto element_size = static_cast<std::int64_t>(dtype_size(program.input_types[index + 1]));
    operands_.push_back({epilogue->strides[index], element_size});
  }
  int absorbed = 0;
  int chain = 0;
  for (std::span left(program.instructions); !left.empty(); left = left.subspan(1)) {
    const auto reads_chain = [&](const MapInstruction& later) { return reads(later, chain); };
    if (std::ranges::any_of(left.subspan(1), reads_chain) || !absorb(*epilogue, left[0], chain)) {
      rest_.emplace(without_prefix(program, absorbed));
      return;
    }
    chain = static_cast<int>(program.input_types.size()) + absorbed++;
  }
}

bool SplitEpilogue::absorb(const Epilogue& epilogue, const MapInstruction& instruction, int chain) {
  if (activation_ != Activation::None || instruction.type != DType::Float32) return false;
  const auto is_operand = [&](int value) {
    return value >= 1 && value <= std::ssize(operands_) &&
           epilogue.program.input_types[value] == DType::Float32;
  };
  const auto is_scalar = [&](int value) {
    return is_operand(value) && operands_[value - 1].strides.row == 0 &&
           operands_[value - 1].strides.column == 0;
  };
  const auto [first, second, third] = instruction.operands;
  if (instruction.op == MapOp::Add && (first == chain || second == chain)) {
    const int other = first == chain ? second : first;
    if (!is_operand(other) || operands_[other - 1].strides.column != 1) return false;
    // Only the last addend is prefetched, so a whole matrix goes there.
    if (next_addend_ == 0 && operands_[other - 1].strides.row != 0) next_addend_ = 1;
    if (next_addend_ == addends_.size()) return false;
    addends_[next_addend_++] = other - 1;
    return true;
  }
  if (first != chain) return false;
  if (instruction.op == MapOp::Relu) activation_ = Activation::Clamp;
  if (instruction.op == MapOp::HardSwish) activation_ = Activation::HardSwish;
  if (instruction.op == MapOp::Clip && is_scalar(second) && is_scalar(third)) {
    activation_ = Activation::Clamp;
    low_ = second - 1;
    high_ = third - 1;
  }
  return activation_ != Activation::None;
}

TileOutput SplitEpilogue::tile_output(const void* const* operands, float* result,
                                      std::int64_t columns) const {
  const auto floats = [&](int index) { return static_cast<const float*>(operands[index]); };
  TileOutput output = {.data = result, .row_stride = columns, .activation = activation_};
  output.low = low_ == kNone ? 0 : *floats(low_);
  output.high = high_ == kNone ? std::numeric_limits<float>::infinity() : *floats(high_);
  for (std::size_t slot = 0; slot < addends_.size(); ++slot) {
    const int index = addends_[slot];
    if (index != kNone) output.addends[slot] = {floats(index), operands_[index].strides.row};
  }
  return output;
}

void SplitEpilogue::run_rest(const void* const* operands, const TileOutput& output,
                             const Block& block) const {
  float* corner = output.data + block.row * output.row_stride + block.column;
  std::array<MapEvaluator::Input, MapProgram::kMaxInputs> inputs;
  inputs[0] = {corner, output.row_stride, 1};
  for (std::size_t index = 0; index < operands_.size(); ++index) {
    const auto& [strides, element_size] = operands_[index];
    const std::int64_t offset = block.row * strides.row + block.column * strides.column;
    inputs[index + 1] = {static_cast<const std::byte*>(operands[index]) + offset * element_size,
                         strides.row, strides.column};
  }
  rest_->run(inputs.data(), corner, output.row_stride, block.rows, block.columns);
}

}  // namespace minirt::cpu
