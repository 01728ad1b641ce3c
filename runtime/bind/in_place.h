#pragma once

// Operators record their steps as if every value had memory of its own. Once all are recorded, and
// so every reader is known, values are given the same memory where no reader could tell.

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/bind/plan.h"
#include "runtime/bind/recorder.h"

namespace minirt {

/// Whether an output of a segment stays in its arena, for the next one to read there.
enum class Passing : std::uint8_t { None, AsItLies, Dense };

struct Result {
  View view;
  const Node* producer;
  Destination destination;
  Passing passing = Passing::None;
};

/// Sees to it that each result reaches its destination, and removes the copies that updating in
/// place makes needless. `inputs` has the buffer of each argument. The view of a result that is
/// passed becomes the one that is.
std::vector<Plan::Output> place_results(Recorder& recorder, std::span<Result> results,
                                        std::span<const BufferId> inputs,
                                        std::span<const Argument> arguments);

}  // namespace minirt
