#pragma once

// What the operators that run eagerly, on whole tensors, have in common.

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/ops/table.h"

namespace minirt {

/// Null if the node omits it.
inline const Tensor* optional_input(const EagerCall& call, std::size_t index) {
  return index < call.inputs.size() ? call.inputs[index] : nullptr;
}

/// The only element of a tensor. `what` names it in an error.
std::int64_t only_integer(const Tensor& tensor, std::string_view what);

/// Requires the element type that was inferred for a value, on which its readers have relied.
void require_type(const Tensor& tensor, const Value& value);

/// A range along an axis. It shares the tensor's elements if they lie together.
Tensor slice(const Tensor& tensor, std::size_t axis, std::int64_t start, std::int64_t length);
/// One index along an axis, which the result lacks.
Tensor slice_at(const Tensor& tensor, std::size_t axis, std::int64_t index);

/// Joins one or more tensors along an axis of theirs, or along a new one.
Tensor concatenate(std::span<const Tensor> parts, std::int64_t axis, bool is_new_axis);

}  // namespace minirt
