#pragma once

#include <onnx/onnx_pb.h>

#include "minirt/options.h"

namespace minirt {

/// Gives the open axes of a graph's inputs the extents that the options name.
void fix_dimensions(onnx::GraphProto& graph, const LoadOptions& options);

}  // namespace minirt
