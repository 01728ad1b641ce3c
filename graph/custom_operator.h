#pragma once

// A user's operator, as the graph sees it.

#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "graph/shape_context.h"
#include "minirt/custom_operator.h"

namespace minirt {

/// Starts the `op` of a user's node, so that no rule or table takes it for an operator it knows.
constexpr std::string_view kCustomPrefix = "custom ";

/// Calls the user's code. Whatever that throws becomes an Error.
void call_user_code(FunctionRef<void()> code);

TensorMap attribute_tensors(const Attributes& attributes);

/// The types of all the outputs that the operator has, of which the node may want fewer.
std::vector<ValueType> apply_custom_rule(const ShapeContext& context, TensorMap attributes);

/// The shape rule of every user's node.
void custom_rule(ShapeContext& context);

}  // namespace minirt
