#pragma once

#include <cstddef>

#include "minirt/tensor.h"

namespace minirt {

/// Makes one sequence of another, which stays as it is. The two share their list of items where
/// they can, so a change at either end takes constant time on average.
class SequenceRoom {
 public:
  static Tensor inserted(const Tensor& sequence, std::ptrdiff_t place, const Tensor& item);
  static Tensor erased(const Tensor& sequence, std::ptrdiff_t place);

 private:
  /// `count` slots of the sequence's list, counted from its first item.
  static Tensor window(const Tensor& sequence, std::ptrdiff_t first, std::ptrdiff_t count);
};

}  // namespace minirt
