#pragma once

// The geometry that convolution and pooling share. However many spatial axes an array has, it is a
// sequence of lines along the last one; lines and pixels are counted through all batches.

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/problems.h"

namespace minirt::cpu {

struct IndexRange {
  std::int64_t first;
  std::int64_t end;

  std::int64_t size() const { return end - first; }
};

/// The i in [0, count) for which 0 <= start + i * step < limit.
inline IndexRange steps_inside(std::int64_t start, std::int64_t step, std::int64_t count,
                               std::int64_t limit) {
  const auto steps_to = [&](std::int64_t distance) {
    if (distance <= 0) return std::int64_t{0};
    if (distance > (count - 1) * step) return count;
    return step == 1 ? distance : divide_up(distance, step);
  };
  const std::int64_t first = steps_to(-start);
  return {first, std::max(first, steps_to(limit - start))};
}

/// The input position of an output's first tap, which may lie in the padding.
inline std::int64_t window_start(const WindowAxis& axis, std::int64_t output) {
  return output * axis.stride - axis.pad_begin;
}

/// The taps of one output that do not lie in the padding.
inline IndexRange taps_inside(const WindowAxis& axis, std::int64_t output) {
  return steps_inside(window_start(axis, output), axis.dilation, axis.kernel, axis.input);
}

/// Those that lie in the input or its padding, as all do but in the last window of a ceil_mode.
inline IndexRange taps_within_padding(const WindowAxis& axis, std::int64_t output) {
  const std::int64_t padded = axis.pad_begin + axis.input + axis.pad_end;
  return steps_inside(output * axis.stride, axis.dilation, axis.kernel, padded);
}

class Window {
 public:
  /// An input line under the window, and which of the kernel's lines meets it.
  struct Line {
    std::int64_t input;
    std::int64_t kernel;
  };

  Window(std::int64_t batch, std::vector<WindowAxis> axes);

  const std::vector<WindowAxis>& axes() const { return axes_; }
  const WindowAxis& last() const { return axes_.back(); }
  std::int64_t input_pixels() const { return input_pixels_; }
  std::int64_t output_pixels() const { return output_pixels_; }
  std::int64_t taps() const { return taps_; }

  /// The input line that one of the kernel's lines meets, or -1 in the padding.
  std::int64_t input_line(std::int64_t output_line, std::int64_t kernel_line) const;

  /// All that an output line reads, in ascending order, in the thread's scratch memory.
  std::span<const Line> input_lines(std::int64_t output_line) const;

  /// Calls `visit(output_line, positions)` for the pieces of lines that make up some pixels.
  template <typename Visit>
  void for_each_line(IndexRange pixels, const Visit& visit) const {
    const std::int64_t width = last().output;
    for (std::int64_t line = pixels.first / width; line * width < pixels.end; ++line) {
      const std::int64_t start = line * width;
      visit(line,
            IndexRange{std::max(pixels.first, start) - start, std::min(pixels.end - start, width)});
    }
  }

 private:
  std::vector<WindowAxis> axes_;
  std::int64_t input_pixels_;
  std::int64_t output_pixels_;
  std::int64_t taps_ = 1;
  std::int64_t most_lines_ = 1;
};

}  // namespace minirt::cpu
