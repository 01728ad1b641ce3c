#pragma once

// An ordinary store first reads its cache line from memory. Streaming stores save that, for outputs
// that would not stay in the cache anyway.

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "kernels/cpu/common/cast.h"

namespace minirt::cpu {

constexpr std::int64_t kCacheLine = 64;

/// In bytes. Shorter runs are mostly partial cache lines.
constexpr std::int64_t kShortestStream = 256;

/// True if a kernel that touches this many bytes works from memory and not from the cache.
bool exceeds_cache(std::int64_t bytes);

/// Asks for the lines that a run shares with its neighbours, which cannot be streamed.
inline void fetch_partial_lines(const std::byte* run, std::int64_t bytes) {
  for (const std::byte* end : {run, run + bytes}) {
    if (reinterpret_cast<std::uintptr_t>(end) % kCacheLine != 0) hwy::Prefetch(end);
  }
}

/// The range of a run's elements that fills whole lines. The others take ordinary stores, which
/// should come last, so that no store waits behind their misses.
template <typename T>
std::pair<std::int64_t, std::int64_t> whole_lines(const T* run, std::int64_t count) {
  constexpr std::int64_t kPerLine = kCacheLine / sizeof(T);
  fetch_partial_lines(reinterpret_cast<const std::byte*>(run), count * sizeof(T));
  const std::int64_t head = -reinterpret_cast<std::uintptr_t>(run) % kCacheLine / sizeof(T);
  const std::int64_t begin = std::min(head, count);
  return {begin, count - (count - begin) % kPerLine};
}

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
