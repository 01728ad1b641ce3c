#pragma once

#include "minirt/tensor.h"

namespace minirt {

// Kernels count on a bool being 0 or 1. In memory that the user filled, any other byte is true.

/// Whether a tensor on the host, or an item of a sequence, has such a byte.
bool has_odd_bools(const Tensor& tensor);

/// The tensor itself, or else a copy with 1 for each such byte.
Tensor with_plain_bools(const Tensor& tensor);

}  // namespace minirt
