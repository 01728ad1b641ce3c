#include "graph/onnx/export_versions.h"

#include <algorithm>

#include "core/format.h"
#include "graph/onnx/export.h"
#include "graph/onnx/protos.h"
#include "graph/onnx/versions.h"
#include "graph/operator.h"
#include "graph/signature.h"

namespace minirt {
namespace {

constexpr int kHighestRaisedOpset = 23;

bool is_standard(const Node& node) {
  return node.signature != nullptr && split_op(node.op).first.empty();
}

AttributeValue as_attribute(const MovedAttribute& moved, const Tensor& tensor) {
  using Form = MovedAttribute::Form;
  if (moved.form == Form::Int64s || moved.form == Form::Int64) {
    const Tensor numbers = tensor.cast(DType::Int64);
    Extents list(numbers.data<std::int64_t>().begin(), numbers.data<std::int64_t>().end());
    if (moved.form == Form::Int64 || moved.op == "TopK") return list.at(0);
    return list;
  }
  const Tensor numbers = tensor.cast(DType::Float32);
  std::vector<float> list(numbers.data<float>().begin(), numbers.data<float>().end());
  if (moved.form == Form::Floats) return list;
  return list.at(0);
}

bool is_same(const AttributeValue* left, const AttributeValue& right) {
  return left != nullptr && attribute_key(*left) == attribute_key(right);
}

/// False where an opset would take a node's inputs and attributes, but mean something else by them.
bool means_the_same(const Node& node, const onnx::OpSchema& schema, int opset) {
  // Until opset 7, broadcasting and inference had to be asked for.
  if (opset < 7 && (schema.attributes().contains("broadcast") ||
                    schema.attributes().contains("is_test") || node.op == "PRelu")) {
    return false;
  }
  if (node.op == "Scan") return opset >= 9;
  if (node.op == "Resize") return opset >= 11;
  if (opset < 13 && (node.op == "Softmax" || node.op == "LogSoftmax" || node.op == "Hardmax")) {
    const std::int64_t axis = node.attributes.integer("axis");
    const std::optional<Dims>& shape = node.input(0)->type.shape;
    return axis == -1 || (shape && axis == std::ssize(*shape) - 1);
  }
  return true;
}

bool has_negative_axis(const Attributes& attributes) {
  const auto is_negative = [](std::int64_t axis) { return axis < 0; };
  return (attributes.has("axis") && is_negative(attributes.integer("axis"))) ||
         (attributes.has("axes") && std::ranges::any_of(attributes.integers("axes"), is_negative));
}

bool can_spell(const Node& node, int opset) {
  const NodeSpelling spelling = spell_node(node, opset);
  const onnx::OpSchema* schema = find_schema(spelling.op, opset);
  if (schema == nullptr || !means_the_same(node, *schema, opset)) return false;
  // Until opset 11 no axis was negative. Files have them all the same, but rewrites add none.
  if (opset < 11 && node.opset == 0 && has_negative_axis(spelling.attributes)) return false;
  if (std::cmp_less(spelling.inputs.size(), schema->min_input()) ||
      std::cmp_greater(spelling.inputs.size(), schema->max_input())) {
    return false;
  }
  for (std::size_t index = 0; index < spelling.inputs.size(); ++index) {
    const auto& formal = schema->inputs()[std::min(index, schema->inputs().size() - 1)];
    if (spelling.inputs[index] == nullptr && formal.GetOption() == onnx::OpSchema::Single) {
      return false;
    }
  }
  return std::ranges::all_of(spelling.attributes, [&](const Attribute& attribute) {
    return schema->attributes().contains(attribute.name);
  });
}

/// Writes an operator that ONNX has retired as the one that took its place.
void spell_successor(NodeSpelling& spelling, const Attributes& attributes, int opset) {
  if (spelling.op == "Scatter" && opset >= 11) spelling.op = "ScatterElements";
  if (spelling.op != "Upsample" || opset < 10) return;
  spelling.op = "Resize";
  spelling.inputs.insert(spelling.inputs.begin() + 1, nullptr);
  const bool is_nearest = attributes.text("mode") == "nearest";
  spelling.attributes = {{"mode", is_nearest ? "nearest" : "linear"},
                         {"coordinate_transformation_mode", "asymmetric"},
                         {"nearest_mode", "floor"}};
}

}  // namespace

NodeSpelling spell_node(const Node& node, int opset) {
  NodeSpelling spelling{node.op, {node.inputs.begin(), node.inputs.end()}, node.attributes};
  spelling.inputs.resize(node.own_input_count());
  if (node.signature == nullptr) return spelling;
  for (const MovedAttribute& moved : moved_attributes()) {
    const Value* input =
        moved.op == node.op && opset < moved.opset ? node.input(moved.input) : nullptr;
    if (input == nullptr || !input->is_constant()) continue;
    spelling.attributes.set(moved.attribute, as_attribute(moved, input->constant()));
    spelling.inputs[moved.input] = nullptr;
  }
  while (!spelling.inputs.empty() && spelling.inputs.back() == nullptr) spelling.inputs.pop_back();
  if (node.op == "Loop" && spelling.inputs.size() < 2) spelling.inputs.resize(2);
  if (node.op == "Split" && opset >= 18 && spelling.inputs.size() == 1) {
    spelling.attributes.set("num_outputs", std::ssize(node.outputs));
  }
  const onnx::OpSchema& schema =
      *find_schema(node.op, std::max(opset, node.signature->first_opset));
  const Attributes defaults = default_attributes(schema);
  for (const auto& [name, value] : node.attributes) {
    const Attributes& implied =
        schema.attributes().contains(name) ? defaults : node.signature->defaults;
    if (is_same(implied.find(name), value)) spelling.attributes.erase(name);
  }
  if (node.op == "GridSample" && opset < 20 && node.attributes.text("mode") != "nearest") {
    spelling.attributes.set("mode", "bi" + node.attributes.text("mode"));
  }
  spell_successor(spelling, node.attributes, opset);
  return spelling;
}

int lowest_export_opset(const Graph& graph, int source_opset) {
  std::vector<Node*> nodes = nested_nodes(graph);
  std::erase_if(nodes, [](const Node* node) { return !is_standard(*node); });
  int opset = source_opset;
  // An inlined function may have had a later opset than its model.
  for (const Node* node : nodes) opset = std::max(opset, node->opset);
  for (const int last = *newest_opset("");; ++opset) {
    const auto misfit =
        std::ranges::find_if(nodes, [&](const Node* node) { return !can_spell(*node, opset); });
    if (misfit == nodes.end()) return opset;
    if (opset < last) continue;
    fail(ErrorKind::Unsupported, "{}: no opset has both it and the model's other nodes",
         (*misfit)->description());
  }
}

int highest_export_opset(const ModelGraph& model) {
  const int source = model.opsets.contains("") ? model.opsets.at("") : 1;
  int highest = std::max(source, kHighestRaisedOpset);
  for (const Node* node : nested_nodes(*model.graph)) {
    if (!split_op(node->op).first.empty()) continue;
    if (node->signature == nullptr) return source;
    // Import has converted the operators that minirt has a definition of. The others are safe only
    // as long as ONNX does not change them.
    const onnx::OpSchema* own = find_schema(node->op, std::max(source, node->opset));
    const auto converts = [&](const onnx::OpSchema* later) {
      return later == own ||
             (node->definition != nullptr && later != nullptr && !later->Deprecated());
    };
    while (highest > source &&
           !(converts(find_schema(node->op, highest)) && can_spell(*node, highest))) {
      --highest;
    }
  }
  return highest;
}

}  // namespace minirt
