#include "minirt/files.h"

#include "api/model_impl.h"
#include "graph/onnx/import.h"

namespace minirt {

ModelSummary summarize_model(const std::filesystem::path& path, const LoadOptions& options) {
  ModelSummary summary;
  while_loading(options, [&] {
    ModelGraph model = import_model(path, options);
    const Interface interface(*model.graph);
    summary.ir_version = model.ir_version;
    const ModelDescription& about = model.description;
    summary.producer = about.producer_name;
    if (!about.producer_version.empty()) summary.producer += " " + about.producer_version;
    for (const auto& [domain, version] : model.opsets)
      summary.opsets[domain.empty() ? "ai.onnx" : domain] = version;
    summary.metadata = std::move(model.metadata);
    summary.inputs = interface.inputs();
    summary.outputs = interface.outputs();
    summary.operator_counts = std::move(model.operator_counts);
    summary.weight_bytes = model.weight_bytes;
    summary.unsupported_operators =
        unsupported_operators(*model.graph, optimizer_options(options).backend);
  });
  return summary;
}

TensorMap::Entry read_onnx_value(const std::filesystem::path& path, const ValueInfo& expected) {
  return import_value(path, expected);
}

}  // namespace minirt
