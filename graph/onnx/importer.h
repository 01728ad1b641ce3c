#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/memory.h"
#include "graph/builder.h"
#include "graph/model_graph.h"
#include "graph/onnx/protos.h"
#include "graph/onnx/versions.h"

namespace minirt {

using Opsets = std::map<std::string, int>;

Opsets import_opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& protos);

/// What all the scopes of one import share.
struct ImportState {
  WeightSource weights;
  /// By operator and overload.
  std::map<std::pair<std::string, std::string>, const onnx::FunctionProto*> functions;
  std::vector<const onnx::FunctionProto*> calls_in_progress;
  /// The user's, by operator.
  std::map<std::string, std::shared_ptr<const CustomOperator>> operators;
  /// Null while a definition of ONNX's own is expanded, whose nodes are not the file's.
  ModelGraph* model = nullptr;
  std::size_t inlined_nodes = 0;
  /// How many nodes a call of each function becomes.
  std::map<const onnx::FunctionProto*, std::size_t> inlined_sizes;
  /// For the nodes, of which functions can make far more than the file has.
  MemoryCharge memory;
  int depth = 0;
};

/// Imports the nodes of one scope of names: a graph, a subgraph, or the body of a function.
class Importer : private Builder {
 public:
  /// `arguments` are the attributes of the function call that the scope lies in.
  Importer(Graph& graph, ImportState& state, const Opsets& opsets, const Attributes& arguments,
           Importer* outer, bool is_strict);

  /// Imports a graph, with the listed outputs in place of its own if there are any.
  void import_graph(const onnx::GraphProto& proto, const std::vector<std::string>& outputs = {});

  /// Adds a function's body to the graph, and returns its outputs.
  std::vector<Value*> inline_function(const onnx::FunctionProto& function, const NodeDraft& call);

  using Builder::node_name_;

 private:
  using NodeProtos = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

  void define(const std::string& name, Value* value);
  Value* find(const std::string& name);
  Value* lookup(const std::string& name);

  void import_input(const onnx::ValueInfoProto& proto);
  void import_output(ValueInfo declared);
  void import_nodes(const NodeProtos& nodes);
  void import_node(const onnx::NodeProto& proto);
  /// Also collects what the node's subgraphs capture.
  Attributes import_attributes(const onnx::NodeProto& proto, std::vector<Value*>& captures);
  std::vector<Value*> add_draft(NodeDraft draft, const std::vector<Value*>& captures,
                                const std::shared_ptr<const CustomOperator>& custom);

  ImportState* state_;
  const Opsets* opsets_;
  const Attributes* arguments_;
  Importer* outer_;
  bool is_function_ = false;
  std::unordered_map<std::string, Value*> values_;
  /// The outer values behind this graph's captures.
  std::vector<Value*> captured_;
};

}  // namespace minirt
