// Cuts a graph into stages.

#include "runtime/run/program.h"

#include <algorithm>
#include <ranges>

#include "core/limits.h"
#include "graph/inference.h"
#include "graph/operator.h"
#include "runtime/device/placement.h"

namespace minirt {
namespace {

CompiledNode compile_node(Graph& graph, Node& node, Compilation& compilation) {
  check_interrupt();
  try {
    const Implementation* implementation = find_implementation(node);
    if (implementation == nullptr) {
      fail(ErrorKind::Unsupported,
           "it is not supported with these attributes, or with inputs whose "
           "types or ranks are unknown at load");
    }
    return {&node, implementation, NodeSetup(graph, node, compilation).prepare(*implementation)};
  } catch (const Error& error) {
    rethrow_for_node(error, node, ErrorKind::InvalidModel);
  }
}

bool is_eager(const CompiledNode& compiled) {
  return compiled.implementation->runs_eagerly(*compiled.node);
}

/// By node index: whether its outputs follow from shapes and constants alone.
std::vector<bool> find_shape_arithmetic(const std::vector<CompiledNode>& nodes,
                                        std::size_t node_count) {
  std::vector<bool> from_shapes(node_count);
  const auto is_from_shapes = [&](const Value* value) {
    if (value == nullptr || value->is_constant() || value->is_packed) return true;
    return value->producer != nullptr && from_shapes[value->producer->index];
  };
  for (const CompiledNode& compiled : nodes) {
    const Node& node = *compiled.node;
    if (is_eager(compiled) || !is_deterministic(node)) continue;
    from_shapes[node.index] =
        reads_only_shape(node) || std::ranges::all_of(node.inputs, is_from_shapes);
  }
  return from_shapes;
}

/// Marks the shape arithmetic that some shape depends on. The rest of it runs as ordinary steps.
void mark_bind_time_nodes(std::vector<CompiledNode>& nodes, std::size_t node_count) {
  const std::vector<bool> from_shapes = find_shape_arithmetic(nodes, node_count);
  std::vector<bool> is_needed(node_count);
  for (CompiledNode& compiled : std::views::reverse(nodes)) {
    const Node& node = *compiled.node;
    if (is_eager(compiled)) continue;
    compiled.runs_at_bind = from_shapes[node.index] && is_needed[node.index];
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      const Node* producer = node.inputs[index] != nullptr ? node.inputs[index]->producer : nullptr;
      if (producer != nullptr && is_read_at_bind(compiled, index))
        is_needed[producer->index] = true;
    }
  }
}

/// By node index: the earliest stage that it can run in. Even ones are segments, and odd ones hold
/// the eager nodes between them.
std::vector<std::size_t> assign_stages(const std::vector<CompiledNode>& nodes,
                                       std::size_t node_count) {
  std::vector<std::size_t> stage_of(node_count);
  std::vector<bool> runs_at_bind(node_count);
  for (const CompiledNode& compiled : nodes) {
    const Node& node = *compiled.node;
    std::size_t stage = 0;
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      const Node* producer = node.inputs[index] != nullptr ? node.inputs[index]->producer : nullptr;
      if (producer == nullptr) continue;
      const bool must_have_run =
          !is_eager(compiled) && is_read_at_bind(compiled, index) && !runs_at_bind[producer->index];
      stage = std::max(stage, stage_of[producer->index] + (must_have_run ? 1 : 0));
    }
    const bool is_odd = stage % 2 == 1;
    stage_of[node.index] = is_odd == is_eager(compiled) ? stage : stage + 1;
    runs_at_bind[node.index] = compiled.runs_at_bind;
  }
  return stage_of;
}

}  // namespace

Program::Program(Graph& graph, Compilation& compilation)
    : id_(compilation.program_count++), graph_(&graph), device_(compilation.device) {
  if (id_ == 0) plans_ = std::make_unique<PlanCache>();
  if (device_ != nullptr) placement_ = std::make_unique<DevicePlacement>(*device_);
  std::vector<CompiledNode> nodes;
  std::vector<bool> is_live(graph.all_nodes().size());
  const std::vector<Node*> sorted = graph.sorted_nodes();
  for (const Node* node : sorted) is_live[node->index] = true;
  // Without optimization, dead nodes would still count as readers.
  for (Node& node : graph.all_nodes()) {
    if (!is_live[node.index]) graph.remove(node);
  }
  for (Node* node : sorted) nodes.push_back(compile_node(graph, *node, compilation));
  std::erase_if(nodes, [](const CompiledNode& compiled) { return compiled.node->is_removed; });
  if (id_ == 0) compilation.weights.pack_all(compilation.device, compilation.weight_bytes);
  mark_bind_time_nodes(nodes, is_live.size());
  const std::vector<std::size_t> stage_of = assign_stages(nodes, is_live.size());

  for (const Value* input : graph.inputs()) slot_of(input);
  for (const Value* output : graph.outputs()) output_slots_.push_back(slot_of(output));
  std::map<std::size_t, std::vector<CompiledNode>> groups;
  for (CompiledNode& compiled : nodes)
    groups[stage_of[compiled.node->index]].push_back(std::move(compiled));
  for (auto& [stage, group] : groups) {
    if (stage % 2 == 0) {
      add_segment(std::move(group), stage_of);
    } else {
      for (CompiledNode& compiled : group) add_eager(std::move(compiled));
    }
  }
  direct_outputs_.resize(slot_values_.size());
  for (std::size_t index = output_slots_.size(); index-- > 0;) {
    const Value& value = *graph.outputs()[index];
    const bool is_from_segment =
        value.producer != nullptr && stage_of[value.producer->index] % 2 == 0;
    if (is_from_segment) direct_outputs_[output_slots_[index]] = index;
  }
  find_last_reads();
}

Program::Slot Program::slot_of(const Value* value) {
  if (value == nullptr) return kNoSlot;
  const auto [entry, is_new] = slots_.emplace(value, slot_values_.size());
  if (is_new) slot_values_.push_back(value);
  return entry->second;
}

void Program::add_segment(std::vector<CompiledNode> nodes,
                          const std::vector<std::size_t>& stage_of) {
  std::vector<const Value*> outputs;
  for (const CompiledNode& compiled : nodes) {
    const auto is_later = [&](const Use& use) {
      return stage_of[use.node->index] != stage_of[compiled.node->index];
    };
    for (const Value* value : compiled.node->outputs) {
      if (graph_->is_output(*value) || std::ranges::any_of(value->uses, is_later))
        outputs.push_back(value);
    }
  }
  Stage stage{std::make_unique<Segment>(std::move(nodes), std::move(outputs), placement_.get())};
  for (const Segment::Input& input : stage.segment->inputs())
    stage.inputs.push_back(slot_of(input.value));
  for (const Value* output : stage.segment->outputs()) stage.outputs.push_back(slot_of(output));
  stages_.push_back(std::move(stage));
}

void Program::add_eager(CompiledNode compiled) {
  if (device_ != nullptr) device_->note_runs_on_cpu(*compiled.node);
  Stage stage{nullptr, std::move(compiled)};
  for (const Value* input : stage.eager.node->inputs) stage.inputs.push_back(slot_of(input));
  for (const Value* output : stage.eager.node->outputs) stage.outputs.push_back(slot_of(output));
  stages_.push_back(std::move(stage));
}

void Program::find_last_reads() {
  first_stages_.resize(slot_values_.size());
  last_stages_.resize(slot_values_.size());
  may_be_shared_.resize(graph_->inputs().size());
  for (std::size_t index = 0; index < stages_.size(); ++index) {
    const Stage& stage = stages_[index];
    for (const Slot slot : stage.inputs) {
      if (slot != kNoSlot) last_stages_[slot] = index;
      if (slot < may_be_shared_.size() && !stage.segment) may_be_shared_[slot] = true;
    }
    for (const Slot slot : stage.outputs) first_stages_[slot] = last_stages_[slot] = index;
  }
  for (const Slot slot : output_slots_) last_stages_[slot] = kNoStage;
  for (Slot slot = 0; slot < slot_values_.size(); ++slot) {
    if (slot_values_[slot]->producer == nullptr || last_stages_[slot] == kNoStage) continue;
    stages_[last_stages_[slot]].last_reads.push_back(slot);
  }
}

}  // namespace minirt
