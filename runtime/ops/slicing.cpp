#include "graph/ops/slicing.h"

#include <algorithm>

#include "runtime/bind/binder.h"
#include "runtime/ops/table.h"

namespace minirt {
namespace {

void bind_slice(Binder& binder) {
  View view = binder.input(0);
  std::size_t axis = 0;
  for (const AxisSlice& range : slice_ranges(binder.shapes())) {
    view = view.sliced(axis++, range.start.value(), range.length.value(), range.step);
  }
  binder.set_output(0, view);
}

void bind_split(Binder& binder) {
  const std::size_t axis = binder.shapes().axis();
  std::int64_t start = 0;
  for (std::size_t index = 0; index < binder.outputs().size(); ++index) {
    const std::int64_t length = binder.output_shape(index)[axis];
    binder.set_output(index, binder.input(0).sliced(axis, start, length));
    start += length;
  }
}

/// Follows the layout of its largest input, unless the result is to be row-major anyway.
View allocate_output_like(Binder& binder, const View& model) {
  if (binder.makes_result()) return binder.allocate(binder.output_type(), binder.output_shape());
  return binder.allocate(binder.output_type(), binder.output_shape(), model.memory_order());
}

void bind_concat(Binder& binder) {
  const std::vector<View> parts = binder.inputs();
  const std::size_t axis = binder.shapes().axis();
  const std::optional<View> grown = binder.try_grow(parts.front(), binder.output_shape());
  const View whole =
      grown ? *grown
            : allocate_output_like(binder, *std::ranges::max_element(parts, {}, &View::size));
  std::int64_t start = grown ? parts.front().shape[axis] : 0;
  for (const View& part : std::span(parts).subspan(grown ? 1 : 0)) {
    binder.place(part, whole.sliced(axis, start, part.shape[axis]));
    start += part.shape[axis];
  }
  binder.set_output(0, whole);
}

enum class PadMode : std::size_t { Constant, Reflect, Edge, Wrap };

/// Fills `line` after its first `length` entries along an axis, from those. Each copy can draw on
/// the ones before it, so even a wide margin takes few.
void extend(Binder& binder, const View& line, std::size_t axis, std::int64_t length, PadMode mode) {
  const std::int64_t total = line.shape[axis];
  // The kernels write forwards only.
  const auto copy = [&](View source, View target) {
    const std::int64_t count = target.shape[axis];
    if (target.strides[axis] < 0) {
      target = target.sliced(axis, count - 1, count, -1);
      source = source.broadcast_to(target.shape).sliced(axis, count - 1, count, -1);
    }
    binder.copy(source, target);
  };
  if (length == total) return;
  require(length > 0, "an empty axis can only be padded with a constant");
  if (mode == PadMode::Edge || length == 1) {
    return copy(line.sliced(axis, length - 1, 1), line.sliced(axis, length, total - length));
  }
  while (length < total) {
    const bool reflects = mode == PadMode::Reflect;
    const std::int64_t count = std::min(total - length, reflects ? length - 1 : length);
    copy(reflects ? line.sliced(axis, length - 2, count, -1) : line.sliced(axis, 0, count),
         line.sliced(axis, length, count));
    length += count;
  }
}

void bind_pad(Binder& binder) {
  const Extents amounts = to_extents(pad_amounts(binder.shapes())).value();
  const auto mode = static_cast<PadMode>(
      binder.attributes().choice("mode", {"constant", "reflect", "edge", "wrap"}));
  View kept = binder.input(0);
  const std::size_t rank = kept.rank();
  Extents before(rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const std::int64_t extent = kept.shape[axis];
    const std::int64_t start = -std::clamp<std::int64_t>(amounts[axis], -extent, 0);
    const std::int64_t end =
        extent + std::clamp<std::int64_t>(amounts[rank + axis], start - extent, 0);
    kept = kept.sliced(axis, start, end - start);
    before[axis] = std::clamp<std::int64_t>(amounts[axis], 0, binder.output_shape()[axis]);
  }
  if (kept.shape == binder.output_shape()) return binder.set_output(0, kept);

  const bool appends = std::ranges::count(before, 0) == std::ssize(before);
  const std::optional<View> grown =
      appends ? binder.try_grow(kept, binder.output_shape()) : std::nullopt;
  const View whole = grown ? *grown : allocate_output_like(binder, kept);
  const bool has_value = binder.has_input(2) && binder.input(2).size() == 1;
  const View value = has_value ? binder.input(2) : binder.constant(Tensor::zeros(whole.dtype, {}));
  View filled = whole;
  for (std::size_t axis = 0; axis < rank; ++axis)
    filled = filled.sliced(axis, before[axis], kept.shape[axis]);
  if (!grown) binder.copy(kept, filled);
  // The filled part grows to its full extent along one axis after another.
  for (std::size_t axis = rank; axis-- > 0;) {
    const std::int64_t length = kept.shape[axis];
    const std::int64_t total = whole.shape[axis];
    const std::int64_t end = before[axis] + length;
    filled = filled.sliced(axis, -before[axis], total);
    if (mode == PadMode::Constant) {
      binder.copy(value, filled.sliced(axis, 0, before[axis]));
      binder.copy(value, filled.sliced(axis, end, total - end));
    } else {
      extend(binder, filled.sliced(axis, before[axis], total - before[axis]), axis, length, mode);
      extend(binder, filled.sliced(axis, end - 1, end, -1), axis, length, mode);
    }
  }
  binder.set_output(0, whole);
}

void bind_gather(Binder& binder) {
  const std::size_t axis = binder.shapes().axis();
  const View& indices = binder.input(1);
  // One constant index is a slice, which costs nothing.
  if (indices.size() == 1 && binder.shapes().knows_contents(1)) {
    const std::int64_t length = binder.input(0).shape[axis];
    const std::int64_t index = binder.shapes().integer(1);
    require(index >= -length && index < length, "index {} is out of range for an axis of {}", index,
            length);
    return binder.set_output(0,
                             binder.input(0).sliced(axis, index < 0 ? index + length : index, 1));
  }
  const View x = binder.dense(binder.input(0));
  const View y = binder.allocate(x.dtype, binder.output_shape());
  binder.launch(GatherProblem{x.dtype, indices.dtype, split_at(x, axis), indices.size()},
                {x, binder.dense(indices)}, {y});
  binder.set_output(0, y);
}

}  // namespace

void implement_slicing_operators(ImplementationTable& table) {
  table["Slice"] = {bind_slice};
  table["Split"] = {bind_split};
  table["Concat"] = {.bind = bind_concat, .updates_input = true};
  table["Pad"] = {.bind = bind_pad, .updates_input = true};
  table["Gather"] = {bind_gather};
}

}  // namespace minirt
