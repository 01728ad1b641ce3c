#pragma once

// The loops that run one step of an elementwise program over a rectangle.

#include <cstdint>
#include <optional>

#include "kernels/cpu/common/cast.h"
#include "kernels/cpu/map/map_evaluator.h"
#include "kernels/map_lowering.h"

namespace minirt::cpu {

struct StepTarget {
  void* data;
  std::int64_t row_stride;
  std::int64_t rows;
  std::int64_t columns;
};

struct PreparedStep;
using StepFunction = void (*)(const PreparedStep& step, const MapEvaluator::Input* slots,
                              const StepTarget& target);

struct PreparedStep : MapStep {
  StepFunction function;
  std::optional<Cast> cast;
};

/// Plain loops, for any step but Where.
StepFunction scalar_step(const MapStep& step);

/// Vector loops for Where and the other common steps, or null.
StepFunction vector_step(const MapStep& step);

}  // namespace minirt::cpu
