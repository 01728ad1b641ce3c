#pragma once

#include <vector>

#include "graph/onnx/protos.h"

namespace minirt {

/// The nodes, each after those that it reads from: tools do not always store them so. Throws if
/// they form a cycle.
std::vector<const onnx::NodeProto*> in_dataflow_order(
    const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes);

}  // namespace minirt
