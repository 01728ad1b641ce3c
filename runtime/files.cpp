#include "minirt/files.h"

#include "graph/onnx/import.h"
#include "runtime/model_impl.h"

namespace minirt {

ModelSummary summarize_model(const std::filesystem::path& path) {
  ModelSummary summary;
  while_loading({}, [&] {
    ModelGraph model = import_model(path);
    const Interface interface(*model.graph);
    summary.ir_version = model.ir_version;
    summary.producer = std::move(model.producer);
    for (const auto& [domain, version] : model.opsets)
      summary.opsets[domain.empty() ? "ai.onnx" : domain] = version;
    summary.metadata = std::move(model.metadata);
    summary.inputs = interface.inputs();
    summary.outputs = interface.outputs();
    summary.operator_counts = std::move(model.operator_counts);
    summary.weight_bytes = model.weight_bytes;
    summary.unsupported_operators =
        unsupported_operators(*model.graph, optimizer_options({}).backend);
  });
  return summary;
}

TensorMap::Entry read_onnx_value(const std::filesystem::path& path, const ValueInfo& expected) {
  return import_value(path, expected);
}

}  // namespace minirt
