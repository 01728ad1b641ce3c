// The operators that extend a cache, and those that measure it or its mask, for any length. See
// runtime/bind/open_axes.h.

#include <algorithm>

#include "core/dtype.h"
#include "graph/ops/append.h"
#include "graph/ops/reduction.h"
#include "kernels/cpu/copy/append.h"
#include "runtime/bind/binder.h"
#include "runtime/bind/open_axes.h"
#include "runtime/ops/table.h"

namespace minirt {
namespace {

/// The operands of the append kernel. Its output is the next cache.
enum AppendInput : std::uint8_t { kPast, kEntries, kStarts, kUsed, kPastLayout, kPresentLayout };

/// A cache's batches are its first axis, and its heads all others before the one that grows.
Kernel append_kernel(const View& entries, const View& present, std::size_t axis) {
  const std::span<const std::int64_t> shape = entries.shape;
  const auto element_bytes = static_cast<std::int64_t>(dtype_size(entries.dtype));
  const std::int64_t batch = axis > 0 ? shape[0] : 1;
  const cpu::Append sizes = {batch, element_count(shape.first(axis)) / batch,
                             element_bytes * element_count(shape.subspan(axis + 1)), shape[axis]};
  const auto run = [sizes, element_bytes, front = Layout::kRank - shape.size(),
                    axis](const Operands& operands) {
    const auto layout_of = [&](AppendInput input) {
      const Layout& layout = *operands.input<Layout>(input);
      std::int64_t head_stride = 0;
      for (std::size_t own = 1; own < axis; ++own) {
        if (layout.shape[front + own] > 1) head_stride = layout.strides[front + own];
      }
      return cpu::CacheLayout{layout.shape[front + axis], layout.strides[front] * element_bytes,
                              head_stride * element_bytes};
    };
    cpu::Append job = sizes;
    job.entries = operands.inputs[kEntries];
    job.starts = operands.input<std::int64_t>(kStarts);
    job.past = operands.inputs[kPast];
    job.past_layout = layout_of(kPastLayout);
    job.present = operands.outputs[0];
    job.present_layout = layout_of(kPresentLayout);
    const std::int64_t length = job.present_layout.length;
    for (std::int64_t index = 0; job.starts != nullptr && index < job.batch; ++index) {
      const std::int64_t start = job.starts[index];
      const std::int64_t used = operands.input<std::int64_t>(kUsed)[index];
      if (start >= 0 && start <= length - job.added && used <= length) continue;
      fail(ErrorKind::RunFailed,
           "in com.microsoft::GroupQueryAttention, a length in seqlens_k does not fit: a cache of "
           "{} cannot hold {}, with {} new from {} on",
           length, used, job.added, start);
    }
    cpu::append(job);
  };
  const double bytes = 2 * static_cast<double>(byte_count(entries.dtype, entries.shape));
  return {.name = "append", .run = run, .bytes = bytes, .tasks = 1 + present.size() / (1 << 14)};
}

void launch_append(Binder& binder, const View& past, const View& present, std::size_t axis) {
  OpenBinding& open = binder.open();
  const Node& node = binder.node();
  const View entries = binder.dense(binder.input(1));
  const auto per_batch = [&](std::size_t index) {
    return binder.has_input(index) ? binder.dense(binder.input(index)) : View{};
  };
  binder.launch(append_kernel(entries, present, axis),
                {past, entries, per_batch(2), per_batch(3), open.layout(node.input(0), past),
                 open.layout(node.output(), present)},
                {present});
  binder.set_output(0, present);
}

void bind_append(Binder& binder) {
  const View& past = binder.input(0);
  const Extents& shape = binder.output_shape();
  std::optional<View> present =
      past.shape == shape ? binder.updatable(past, 2) : binder.try_grow(past, shape);
  if (!present) {
    present = binder.allocate(past.dtype, shape);
    binder.copy(past, present->sliced(2, 0, past.shape[2]));
  }
  launch_append(binder, present->sliced(2, 0, past.shape[2]), *present, 2);
}

void bind_open_append(Binder& binder) {
  OpenBinding& open = binder.open();
  const Node& node = binder.node();
  const Length least = open.length(node.input(4), binder.shapes().integer(4));
  const View present = open.extend(node, binder.output_type(), binder.output_shape(), 0, least);
  launch_append(binder, binder.input(0), present, 2);
}

OpenUse append_use(const Node& node, std::size_t input) {
  if (input == 4) return {OpenUse::Kind::Length};
  return input == 0 && node.input(0)->type.shape->size() == 4 ? OpenUse{OpenUse::Kind::Extended, 2}
                                                              : OpenUse{};
}

void bind_open_concat(Binder& binder) {
  const std::size_t axis = binder.shapes().axis();
  const View present = binder.open().extend(binder.node(), binder.output_type(),
                                            binder.output_shape(), binder.input(1).shape[axis]);
  launch_append(binder, binder.input(0), present, axis);
}

OpenUse concat_use(const Node& node, std::size_t input) {
  if (input != 0 || node.inputs.size() != 2) return {};
  const auto rank = std::ssize(*node.input(0)->type.shape);
  const std::int64_t axis = node.attributes.integer("axis");
  if (axis < -rank || axis >= rank) return {};
  return {OpenUse::Kind::Extended, normalize_axis(axis, rank)};
}

void bind_open_shape(Binder& binder) {
  const auto rank = std::ssize(binder.input(0).shape);
  const std::int64_t start = binder.attributes().integer("start");
  const auto first = Layout::kRank - rank + (start < 0 ? std::max(start, -rank) + rank : start);
  const View y = binder.allocate(DType::Int64, binder.output_shape());
  const auto run = [first, count = y.size()](const Operands& operands) {
    std::copy_n(&operands.input<Layout>(0)->shape[first], count, operands.output<std::int64_t>(0));
  };
  binder.launch(Kernel{.name = "shape", .run = run},
                {binder.open().layout(binder.node().input(0), {})}, {y});
  binder.set_output(0, y);
}

OpenUse shape_use(const Node&, std::size_t) {
  return {OpenUse::Kind::ShapeAlone};
}

/// The count of each sequence's tokens, from its mask.
void bind_open_sum(Binder& binder) {
  const View y = binder.allocate(DType::Int64, binder.output_shape());
  const auto run = [](const Operands& operands) {
    const Layout& layout = *operands.input<Layout>(1);
    for (std::int64_t row = 0; row < layout.shape.end()[-2]; ++row) {
      const auto* mask = operands.input<std::uint64_t>(0) + row * layout.strides.end()[-2];
      std::uint64_t sum = 0;
      for (std::int64_t key = 0; key < layout.shape.back(); ++key) {
        sum += mask[key * layout.strides.back()];
      }
      operands.output<std::uint64_t>(0)[row] = sum;
    }
  };
  const View& x = binder.input(0);
  binder.launch(Kernel{.name = "count-tokens", .run = run},
                {x, binder.open().layout(binder.node().input(0), x)}, {y});
  binder.set_output(0, y);
}

OpenUse sum_use(const Node& node, std::size_t input) {
  const ValueType& type = node.input(0)->type;
  const bool has_axes = node.input(1) != nullptr && node.input(1)->is_constant();
  if (input != 0 || !has_axes || type.dtype != DType::Int64 || !node.output()->type.shape)
    return {};
  const bool sums_rows = reduced_axes(ShapeContext(node)) == std::vector{false, true};
  return sums_rows ? OpenUse{OpenUse::Kind::Axis, 1} : OpenUse{};
}

}  // namespace

void implement_cache_operators(ImplementationTable& table) {
  table[std::string(kAppendOp)] = {.bind = bind_append,
                                   .updates_input = true,
                                   .open_use = append_use,
                                   .bind_open = bind_open_append};
  const auto open = [&](const char* op, decltype(Implementation::open_use) use,
                        decltype(Implementation::bind_open) bind) {
    table.at(op).open_use = use;
    table.at(op).bind_open = bind;
  };
  open("Concat", concat_use, bind_open_concat);
  open("Shape", shape_use, bind_open_shape);
  open("ReduceSum", sum_use, bind_open_sum);
}

}  // namespace minirt
