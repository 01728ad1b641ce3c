#include <onnx/defs/data_type_utils.h>

#include <algorithm>
#include <mutex>

#include "core/dtype.h"
#include "graph/custom_operator.h"
#include "graph/onnx/protos.h"
#include "graph/signature.h"

// The list is generated from ONNX's headers.
namespace onnx {
#define MINIRT_SCHEMA(domain, version, name)                        \
  class ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME(domain, version, name); \
  template <>                                                       \
  OpSchema GetOpSchema<ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME(domain, version, name)>();
#include <onnx_schemas.inc>
#undef MINIRT_SCHEMA
}  // namespace onnx

namespace minirt {
namespace {

struct ListedSchema {
  std::string_view family;
  int version;
  const char* name;
  onnx::OpSchema (*build)();
};

constexpr ListedSchema kListedSchemas[] = {
#define MINIRT_SCHEMA(domain, version, name) \
  {#domain, version, #name,                  \
   onnx::GetOpSchema<onnx::ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME(domain, version, name)>},
#include <onnx_schemas.inc>
#undef MINIRT_SCHEMA
};

/// Building all of ONNX's schemas would take longer than loading most models.
struct LazySchema {
  onnx::OpSchema (*build)() = nullptr;
  std::once_flag once;
  std::unique_ptr<onnx::OpSchema> schema;

  const onnx::OpSchema& get() {
    std::call_once(once, [this] {
      schema = std::make_unique<onnx::OpSchema>(build());
      schema->Finalize();
    });
    return *schema;
  }
};

struct Versions {
  std::map<int, LazySchema> schemas;
  std::once_flag once;
  Signature signature;
};

Versions* find_versions(std::string_view op) {
  static std::map<std::string, Versions, std::less<>> table = [] {
    const std::map<std::string_view, std::string> domains = {{"Onnx", ""},
                                                             {"OnnxML", "ai.onnx.ml"}};
    std::map<std::string, Versions, std::less<>> all;
    for (const ListedSchema& listed : kListedSchemas) {
      const std::string name = qualified_op(domains.at(listed.family), listed.name);
      all[name].schemas[listed.version].build = listed.build;
    }
    return all;
  }();
  const auto found = table.find(op);
  return found != table.end() ? &found->second : nullptr;
}

Parameter describe(const onnx::OpSchema& schema, const onnx::OpSchema::FormalParameter& formal) {
  Parameter parameter;
  parameter.is_variadic = formal.GetOption() == onnx::OpSchema::Variadic;
  for (const onnx::DataType allowed : formal.GetTypes()) {
    onnx::ValueInfoProto proto;
    *proto.mutable_type() = onnx::Utils::DataTypeUtils::ToTypeProto(allowed);
    const ValueInfo info = import_value_info(proto);
    parameter.takes_containers |= info.is_sequence || info.is_optional;
    parameter.is_map |= info.is_map();
    if (info.dtype != DType::Undefined) parameter.types |= 1ULL << static_cast<int>(info.dtype);
  }
  const auto& variables = schema.typeConstraintParams();
  const auto variable = std::ranges::find(variables, formal.GetTypeStr(),
                                          &onnx::OpSchema::TypeConstraintParam::type_param_str);
  if (variable != variables.end() && formal.GetIsHomogeneous()) {
    parameter.type_variable = variable - variables.begin();
  }
  return parameter;
}

}  // namespace

std::string canonical_domain(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

std::string qualified_op(const std::string& domain, const std::string& op_type) {
  return canonical_domain(domain).empty() ? op_type : domain + "::" + op_type;
}

std::pair<std::string, std::string> split_op(const std::string& op) {
  if (op.starts_with(kCustomPrefix)) return split_op(op.substr(kCustomPrefix.size()));
  const std::size_t mark = op.find("::");
  if (mark == std::string::npos) return {"", op};
  return {op.substr(0, mark), op.substr(mark + 2)};
}

std::optional<int> newest_opset(const std::string& domain) {
  if (domain == "com.microsoft") return 1;
  const auto& ranges = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  const auto range = ranges.find(domain);
  return range != ranges.end() ? std::optional(range->second.second) : std::nullopt;
}

const onnx::OpSchema* find_schema(std::string_view op, int opset) {
  Versions* versions = find_versions(op);
  if (versions == nullptr) return nullptr;
  const auto later = versions->schemas.upper_bound(opset);
  return later == versions->schemas.begin() ? nullptr : &std::prev(later)->second.get();
}

const Signature* find_signature(std::string_view op) {
  Versions* versions = find_versions(op);
  if (versions == nullptr) return nullptr;
  std::call_once(versions->once, [&] {
    const onnx::OpSchema& schema = versions->schemas.rbegin()->second.get();
    Signature& signature = versions->signature;
    for (const auto& formal : schema.inputs()) signature.inputs.push_back(describe(schema, formal));
    for (const auto& formal : schema.outputs())
      signature.outputs.push_back(describe(schema, formal));
    signature.defaults = default_attributes(schema);
    signature.is_random = schema.attributes().contains("seed");
    signature.first_opset = versions->schemas.begin()->first;
  });
  return &versions->signature;
}

}  // namespace minirt
