// Rules that make one pass over memory of several.

#include <algorithm>
#include <bit>

#include "graph/ops/elementwise.h"
#include "graph/ops/products/convolution.h"
#include "graph/ops/products/matrix.h"
#include "graph/ops/quantization.h"
#include "optimizer/lowerings/quantization.h"
#include "optimizer/match.h"
#include "optimizer/rewriter.h"

namespace minirt {
namespace {

/// A program, with the values that it takes.
struct Chain {
  MapProgram program;
  std::vector<Value*> inputs;
};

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

/// Appends a chain's instructions to `whole`, which has all its inputs but `inner`: that one is the
/// result of the instructions so far.
void append(Chain& whole, const Chain& part, const Value* inner) {
  const std::size_t first_result = whole.inputs.size() + whole.program.instructions.size();
  for (MapInstruction instruction : part.program.instructions) {
    for (int index = 0; index < map_op_info(instruction.op).operand_count; ++index) {
      std::uint8_t& operand = instruction.operands[index];
      if (operand >= part.inputs.size()) {
        operand = first_result + operand - part.inputs.size();
      } else if (part.inputs[operand] == inner) {
        operand = first_result - 1;
      } else {
        operand = find_input(whole.inputs, part.inputs[operand]) - whole.inputs.cbegin();
      }
    }
    whole.program.instructions.push_back(instruction);
  }
}

/// Adds those of the values that it does not have yet, but for `inner`.
void add_inputs(Chain& whole, const std::vector<Value*>& values, const Value* inner) {
  for (Value* value : values) {
    if (value == inner || find_input(whole.inputs, value) != whole.inputs.end()) continue;
    whole.inputs.push_back(value);
    whole.program.input_types.push_back(value->type.dtype);
  }
}

/// Why a value cannot be computed within its reader, if it cannot.
std::string_view obstacle(const Value* value, const Node& reader) {
  if (!is_read_only_by(value, reader)) return "the result before it is read elsewhere too";
  const bool is_only_array = std::ranges::all_of(reader.inputs, [&](const Value* input) {
    return input == nullptr || input == value || input->type.shape == Dims{};
  });
  // Only time depends on this: a fused node is right for any shapes.
  if (is_only_array || likely_same_shape(value->type, reader.output()->type)) return {};
  return "the result before it may be broadcast, and would be computed many times";
}

/// Whether a program ends by making bytes of float32.
bool stores_bytes(const MapProgram& program) {
  const MapInstruction& last = program.instructions.back();
  return last.op == MapOp::Cast && (last.type == DType::UInt8 || last.type == DType::Int8) &&
         program.register_type(last.operands[0]) == DType::Float32;
}

Outcome fuse_elementwise(Rewriter& rewriter, const Node& node) {
  const std::optional<Chain> second = chain_of(node);
  if (!second) return {};
  std::string_view reason;
  for (const Value* inner : second->inputs) {
    if (inner->producer == nullptr || !is_elementwise(*inner->producer)) continue;
    reason = obstacle(inner, node);
    const std::optional<Chain> first = reason.empty() ? chain_of(*inner->producer) : std::nullopt;
    if (!first) continue;
    Chain whole;
    add_inputs(whole, first->inputs, inner);
    add_inputs(whole, second->inputs, inner);
    if (std::ranges::count_if(whole.inputs, is_integer_product) > 1) {
      reason = "each integer product is best requantized in its own epilogue";
      continue;
    }
    append(whole, *first, inner);
    append(whole, *second, inner);
    if (whole.inputs.size() <= MapProgram::kMaxInputs &&
        whole.program.instructions.size() <= MapProgram::kMaxInstructions) {
      return replace_with(
          rewriter.add(std::string(kMapOp), whole.inputs, {{"program", whole.program}}));
    }
    reason = "the chain is as long as one program can be";
  }
  return decline(reason);
}

Outcome fuse_epilogue(Rewriter& rewriter, const Node& node) {
  const std::optional<Chain> chain = chain_of(node);
  if (!chain) return {};
  std::string_view reason;
  for (Value* result : chain->inputs) {
    const Node* product = result->producer;
    if (product == nullptr || product->attributes.has("epilogue")) continue;
    std::string_view op = product->op;
    if (op == "Conv") op = kFusedConvOp;
    if (op == "MatMul") op = kFusedMatMulOp;
    const bool is_conv = op == kFusedConvOp || op == kIntegerConvOp;
    if (!is_conv && op != kFusedMatMulOp && op != kIntegerMatMulOp) continue;
    const bool is_integer = is_integer_product(result);
    const bool is_float =
        result->type.dtype == DType::Float32 && (chain->program.result_type() == DType::Float32 ||
                                                 (is_integer && stores_bytes(chain->program)));
    reason = is_float ? obstacle(result, node) : "an epilogue takes and gives only float32";
    if (!reason.empty()) continue;

    Chain epilogue;
    add_inputs(epilogue, {result}, nullptr);
    add_inputs(epilogue, chain->inputs, nullptr);
    append(epilogue, *chain, nullptr);
    std::vector<Value*> inputs = product->inputs;
    inputs.resize((is_conv ? 3 : 2) + (is_integer ? 1 : 0));
    inputs.insert(inputs.end(), epilogue.inputs.begin() + 1, epilogue.inputs.end());
    Attributes attributes = product->attributes;
    attributes.set("epilogue", epilogue.program);
    return replace_with(rewriter.add(std::string(op), inputs, attributes));
  }
  return decline(reason);
}

}  // namespace

void add_fusion_rules(std::vector<Rule>& rules) {
  rules.push_back({"fuse-elementwise", "Makes one program of a chain of elementwise operators",
                   Phase::ElementwiseFusion, elementwise_operators(), fuse_elementwise});
  rules.push_back({"fuse-epilogue",
                   "Has a matrix product or a convolution run the elementwise program after it",
                   Phase::EpilogueFusion, elementwise_operators(), fuse_epilogue});
}

}  // namespace minirt
