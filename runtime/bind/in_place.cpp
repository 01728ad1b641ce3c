#include "runtime/bind/in_place.h"

#include <algorithm>

#include "runtime/bind/operations.h"

namespace minirt {
namespace {

using StepKind = RecordedStep::Kind;

/// One operand of one step.
struct Access {
  StepId step;
  std::size_t operand;
};

/// Which steps touch each outermost buffer, as the recorder stands now.
class Accesses {
 public:
  explicit Accesses(Recorder& recorder)
      : roots_(find_roots(recorder.buffers())), offsets_(roots_.size()), by_root_(roots_.size()) {
    for (std::size_t id = roots_.size(); id-- > 0;) {
      const Buffer& buffer = recorder.buffers()[id];
      if (buffer.parent != kNoBuffer) offsets_[id] = offsets_[buffer.parent] + buffer.parent_offset;
    }
    for (StepId id = 0; id < std::ssize(recorder.steps()); ++id) {
      const std::vector<View>& operands = recorder.steps()[id].operands;
      for (std::size_t index = 0; index < operands.size(); ++index) {
        if (operands[index].buffer != kNoBuffer)
          by_root_[root(operands[index])].push_back({id, index});
      }
    }
  }

  /// In the order of the steps.
  const std::vector<Access>& to(BufferId root) const { return by_root_[root]; }
  BufferId root(const View& view) const { return roots_[view.buffer]; }
  /// In bytes, from the start of the root.
  std::int64_t start(const View& view) const {
    return static_cast<std::int64_t>(offsets_[view.buffer] + view.offset * dtype_size(view.dtype));
  }
  /// Whether the views would be the same elements if their roots had the same address.
  bool coincide(const View& one, const View& other) const {
    return start(one) == start(other) && have_same_layout(one, other);
  }

 private:
  std::vector<BufferId> roots_;
  std::vector<std::size_t> offsets_;
  std::vector<std::vector<Access>> by_root_;
};

/// The step stays, to order the others.
void drop_copy(RecordedStep& step) {
  step.kernel = {.name = "in-place", .run = {}};
  step.kind = StepKind::Other;
}

void wait_for(std::vector<RecordedStep>& steps, StepId id, std::span<const Access> earlier) {
  std::vector<StepId>& dependencies = steps[id].dependencies;
  for (const Access& access : earlier) {
    if (access.step < id) dependencies.push_back(access.step);
  }
  std::ranges::sort(dependencies);
  dependencies.erase(std::unique(dependencies.begin(), dependencies.end()), dependencies.end());
}

/// Where a handover is the last use of a buffer in the arena, that becomes part of the target.
void elide_handovers(Recorder& recorder) {
  const Accesses accesses(recorder);
  std::vector<RecordedStep>& steps = recorder.steps();
  for (StepId id = 0; id < std::ssize(steps); ++id) {
    if (steps[id].kind != StepKind::Handover) continue;
    const View& source = steps[id].operands[0];
    const View& target = steps[id].operands[1];
    Buffer& buffer = recorder.buffers()[source.buffer];
    if (buffer.location || buffer.parent != kNoBuffer || !recorder.is_whole(source)) continue;
    const bool fits =
        buffer.bytes <= recorder.buffers()[target.buffer].bytes && have_same_layout(source, target);
    if (!fits || accesses.to(source.buffer).back().step != id) continue;
    buffer.parent = target.buffer;
    wait_for(steps, id, accesses.to(source.buffer));
    drop_copy(steps[id]);
  }
}

/// Whether all of a view, which starts that many bytes into an input, lies in the input's room.
bool lies_in_room(const View& view, std::int64_t start, const Buffer& input) {
  if (!input.room || view.runs_backwards()) return false;
  const auto& [stored, axis, length] = *input.room;
  const auto element = static_cast<std::int64_t>(input.bytes) / element_count(stored);
  const std::int64_t entry = element * element_count(std::span(stored).subspan(axis + 1));
  const std::int64_t period = entry * stored[axis];
  const auto size = static_cast<std::int64_t>(dtype_size(view.dtype));
  std::int64_t end = start % period + size;
  for (std::size_t own = 0; own < view.rank(); ++own) {
    const std::int64_t stride = view.strides[own] * size;
    if (stride % period != 0) end += (view.shape[own] - 1) * stride;
  }
  return start % period >= length * entry && end <= period;
}

/// Orders the steps so that `root` can lie at the address of `input`, if every step then still
/// reads what it would have. Otherwise it changes nothing.
bool try_overlay(Recorder& recorder, const Accesses& accesses, BufferId root, BufferId input) {
  std::vector<RecordedStep>& steps = recorder.steps();
  std::vector<StepId> needless;
  std::vector<Access> overwrites;
  for (const Access& access : accesses.to(root)) {
    const RecordedStep& step = steps[access.step];
    if (access.operand < step.input_count || !step.kernel.run) continue;
    const View& written = step.operands[access.operand];
    const bool is_copy = step.kind == StepKind::Copy || step.kind == StepKind::Handover;
    if (is_copy && step.operands[0].buffer == input &&
        accesses.coincide(step.operands[0], written)) {
      needless.push_back(access.step);
    } else if (!lies_in_room(written, accesses.start(written), recorder.buffers()[input])) {
      overwrites.push_back(access);
    }
  }
  if (!overwrites.empty()) {
    const Access first = overwrites.front();
    const RecordedStep& writer = steps[first.step];
    const auto is_in_time = [&](const Access& read) {
      if (read.step != first.step) return read.step < first.step;
      return writer.kind == StepKind::Elementwise &&
             accesses.coincide(writer.operands[read.operand], writer.operands[first.operand]);
    };
    if (!std::ranges::all_of(accesses.to(input), is_in_time)) return false;
    wait_for(steps, first.step, accesses.to(input));
    for (const Access& later : std::span(overwrites).subspan(1))
      wait_for(steps, later.step, {&first, 1});
  }
  for (const StepId id : needless) drop_copy(steps[id]);
  return true;
}

/// Copies a view to a location, and returns what it is there.
View copy_out(Recorder& recorder, const Result& result, Location location) {
  const View& view = result.view;
  View target = recorder.allocate_with_room(view.dtype, view.shape, result.destination.room);
  recorder.set_node(result.producer);
  Operations(recorder).copy(view, target);
  recorder.try_pin(target, location, result.destination.room);
  return target;
}

/// What is handed over from a spare input takes the input's place, in the arena or as an output.
void reuse_spares(Recorder& recorder, const Accesses& accesses, std::span<const Result> results,
                  std::span<const BufferId> inputs, std::span<const Argument> arguments,
                  std::vector<Plan::Output>& outputs) {
  std::vector<Buffer>& buffers = recorder.buffers();
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const BufferId input = inputs[index];
    if (!arguments[index].is_spare || input == kNoBuffer || accesses.to(input).empty()) continue;
    const RecordedStep& last = recorder.steps()[accesses.to(input).back().step];
    if (last.kind != StepKind::Handover) continue;
    const BufferId root = accesses.root(last.operands[1]);
    if (buffers[root].bytes != buffers[input].bytes) continue;
    const std::optional<Location> location = buffers[root].location;
    if (!location) {
      if (try_overlay(recorder, accesses, root, input))
        buffers[root].location = buffers[input].location;
      continue;
    }
    if (location->base < Location::kFirstInput + inputs.size()) continue;
    const std::size_t output = location->base - Location::kFirstInput - inputs.size();
    const bool can_inherit = results[output].destination.is_new && !outputs[output].heir_of &&
                             outputs[output].dtype == last.operands[0].dtype;
    if (can_inherit && try_overlay(recorder, accesses, root, input))
      outputs[output].heir_of = index;
  }
}

/// The same values where the next segment can read them: in the arena or in a constant, since the
/// inputs and outputs may be gone by then, and with strides that any kernel takes.
View passable(Recorder& recorder, const Result& result) {
  recorder.set_node(result.producer);
  Operations operations(recorder);
  View view = result.passing == Passing::Dense ? operations.dense(result.view) : result.view;
  const std::optional<Location> location =
      recorder.buffers()[find_roots(recorder.buffers())[view.buffer]].location;
  const bool has_gaps = view.rank() > 0 && view.shape.back() > 1 && view.strides.back() > 1;
  const bool stays = !location || location->base == Location::kAbsolute;
  if (stays && !has_gaps && !view.runs_backwards()) return view;
  View single = view;
  for (std::size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] == 0) single.shape[axis] = 1;
  }
  const View copy = operations.allocate(view.dtype, single.shape);
  operations.copy(single, copy);
  return copy.broadcast_to(view.shape);
}

/// A last step reads each, so that no other takes its memory.
void pass_results(Recorder& recorder, std::span<Result> results) {
  const auto is_passed = [](const Result& result) {
    return result.passing != Passing::None && result.view.size() > 0;
  };
  for (Result& result : results) {
    if (is_passed(result)) result.view = passable(recorder, result);
  }
  for (const Result& result : results) {
    if (!is_passed(result)) continue;
    recorder.set_node(result.producer);
    recorder.launch({.name = "passed", .run = {}}, {result.view}, {});
  }
}

}  // namespace

std::vector<Plan::Output> place_results(Recorder& recorder, std::span<Result> results,
                                        std::span<const BufferId> inputs,
                                        std::span<const Argument> arguments) {
  const auto location_of = [&](std::size_t output) {
    return Location{static_cast<std::uint32_t>(Location::kFirstInput + inputs.size() + output)};
  };
  // First each result gets a buffer to itself, so that no later copy reads an input.
  std::vector<Plan::Output> outputs;
  for (Result& result : results) {
    auto& [view, producer, destination, passing] = result;
    const Location location = location_of(outputs.size());
    outputs.push_back({view.dtype, view.shape});
    const std::optional<Tensor::Room> room = destination.room;
    // The run refuses a destination that is too small, before any step.
    const bool fits =
        !room || (room->axis < view.rank() && view.shape[room->axis] <= room->capacity);
    const bool is_there =
        view.size() == 0 ||
        recorder.buffers()[view.buffer].location.value_or(Location{}).base == location.base;
    if (is_there || !fits || passing != Passing::None) {
      destination = {.is_new = false};
    } else if (!recorder.try_pin(view, location, room)) {
      view = copy_out(recorder, result, location);
    }
  }
  pass_results(recorder, results);
  const auto is_handover = [](const RecordedStep& step) { return step.kind == StepKind::Handover; };
  const bool has_handovers = std::ranges::any_of(recorder.steps(), is_handover);
  if (!has_handovers && !recorder.overwrites_inputs()) return outputs;

  elide_handovers(recorder);
  const Accesses accesses(recorder);
  reuse_spares(recorder, accesses, results, inputs, arguments, outputs);
  for (std::size_t index = 0; index < results.size(); ++index) {
    const Result& result = results[index];
    const BufferId input = result.destination.input ? inputs[*result.destination.input] : kNoBuffer;
    if (input == kNoBuffer || try_overlay(recorder, accesses, result.view.buffer, input)) continue;
    // It is made in the arena instead, and copied out when the input has been read.
    recorder.buffers()[result.view.buffer].location.reset();
    copy_out(recorder, result, location_of(index));
    wait_for(recorder.steps(), static_cast<StepId>(recorder.steps().size() - 1),
             accesses.to(input));
  }
  return outputs;
}

}  // namespace minirt
