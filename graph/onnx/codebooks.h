#pragma once

#include <string_view>

#include "minirt/tensor.h"

namespace minirt {

/// One of the tables that DequantizePacked's formats index, as a float32 matrix.
Tensor gguf_codebook(std::string_view name);

}  // namespace minirt
