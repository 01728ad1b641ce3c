#include "graph/onnx/export_versions.h"

#include <algorithm>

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

bool can_spell(const Node& node, int opset) {
  const onnx::OpSchema* schema = find_schema(node.op, opset);
  if (schema == nullptr || (node.op == "Scan" && opset < 9)) return false;
  // Until opset 7, broadcasting had to be asked for.
  if (opset < 7 && schema->attributes().contains("broadcast")) return false;
  const NodeSpelling spelling = spell_node(node, opset);
  const auto is_known = [&](const Attribute& attribute) {
    return schema->attributes().contains(attribute.name);
  };
  return std::cmp_greater_equal(spelling.inputs.size(), schema->min_input()) &&
         std::cmp_less_equal(spelling.inputs.size(), schema->max_input()) &&
         std::ranges::all_of(spelling.attributes, is_known);
}

}  // namespace

NodeSpelling spell_node(const Node& node, int opset) {
  NodeSpelling spelling{{node.inputs.begin(), node.inputs.end()}, node.attributes};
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
  return spelling;
}

int lowest_export_opset(const Graph& graph, int source_opset) {
  int opset = source_opset;
  for (const Node* node : nested_nodes(graph)) {
    while (opset < kHighestRaisedOpset && is_standard(*node) && !can_spell(*node, opset)) ++opset;
  }
  return opset;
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
    while (highest > source && !converts(find_schema(node->op, highest))) --highest;
  }
  return highest;
}

}  // namespace minirt
