#pragma once

#include "graph/graph.h"
#include "graph/shape_context.h"

namespace minirt {

/// True for Shape and Size, whose results are known without the elements of their input.
bool reads_only_shape(const Node& node);

/// True if the node is known to give the same outputs for the same inputs.
bool is_deterministic(const Node& node);

/// Fills the context's outputs with all that follows from its inputs' types and shapes. Throws if
/// they do not fit the operator.
void infer_types(ShapeContext& context);

/// Updates the types of a node's outputs, with symbolic contents where they can be had. Unless it
/// is strict, a node that does not fit its inputs is left to fail if it ever runs.
void infer_node(Node& node, bool is_strict);

/// Throws the error again with the node named in it. A misfit takes the kind `misfit_kind`.
[[noreturn]] void rethrow_for_node(const Error& error, const Node& node, ErrorKind misfit_kind);

}  // namespace minirt
