#include "optimizer/chain.h"

#include <algorithm>
#include <bit>

#include "graph/ops/elementwise.h"

namespace minirt {
namespace {

/// Finds a value, or else a constant that is the same number, to save a program's inputs.
auto find_input(const std::vector<Value*>& inputs, const Value* value) {
  const auto bits = [](const Value* input) -> std::optional<std::uint32_t> {
    if (!input->is_constant() || input->type.dtype != DType::Float32 || input->type.shape != Dims{})
      return {};
    return std::bit_cast<std::uint32_t>(input->constant().data<float>().front());
  };
  return std::ranges::find_if(inputs, [&](const Value* input) {
    return input == value || (bits(value) && bits(value) == bits(input));
  });
}

}  // namespace

void Chain::add_inputs(const std::vector<Value*>& values, const Value* inner) {
  for (Value* value : values) {
    if (value == inner || find_input(inputs, value) != inputs.end()) continue;
    inputs.push_back(value);
    program.input_types.push_back(value->type.dtype);
  }
}

void Chain::append(const Chain& part, const Value* inner) {
  const std::size_t first_result = inputs.size() + program.instructions.size();
  for (MapInstruction instruction : part.program.instructions) {
    for (int index = 0; index < map_op_info(instruction.op).operand_count; ++index) {
      std::uint8_t& operand = instruction.operands[index];
      if (operand >= part.inputs.size()) {
        operand = first_result + operand - part.inputs.size();
      } else if (part.inputs[operand] == inner) {
        operand = first_result - 1;
      } else {
        operand = find_input(inputs, part.inputs[operand]) - inputs.cbegin();
      }
    }
    program.instructions.push_back(instruction);
  }
}

std::optional<Chain> chain_of(const Node& node) {
  if (!is_elementwise(node)) return {};
  std::vector<Value*> inputs = node.inputs;
  std::erase(inputs, nullptr);
  std::vector<DType> types;
  for (const Value* input : inputs) {
    // A Clip's bound may have more axes than its result, which a broadcast would not allow for.
    if (node.op == "Clip" && input != inputs[0] && input->type.shape != Dims{}) return {};
    types.push_back(input->type.dtype);
  }
  std::optional<MapProgram> program = elementwise_program(node, std::move(types));
  if (!program) return {};
  return Chain{std::move(*program), std::move(inputs)};
}

Chain starting_with(Value* first, const Chain& chain) {
  Chain result;
  result.add_inputs({first}, nullptr);
  result.add_inputs(chain.inputs, nullptr);
  result.append(chain, nullptr);
  return result;
}

}  // namespace minirt
