#pragma once

// The loops that run one step of an elementwise program over a rectangle.

#include <cstdint>

#include "kernels/cpu/map_evaluator.h"
#include "kernels/map_lowering.h"

namespace minirt::cpu {

struct StepTarget {
  void* data;
  std::int64_t row_stride;
  std::int64_t rows;
  std::int64_t columns;
};

using StepFunction = void (*)(const MapStep& step, const MapEvaluator::Input* slots,
                              const StepTarget& target);

/// Plain loops, for any step but Where.
StepFunction scalar_step(const MapStep& step);

/// Vector loops for Where and the other common steps, or null.
StepFunction vector_step(const MapStep& step);

}  // namespace minirt::cpu
