#pragma once

#include <cstddef>
#include <cstdint>

namespace minirt::cpu {

/// A cache, with the axes (batch, head, position) and the entries of a head side by side.
struct CacheLayout {
  std::int64_t length;
  std::int64_t batch_bytes;
  std::int64_t head_bytes;
};

/// Makes the next cache of the last one and some new entries. All else in it is 0.
struct Append {
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t entry_bytes;
  /// The new entries of each head. They are dense.
  std::int64_t added;
  const void* entries = nullptr;
  /// For each batch, where they go, which must be within the cache. Null for its end.
  const std::int64_t* starts = nullptr;
  /// If it is `present`, it must be laid out alike, and is not copied.
  const void* past = nullptr;
  CacheLayout past_layout = {};
  void* present = nullptr;
  CacheLayout present_layout = {};
};

void append(const Append& job);

}  // namespace minirt::cpu
