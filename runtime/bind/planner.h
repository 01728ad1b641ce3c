#pragma once

#include "runtime/bind/plan.h"
#include "runtime/bind/recorder.h"

namespace minirt {

/// Decides whether the steps run in order or side by side on this many threads, and gives every
/// buffer its place, in time linear in the steps. The kernels are moved out of the recorder.
Plan make_plan(Recorder& recorder, int threads);

}  // namespace minirt
