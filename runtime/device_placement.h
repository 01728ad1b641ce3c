#pragma once

// Binding for a device. Every buffer of the plan lies in the device's memory, so the planner and
// the scheduler need not know. A step that only the CPU can do borrows its operands from there.

#include <vector>

#include "kernels/problems.h"
#include "runtime/device_context.h"
#include "runtime/recorder.h"

namespace minirt {

/// Records the device's kernel for a problem, if it has one.
bool try_launch_on_device(Recorder& recorder, const Problem& problem, std::vector<View> inputs,
                          const std::vector<View>& outputs);

/// Once all steps are recorded, uploads their constants and gives the CPU's steps their copies.
void finish_placement(Recorder& recorder);

}  // namespace minirt
