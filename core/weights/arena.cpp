#include "core/weights/arena.h"

#include <algorithm>

#include "core/memory.h"
#include "core/poison.h"

namespace minirt {
namespace {

/// What is left of the last chunk counts against the memory limit, so that is a small share.
std::size_t chunk_size_for(std::size_t total_bytes) {
  constexpr std::size_t kHugePage = 2 << 20;
  constexpr std::size_t kLargest = 32 * kHugePage;
  // AddressSanitizer guards only whole blocks.
  return kSanitized ? 0 : std::min(total_bytes / 12 / kHugePage * kHugePage, kLargest);
}

}  // namespace

WeightArena::WeightArena(std::size_t total_bytes) : chunk_bytes_(chunk_size_for(total_bytes)) {}

std::shared_ptr<std::byte> WeightArena::take(std::size_t bytes) {
  const std::size_t size = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  if (size >= chunk_bytes_ / 6) return allocate(bytes);
  if (size > left_) {
    chunk_ = allocate(chunk_bytes_);
    left_ = chunk_bytes_;
  }
  std::byte* start = chunk_.get() + (chunk_bytes_ - left_);
  left_ -= size;
  return {chunk_, start};
}

}  // namespace minirt
