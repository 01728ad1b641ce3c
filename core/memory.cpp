#include "core/memory.h"

#include <algorithm>
#include <cstdlib>

#include "core/format.h"
#include "core/limits.h"
#include "core/os.h"

namespace minirt {
namespace {

/// Blocks from this size on come straight from the system, and go back to it when they are freed.
constexpr std::size_t kLargeBlock = std::size_t{1} << 20;

/// Counts the large blocks of all models together against the machine's memory.
MemoryBudget& machine_budget() {
  static MemoryBudget budget(os::usable_memory(), 0);
  return budget;
}

/// Owns a block and what was charged for it, so that a failure halfway undoes the rest.
class Block {
 public:
  Block() = default;
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  ~Block() {
    if (budget_) budget_->refund(bytes_);
    if (charged_to_machine_) machine_budget().refund(bytes_);
    if (start_ == nullptr) return;
    if (bytes_ >= kLargeBlock) {
      os::free_pages(start_, bytes_);
    } else {
      std::free(start_);
    }
  }

  std::byte* acquire(std::size_t bytes) {
    bytes_ = bytes;
    if (const Limits* limits = current_limits(); limits != nullptr && limits->memory) {
      limits->memory->charge(bytes);
      budget_ = limits->memory;
    }
    std::size_t room = bytes;
    if (bytes >= kLargeBlock) {
      machine_budget().charge(bytes);
      charged_to_machine_ = true;
      start_ = os::allocate_pages(bytes);
    } else {
      room += kAlignment;  // Several times faster than aligned_alloc.
      start_ = std::malloc(room);
    }
    if (start_ == nullptr) {
      fail(ErrorKind::OutOfMemory, "the system could not allocate {} of memory",
           bytes_text(static_cast<double>(bytes)));
    }
    void* aligned = start_;
    return static_cast<std::byte*>(std::align(kAlignment, bytes, aligned, room));
  }

 private:
  void* start_ = nullptr;
  std::size_t bytes_ = 0;
  std::shared_ptr<MemoryBudget> budget_;
  bool charged_to_machine_ = false;
};

}  // namespace

std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  auto block = std::make_shared<Block>();
  std::byte* start = block->acquire(bytes);
  return {std::move(block), start};
}

}  // namespace minirt
