#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/common/loop_nest.h"
#include "kernels/cpu/common/stream.h"

namespace minirt::cpu {

/// About the most to fetch at once. More would fill the queue for memory, and stall the core.
constexpr std::int64_t kFetchBytes = 512;

/// Into the second cache: in the first, runs whose pitch is a power of two would evict each other.
inline void fetch_nearby(const std::byte* address) {
  __builtin_prefetch(address, 0, 2);
}

/// The contiguous pieces of a tile's source, in the order of their addresses.
struct SourceRuns {
  std::int64_t bytes;
  LoopNest loops;
  /// How many runs the fetching is ahead of the reading.
  std::int64_t lead;
};

/// Fetches runs into the cache some way ahead of the loop that reads them, from one tile on into
/// the next. The processor's own prefetcher does not follow short runs.
class Lookahead {
 public:
  Lookahead(const SourceRuns& runs, const std::byte* tile, const std::byte* next_tile)
      : at_(runs.loops, runs.lead - 1),
        run_bytes_(runs.bytes),
        tile_(tile),
        next_tile_(next_tile) {}

  /// Fetches as much as the loop is about to read.
  void keep_up(std::int64_t bytes) {
    while (bytes > 0) {
      if (left_ == 0) start_run();
      const std::int64_t part = std::min(bytes, left_);
      bytes -= part;
      left_ -= part;
      const std::byte* line = line_;
      for (; line < run_end_ - left_; line += kCacheLine) fetch_nearby(line);
      line_ = line;
    }
  }

 private:
  void start_run() {
    if (!at_.advance()) tile_ = next_tile_;
    const std::byte* run = tile_ + at_.source();
    line_ = run - reinterpret_cast<std::uintptr_t>(run) % kCacheLine;
    run_end_ = run + run_bytes_;
    left_ = run_bytes_;
  }

  Odometer at_;
  std::int64_t run_bytes_;
  const std::byte* tile_;
  const std::byte* next_tile_;
  const std::byte* line_ = nullptr;
  const std::byte* run_end_ = nullptr;
  std::int64_t left_ = 0;
};

}  // namespace minirt::cpu
