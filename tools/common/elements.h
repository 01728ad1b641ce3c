#pragma once

// Reading tensors of any element type.

#include <cstdint>
#include <string>

#include "minirt/tensor.h"

namespace minirt::tools {

/// Large tensors are converted this many elements at a time.
constexpr std::int64_t kBlockSize = 4096;

/// Up to `count` numbers from `begin` on, in row-major order, converted to `dtype`.
Tensor elements_as(DType dtype, const Tensor& tensor, std::int64_t begin,
                   std::int64_t count = kBlockSize);

template <typename T>
T element_as(const Tensor& tensor, std::int64_t index) {
  return elements_as(dtype_of<T>(), tensor, index, 1).template data<T>()[0];
}

/// Floats get `digits` significant digits.
std::string element_text(const Tensor& tensor, std::int64_t index, int digits = 6);

/// Such as "float32 (1,1000)" or "sequence of 3 tensors".
std::string type_and_shape(const Tensor& tensor);

}  // namespace minirt::tools
