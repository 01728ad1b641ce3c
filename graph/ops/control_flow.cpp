// Operators with subgraphs. Their rules hand the types from outside to the subgraph, infer it anew,
// and keep what holds for its outputs whichever way the run goes.

#include "graph/ops/control_flow.h"

#include <algorithm>

#include "core/limits.h"
#include "graph/inference.h"

namespace minirt {
namespace {

using Types = std::vector<ValueType>;

/// A type with neither elements nor a shape.
ValueType kind_of(const ValueType& type) {
  return {.dtype = type.dtype, .is_sequence = type.is_sequence, .is_optional = type.is_optional};
}

/// A declared element type can be relied on, since it is checked whenever the subgraph runs.
ValueType completed(ValueType type, const ValueInfo& declared) {
  if (type.dtype == DType::Undefined) {
    type.dtype = declared.dtype;
    type.is_sequence |= declared.is_sequence;
  }
  type.is_optional |= declared.is_optional;
  return type;
}

/// The types of a subgraph's outputs, given those of its own inputs.
Types infer_subgraph(const ShapeContext& context, Graph& graph, const Types& inputs) {
  check_interrupt();
  const std::size_t first_capture = context.node().first_capture(graph);
  for (std::size_t index = 0; index < graph.inputs().size(); ++index) {
    graph.inputs()[index]->type = index < inputs.size()
                                      ? completed(inputs[index], graph.declared_inputs()[index])
                                      : context.input(first_capture + index - inputs.size());
  }
  for (Node* node : graph.sorted_nodes()) {
    // What was inferred before may rest on a guess that has since failed.
    for (Value* output : node->outputs) output->type = kind_of(output->type);
    infer_node(*node, false);
  }
  Types outputs;
  for (const Value* output : graph.outputs()) {
    ValueType type = kind_of(output->type);
    type.shape = output->type.shape;
    outputs.push_back(completed(std::move(type), graph.declared_outputs()[outputs.size()]));
  }
  return outputs;
}

/// What holds for a value that may have either type.
ValueType either(const ValueType& one, const ValueType& two) {
  const bool are_known = one.dtype != DType::Undefined && two.dtype != DType::Undefined;
  require(!are_known || (one.dtype == two.dtype && one.is_sequence == two.is_sequence),
          "a value cannot be both {} and {}", one.text(), two.text());
  ValueType type = kind_of(one.dtype != DType::Undefined ? one : two);
  type.is_optional = one.is_optional || two.is_optional;
  if (!one.shape || !two.shape || one.shape->size() != two.shape->size()) return type;
  type.shape = one.shape;
  for (std::size_t axis = 0; axis < one.shape->size(); ++axis) {
    if ((*one.shape)[axis] != (*two.shape)[axis]) (*type.shape)[axis] = Dim::unknown();
  }
  return type;
}

void set_outputs(ShapeContext& context, Types types) {
  types.resize(context.outputs().size());
  context.outputs() = std::move(types);
}

void if_rule(ShapeContext& context) {
  const auto infer_branch = [&](std::string_view name) {
    Graph& branch = context.attributes().graph(name);
    require_arity(context.node(), branch, 0);
    return infer_subgraph(context, branch, {});
  };
  const Types then_types = infer_branch("then_branch");
  const Types else_types = infer_branch("else_branch");
  const std::optional<Dims> condition = context.input(0).elements();
  if (condition == Dims{1}) return set_outputs(context, then_types);
  if (condition == Dims{0}) return set_outputs(context, else_types);
  for (std::size_t index = 0; index < context.outputs().size(); ++index) {
    context.outputs()[index] = either(then_types[index], else_types[index]);
  }
}

int loop_depth(const Graph& graph) {
  int depth = 0;
  for (const Node* node : graph.sorted_nodes()) {
    for (const Graph* subgraph : node->subgraphs()) {
      depth = std::max(depth, loop_depth(*subgraph) + (node->op == "If" ? 0 : 1));
    }
  }
  return depth;
}

/// Infers a body on the guess that the carried values keep their shapes, and weakens the guess
/// until the body bears it out. They begin at `first_input` and `first_output`. Returns the types
/// that they always have, followed by those of the body's later outputs.
Types infer_body(const ShapeContext& context, Types inputs, std::size_t first_input,
                 std::size_t first_output) {
  Graph& body = context.attributes().graph("body");
  const std::span carried(inputs.data() + first_input, loop_layout(context.node()).carried);
  const std::uint64_t outer_unknowns = Dim::unknown_count();
  const auto still_holds = [&](const Dim& guess, const Dim& found) {
    return guess == found || guess.is_newer_than(outer_unknowns);
  };
  // Each level of nesting multiplies the cost of guessing.
  for (int guesses_left = loop_depth(body) < 3 ? 3 : 0;; --guesses_left) {
    for (ValueType& type : carried) {
      const std::optional<Dims> shape = guesses_left > 0 ? type.shape : std::nullopt;
      type = kind_of(type);
      type.shape = shape;
    }
    Types outputs = infer_subgraph(context, body, inputs);
    outputs.erase(outputs.begin(), outputs.begin() + static_cast<std::ptrdiff_t>(first_output));
    bool is_stable = true;
    for (std::size_t index = 0; index < carried.size(); ++index) {
      const std::optional<Dims>& guess = carried[index].shape;
      const std::optional<Dims>& found = outputs[index].shape;
      is_stable &= !guess || (found && std::ranges::equal(*guess, *found, still_holds));
      const bool ends_optional = outputs[index].is_optional;
      outputs[index] = carried[index] = either(carried[index], outputs[index]);
      outputs[index].is_optional = ends_optional;
    }
    if (is_stable) return outputs;
  }
}

/// Only a slice's constant extents are kept, for no others can be told if there are no trips.
void stack(ValueType& slice, std::int64_t axis, const Dim& trips) {
  require(slice.is_tensor(), "a scan output must be a tensor");
  if (!slice.shape) return;
  Dims& shape = *slice.shape;
  for (Dim& dim : shape) {
    if (!dim.is_constant()) dim = Dim::unknown();
  }
  shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(normalize_axis(axis, shape.size() + 1)),
               trips);
}

void loop_rule(ShapeContext& context) {
  const LoopLayout layout = loop_layout(context.node());
  // The trip's number and the condition are scalars, unless the body asks for vectors of one.
  const auto shape_of = [&](std::size_t index) {
    const auto& declared = context.attributes().graph("body").declared_inputs()[index].shape;
    return declared && declared->size() == 1 ? Shape{1} : Shape{};
  };
  Types inputs = {{DType::Int64, to_dims(shape_of(0))},
                  ValueType::of_constant(Tensor::scalar(true).reshaped(shape_of(1)))};
  for (std::size_t index = 0; index < layout.carried; ++index) {
    inputs.push_back(context.input(2 + index));
  }
  Types outputs = infer_body(context, std::move(inputs), 2, 1);
  const Dim trips = Dim::unknown();
  for (ValueType& slice : std::span(outputs).last(layout.stacked)) stack(slice, 0, trips);
  set_outputs(context, std::move(outputs));
}

void scan_rule(ShapeContext& context) {
  const Node& node = context.node();
  const LoopLayout layout = loop_layout(node);
  Types inputs;
  for (std::size_t index = 0; index < layout.carried; ++index) {
    inputs.push_back(context.input(index));
  }
  Dim trips = Dim::unknown();
  for (std::size_t index = 0; index < layout.sliced; ++index) {
    const ValueType& whole = context.input(layout.carried + index);
    std::optional<Dims>& shape = inputs.emplace_back(ValueType{whole.dtype, whole.shape}).shape;
    if (!shape) continue;
    const std::size_t axis =
        normalize_axis(scan_setting(node, "scan_input_axes", index), shape->size());
    trips = (*shape)[axis];
    shape->erase(shape->begin() + static_cast<std::ptrdiff_t>(axis));
  }
  Types outputs = infer_body(context, std::move(inputs), 0, 0);
  for (std::size_t index = 0; index < layout.stacked; ++index) {
    stack(outputs[layout.carried + index], scan_setting(node, "scan_output_axes", index), trips);
  }
  set_outputs(context, std::move(outputs));
}

void sequence_map_rule(ShapeContext& context) {
  Graph& body = context.attributes().graph("body");
  Types inputs(context.node().own_input_count());
  require_arity(context.node(), body, inputs.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    inputs[index] = {context.dtype(index), context.input(index).shape};
  }
  Types outputs = infer_subgraph(context, body, inputs);
  for (ValueType& type : outputs) type = {.dtype = type.dtype, .is_sequence = true};
  set_outputs(context, std::move(outputs));
}

}  // namespace

void require_arity(const Node& node, const Graph& subgraph, std::size_t input_count) {
  require(subgraph.declared_inputs().size() == input_count, "its subgraph takes {} inputs, not {}",
          subgraph.declared_inputs().size(), input_count);
  require(subgraph.outputs().size() >= node.outputs.size(),
          "it has {} outputs, but its subgraph gives {}", node.outputs.size(),
          subgraph.outputs().size());
}

LoopLayout loop_layout(const Node& node) {
  const Graph& body = node.attributes.graph("body");
  const bool is_scan = node.op == "Scan";
  const std::size_t inputs = node.own_input_count();
  require_arity(node, body, inputs);
  // A Loop's other inputs are the trip count and the condition, and the latter is an output too.
  const std::int64_t others = is_scan ? node.attributes.integer("num_scan_inputs") : 2;
  require(others > 0 && std::cmp_less_equal(others, inputs), "it cannot scan {} of {} inputs",
          others, inputs);
  const std::size_t carried = inputs - others;
  const std::size_t conditions = is_scan ? 0 : 1;
  const std::size_t needed = conditions + std::max(carried, node.outputs.size());
  require(body.outputs().size() >= needed, "its body gives {} outputs, but must give {}",
          body.outputs().size(), needed);
  return {carried, is_scan ? inputs - carried : 0, body.outputs().size() - conditions - carried};
}

std::int64_t scan_setting(const Node& node, std::string_view name, std::size_t index) {
  if (!node.attributes.has(name)) return 0;
  const Extents& settings = node.attributes.integers(name);
  require(index < settings.size(), "{} has too few entries", name);
  return settings[index];
}

void define_control_flow_operators(OperatorTable& table) {
  table["If"] = {if_rule};
  table["Loop"] = {loop_rule};
  table["Scan"] = {scan_rule};
  table["SequenceMap"] = {sequence_map_rule};
}

}  // namespace minirt
