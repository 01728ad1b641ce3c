#include "kernels/cpu/common/window.h"

#include <utility>

#include "kernels/cpu/common/parallel.h"

namespace minirt::cpu {

Window::Window(std::int64_t batch, std::vector<WindowAxis> axes)
    : axes_(std::move(axes)), input_pixels_(batch), output_pixels_(batch) {
  if (axes_.empty()) axes_.push_back({.input = 1, .output = 1, .kernel = 1});
  for (const WindowAxis& axis : axes_) {
    input_pixels_ *= axis.input;
    output_pixels_ *= axis.output;
    // A pool's window is bounded by nothing but its attribute.
    if (__builtin_mul_overflow(taps_, axis.kernel, &taps_)) taps_ = INT64_MAX;
    if (&axis != &last())
      most_lines_ *=
          std::clamp<std::int64_t>(axis.input, 1, std::max<std::int64_t>(axis.kernel, 1));
  }
}

std::int64_t Window::input_line(std::int64_t output_line, std::int64_t kernel_line) const {
  std::int64_t line = 0;
  std::int64_t stride = 1;
  for (std::size_t index = axes_.size() - 1; index-- > 0;) {
    const WindowAxis& axis = axes_[index];
    const std::int64_t position =
        window_start(axis, output_line % axis.output) + kernel_line % axis.kernel * axis.dilation;
    if (position < 0 || position >= axis.input) return -1;
    line += position * stride;
    stride *= axis.input;
    output_line /= axis.output;
    kernel_line /= axis.kernel;
  }
  return line + output_line * stride;
}

std::span<const Window::Line> Window::input_lines(std::int64_t output_line) const {
  auto* lines = reinterpret_cast<Line*>(thread_scratch(most_lines_ * sizeof(Line)));
  lines[0] = {0, 0};
  std::int64_t count = 1;
  std::int64_t input_stride = 1;
  std::uint64_t kernel_stride = 1;  // May wrap around for a pool, which does not use it.
  for (std::size_t index = axes_.size() - 1; index-- > 0;) {
    const WindowAxis& axis = axes_[index];
    const std::int64_t output = output_line % axis.output;
    const IndexRange taps = taps_inside(axis, output);
    // Each tap gets a copy of the lines so far. Going backwards, the originals are replaced last.
    for (std::int64_t tap = taps.end; tap-- > taps.first;) {
      const std::int64_t position = window_start(axis, output) + tap * axis.dilation;
      for (std::int64_t inner = 0; inner < count; ++inner) {
        lines[(tap - taps.first) * count + inner] = {
            lines[inner].input + position * input_stride,
            static_cast<std::int64_t>(lines[inner].kernel + tap * kernel_stride)};
      }
    }
    count *= taps.size();
    input_stride *= axis.input;
    kernel_stride *= axis.kernel;
    output_line /= axis.output;
  }
  for (Line& line : std::span(lines, count)) line.input += output_line * input_stride;
  return {lines, static_cast<std::size_t>(count)};
}

}  // namespace minirt::cpu
