// Sequences and optionals. An optional is its content, or else an empty Tensor.

#include <algorithm>

#include "core/limits.h"
#include "core/memory.h"
#include "core/sequence.h"
#include "graph/shape_context.h"
#include "runtime/ops/eager.h"

namespace minirt {
namespace {

/// The place in the first input that another input names, or else the last of the `count` places.
std::ptrdiff_t position(const EagerCall& call, std::size_t input, std::int64_t count) {
  const std::int64_t length = call.inputs[0]->size();
  const Tensor* given = optional_input(call, input);
  const std::int64_t place = given != nullptr ? only_integer(*given, "the position") : count - 1;
  require(place >= -length && place < count, "position {} is out of range for a sequence of {}",
          place, length);
  return place < 0 ? place + length : place;
}

const Tensor& checked_item(const EagerCall& call, std::size_t input) {
  const Tensor& item = *call.inputs[input];
  require(item.has_value() && item.dtype() != DType::Sequence, "input {} must be a tensor", input);
  require_type(item, *call.node.output());
  return item;
}

void construct(EagerCall& call) {
  std::vector<Tensor> items(call.inputs.size());
  for (std::size_t index = 0; index < items.size(); ++index)
    items[index] = checked_item(call, index);
  call.outputs[0] = Tensor::sequence(std::move(items));
}

void insert(EagerCall& call) {
  const Tensor& sequence = *call.inputs[0];
  const std::ptrdiff_t place = position(call, 2, std::ssize(sequence.items()) + 1);
  call.outputs[0] = SequenceRoom::inserted(sequence, place, checked_item(call, 1));
}

void erase(EagerCall& call) {
  const Tensor& sequence = *call.inputs[0];
  call.outputs[0] = SequenceRoom::erased(sequence, position(call, 1, std::ssize(sequence.items())));
}

void item_at(EagerCall& call) {
  const std::span<const Tensor> items = call.inputs[0]->items();
  call.outputs[0] = items[position(call, 1, std::ssize(items))];
}

void length(EagerCall& call) {
  call.outputs[0] = Tensor::scalar<std::int64_t>(std::ssize(call.inputs[0]->items()));
}

void split_to_sequence(EagerCall& call) {
  const Tensor& x = checked_item(call, 0);
  const Tensor* split = optional_input(call, 1);
  const std::size_t axis = normalize_axis(call.node.attributes.integer("axis"), x.shape().size());
  const std::int64_t extent = x.shape()[axis];
  std::vector<Tensor> items;
  // A part's shape and its hold on the whole take more than the part itself.
  constexpr std::size_t kPartBytes = 4 * sizeof(Tensor);
  MemoryCharge parts;
  std::int64_t start = 0;
  if (split != nullptr && !split->shape().empty()) {
    const Tensor lengths = split->cast(DType::Int64);
    parts.add(lengths.size(), kPartBytes);
    items.reserve(lengths.size());
    for (const std::int64_t length : lengths.data<std::int64_t>()) {
      check_interrupt();
      require(length >= 0 && length <= extent - start, "a part of {} does not fit in the {} left",
              length, extent - start);
      items.push_back(slice(x, axis, start, length));
      start += length;
    }
    require(start == extent, "the parts add up to {}, not {}", start, extent);
  }
  if (start < extent) {
    const std::int64_t length = split != nullptr ? only_integer(*split, "split") : 1;
    require(length > 0, "the length of a part must be positive, not {}", length);
    parts.add(extent / length, kPartBytes);
    items.reserve(extent / length + 1);
    // ONNX ignores keepdims beside a split, but PyTorch writes unbind as both.
    const bool drops_axis = length == 1 && !call.node.attributes.flag("keepdims");
    for (; start < extent; start += std::min(length, extent - start)) {
      check_interrupt();
      items.push_back(drops_axis ? slice_at(x, axis, start)
                                 : slice(x, axis, start, std::min(length, extent - start)));
    }
  }
  call.outputs[0] = Tensor::sequence(std::move(items));
}

void concat_from_sequence(EagerCall& call) {
  const Attributes& attributes = call.node.attributes;
  const std::span<const Tensor> items = call.inputs[0]->items();
  require(!items.empty(), "the sequence is empty");
  call.outputs[0] = concatenate(items, attributes.integer("axis"), attributes.flag("new_axis"));
}

void make_optional(EagerCall& call) {
  if (const Tensor* content = optional_input(call, 0)) call.outputs[0] = *content;
}

void has_element(EagerCall& call) {
  const Tensor* optional = optional_input(call, 0);
  call.outputs[0] = Tensor::scalar(optional != nullptr && optional->has_value());
}

void get_element(EagerCall& call) {
  require(call.inputs[0]->has_value(), "the optional is empty");
  call.outputs[0] = *call.inputs[0];
}

}  // namespace

void implement_sequence_operators(ImplementationTable& table) {
  table["SequenceEmpty"] = table["SequenceConstruct"] = {.run = construct};
  table["SequenceInsert"] = {.run = insert};
  table["SequenceErase"] = {.run = erase};
  table["SequenceAt"] = {.run = item_at};
  table["SequenceLength"] = {.run = length};
  table["SplitToSequence"] = {.run = split_to_sequence};
  table["ConcatFromSequence"] = {.run = concat_from_sequence};
  table["Optional"] = {.run = make_optional};
  table["OptionalHasElement"] = {.run = has_element};
  table["OptionalGetElement"] = {.run = get_element};
}

}  // namespace minirt
