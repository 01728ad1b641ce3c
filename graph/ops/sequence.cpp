// Sequences and optionals. At load, only the element type of a sequence's items is known.

#include "graph/ops/control_flow.h"

namespace minirt {
namespace {

void sequence_empty_rule(ShapeContext& context) {
  const Attributes& attributes = context.attributes();
  const DType dtype = attributes.has("dtype") ? attributes.dtype("dtype") : DType::Float32;
  context.outputs().front() = {.dtype = dtype, .is_sequence = true};
}

void gives_sequence(ShapeContext& context) {
  context.outputs().front() = {.dtype = context.dtype(0), .is_sequence = true};
}

void gives_tensor(ShapeContext& context) {
  context.set_dtype(0, context.dtype(0));
}

void gives_scalar(ShapeContext& context) {
  context.set_shape(0, {});
}

void optional_rule(ShapeContext& context) {
  // An empty one has its type from the subgraph that gives it, or from the model's output.
  const ValueType content = context.has_input(0) ? context.input(0) : ValueType{};
  context.outputs().front() = {
      .dtype = content.dtype, .is_sequence = content.is_sequence, .is_optional = true};
}

void optional_get_element_rule(ShapeContext& context) {
  const ValueType& optional = context.input(0);
  context.outputs().front() = {
      .dtype = optional.dtype, .shape = optional.shape, .is_sequence = optional.is_sequence};
}

}  // namespace

void define_sequence_operators(OperatorTable& table) {
  table["SequenceEmpty"] = {sequence_empty_rule};
  for (const char* op : {"SequenceConstruct", "SequenceInsert", "SequenceErase", "SplitToSequence"})
    table[op] = {gives_sequence};
  table["SequenceAt"] = table["ConcatFromSequence"] = {gives_tensor};
  table["SequenceLength"] = table["OptionalHasElement"] = {gives_scalar};
  table["Optional"] = {optional_rule};
  table["OptionalGetElement"] = {optional_get_element_rule};
}

}  // namespace minirt
