#include "graph/inference.h"

#include <algorithm>
#include <array>

#include "graph/custom_operator.h"
#include "graph/operator.h"
#include "graph/signature.h"

namespace minirt {
namespace {

/// Checks the inputs' element types against the schema, and gives the outputs those that follow.
void apply_signature(const Signature& signature, ShapeContext& context) {
  std::array<DType, Signature::kMaxTypeVariables> bound = {};
  const std::size_t count = context.node().own_input_count();
  for (std::size_t index = 0; index < count; ++index) {
    const Parameter* parameter = signature.input(index);
    if (parameter == nullptr || !context.has_input(index)) continue;
    const ValueType& type = context.input(index);
    require(type.is_tensor() || (type.is_map() ? parameter->is_map : parameter->takes_containers),
            "input {} must be a {}", index, parameter->is_map ? "map" : "tensor");
    if (type.dtype == DType::Undefined) continue;
    require(type.is_map() || !parameter->is_map, "input {} must be a map", index);
    require(parameter->allows(type.dtype), "input {} cannot have the type {}", index, type.dtype);
    if (!parameter->type_variable) continue;
    DType& shared = bound[*parameter->type_variable];
    require(shared == DType::Undefined || shared == type.dtype,
            "input {} is {}, but must be {} like an earlier one", index, type.dtype, shared);
    shared = type.dtype;
  }
  for (std::size_t index = 0; index < context.outputs().size(); ++index) {
    const Parameter* parameter = signature.output(index);
    if (parameter == nullptr) continue;
    const DType shared = parameter->type_variable ? bound[*parameter->type_variable] : DType{};
    context.set_dtype(index, shared != DType::Undefined ? shared : parameter->only_type());
  }
}

bool is_small(const ValueType& type) {
  if (!type.shape) return false;
  const std::optional<Extents> extents = to_extents(*type.shape);
  if (!extents) return false;
  double count = 1;
  for (const std::int64_t extent : *extents) count *= static_cast<double>(extent);
  return count <= ValueType::kMaxContents;
}

void infer_contents(ShapeContext& context) {
  const Operator* definition = context.node().definition;
  if (definition == nullptr || definition->contents_rule == nullptr) return;
  ValueType& result = context.outputs().front();
  const bool is_trackable =
      result.dtype == DType::Int64 || result.dtype == DType::Int32 || result.dtype == DType::Bool;
  if (!is_trackable || !is_small(result)) return;
  // Shape and Size read no elements; every other rule needs them all.
  const bool reads_elements = !reads_only_shape(context.node());
  for (std::size_t index = 0; reads_elements && index < context.input_count(); ++index) {
    if (!context.has_input(index)) continue;
    if (!context.knows_contents(index) || !is_small(context.input(index))) return;
  }
  try {
    result.contents = definition->contents_rule(context);
  } catch (const NotKnown&) {
    return;
  } catch (const Error&) {
    return;  // An overflow, or a bad index: the kernel will deal with it.
  }
}

/// Keeps the symbols that a value already has, where inference could only invent new ones.
void keep_older_symbols(std::optional<Dims>& fresh, const std::optional<Dims>& older,
                        std::uint64_t unknown_count) {
  if (!fresh) fresh = older;
  if (!fresh || !older || fresh->size() != older->size()) return;
  for (std::size_t index = 0; index < fresh->size(); ++index) {
    if ((*fresh)[index].is_newer_than(unknown_count)) (*fresh)[index] = (*older)[index];
  }
}

}  // namespace

bool reads_only_shape(const Node& node) {
  return node.op == "Shape" || node.op == "Size";
}

bool is_deterministic(const Node& node) {
  if (!node.subgraphs().empty()) return false;
  return node.signature != nullptr ? !node.signature->is_random : node.definition != nullptr;
}

void infer_types(ShapeContext& context) {
  const Node& node = context.node();
  if (node.signature != nullptr) {
    apply_signature(*node.signature, context);
  } else if (node.definition != nullptr && context.has_input(0)) {
    for (ValueType& output : context.outputs()) output.dtype = context.dtype(0);
  }
  try {
    if (node.custom) return custom_rule(context);
    if (node.definition == nullptr || node.definition->shape_rule == nullptr) return;
    node.definition->shape_rule(context);
  } catch (const NotKnown&) {
    return;
  }
}

void infer_node(Node& node, bool is_strict) {
  const std::uint64_t unknown_count = Dim::unknown_count();
  ShapeContext context(node);
  try {
    infer_types(context);
    infer_contents(context);
  } catch (const Error& error) {
    if (is_strict) rethrow_for_node(error, node, ErrorKind::InvalidModel);
    // Its outputs have no shape, whatever was thought before, so no rule can build on one.
    for (std::size_t index = 0; index < node.outputs.size(); ++index) {
      for (ValueType* type : {&node.outputs[index]->type, &context.outputs()[index]}) {
        type->shape.reset();
        type->contents.reset();
      }
    }
  }
  for (std::size_t index = 0; index < node.outputs.size(); ++index) {
    ValueType& type = node.outputs[index]->type;
    ValueType& inferred = context.outputs()[index];
    if (inferred.dtype == DType::Undefined) inferred.dtype = type.dtype;
    keep_older_symbols(inferred.shape, type.shape, unknown_count);
    keep_older_symbols(inferred.contents, type.contents, unknown_count);
    inferred.constant = {};
    type = std::move(inferred);
  }
}

void rethrow_for_node(const Error& error, const Node& node, ErrorKind misfit_kind) {
  const ErrorKind kind = error.kind();
  const bool is_misfit = kind == ErrorKind::InvalidModel || kind == ErrorKind::InvalidArgument;
  fail(is_misfit ? misfit_kind : kind, "{}: {}", node.description(), error.what());
}

}  // namespace minirt
