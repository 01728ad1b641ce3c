#pragma once

#include <vector>

#include "minirt/inspect.h"
#include "runtime/bind/recorder.h"
#include "runtime/bind/segment.h"

namespace minirt {

/// A plan for people, from the recorder that it was made from.
PlannedSegment describe_plan(const Plan& plan, Recorder& recorder,
                             const std::vector<CompiledNode>& nodes, std::size_t input_count);

}  // namespace minirt
