#pragma once

// What ONNX Runtime's attention operators share.

#include <string_view>

#include "optimizer/lowerings/attention.h"
#include "optimizer/lowerings/microsoft/microsoft.h"

namespace minirt {

/// `value`, but the run fails for that reason unless all of the condition is true.
Value* checked(const ContribCall& call, Value* value, Value* condition, std::string_view reason);

/// Adds the attention with the node's scale and softcap, and joins the heads of its result.
Value* attend(const ContribCall& call, AttentionCall attention);

}  // namespace minirt
