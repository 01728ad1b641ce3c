#include "runtime/ops/window.h"

namespace minirt {

std::vector<WindowAxis> window_over(const View& x, const std::vector<SlidingAxis>& axes) {
  std::vector<WindowAxis> window;
  for (const SlidingAxis& axis : axes) {
    window.push_back({x.shape[2 + window.size()], axis.output.value(), axis.kernel, axis.stride,
                      axis.dilation, axis.pad_begin.value(), axis.pad_end.value()});
  }
  return window;
}

std::vector<WindowAxis> window_over(const View& x, const Extents& kernel,
                                    const Attributes& attributes) {
  return window_over(x, sliding_window(attributes, to_dims(x.shape), kernel));
}

}  // namespace minirt
