#include "graph/onnx/node_order.h"

#include <unordered_map>
#include <unordered_set>

#include "graph/shape_context.h"

namespace minirt {
namespace {

using Names = std::vector<std::string_view>;

/// The node's inputs, and what its subgraphs read from outside themselves.
Names names_read(const onnx::NodeProto& node) {
  Names names(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    const onnx::GraphProto& graph = attribute.g();
    std::unordered_set<std::string_view> local;
    for (const auto& input : graph.input()) local.insert(input.name());
    for (const auto& initializer : graph.initializer()) local.insert(initializer.name());
    Names inner;
    for (const onnx::NodeProto& child : graph.node()) {
      local.insert(child.output().begin(), child.output().end());
      std::ranges::copy(names_read(child), std::back_inserter(inner));
    }
    for (const auto& output : graph.output()) inner.push_back(output.name());
    std::ranges::copy_if(inner, std::back_inserter(names),
                         [&](std::string_view name) { return !local.contains(name); });
  }
  return names;
}

}  // namespace

std::vector<const onnx::NodeProto*> in_dataflow_order(
    const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes) {
  std::unordered_map<std::string_view, int> producers;
  producers.reserve(nodes.size());
  for (int index = 0; index < nodes.size(); ++index) {
    for (const std::string& name : nodes[index].output()) {
      if (!name.empty()) producers.emplace(name, index);
    }
  }
  enum class State { New, Open, Done };
  struct Visit {
    int node;
    Names unread;
  };
  std::vector<State> states(nodes.size());
  std::vector<Visit> path;
  const auto open = [&](int node) {
    if (states[node] == State::Done) return;
    states[node] = State::Open;
    path.push_back({node, names_read(nodes[node])});
  };
  std::vector<const onnx::NodeProto*> sorted;
  for (int root = 0; root < nodes.size(); ++root) {
    open(root);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.unread.empty()) {
        states[visit.node] = State::Done;
        sorted.push_back(&nodes[visit.node]);
        path.pop_back();
        continue;
      }
      const auto producer = producers.find(visit.unread.back());
      visit.unread.pop_back();
      if (producer == producers.end()) continue;
      require(states[producer->second] != State::Open,
              "the graph has a cycle: '{}' is computed from itself", producer->first);
      open(producer->second);
    }
  }
  return sorted;
}

}  // namespace minirt
