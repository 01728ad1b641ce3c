#pragma once

#include <cstddef>
#include <memory>

namespace minirt {

/// Has the system supply the pages of a huge new block. Left to a kernel that writes with a wide
/// stride, one task would wait for all of them, past any deadline.
void touch_pages(void* block, std::size_t bytes);

/// The memory of a plan's intermediate values, which is kept from run to run.
class Arena {
 public:
  /// Valid until the next call.
  std::byte* reserve(std::size_t bytes);
  /// Gives memory back if the recent runs needed far less of it.
  void finish_run();

 private:
  std::shared_ptr<std::byte> memory_;
  std::size_t capacity_ = 0;
  std::size_t needed_ = 0;
  int oversized_runs_ = 0;
};

}  // namespace minirt
