#pragma once

// Attention for one or a few queries, whose pace is set by reading the cache. A row is one query of
// one head, and the rows that share keys and values are computed together, so each is read once.

#include <cstdint>

#include "core/extents.h"
#include "kernels/cpu/attention/head.h"

namespace minirt::cpu::attention {

/// Rows that share a head of keys. They count through the queries of each head of a batch.
struct Bundle {
  std::int64_t batch;
  IndexRange rows;
};

constexpr std::int64_t kMostChunks = 32;

/// One of the parts into which a bundle's keys are cut, for threads to share.
struct Chunk {
  std::int64_t index = 0;
  std::int64_t count = 1;
  // For more than one: the states of all rows for each chunk, and how many chunks are complete.
  // Whichever completes last joins them, in their order.
  float* states = nullptr;
  std::int32_t* completed = nullptr;
};

/// The floats that hold a row's sums over some keys.
inline std::int64_t state_size(const AttentionProblem& problem) {
  return round_up(problem.value_depth, kFloatsPerLine) + kFloatsPerLine;
}

void attend_by_rows(const Call& call, const Bundle& bundle, const Chunk& chunk);

}  // namespace minirt::cpu::attention
