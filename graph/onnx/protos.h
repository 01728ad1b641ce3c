#pragma once

// What the files in this folder share. Nothing outside it includes ONNX or protobuf.

#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>

#include <climits>
#include <optional>
#include <string>

#include "core/weights/weights.h"
#include "graph/graph.h"
#include "graph/onnx/weight_source.h"

namespace minirt {

constexpr int kNewestOpset = INT_MAX;

/// Node::op for a domain and an op_type.
std::string qualified_op(const std::string& domain, const std::string& op_type);
/// "ai.onnx" is another name for the default domain.
std::string canonical_domain(const std::string& domain);
/// The domain and the op_type.
std::pair<std::string, std::string> split_op(const std::string& op);

/// The last one whose meanings minirt knows. Nothing for a domain that has no built-in operator.
std::optional<int> newest_opset(const std::string& domain);

/// The operator's version in force at an opset, or null.
const onnx::OpSchema* find_schema(std::string_view op, int opset);

/// Parses the binary or the text format. Large weights are left where they are, for WeightSource.
/// Only in an arena can a message be destroyed after an allocation has failed within it.
onnx::ModelProto& parse_model(const WeightSource& source, google::protobuf::Arena& arena);

Tensor import_tensor(const onnx::TensorProto& proto, WeightSource& weights);
/// A large array of codes that are narrower than a byte, as the file has them. Nothing for any
/// other.
std::optional<Weights> import_packed(const onnx::TensorProto& proto, WeightSource& weights);
Tensor import_tensor(const onnx::SparseTensorProto& proto, WeightSource& weights);
/// The bytes of a numeric tensor as a file has them.
std::string raw_bytes(const Tensor& tensor);
void export_tensor(const Tensor& tensor, onnx::TensorProto& proto);

void add_external_entry(onnx::TensorProto& proto, std::string_view key, const std::string& value);

ValueInfo import_value_info(const onnx::ValueInfoProto& proto);
void export_type(const ValueInfo& info, onnx::TypeProto& proto);

/// For any attribute but a graph.
AttributeValue import_attribute(const onnx::AttributeProto& proto, WeightSource& weights);
void export_attribute(const Attribute& attribute, onnx::AttributeProto& proto);
onnx::AttributeProto::AttributeType attribute_type(const AttributeValue& value);
Attributes default_attributes(const onnx::OpSchema& schema);

}  // namespace minirt
