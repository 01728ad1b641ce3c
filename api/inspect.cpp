#include "minirt/inspect.h"

#include <set>

#include "api/model_impl.h"
#include "api/verify.h"
#include "core/guard.h"
#include "graph/defaults.h"
#include "graph/inference.h"
#include "graph/onnx/export.h"
#include "graph/onnx/import.h"

namespace minirt {
namespace {

/// Gives the inputs the whole shapes that the options name.
void fix_input_shapes(Graph& graph, const InspectOptions& options) {
  std::set<std::string> input_names;
  for (Value* input : graph.inputs()) {
    input_names.insert(input->name);
    std::optional<Dims>& shape = input->type.shape;
    const auto given = options.shapes.find(input->name);
    if (given == options.shapes.end()) continue;
    element_count(given->second);
    if (shape && !may_equal(*shape, to_dims(given->second))) {
      fail(ErrorKind::InvalidInput, "the input '{}' must be {}, not {}", input->name,
           dims_text(*shape), shape_text(given->second));
    }
    shape = to_dims(given->second);
  }
  for (const auto& [name, shape] : options.shapes) {
    if (input_names.contains(name)) continue;
    fail(ErrorKind::InvalidArgument, "the model has no input named '{}'; its inputs are: {}", name,
         join(input_names));
  }
  for (Node* node : graph.sorted_nodes()) infer_node(*node, true);
}

ModelGraph import_for(const std::filesystem::path& path, const InspectOptions& options) {
  LoadOptions load = options.load;
  for (const auto& [name, extent] : options.dims) load.dimensions[name] = extent;
  ModelGraph model = import_model(path, load);
  if (!options.shapes.empty()) fix_input_shapes(*model.graph, options);
  return model;
}

std::vector<NodeInfo> describe_nodes(const std::vector<Node*>& nodes) {
  std::vector<NodeInfo> infos;
  for (const Node* node : nodes) infos.push_back(describe_node(*node));
  return infos;
}

Inspection inspect(ModelGraph& model, const InspectOptions& options) {
  // A model that is written out keeps all its inputs.
  if (!options.portable_only) fix_defaults(model);
  Inspection inspection;
  std::vector<Node*> nodes = nested_nodes(*model.graph);
  const std::set<const Node*> live(nodes.begin(), nodes.end());
  for (Node& node : model.graph->all_nodes()) {
    if (!live.contains(&node)) nodes.push_back(&node);
  }
  inspection.before = describe_nodes(nodes);

  OptimizerOptions rules = optimizer_options(options.load);
  rules.portable_only = options.portable_only;
  if (options.portable_only) rules.highest_opset = highest_export_opset(model);
  rules.stop_after = options.stop_after;
  rules.always_lower = false;
  rules.log = &inspection;
  optimize(*model.graph, rules);
  inspection.after = describe_nodes(nested_nodes(*model.graph));
  return inspection;
}

}  // namespace

std::vector<RuleInfo> list_rules() try {
  std::vector<RuleInfo> infos;
  for (const Rule& rule : all_rules()) {
    infos.push_back({std::string(rule.name), std::string(rule.summary),
                     rule.phase == Phase::Portable, rule.phase != Phase::Lowering});
  }
  return infos;
} catch (const std::bad_alloc&) {
  fail_to_allocate();
}

Inspection inspect_model(const std::filesystem::path& path, const InspectOptions& options) {
  Inspection inspection;
  while_loading(options.load, [&] {
    ModelGraph model = import_for(path, options);
    inspection = inspect(model, options);
  });
  return inspection;
}

Inspection optimize_model(const std::filesystem::path& path, const std::filesystem::path& target,
                          const InspectOptions& options) try {
  InspectOptions portable = options;
  portable.portable_only = true;
  Inspection inspection;
  while_loading(options.load, [&] {
    ModelGraph model = import_for(path, portable);
    inspection = inspect(model, portable);
    export_model(model, target);
  });
  return inspection;
} catch (const std::bad_alloc&) {
  fail_to_allocate();
}

Verification verify_rewrites(const std::filesystem::path& path, const TensorMap& inputs,
                             const InspectOptions& options, Tolerance tolerance) try {
  OptimizerOptions rules = optimizer_options(options.load);
  rules.stop_after = options.stop_after;
  return verify([&] { return import_for(path, options); }, inputs, options.load, rules, tolerance);
} catch (const std::bad_alloc&) {
  fail_to_allocate();
}

std::vector<PlannedSegment> plan_run(const Model& model, const TensorMap& inputs) {
  std::vector<PlannedSegment> segments;
  TensorMap outputs;
  model.impl().run(inputs, outputs, {}, &segments);
  return segments;
}

}  // namespace minirt
