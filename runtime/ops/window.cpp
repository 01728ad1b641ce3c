#include "runtime/ops/window.h"

#include <cstdlib>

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

bool has_planes(const View& images) {
  for (std::size_t axis = images.rank(); axis-- > 2;) {
    if (images.shape[axis] == 1) continue;
    return images.shape[1] == 1 || std::abs(images.strides[axis]) < std::abs(images.strides[1]);
  }
  return false;
}

Extents axis_order(ImageLayout layout, std::size_t rank) {
  if (layout == ImageLayout::ChannelsLast) return channels_last(rank);
  return identity_permutation(static_cast<std::int64_t>(rank));
}

}  // namespace minirt
