#pragma once

// Operators record their steps as if every value had memory of its own. Once all are recorded, and
// so every reader is known, values are given the same memory where no reader could tell.

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "runtime/bind/plan.h"
#include "runtime/bind/recorder.h"

namespace minirt {

/// The memory that an output of a segment goes to.
struct Destination {
  /// It is yet to be allocated, so that of a spare input would do.
  bool is_new = true;
  std::optional<Tensor::Room> room = {};
  /// The input that starts at the same address, which nothing reads after the segment. It overlaps
  /// no other.
  std::optional<std::size_t> input = {};
};

struct Result {
  View view;
  const Node* producer;
  Destination destination;
};

/// Sees to it that each result reaches its destination, and removes the copies that updating in
/// place makes needless. The other arguments go by input: its buffer, and whether it is spare.
std::vector<Plan::Output> place_results(Recorder& recorder, std::span<const Result> results,
                                        std::span<const BufferId> inputs,
                                        const std::vector<bool>& is_spare);

}  // namespace minirt
