#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/attributes.h"
#include "graph/history.h"
#include "graph/value_type.h"

namespace minirt {

struct CustomOperator;
struct Node;
struct Operator;
struct Signature;

/// One place where a value is read. Being an output of the graph, or being captured by a subgraph,
/// is a use like any other.
struct Use {
  Node* node;
  std::size_t input;
};

/// A graph input, a constant, or an output of a node.
struct Value {
  /// Its place among the graph's values.
  std::size_t index = 0;
  /// Empty for one that a rewrite made.
  std::string name;
  ValueType type;
  Node* producer = nullptr;
  std::vector<Use> uses;
  /// An optional output that the model does not ask for.
  bool is_omitted = false;
  /// It stands for a constant that its only reader now holds in a layout of its own.
  bool is_packed = false;

  bool is_constant() const { return type.constant.has_value(); }
  const Tensor& constant() const { return type.constant; }
  /// The name, or else a number.
  std::string label() const;
};

/// An operator that minirt has a definition of is in the form of its newest ONNX version.
struct Node {
  /// Unique within the model; see History.
  NodeId id = 0;
  const History* history = nullptr;
  /// Its place among the graph's nodes.
  std::size_t index = 0;
  /// As in "Relu", or "com.microsoft::Gelu" outside the default domain.
  std::string op;
  std::string name;
  /// The version of its domain in the model that it came from, or 0 if a rewrite made it.
  int opset = 0;
  Attributes attributes;
  /// Null for an omitted one. The values that subgraphs capture come last. Change them only through
  /// the graph.
  std::vector<Value*> inputs;
  std::vector<Value*> outputs;
  /// Either may be null.
  const Operator* definition = nullptr;
  const Signature* signature = nullptr;
  /// Set for a user's operator, which has neither.
  std::shared_ptr<const CustomOperator> custom;
  bool is_removed = false;
  /// For each input, where this node stands in its uses.
  std::vector<std::size_t> use_positions;

  Value* input(std::size_t position) const {
    return position < inputs.size() ? inputs[position] : nullptr;
  }
  Value* output() const { return outputs.front(); }
  bool is_unused() const;

  std::vector<Graph*> subgraphs() const;
  /// The number of inputs that are not captures.
  std::size_t own_input_count() const;
  /// Where the values that one of its subgraphs captures begin among the inputs.
  std::size_t first_capture(const Graph& subgraph) const;

  std::vector<std::string> original_names() const { return history->original_names(id); }
  /// For messages, as in "node 'lookup' (Gather)".
  std::string description() const;
  /// As in "y = Transpose<perm=[1,0]>(x)".
  std::string text() const;
};

/// A dataflow graph. It is closed: what a subgraph reads from outside arrives as its last inputs.
/// Nodes and values keep their addresses, and are in no particular order.
class Graph {
 public:
  explicit Graph(std::shared_ptr<History> history = std::make_shared<History>());
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// `declared` is what the file says, of which `type` is the part that can be relied on.
  Value* add_input(ValueInfo declared, ValueType type);
  Value* add_capture(std::string name, ValueType type);
  /// A value that no node produces.
  Value* add_value(ValueType type, std::string name = {});
  /// Adds a node as it is; Builder also gives it its defaults and types.
  Node* add_node(std::string op, std::vector<Value*> inputs, Attributes attributes,
                 std::size_t output_count, std::string name = {});
  /// `declared` has the name that the output goes by, whichever value comes to compute it.
  void add_output(Value* value, ValueInfo declared);

  /// A constant that loses its last use is freed.
  void set_input(Node& node, std::size_t position, Value* value);
  void replace_uses(Value* old_value, Value* new_value);
  /// The node's outputs must have no uses.
  void remove(Node& node);

  const std::vector<Value*>& inputs() const { return inputs_; }
  const std::vector<ValueInfo>& declared_inputs() const { return declared_inputs_; }
  /// By name: the values of those inputs that need not be fed; see graph/defaults.h.
  std::map<std::string, Tensor>& defaults() { return defaults_; }
  const std::map<std::string, Tensor>& defaults() const { return defaults_; }
  std::size_t capture_count() const { return inputs_.size() - declared_inputs_.size(); }
  const std::vector<Value*>& outputs() const { return sink_.inputs; }
  const std::vector<ValueInfo>& declared_outputs() const { return declared_outputs_; }
  bool is_output(const Value& value) const;

  /// The nodes that the outputs need, each after those that it reads from.
  std::vector<Node*> sorted_nodes() const;
  /// Every node ever added, removed ones too.
  std::deque<Node>& all_nodes() { return nodes_; }
  std::size_t value_count() const { return values_.size(); }

  const std::shared_ptr<History>& history() const { return history_; }

 private:
  std::shared_ptr<History> history_;
  std::deque<Value> values_;
  std::deque<Node> nodes_;
  std::vector<Value*> inputs_;
  std::vector<ValueInfo> declared_inputs_;
  std::map<std::string, Tensor> defaults_;
  /// Reads the graph's outputs.
  Node sink_;
  std::vector<ValueInfo> declared_outputs_;
};

/// The nodes that the outputs need, followed by those of their subgraphs at any depth.
std::vector<Node*> nested_nodes(const Graph& graph);

}  // namespace minirt
