#pragma once

// What the files in this folder share. Nothing outside it includes ONNX or protobuf.

#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>

#include <climits>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/os_files.h"
#include "graph/graph.h"

namespace minirt {

constexpr int kNewestOpset = INT_MAX;

/// Node::op for a domain and an op_type.
std::string qualified_op(const std::string& domain, const std::string& op_type);
/// "ai.onnx" is another name for the default domain.
std::string canonical_domain(const std::string& domain);
/// The domain and the op_type.
std::pair<std::string, std::string> split_op(const std::string& op);

/// The operator's version in force at an opset, or null.
const onnx::OpSchema* find_schema(std::string_view op, int opset);

/// Where the bytes of tensors lie, when they are not in their TensorProto.
class WeightSource {
 public:
  /// A stretch of a file.
  struct Range {
    std::size_t offset = 0;
    std::size_t length = 0;
  };

  /// What stands in a raw_data for the bytes that were left in the model.
  static std::string reference(Range range);

  WeightSource() = default;
  /// `file` is null for a model in memory. Without a folder, external data is refused.
  WeightSource(std::span<const std::byte> model, const os::MappedFile* file,
               std::optional<std::filesystem::path> folder)
      : model_(model), file_(file), folder_(std::move(folder)) {}

  /// These give a tensor of `dtype` and `shape`, which must account for all of the bytes.
  Tensor read_raw(std::string_view raw_data, DType dtype, const Shape& shape) const;
  Tensor read_external(const onnx::TensorProto& proto, DType dtype, const Shape& shape);

 private:
  const os::MappedFile& open(const std::string& location);

  std::span<const std::byte> model_;
  const os::MappedFile* file_ = nullptr;
  std::optional<std::filesystem::path> folder_;
  /// Only one stays open, since a model may have a file for each of a thousand tensors.
  std::string open_location_;
  std::unique_ptr<os::MappedFile> open_file_;
};

/// Parses the binary or the text format. Large weights are left where they are, for WeightSource.
/// Only in an arena can a message be destroyed after an allocation has failed within it.
onnx::ModelProto& parse_model(std::span<const std::byte> bytes, google::protobuf::Arena& arena);

Tensor import_tensor(const onnx::TensorProto& proto, WeightSource& weights);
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
