// Checks, or rewrites, the table at the end of docs/operators.md.
// Usage: operator_table PAGE SUITE [--write]

#include <algorithm>
#include <fstream>
#include <iostream>
#include <set>
#include <sstream>

#include "core/dtype.h"
#include "graph/onnx/import.h"
#include "graph/signature.h"
#include "kernels/device.h"
#include "minirt/inspect.h"
#include "minirt/minirt.h"
#include "optimizer/lowering.h"
#include "runtime/bind/implementation.h"

namespace minirt {
namespace {

constexpr std::string_view kHeading =
    "| Operator | Types of the first input | Runs as | With `--device cuda` |\n"
    "| --- | --- | --- | --- |\n";

/// ONNX's operators, and those of other domains, which are all lowered.
std::vector<std::string> all_operators() {
  const std::map<std::string, std::string> prefixes = {{"Onnx", ""}, {"OnnxML", "ai.onnx.ml::"}};
  std::set<std::string> names = {
#define MINIRT_SCHEMA(domain, version, name) prefixes.at(#domain) + #name,
#include <onnx_schemas.inc>
#undef MINIRT_SCHEMA
  };
  for (const auto& entry : all_lowerings()) names.insert(entry.first);
  std::erase_if(names, [](const std::string& name) { return name.starts_with("minirt::"); });
  return {names.begin(), names.end()};
}

std::string types_of(const std::string& op) {
  using enum DType;
  static const std::vector<std::pair<std::string, std::vector<DType>>> groups = {
      {"floats", {Float16, BFloat16, Float32, Float64}},
      {"integers", {Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64}},
      {"float8", {Float8E4M3FN, Float8E4M3FNUZ, Float8E5M2, Float8E5M2FNUZ}},
      {"float6", {Float6E2M3, Float6E3M2}},
      {"4-bit", {Int4, UInt4, Float4E2M1}},
      {"2-bit", {Int2, UInt2}}};
  const Signature* signature = find_signature(op);
  if (signature == nullptr || signature->inputs.empty()) return "";
  Parameter rest = signature->inputs.front();
  std::vector<std::string> names;
  for (const auto& [name, members] : groups) {
    if (!std::ranges::all_of(members, [&](DType dtype) { return rest.allows(dtype); })) continue;
    names.push_back(name);
    for (const DType dtype : members) rest.types &= ~(1ULL << static_cast<int>(dtype));
  }
  for (int number = 1; number < 64; ++number) {
    const std::optional<DType> dtype = dtype_from_onnx(number);
    if (dtype && rest.allows(*dtype)) names.emplace_back(dtype_name(*dtype));
  }
  return join(names);
}

/// Empty if it does not.
std::string how_it_runs(const std::string& op) {
  if (op == "Constant") return "constant";
  Node node;
  node.op = op;
  node.opset = std::numeric_limits<int>::max();
  node.signature = find_signature(op);
  if (const Implementation* implementation = find_implementation(node)) {
    return implementation->bind != nullptr ? "kernel" : "eager";
  }
  if (all_lowerings().contains(op)) return "lowering";
  return has_function_body(node) ? "function body" : "";
}

/// Where the steps of a case of ONNX's suite run.
std::set<std::string> devices_of(const std::filesystem::path& folder) {
  const Model model = Model::load(folder / "model.onnx", {.threads = 1, .device = "cuda"});
  TensorMap inputs;
  for (const ValueInfo& input : model.inputs()) {
    const auto file = folder / format("test_data_set_0/input_{}.pb", inputs.size());
    inputs.set(input.name, read_onnx_value(file, input).tensor);
  }
  std::set<std::string> devices;
  for (const PlannedSegment& segment : plan_run(model, inputs)) {
    for (const PlannedStep& step : segment.steps)
      devices.insert(step.device == "cpu" ? "CPU" : "CUDA");
  }
  const auto note_eager = [&](const StepProfile& step) {
    if (step.kernel == "eager") devices.insert("CPU");
  };
  model.run(inputs, {.profile = note_eager});
  return devices;
}

/// By operator, over the suite's cases that have only that one.
std::map<std::string, std::set<std::string>> observe_devices(const std::filesystem::path& suite) {
  open_device("cuda");  // Without one, there is no table to compare.
  std::map<std::string, std::set<std::string>> devices;
  for (const auto& folder : std::filesystem::directory_iterator(suite / "node")) {
    try {
      const ModelSummary summary = summarize_model(folder.path() / "model.onnx");
      if (summary.operator_counts.size() != 1) continue;
      devices[summary.operator_counts.begin()->first].merge(devices_of(folder.path()));
    } catch (const Error&) {
      continue;  // The test of the suite accounts for every case that fails.
    }
  }
  return devices;
}

std::string make_table(const std::filesystem::path& suite) {
  auto devices = observe_devices(suite);
  std::string table(kHeading);
  std::vector<std::string> missing;
  for (const std::string& op : all_operators()) {
    const std::string way = how_it_runs(op);
    if (way.empty()) {
      missing.push_back(op);
    } else {
      table += format("| {} | {} | {} | {} |\n", op, types_of(op), way,
                      way == "eager" ? "CPU" : join(devices[op]));
    }
  }
  return format("{}\nNot supported: {}.\n", table, join(missing));
}

}  // namespace
}  // namespace minirt

int main(int count, char** arguments) try {
  if (count < 3) throw std::invalid_argument("usage: operator_table PAGE SUITE [--write]");
  std::ostringstream old_page;
  old_page << std::ifstream(arguments[1]).rdbuf();
  const std::string page = old_page.str().substr(0, old_page.str().find(minirt::kHeading)) +
                           minirt::make_table(arguments[2]);
  if (page == old_page.str()) return 0;
  if (count == 3) throw std::runtime_error("the page is stale: run `make operators-page`");
  return (std::ofstream(arguments[1]) << page << std::flush) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
