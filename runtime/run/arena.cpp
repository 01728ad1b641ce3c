#include "runtime/run/arena.h"

#include <algorithm>

#include "core/block_pool.h"
#include "core/limits.h"
#include "core/memory.h"
#include "core/poison.h"
#include "kernels/cpu/common/parallel.h"

namespace minirt {
namespace {

/// It may lie in an arena that is poisoned.
[[gnu::no_sanitize_address, gnu::noinline]] void touch(std::byte* place) {
  *place = {};
}

}  // namespace

void touch_pages(void* block, std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  if (bytes < 32 * kHugePage) return;
  cpu::parallel_for(static_cast<std::int64_t>(bytes / kHugePage), [&](std::int64_t page) {
    touch(static_cast<std::byte*>(block) + page * kHugePage);
  });
}

std::byte* Arena::reserve(std::size_t bytes) {
  if (bytes <= needed_) return memory_.get();
  // The arena outlives the run, so the run is charged for what it needs and not for what is there.
  const Limits* limits = current_limits();
  if (limits != nullptr && limits->memory) limits->memory->charge(bytes - needed_);
  const bool grows = bytes > capacity_;
  if (grows) {
    const LimitScope unlimited(nullptr);
    const PoolScope unpooled(nullptr);
    // One that grows by little is likely to do so again.
    const std::size_t capacity = std::max(bytes, capacity_ + capacity_ / 8);
    memory_.reset();
    capacity_ = needed_ = 0;
    memory_ = allocate(capacity);
    poison(memory_.get(), capacity);
    capacity_ = capacity;
  }
  needed_ = bytes;
  if (grows) touch_pages(memory_.get(), bytes);
  return memory_.get();
}

void Arena::finish_run() {
  constexpr std::size_t kAlwaysKept = std::size_t{16} << 20;
  constexpr int kPatience = 4;
  const bool is_oversized = capacity_ > kAlwaysKept && capacity_ / 4 > needed_;
  oversized_runs_ = is_oversized ? oversized_runs_ + 1 : 0;
  if (oversized_runs_ >= kPatience) {
    memory_.reset();
    capacity_ = 0;
  }
  needed_ = 0;
}

}  // namespace minirt
