#pragma once

// An ordinary store first reads its cache line from memory. Streaming stores save that, for outputs
// that would not stay in the cache anyway.

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/cast.h"

namespace minirt::cpu {

constexpr std::int64_t kCacheLine = 64;

/// In bytes. Shorter runs are mostly partial cache lines.
constexpr std::int64_t kShortestStream = 256;

/// True if a kernel that touches this many bytes works from memory and not from the cache.
bool exceeds_cache(std::int64_t bytes);

/// Delivers contiguous results from a buffer to an output, in the output's type.
class RunWriter {
 public:
  RunWriter(DType from, DType to, CastMode mode = {});

  void write(const std::byte* source, std::byte* target, std::int64_t count, bool streams) const {
    if (streams) return stream(source, target, count);
    cast_(source, target, count);
  }

 private:
  void stream(const std::byte* source, std::byte* target, std::int64_t count) const;

  Cast cast_;
  bool converts_;
  std::int64_t source_size_;
  std::int64_t target_size_;
};

/// A thread that streamed calls this before others may read what it wrote.
void finish_streaming();

}  // namespace minirt::cpu
