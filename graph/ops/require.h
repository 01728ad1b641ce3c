#pragma once

#include <string>
#include <string_view>

#include "graph/builder.h"

namespace minirt {

// Gives its first input, but fails with its "message" unless all of its second is true. It is how a
// lowering refuses shapes and values that are not known before the model runs.
constexpr std::string_view kRequireOp = "minirt::Require";

/// `value`, behind that check unless the condition is known to hold. The check copies it.
Value* required(Builder& builder, Value* value, Value* condition, std::string message);

}  // namespace minirt
