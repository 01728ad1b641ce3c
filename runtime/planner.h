#pragma once

#include "runtime/plan.h"
#include "runtime/recorder.h"

namespace minirt {

/// Decides whether the steps run in order or side by side on this many threads, and gives every
/// buffer its place, in time linear in the steps. The kernels are moved out of the recorder.
Plan make_plan(Recorder& recorder, int threads);

}  // namespace minirt
