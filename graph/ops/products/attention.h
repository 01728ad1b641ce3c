#pragma once

#include <string_view>

namespace minirt {

// MatMul(Softmax(scale * MatMul(q, k) + mask), v), where the mask is optional. With
// "zero_masked_rows", the Softmax gives zeros where it would give NaN.
constexpr std::string_view kFusedAttentionOp = "minirt::Attention";

}  // namespace minirt
