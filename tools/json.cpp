#include "tools/json.h"

#include <cstdio>
#include <nlohmann/json.hpp>

#include "tools/common/console.h"
#include "tools/common/elements.h"
#include "tools/common/files.h"

namespace minirt::tools {
namespace {

using Json = nlohmann::ordered_json;

/// Pure ASCII, so that no name can reach a terminal as a control sequence.
std::string text_of(const Json& value, int indent) {
  return value.dump(indent, ' ', true, Json::error_handler_t::replace);
}

void emit(const Json& value) {
  std::puts(text_of(value, 2).c_str());
}

template <typename Range, typename ToJson>
Json array_of(const Range& items, ToJson to_json) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(to_json(item));
  return array;
}

double milliseconds(Seconds time) {
  return time.count() * 1e3;
}

Json element_json(const Tensor& tensor, std::int64_t index) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::String) return tensor.string_at(index);
  if (dtype == DType::Bool) return element_as<bool>(tensor, index);
  if (dtype == DType::UInt64) return element_as<std::uint64_t>(tensor, index);
  if (is_integer(dtype)) return element_as<std::int64_t>(tensor, index);
  return element_as<double>(tensor, index);
}

Json output_json(const OutputSummary& output) {
  const Tensor& tensor = output.tensor;
  Json object = {
      {"name", output.name}, {"dtype", dtype_name(tensor.dtype())}, {"shape", tensor.shape()}};
  if (tensor.dtype() == DType::Sequence) {
    object["items"] = array_of(output.items, output_json);
    return object;
  }
  object["min"] = output.smallest ? element_json(tensor, *output.smallest) : Json();
  object["max"] = output.largest ? element_json(tensor, *output.largest) : Json();
  object["nan_count"] = output.nan_count;
  object["first_values"] = Json::array();
  for (std::int64_t index = 0; index < std::min(tensor.size(), kValuesShown); ++index) {
    object["first_values"].push_back(element_json(tensor, index));
  }
  for (std::int64_t row = 0; row < std::ssize(output.top); ++row) {
    object["top"].push_back(array_of(output.top[row], [&](std::int64_t column) -> Json {
      const std::int64_t index = row * output.row_length() + column;
      return {{"index", column}, {"value", element_json(tensor, index)}};
    }));
  }
  return object;
}

Json profile_row_json(const ProfileRow& row) {
  return {{"op", row.total.op},
          {"kernel", row.total.kernel},
          {"nodes", row.total.nodes},
          {"calls", row.calls},
          {"ms", milliseconds(row.total.duration)},
          {"gb_per_s", row.gigabytes_per_second()},
          {"gflop_per_s", row.gigaflops_per_second()}};
}

void add_run_report(const RunReport& report, Json& object) {
  object["threads"] = report.threads;
  object["load_ms"] = milliseconds(report.load);
  object["first_run_ms"] = milliseconds(report.first_run);
  if (report.comparison) object["differences"] = report.comparison->differences;
  if (report.profile) object["profile"] = array_of(rows_by_step(*report.profile), profile_row_json);
}

Json dimension_json(const Dimension& dimension) {
  if (dimension.extent) return *dimension.extent;
  return dimension.name.empty() ? Json() : Json(dimension.name);
}

Json value_info_json(const ValueInfo& info) {
  Json json = {{"name", info.name},
               {"dtype", dtype_name(info.dtype)},
               {"shape", info.shape ? array_of(*info.shape, dimension_json) : Json()},
               {"sequence", info.is_sequence},
               {"optional", info.is_optional}};
  if (info.is_map()) json["key_dtype"] = dtype_name(info.key_dtype);
  for (std::int64_t index = 0; index < info.labels.size(); ++index) {
    const bool is_text = info.labels.dtype() == DType::String;
    json["labels"].push_back(is_text ? Json(info.labels.string_at(index))
                                     : Json(info.labels.data<std::int64_t>()[index]));
  }
  return json;
}

Json failure_json(const CaseFailure& failure) {
  return {{"case", failure.name}, {"reason", failure.reason}};
}

Json trace_event_json(const StepProfile& step) {
  const Json details = {
      {"kernel", step.kernel}, {"nodes", step.nodes}, {"flops", step.flops}, {"bytes", step.bytes}};
  return {{"name", step.op},
          {"ph", "X"},
          {"ts", step.start.count() * 1e6},
          {"dur", step.duration.count() * 1e6},
          {"pid", 1},
          {"tid", step.thread + 1},
          {"args", details}};
}

Json node_json(const NodeInfo& node) {
  return {{"id", node.id},         {"name", node.name},       {"op", node.op},
          {"inputs", node.inputs}, {"outputs", node.outputs}, {"text", node_text(node)}};
}

Json rewrite_json(const Rewrite& rewrite) {
  return {{"number", rewrite.number},
          {"rule", rewrite.rule},
          {"detail", rewrite.detail},
          {"bytes_saved", rewrite.bytes_saved},
          {"removed", array_of(rewrite.removed, node_json)},
          {"added", array_of(rewrite.added, node_json)},
          {"results", rewrite.results}};
}

Json refusal_json(const Refusal& refusal) {
  return {{"rule", refusal.rule}, {"node", refusal.node}, {"reason", refusal.reason}};
}

Json log_summary_json(const Inspection& log) {
  const auto operator_json = [](const OperatorCount& count) -> Json {
    return {{"op", count.name}, {"before", count.before}, {"after", count.after}};
  };
  const auto rule_json = [](const RuleTotal& total) -> Json {
    return {{"rule", total.name},
            {"count", total.count},
            {"bytes_saved", total.bytes_saved},
            {"details", total.details}};
  };
  return {{"nodes_before", log.before.size()},
          {"nodes_after", log.after.size()},
          {"operators", array_of(count_operators(log), operator_json)},
          {"rules", array_of(total_by_rule(log), rule_json)}};
}

Json story_json(const NodeStory& story) {
  return {{"node", node_json(story.original)},
          {"rewrites", array_of(story.rewrites, rewrite_json)},
          {"remains", array_of(story.remains, node_json)},
          {"refusals", array_of(story.refusals, refusal_json)}};
}

Json optional_json(const std::optional<std::size_t>& number) {
  return number ? Json(*number) : Json();
}

Json planned_array_json(const PlannedArray& array) {
  return {{"place", array.place},
          {"offset", array.offset},
          {"dtype", dtype_name(array.dtype)},
          {"shape", array.shape}};
}

Json planned_step_json(const PlannedStep& step) {
  return {{"op", step.op},
          {"kernel", step.kernel},
          {"nodes", step.nodes},
          {"inputs", array_of(step.inputs, planned_array_json)},
          {"outputs", array_of(step.outputs, planned_array_json)},
          {"waits_for", step.waits_for},
          {"wave", step.wave},
          {"tasks", step.tasks},
          {"device", step.device}};
}

Json segment_json(const PlannedSegment& segment) {
  return {{"steps", array_of(segment.steps, planned_step_json)},
          {"free_nodes", segment.free_nodes},
          {"arena_bytes", segment.arena_bytes},
          {"side_by_side", segment.is_side_by_side}};
}

Json verification_json(const Verification& verification) {
  const std::optional<Rewrite>& culprit = verification.first_at_fault;
  return {{"first_at_fault", culprit ? rewrite_json(*culprit) : Json()},
          {"difference", verification.difference},
          {"largest_error", verification.largest_error}};
}

}  // namespace

void print_json(const RunReport& report, const std::vector<OutputSummary>& outputs) {
  Json object = {{"outputs", array_of(outputs, output_json)}};
  add_run_report(report, object);
  emit(object);
}

void print_json(const RunReport& report, const Timings& timings) {
  Json object = {{"runs", timings.runs},
                 {"min_ms", milliseconds(timings.fastest)},
                 {"median_ms", milliseconds(timings.median)},
                 {"p90_ms", milliseconds(timings.p90)},
                 {"p99_ms", milliseconds(timings.p99)},
                 {"peak_rss_mb", timings.peak_rss_bytes / (1 << 20)}};
  if (timings.rates) {
    object["prefill_tokens_per_s"] = timings.rates->prefill;
    object["decode_tokens_per_s"] = timings.rates->decode;
  }
  add_run_report(report, object);
  emit(object);
}

void print_json(const ModelSummary& summary) {
  emit({{"ir_version", summary.ir_version},
        {"producer", summary.producer},
        {"opsets", summary.opsets},
        {"metadata", summary.metadata},
        {"inputs", array_of(summary.inputs, value_info_json)},
        {"overridable_inputs", array_of(summary.overridable_inputs, value_info_json)},
        {"outputs", array_of(summary.outputs, value_info_json)},
        {"operators", summary.operator_counts},
        {"weight_bytes", summary.weight_bytes},
        {"unsupported_operators", summary.unsupported_operators}});
}

void print_json(const TestReport& report) {
  emit({{"passed", report.passed},
        {"failed", report.failures.size()},
        {"failures", array_of(report.failures, failure_json)},
        {"expected_failures", array_of(report.expected_failures, failure_json)}});
}

void print_json(const InspectReport& report) {
  const Inspection& log = report.log;
  Json object = log_summary_json(log);
  if (report.show_steps) object["rewrites"] = array_of(log.rewrites, rewrite_json);
  if (report.show_graph) object["graph"] = array_of(log.after, node_json);
  if (!report.stories.empty()) object["why"] = array_of(report.stories, story_json);
  if (report.plan) object["plan"] = array_of(*report.plan, segment_json);
  if (report.verification) object["verify"] = verification_json(*report.verification);
  emit(object);
}

void print_json(const std::vector<RuleInfo>& rules) {
  const auto rule_json = [](const RuleInfo& rule) -> Json {
    return {{"rule", rule.name},
            {"summary", rule.summary},
            {"portable", rule.is_portable},
            {"optional", rule.is_optional}};
  };
  emit({{"rules", array_of(rules, rule_json)}});
}

std::string page_json(const std::string& title, const Inspection& log, const Pictures& pictures) {
  Json rewrites = array_of(log.rewrites, rewrite_json);
  for (std::size_t index = 0; index < rewrites.size(); ++index) {
    rewrites[index]["before"] = optional_json(pictures.of_rewrite[index].before);
    rewrites[index]["after"] = optional_json(pictures.of_rewrite[index].after);
  }
  Json object = log_summary_json(log);
  for (Json& rule : object["rules"]) rule["saved_text"] = size_text(rule["bytes_saved"]);
  object["title"] = title;
  object["pictures"] = pictures.svg;
  object["refusals"] = array_of(log.refusals, refusal_json);
  object["graph"] = array_of(log.after, node_json);
  object["rewrites"] = std::move(rewrites);
  return text_of(object, -1);
}

void print_json_error(const std::string& message) {
  emit({{"error", message}});
}

void write_trace(const std::filesystem::path& path, const Profile& profile) {
  const Json trace = {{"traceEvents", array_of(profile, trace_event_json)}};
  replace_file(path, [&](std::ostream& stream) { stream << text_of(trace, -1) << '\n'; });
}

Tolerance read_tolerance(const std::filesystem::path& path, Tolerance defaults) {
  try {
    const Json settings = Json::parse(read_text(path));
    return {settings.value("rtol", defaults.rtol), settings.value("atol", defaults.atol)};
  } catch (const Json::exception& error) {
    fail(ErrorKind::InvalidInput, "cannot read {}: {}", path.string(), error.what());
  }
}

}  // namespace minirt::tools
