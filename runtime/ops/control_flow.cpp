#include "graph/ops/control_flow.h"

#include <algorithm>

#include "core/limits.h"
#include "runtime/ops/eager.h"
#include "runtime/run/program.h"

namespace minirt {
namespace {

/// In the order of the node's subgraphs, which is that of their attributes' names.
using Programs = std::vector<std::shared_ptr<const Program>>;

std::any compile_subgraphs(NodeSetup& setup) {
  Programs programs;
  for (Graph* subgraph : setup.node().subgraphs()) programs.push_back(setup.compile(*subgraph));
  return programs;
}

/// A subgraph with what it captures, to be run any number of times during one call of its node.
class Body {
 public:
  explicit Body(const EagerCall& call, std::size_t which = 0)
      : graph(*call.node.subgraphs()[which]),
        inputs(graph.declared_inputs().size()),
        outputs(graph.outputs().size()),
        program_(*std::any_cast<const Programs&>(call.state)[which]),
        run_(*call.run) {
    for (const Tensor& input : inputs) input_pointers_.push_back(&input);
    const auto captures =
        call.inputs.subspan(call.node.first_capture(graph), graph.capture_count());
    input_pointers_.insert(input_pointers_.end(), captures.begin(), captures.end());
    for (Tensor& output : outputs) output_pointers_.push_back(&output);
  }
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;

  /// The run may reuse the memory of those inputs that are `expendable`.
  void run(std::span<const Tensor> expendable = {}) {
    check_interrupt();
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      require_type(inputs[index], *graph.inputs()[index]);
    }
    std::ranges::fill(outputs, Tensor{});
    program_.run(input_pointers_, output_pointers_, run_, false, expendable);
  }

  /// For a graph with no inputs but its captures. The first outputs go to the call's destinations.
  void run_into(const EagerCall& call) {
    std::ranges::copy(call.destinations.first(std::min(call.destinations.size(), outputs.size())),
                      output_pointers_.begin());
    program_.run(input_pointers_, output_pointers_, run_, call.own_outputs);
  }

  const Graph& graph;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;

 private:
  const Program& program_;
  RunState& run_;
  std::vector<const Tensor*> input_pointers_;
  std::vector<Tensor*> output_pointers_;
};

/// Ignores an output that the node does not have.
void set_output(EagerCall& call, std::size_t index, Tensor tensor) {
  if (index >= call.outputs.size()) return;
  require_type(tensor, *call.node.outputs[index]);
  call.outputs[index] = std::move(tensor);
}

void run_if(EagerCall& call) {
  // The else branch comes first.
  Body branch(call, only_integer(*call.inputs[0], "the condition") != 0 ? 1 : 0);
  require_arity(call.node, branch.graph, 0);
  if (!call.destinations.empty()) {
    branch.run_into(call);
    for (std::size_t index = 0; index < call.destinations.size(); ++index) {
      require_type(*call.destinations[index], *call.node.outputs[index]);
    }
    return;
  }
  branch.run();
  for (std::size_t index = 0; index < call.outputs.size(); ++index) {
    set_output(call, index, std::move(branch.outputs[index]));
  }
}

/// One scan output. Its slices are joined in blocks as they come, since a small tensor takes far
/// more memory than its elements do.
class Stack {
 public:
  Stack(const Node& node, std::size_t index)
      : axis_(scan_setting(node, "scan_output_axes", index)),
        is_backwards_(scan_setting(node, "scan_output_directions", index) != 0) {}

  void push(Tensor slice) {
    constexpr std::size_t kBlockSlices = 256;
    slices_.push_back(std::move(slice));
    if (slices_.size() == kBlockSlices) blocks_.push_back(join(slices_, true));
  }

  /// `type` is all there is to go by if there were no trips.
  Tensor finish(const ValueType& type) {
    if (!slices_.empty()) blocks_.push_back(join(slices_, true));
    if (!blocks_.empty()) return blocks_.size() == 1 ? blocks_.front() : join(blocks_, false);
    Shape shape;
    for (const Dim& dim : type.shape.value_or(Dims{0})) {
      shape.push_back(dim.is_constant() ? dim.value() : 0);
    }
    return Tensor::zeros(type.dtype, std::move(shape));
  }

 private:
  Tensor join(std::vector<Tensor>& parts, bool is_new_axis) const {
    if (is_backwards_) std::ranges::reverse(parts);
    return concatenate(std::exchange(parts, {}), axis_, is_new_axis);
  }

  std::int64_t axis_;
  bool is_backwards_;
  std::vector<Tensor> slices_;
  std::vector<Tensor> blocks_;
};

/// The trips of a Loop or a Scan. The carried values begin at `first` among the inputs.
class Trips {
 public:
  Trips(EagerCall& call, std::size_t first)
      : layout(loop_layout(call.node)),
        body(call),
        call_(call),
        carried_(std::span(body.inputs).subspan(first, layout.carried)),
        results_(std::span(body.outputs).last(layout.carried + layout.stacked)) {
    while (stacks_.size() < layout.stacked) stacks_.emplace_back(call.node, stacks_.size());
    for (Tensor& value : carried_) value = *call.inputs[first++];
  }

  void run_next() {
    body.run(carried_);
    std::ranges::move(results_.first(layout.carried), carried_.begin());
    for (std::size_t index = 0; index < layout.stacked; ++index) {
      const std::size_t output = layout.carried + index;
      if (is_read(output)) stacks_[index].push(std::move(results_[output]));
    }
  }

  void finish() {
    for (std::size_t index = 0; index < layout.carried; ++index) {
      set_output(call_, index, std::move(carried_[index]));
    }
    for (std::size_t index = 0; index < layout.stacked; ++index) {
      const std::size_t output = layout.carried + index;
      if (!is_read(output)) continue;
      set_output(call_, output, stacks_[index].finish(call_.node.outputs[output]->type));
    }
  }

  const LoopLayout layout;
  Body body;

 private:
  bool is_read(std::size_t output) const {
    return output < call_.outputs.size() && !call_.node.outputs[output]->uses.empty();
  }

  EagerCall& call_;
  std::span<Tensor> carried_;
  std::span<Tensor> results_;
  std::vector<Stack> stacks_;
};

void run_loop(EagerCall& call) {
  Trips trips(call, 2);
  Body& body = trips.body;
  const Tensor* count = call.inputs[0];
  const Tensor* condition = call.inputs[1];
  const std::int64_t limit = count != nullptr ? only_integer(*count, "the trip count") : INT64_MAX;
  bool goes_on = condition == nullptr || only_integer(*condition, "the condition") != 0;
  const auto shape_of = [&](std::size_t index) {
    return Shape(body.graph.inputs()[index]->type.shape.value_or(Dims{}).size(), 1);
  };
  const Shape number_shape = shape_of(0);
  body.inputs[1] = Tensor::copy_of({true}, shape_of(1));
  for (std::int64_t trip = 0; goes_on && trip < limit; ++trip) {
    // A body may hand the number on, so each trip gets a tensor of its own.
    if (!body.graph.inputs()[0]->uses.empty())
      body.inputs[0] = Tensor::copy_of({trip}, number_shape);
    trips.run_next();
    // ONNX's text has a Loop with no condition input ignore this, but exporters write a break so.
    goes_on = only_integer(body.outputs[0], "the body's condition") != 0;
  }
  trips.finish();
}

void run_scan(EagerCall& call) {
  struct Source {
    const Tensor* tensor;
    std::size_t axis;
    bool is_backwards;
  };
  Trips trips(call, 0);
  std::vector<Source> sources;
  std::int64_t length = 0;
  for (std::size_t index = 0; index < trips.layout.sliced; ++index) {
    const Tensor* tensor = call.inputs[trips.layout.carried + index];
    const std::size_t axis =
        normalize_axis(scan_setting(call.node, "scan_input_axes", index), tensor->shape().size());
    require(index == 0 || tensor->shape()[axis] == length,
            "the scanned inputs have the lengths {} and {}", length, tensor->shape()[axis]);
    length = tensor->shape()[axis];
    sources.push_back({tensor, axis, scan_setting(call.node, "scan_input_directions", index) != 0});
  }
  for (std::int64_t trip = 0; trip < length; ++trip) {
    std::size_t input = trips.layout.carried;
    for (const auto& [tensor, axis, is_backwards] : sources) {
      trips.body.inputs[input++] = slice_at(*tensor, axis, is_backwards ? length - 1 - trip : trip);
    }
    trips.run_next();
  }
  trips.finish();
}

void run_sequence_map(EagerCall& call) {
  Body body(call);
  require_arity(call.node, body.graph, call.node.own_input_count());
  const std::size_t length = call.inputs[0]->items().size();
  std::vector<std::vector<Tensor>> results(call.outputs.size());
  for (std::size_t item = 0; item < length; ++item) {
    for (std::size_t index = 0; index < body.inputs.size(); ++index) {
      const Tensor& input = *call.inputs[index];
      const bool is_mapped = input.dtype() == DType::Sequence;
      require(!is_mapped || input.items().size() == length,
              "the sequences have the lengths {} and {}", length, input.size());
      body.inputs[index] = is_mapped ? input.items()[item] : input;
    }
    body.run();
    for (std::size_t index = 0; index < results.size(); ++index) {
      const Tensor& result = results[index].emplace_back(std::move(body.outputs[index]));
      require(result.has_value() && result.dtype() != DType::Sequence,
              "its body must give tensors");
      require_type(result, *call.node.outputs[index]);
    }
  }
  std::ranges::transform(results, call.outputs.begin(), Tensor::sequence);
}

}  // namespace

void implement_control_flow_operators(ImplementationTable& table) {
  table["If"] = {.run = run_if, .setup = compile_subgraphs, .hands_on_tensors = true};
  table["Loop"] = {.run = run_loop, .setup = compile_subgraphs};
  table["Scan"] = {.run = run_scan, .setup = compile_subgraphs};
  table["SequenceMap"] = {.run = run_sequence_map, .setup = compile_subgraphs};
}

}  // namespace minirt
