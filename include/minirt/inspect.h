#pragma once

// What the optimizer does to a model, and why. Nodes' texts are for people, and may change.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "minirt/export.h"
#include "minirt/model.h"

namespace minirt {

struct RuleInfo {
  std::string name;
  std::string summary;
  /// It leaves standard ONNX, and optimize_model applies it.
  bool is_portable = false;
  /// False for what a model cannot run without.
  bool is_optional = true;
};

MINIRT_API std::vector<RuleInfo> list_rules();

struct NodeInfo {
  /// Unique within an inspection. A rewrite never changes a node: it removes some and adds others.
  std::size_t id = 0;
  std::string op;
  /// In the model file, or else that of its first output. A new node has that of one it replaces.
  std::string name;
  /// As in "y = Transpose<perm=[1,0]>(x)".
  std::string text;
  /// The names of values. Constants are left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// For each output, as in "float32 (n,3)".
  std::vector<std::string> output_types;
};

struct Rewrite {
  /// Counted from 1.
  std::size_t number = 0;
  std::string rule;
  /// Such as the shapes that the rule saw. Often empty.
  std::string detail;
  /// The node that the rule matched, then those that only it needed.
  std::vector<NodeInfo> removed;
  std::vector<NodeInfo> added;
  /// The values that now stand for the matched node's outputs.
  std::vector<std::string> results;
  /// An estimate of the memory traffic that a run is spared, with each open dimension taken as 1.
  double bytes_saved = 0;
};

/// Why a rule left a node as it was, the last time that it looked.
struct Refusal {
  std::size_t node = 0;
  std::string rule;
  std::string reason;
};

struct Inspection {
  /// In dataflow order, followed by the nodes of subgraphs.
  std::vector<NodeInfo> before;
  std::vector<NodeInfo> after;
  std::vector<Rewrite> rewrites;
  std::vector<Refusal> refusals;
};

struct InspectOptions {
  LoadOptions load = {};
  /// Extents for the inputs' named dimensions, and whole shapes for inputs.
  std::map<std::string, std::int64_t> dims = {};
  std::map<std::string, Shape> shapes = {};
  /// Makes only the first so many rewrites.
  std::optional<std::size_t> stop_after = {};
  /// Applies only the rules that optimize_model does.
  bool portable_only = false;
};

/// Optimizes a model as Model::load would, and reports each step. Unsupported operators stay.
MINIRT_API Inspection inspect_model(const std::filesystem::path& path,
                                    const InspectOptions& options = {});

/// Writes the model after the portable rules as standard ONNX, replacing `target` atomically.
/// Beyond 2 GB, the weights go to a file beside it.
MINIRT_API Inspection optimize_model(const std::filesystem::path& path,
                                     const std::filesystem::path& target,
                                     const InspectOptions& options = {});

struct Verification {
  /// Empty if the outputs agree.
  std::optional<Rewrite> first_at_fault;
  /// How the outputs differ with the rewrites up to that one, or the error that they lead to.
  std::string difference;
  std::size_t rewrite_count = 0;
  /// Over all outputs, with all rewrites, as a share of the largest element of its output.
  double largest_error = 0;
};

struct Tolerance {
  /// A share of the largest element of the output.
  double relative = 1e-3;
  double absolute = 1e-5;
};

/// Runs a model with and without its optional rewrites. If the outputs differ, finds by bisection
/// the rewrite with which they start to.
MINIRT_API Verification verify_rewrites(const std::filesystem::path& path, const TensorMap& inputs,
                                        const InspectOptions& options = {},
                                        Tolerance tolerance = {});

struct PlannedArray {
  /// "arena", "input", "output" or "constant".
  std::string place;
  /// In bytes, within the arena.
  std::size_t offset = 0;
  DType dtype = DType::Undefined;
  Shape shape;
};

struct PlannedStep {
  std::string op;
  std::string kernel;
  /// The original nodes whose work it does.
  std::vector<std::string> nodes;
  std::vector<PlannedArray> inputs;
  std::vector<PlannedArray> outputs;
  /// The steps of its segment that must finish first, by index.
  std::vector<std::size_t> waits_for;
  /// Steps of the same wave do not depend on each other.
  std::size_t wave = 0;
  /// How many threads it can keep busy.
  std::int64_t tasks = 1;
  /// "cpu" or "cuda".
  std::string device;
};

/// Steps that are bound together. One segment ends where a shape depends on computed values.
struct PlannedSegment {
  std::vector<PlannedStep> steps;
  /// The nodes that need no step for these shapes, as in "t (Transpose)".
  std::vector<std::string> free_nodes;
  std::size_t arena_bytes = 0;
  /// Whether independent steps run side by side, rather than in order.
  bool is_side_by_side = false;
};

/// Runs the model once, and reports each segment that this binds.
MINIRT_API std::vector<PlannedSegment> plan_run(const Model& model, const TensorMap& inputs);

}  // namespace minirt
