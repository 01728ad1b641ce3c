#include "graph/ops/window.h"

namespace minirt {
namespace {

/// A list attribute with `count` entries, each at least `least`, which is also the default.
Extents window_attribute(const Attributes& attributes, std::string_view name, std::size_t count,
                         std::int64_t least) {
  Extents values = attributes.get_or(name, Extents{});
  if (values.empty()) values.assign(count, least);
  require(values.size() == count, "'{}' has {} entries, not {}", name, values.size(), count);
  for (const std::int64_t value : values) {
    require(value >= least && std::in_range<std::int32_t>(value), "'{}' cannot hold {}", name,
            value);
  }
  return values;
}

/// How often a window can move on, given the room that its first place leaves.
Dim stride_count(const Dim& room, std::int64_t stride, bool may_overhang) {
  if (stride == 1) return room;
  // ONNX's shape inference rounds toward zero, so a window may overhang by less than a stride.
  if (may_overhang) return floor_divide(max(room, min(room + (stride - 1), 0)), stride);
  return floor_divide(room, stride);
}

std::vector<SlidingAxis> slide(const Attributes& attributes, const Dims& input,
                               const Extents& kernel, bool is_pool) {
  enum Padding : std::size_t { kExplicit, kValid, kSameUpper, kSameLower };
  const std::size_t count = kernel.size();
  require(count > 0 && input.size() == count + 2,
          "a window over {} axes needs an input of rank {}, not {}", count, count + 2,
          input.size());
  const Extents strides = window_attribute(attributes, "strides", count, 1);
  const Extents dilations = window_attribute(attributes, "dilations", count, 1);
  const Extents pads = window_attribute(attributes, "pads", 2 * count, 0);
  const std::size_t padding =
      attributes.text("auto_pad").empty()
          ? kExplicit
          : attributes.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});

  std::vector<SlidingAxis> window;
  for (std::size_t index = 0; index < count; ++index) {
    require(kernel[index] > 0, "the kernel is empty");
    const Dim& extent = input[index + 2];
    const Dim span = Dim(kernel[index] - 1) * dilations[index] + 1;
    SlidingAxis axis{0, kernel[index], strides[index], dilations[index], 0, 0};
    if (padding == kSameUpper || padding == kSameLower) {
      axis.output = ceil_divide(extent, axis.stride);
      const Dim total = max((axis.output - 1) * axis.stride + span - extent, 0);
      axis.pad_begin = padding == kSameUpper ? floor_divide(total, 2) : ceil_divide(total, 2);
      axis.pad_end = total - axis.pad_begin;
    } else {
      axis.pad_begin = padding == kValid ? 0 : pads[index];
      axis.pad_end = padding == kValid ? 0 : pads[count + index];
      const Dim room = extent + axis.pad_begin + axis.pad_end - span;
      // Where a convolution overhangs, ONNX's text and its shape inference disagree.
      if (!is_pool && axis.stride > 1 && room.is_constant() && room.value() < 0 && extent != 0) {
        fail(ErrorKind::InvalidModel, "a window of {} does not fit into a padded axis of {}",
             span.text(), (room + span).text());
      }
      const bool rounds_up = attributes.flag("ceil_mode");
      axis.output = stride_count(room, axis.stride, is_pool && !rounds_up) + 1;
      if (rounds_up) {
        // A window that would start in the padding at the end is left out.
        axis.output = min(ceil_divide(room, axis.stride) + 1,
                          max(axis.output, ceil_divide(extent + axis.pad_begin, axis.stride)));
      }
    }
    window.push_back(std::move(axis));
  }
  return window;
}

}  // namespace

std::vector<SlidingAxis> sliding_window(const Attributes& attributes, const Dims& input,
                                        const Extents& kernel) {
  return slide(attributes, input, kernel, false);
}

std::vector<SlidingAxis> pool_window(const Attributes& attributes, const Dims& input) {
  return slide(attributes, input, attributes.integers("kernel_shape"), true);
}

Dims window_shape(const Dim& batch, const Dim& channels, const std::vector<SlidingAxis>& window) {
  Dims shape = {batch, channels};
  for (const SlidingAxis& axis : window) shape.push_back(axis.output);
  return shape;
}

}  // namespace minirt
