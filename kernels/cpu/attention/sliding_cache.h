#pragma once

#include <cstdint>

#include "kernels/kernel.h"

namespace minirt::cpu {

/// A cache whose first rows hold the latest positions, in order. When it is full, all that the
/// window no longer needs leaves at once, so its layout follows from the sequence's length alone.
///
/// Inputs: the cache, dense entries, and for each batch the int64 lengths before and after.
/// Outputs: the same cache, then all that the new queries see (dense, and null for one query, which
/// finds it in the cache), then the int64 starts and ends of their spans.
struct SlidingCache {
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t capacity;
  std::int64_t window;
  std::int64_t added;
  /// The rows of each head in the second output.
  std::int64_t seen_rows;
  /// It has only just been made, and so has nothing of earlier positions.
  bool is_new;
  std::int64_t row_bytes;
  // The strides of the cache.
  std::int64_t batch_bytes;
  std::int64_t head_bytes;
};

Kernel prepare_sliding_cache(const SlidingCache& cache);

}  // namespace minirt::cpu
