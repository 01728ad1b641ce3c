#include "core/extents.h"

#include <numeric>

#include "core/format.h"
#include "minirt/tensor.h"

namespace minirt {

std::int64_t element_count(std::span<const std::int64_t> extents) {
  constexpr std::int64_t kMostElements = std::int64_t{1} << 54;
  std::int64_t count = 1;
  bool is_empty = false;
  for (const std::int64_t extent : extents) {
    if (extent < 0) {
      fail(ErrorKind::InvalidArgument, "the shape {} has a negative extent", shape_text(extents));
    }
    if (extent == 0) {
      is_empty = true;
    } else if (__builtin_mul_overflow(count, extent, &count) || count > kMostElements) {
      fail(ErrorKind::OutOfMemory, "a tensor of shape {} overflows any memory",
           shape_text(extents));
    }
  }
  return is_empty ? 0 : count;
}

std::size_t byte_count(DType dtype, std::span<const std::int64_t> extents) {
  return static_cast<std::size_t>(element_count(extents)) * dtype_size(dtype);
}

Extents dense_strides(std::span<const std::int64_t> extents) {
  Extents strides(extents.size());
  std::int64_t stride = 1;
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= extents[axis];
  }
  return strides;
}

Extents identity_permutation(std::int64_t rank) {
  Extents permutation(rank);
  std::iota(permutation.begin(), permutation.end(), 0);
  return permutation;
}

Extents inverse_permutation(std::span<const std::int64_t> permutation) {
  Extents inverse(permutation.size());
  for (std::int64_t axis = 0; axis < std::ssize(permutation); ++axis) {
    inverse[permutation[axis]] = axis;
  }
  return inverse;
}

}  // namespace minirt
