#include "graph/graph.h"

#include <algorithm>
#include <utility>

#include "core/format.h"

namespace minirt {

std::string Value::label() const {
  return name.empty() ? format("%{}", index) : name;
}

bool Node::is_unused() const {
  return std::ranges::all_of(outputs, [](const Value* value) { return value->uses.empty(); });
}

std::vector<Graph*> Node::subgraphs() const {
  std::vector<Graph*> graphs;
  for (const Attribute& attribute : attributes) {
    const auto* graph = std::get_if<std::shared_ptr<Graph>>(&attribute.value);
    if (graph != nullptr) graphs.push_back(graph->get());
  }
  return graphs;
}

std::size_t Node::own_input_count() const {
  std::size_t count = inputs.size();
  for (const Graph* graph : subgraphs()) count -= graph->capture_count();
  return count;
}

std::size_t Node::first_capture(const Graph& subgraph) const {
  std::size_t position = own_input_count();
  for (const Graph* graph : subgraphs()) {
    if (graph == &subgraph) break;
    position += graph->capture_count();
  }
  return position;
}

std::string Node::description() const {
  if (!name.empty()) return format("node '{}' ({})", name, op);
  if (outputs.empty() || output()->name.empty()) return format("a {} node", op);
  return format("the {} node that makes '{}'", op, output()->name);
}

std::string Node::text() const {
  const auto input_text = [](const Value* value) {
    if (value == nullptr) return std::string("_");
    const bool show_elements = value->is_constant() && value->constant().size() <= 8 &&
                               value->constant().shape().size() <= 1;
    return show_elements ? tensor_text(value->constant()) : value->label();
  };
  const std::string settings = join(attributes, ", ", [](const Attribute& attribute) {
    return attribute.name + "=" + attribute_text(attribute.value);
  });
  return format("{} = {}{}({})",
                join(outputs, ", ", [](const Value* value) { return value->label(); }), op,
                settings.empty() ? "" : "<" + settings + ">", join(inputs, ", ", input_text));
}

Graph::Graph(std::shared_ptr<History> history) : history_(std::move(history)) {}

Value* Graph::add_input(ValueInfo declared, ValueType type) {
  declared_inputs_.push_back(std::move(declared));
  return inputs_.emplace_back(add_value(std::move(type), declared_inputs_.back().name));
}

Value* Graph::add_capture(std::string name, ValueType type) {
  return inputs_.emplace_back(add_value(std::move(type), std::move(name)));
}

Value* Graph::add_value(ValueType type, std::string name) {
  Value& value = values_.emplace_back();
  value.index = values_.size() - 1;
  value.name = std::move(name);
  value.type = std::move(type);
  return &value;
}

Node* Graph::add_node(std::string op, std::vector<Value*> inputs, Attributes attributes,
                      std::size_t output_count, std::string name) {
  Node& node = nodes_.emplace_back();
  node.id = history_->add_node();
  node.history = history_.get();
  node.index = nodes_.size() - 1;
  node.op = std::move(op);
  node.name = std::move(name);
  node.attributes = std::move(attributes);
  node.inputs.resize(inputs.size());
  node.use_positions.resize(inputs.size());
  for (std::size_t position = 0; position < inputs.size(); ++position) {
    set_input(node, position, inputs[position]);
  }
  while (node.outputs.size() < output_count)
    node.outputs.emplace_back(add_value({}))->producer = &node;
  return &node;
}

void Graph::add_output(Value* value, ValueInfo declared) {
  set_input(sink_, sink_.inputs.size(), value);
  declared_outputs_.push_back(std::move(declared));
}

void Graph::set_input(Node& node, std::size_t position, Value* value) {
  if (position >= node.inputs.size()) {
    node.inputs.resize(position + 1);
    node.use_positions.resize(position + 1);
  }
  Value* old_value = std::exchange(node.inputs[position], value);
  if (old_value == value) return;
  if (old_value != nullptr) {
    // The last use fills the gap, so that a value with many readers costs no search.
    const Use moved = old_value->uses.back();
    old_value->uses[node.use_positions[position]] = moved;
    moved.node->use_positions[moved.input] = node.use_positions[position];
    old_value->uses.pop_back();
    if (old_value->uses.empty()) old_value->type.constant = {};
  }
  if (value != nullptr) {
    node.use_positions[position] = value->uses.size();
    value->uses.push_back({&node, position});
  }
}

void Graph::replace_uses(Value* old_value, Value* new_value) {
  while (old_value != new_value && !old_value->uses.empty()) {
    const Use use = old_value->uses.back();
    set_input(*use.node, use.input, new_value);
  }
}

void Graph::remove(Node& node) {
  for (std::size_t position = 0; position < node.inputs.size(); ++position) {
    set_input(node, position, nullptr);
  }
  node.attributes = {};
  node.is_removed = true;
}

bool Graph::is_output(const Value& value) const {
  return std::ranges::find(value.uses, &sink_, &Use::node) != value.uses.end();
}

std::vector<Node*> Graph::sorted_nodes() const {
  std::vector<Node*> sorted;
  std::vector<bool> seen(nodes_.size());
  std::vector<Use> path = {{const_cast<Node*>(&sink_), 0}};
  while (true) {
    auto& [node, next_input] = path.back();
    if (next_input == node->inputs.size()) {
      if (node == &sink_) return sorted;
      sorted.push_back(node);
      path.pop_back();
      continue;
    }
    const Value* input = node->inputs[next_input++];
    if (input == nullptr || input->producer == nullptr || seen[input->producer->index]) continue;
    seen[input->producer->index] = true;
    path.push_back({input->producer, 0});
  }
}

std::vector<Node*> nested_nodes(const Graph& graph) {
  std::vector<Node*> nodes = graph.sorted_nodes();
  for (std::size_t next = 0; next < nodes.size(); ++next) {
    for (const Graph* subgraph : nodes[next]->subgraphs()) {
      const std::vector<Node*> inner = subgraph->sorted_nodes();
      nodes.insert(nodes.end(), inner.begin(), inner.end());
    }
  }
  return nodes;
}

}  // namespace minirt
