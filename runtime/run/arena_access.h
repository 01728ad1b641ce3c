#pragma once

#include <algorithm>
#include <mutex>
#include <span>
#include <vector>

#include "core/poison.h"
#include "runtime/bind/plan.h"

namespace minirt {

/// Under AddressSanitizer an arena is poisoned, apart from the buffers of the steps that are
/// running. This opens those of one step.
class ArenaAccess {
 public:
  ArenaAccess(const Plan& plan, const Step& step, const std::uintptr_t* bases) {
    if constexpr (!kSanitized) return;
    arena_ = reinterpret_cast<const std::byte*>(bases[Location::kArena]);
    buffers_ = plan.arena_buffers[&step - plan.steps.data()];
    const std::scoped_lock lock(mutex_);
    for (const auto& [offset, bytes] : buffers_) {
      open_.push_back(arena_ + offset);
      unpoison(arena_ + offset, bytes);
    }
  }
  ArenaAccess(const ArenaAccess&) = delete;
  ArenaAccess& operator=(const ArenaAccess&) = delete;

  ~ArenaAccess() {
    if constexpr (!kSanitized) return;
    const std::scoped_lock lock(mutex_);
    for (const auto& [offset, bytes] : buffers_) {
      open_.erase(std::ranges::find(open_, arena_ + offset));
      if (std::ranges::count(open_, arena_ + offset) == 0) poison(arena_ + offset, bytes);
    }
  }

 private:
  static inline std::mutex mutex_;
  /// Steps that run side by side may share a buffer, which is then here once for each.
  static inline std::vector<const std::byte*> open_;

  const std::byte* arena_ = nullptr;
  std::span<const Plan::ArenaBuffer> buffers_;
};

}  // namespace minirt
