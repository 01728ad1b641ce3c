#include "graph/onnx/import.h"

#include <onnx/onnx-data.pb.h>

#include <algorithm>
#include <system_error>

#include "graph/onnx/importer.h"
#include "graph/shape_context.h"

namespace minirt {
namespace {

std::map<std::string, std::shared_ptr<const CustomOperator>> by_qualified_op(
    const std::vector<CustomOperator>& operators) {
  std::map<std::string, std::shared_ptr<const CustomOperator>> table;
  for (const CustomOperator& custom : operators) {
    const std::string op = qualified_op(custom.domain, custom.name);
    if (custom.name.empty() || !custom.shape_rule || !custom.run) {
      fail(ErrorKind::InvalidArgument,
           "the custom operator '{}' needs a name, a shape rule and a function to run", op);
    }
    if (!table.emplace(op, std::make_shared<const CustomOperator>(custom)).second) {
      fail(ErrorKind::InvalidArgument, "the custom operator '{}' is given twice", op);
    }
  }
  return table;
}

ModelGraph import_bytes(std::span<const std::byte> bytes, WeightSource weights,
                        const LoadOptions& options) {
  google::protobuf::Arena arena;
  onnx::ModelProto& proto = parse_model(bytes, arena);
  ModelGraph model;
  model.graph = std::make_unique<Graph>();
  model.opsets = import_opsets(proto.opset_import());
  if (proto.ir_version() < 3) model.opsets.emplace("", 1);  // Opsets came with version 3.
  model.ir_version = proto.ir_version();
  model.description = {.producer_name = proto.producer_name(),
                       .producer_version = proto.producer_version(),
                       .domain = proto.domain(),
                       .version = proto.model_version(),
                       .doc_string = proto.doc_string(),
                       .graph_name = proto.graph().name(),
                       .graph_doc_string = proto.graph().doc_string()};
  for (const auto& entry : proto.metadata_props()) model.metadata[entry.key()] = entry.value();

  ImportState state;
  state.weights = std::move(weights);
  state.model = &model;
  state.operators = by_qualified_op(options.operators);
  for (const onnx::FunctionProto& function : proto.functions()) {
    state.functions[{qualified_op(function.domain(), function.name()), function.overload()}] =
        &function;
  }
  const Attributes no_arguments;
  Importer(*model.graph, state, model.opsets, no_arguments, nullptr, true)
      .import_graph(proto.graph(), options.outputs);

  proto.clear_functions();
  proto.clear_training_info();
  onnx::GraphProto& graph = *proto.mutable_graph();
  graph.clear_node();
  graph.clear_initializer();
  graph.clear_sparse_initializer();
  graph.clear_value_info();
  model.header = proto.SerializeAsString();
  return model;
}

/// Calls `read(file)`, and names the file in any error.
template <typename Read>
auto read_file(const std::filesystem::path& path, ErrorKind kind, Read read) {
  try {
    return read(os::MappedFile(path));
  } catch (const std::system_error& error) {
    fail(kind, "cannot read '{}': {}", path.string(), error.code().message());
  } catch (const Error& error) {
    fail(error.kind() == ErrorKind::InvalidModel ? kind : error.kind(), "'{}': {}", path.string(),
         error.what());
  }
}

const onnx::OpSchema* schema_of(const Node& node) {
  return find_schema(node.op, node.opset != 0 ? node.opset : kNewestOpset);
}

/// Of the opsets that a body is written for, the latest that the node's has, or else the first.
int body_opset(std::vector<int> opsets, const Node& node) {
  std::ranges::sort(opsets);
  const auto later = std::ranges::upper_bound(opsets, node.opset != 0 ? node.opset : kNewestOpset);
  return later == opsets.begin() ? opsets.front() : *std::prev(later);
}

std::optional<onnx::FunctionProto> function_body(const Node& node, const onnx::OpSchema& schema) {
  if (schema.HasFunction()) {
    return *schema.GetFunction(body_opset(schema.function_opset_versions(), node));
  }
  onnx::NodeProto call;
  std::vector<onnx::TypeProto> types(node.inputs.size());
  for (std::size_t index = 0; index < node.inputs.size(); ++index) {
    const Value* input = node.inputs[index];
    call.add_input(input != nullptr ? input->label() : "");
    if (input != nullptr) export_type(input->type.to_info({}), types[index]);
  }
  for (const Value* output : node.outputs)
    call.add_output(output->is_omitted ? "" : output->label());
  for (const Attribute& attribute : node.attributes)
    export_attribute(attribute, *call.add_attribute());

  const int opset = body_opset(schema.context_dependent_function_opset_versions(), node);
  onnx::FunctionProto body;
  try {
    const onnx::FunctionBodyBuildContextImpl context(call, types);
    if (!schema.BuildContextDependentFunction(context, body, opset)) return {};
  } catch (const std::exception& error) {
    fail(ErrorKind::InvalidModel, "{}", error.what());
  }
  return body;
}

Tensor import_sequence(const onnx::SequenceProto& proto, WeightSource& weights) {
  std::vector<Tensor> items;
  for (const auto& item : proto.tensor_values()) items.push_back(import_tensor(item, weights));
  return Tensor::sequence(std::move(items));
}

template <typename Proto>
Proto parse_value(std::span<const std::byte> bytes) {
  Proto proto;
  require(
      bytes.size() <= INT_MAX && proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())),
      "it is not a serialized {}, or it is truncated", proto.GetTypeName());
  return proto;
}

}  // namespace

ModelGraph import_model(const std::filesystem::path& path, const LoadOptions& options) {
  const std::filesystem::path& chosen = options.external_data_folder;
  return read_file(path, ErrorKind::InvalidModel, [&](const os::MappedFile& file) {
    return import_bytes(
        file.bytes(), {file.bytes(), &file, chosen.empty() ? path.parent_path() : chosen}, options);
  });
}

ModelGraph import_model(std::span<const std::byte> bytes, const LoadOptions& options) {
  const std::filesystem::path& chosen = options.external_data_folder;
  try {
    return import_bytes(
        bytes, {bytes, nullptr, chosen.empty() ? std::nullopt : std::optional(chosen)}, options);
  } catch (const Error& error) {
    fail(error.kind(), "the model: {}", error.what());
  }
}

bool has_function_body(const Node& node) {
  const onnx::OpSchema* schema = schema_of(node);
  return schema != nullptr && (schema->HasFunction() || schema->HasContextDependentFunction());
}

std::vector<Value*> expand_function_body(Graph& graph, const Node& node) {
  const std::optional<onnx::FunctionProto> body = function_body(node, *schema_of(node));
  if (!body) return {};
  ImportState state;
  const Opsets opsets;
  Importer importer(graph, state, opsets, node.attributes, nullptr, false);
  importer.node_name_ = node.name;
  return importer.inline_function(
      *body, {node.op, node.opset, node.inputs, node.attributes, node.outputs.size()});
}

TensorMap::Entry import_value(const std::filesystem::path& path, const ValueInfo& expected) {
  return read_file(path, ErrorKind::InvalidInput,
                   [&](const os::MappedFile& file) -> TensorMap::Entry {
                     WeightSource weights({}, nullptr, path.parent_path());
                     if (expected.is_optional) {
                       const auto proto = parse_value<onnx::OptionalProto>(file.bytes());
                       if (proto.has_tensor_value())
                         return {proto.name(), import_tensor(proto.tensor_value(), weights)};
                       if (!proto.has_sequence_value()) return {proto.name(), {}};
                       return {proto.name(), import_sequence(proto.sequence_value(), weights)};
                     }
                     if (expected.is_sequence) {
                       const auto proto = parse_value<onnx::SequenceProto>(file.bytes());
                       return {proto.name(), import_sequence(proto, weights)};
                     }
                     const auto proto = parse_value<onnx::TensorProto>(file.bytes());
                     require(proto.has_data_type(), "it is not a serialized tensor");
                     return {proto.name(), import_tensor(proto, weights)};
                   });
}

}  // namespace minirt
