// Attributes, from and to ONNX's messages.

#include <array>

#include "core/format.h"
#include "graph/onnx/protos.h"

namespace minirt {
namespace {

using Proto = onnx::AttributeProto;

struct AttributeWriter {
  Proto& proto;

  void operator()(std::int64_t number) const { proto.set_i(number); }
  void operator()(float number) const { proto.set_f(number); }
  void operator()(const std::string& text) const { proto.set_s(text); }
  void operator()(const Tensor& tensor) const { export_tensor(tensor, *proto.mutable_t()); }
  void operator()(const Extents& list) const {
    proto.mutable_ints()->Assign(list.begin(), list.end());
  }
  void operator()(const std::vector<float>& list) const {
    proto.mutable_floats()->Assign(list.begin(), list.end());
  }
  void operator()(const std::vector<std::string>& list) const {
    proto.mutable_strings()->Assign(list.begin(), list.end());
  }
  void operator()(const OpaqueAttribute& opaque) const {
    std::ignore = proto.ParseFromString(opaque.bytes);
  }
  template <typename Other>
  void operator()(const Other&) const {
    fail(ErrorKind::Unsupported, "the attribute '{}' cannot be written here", proto.name());
  }
};

/// Parses what parse_model has left in the source, so that only one long list is held twice.
AttributeValue import_long_list(const Proto& start, WeightSource::Range rest,
                                WeightSource& source) {
  google::protobuf::Arena arena;
  Proto& whole = *google::protobuf::Arena::Create<Proto>(&arena);
  whole = start;
  whole.clear_doc_string();
  std::string bytes;
  source.append(rest, bytes);
  if (!whole.MergeFromString(bytes) || whole.name() != start.name() || whole.has_g() ||
      whole.has_ref_attr_name()) {
    fail(ErrorKind::InvalidModel, "the attribute '{}' is damaged", start.name());
  }
  return import_attribute(whole, source);
}

}  // namespace

AttributeValue import_attribute(const Proto& proto, WeightSource& weights) {
  if (const auto rest = WeightSource::referent(proto.doc_string()))
    return import_long_list(proto, *rest, weights);
  switch (proto.type()) {
    case Proto::INT: return proto.i();
    case Proto::FLOAT: return proto.f();
    case Proto::STRING: return proto.s();
    case Proto::INTS: return Extents(proto.ints().begin(), proto.ints().end());
    case Proto::FLOATS: return std::vector<float>(proto.floats().begin(), proto.floats().end());
    case Proto::STRINGS:
      return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    case Proto::TENSOR: return import_tensor(proto.t(), weights);
    case Proto::SPARSE_TENSOR: return import_tensor(proto.sparse_tensor(), weights);
    case Proto::GRAPHS:
      fail(ErrorKind::Unsupported, "the attribute '{}' is a list of graphs", proto.name());
    default:
      // Their weights may still be in the file.
      if (proto.has_t() || proto.has_g()) {
        fail(ErrorKind::InvalidModel, "the attribute '{}' lacks its type", proto.name());
      }
      return OpaqueAttribute{proto.SerializeAsString()};
  }
}

Proto::AttributeType attribute_type(const AttributeValue& value) {
  // In the order of the variant.
  constexpr std::array kTypes = {Proto::INT,    Proto::FLOAT,  Proto::STRING,
                                 Proto::INTS,   Proto::FLOATS, Proto::STRINGS,
                                 Proto::TENSOR, Proto::GRAPH,  Proto::UNDEFINED};
  const auto* opaque = std::get_if<OpaqueAttribute>(&value);
  if (opaque == nullptr) return kTypes[value.index()];
  Proto proto;
  return proto.ParseFromString(opaque->bytes) ? proto.type() : Proto::UNDEFINED;
}

void export_attribute(const Attribute& attribute, Proto& proto) {
  proto.set_name(attribute.name);
  proto.set_type(attribute_type(attribute.value));
  std::visit(AttributeWriter{proto}, attribute.value);
}

Attributes default_attributes(const onnx::OpSchema& schema) {
  Attributes defaults;
  WeightSource no_weights;
  for (const auto& [name, attribute] : schema.attributes()) {
    if (attribute.default_value.type() == Proto::UNDEFINED) continue;
    defaults.set(name, import_attribute(attribute.default_value, no_weights));
  }
  return defaults;
}

}  // namespace minirt
