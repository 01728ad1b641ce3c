#include "core/memory.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/format.h"
#include "core/limits.h"
#include "core/os.h"
#include "core/poison.h"

namespace minirt {
namespace {

/// Blocks from this size on come straight from the system, and go back to it when they are freed.
constexpr std::size_t kLargeBlock = std::size_t{1} << 20;

/// What keeping a block takes beyond its elements. It is most of a scalar's memory.
constexpr std::size_t kBookkeeping = 192;

/// Moved between two looks at the deadline. Large, since memcpy bypasses the cache only then.
constexpr std::size_t kPieceBytes = std::size_t{16} << 20;

/// Counts the memory of all models together.
MemoryBudget& machine_budget() {
  static MemoryBudget budget(os::usable_memory(), 0, "this machine's memory");
  return budget;
}

/// Owns a block and what was charged for it, so that a failure halfway undoes the rest.
class Block {
 public:
  Block() = default;
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  ~Block() {
    if (start_ == nullptr) return;
    if (takes_pages()) {
      os::free_pages(start_, bytes_);
    } else {
      std::free(start_);
    }
  }

  std::byte* acquire(std::size_t bytes) {
    bytes_ = bytes;
    charge_.add(bytes + kBookkeeping);
    std::size_t room = bytes;
    if (takes_pages()) {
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
    poison(start_, room);
    unpoison(std::align(kAlignment, bytes, aligned, room), bytes);
    return static_cast<std::byte*>(aligned);
  }

 private:
  /// AddressSanitizer guards only what comes from malloc.
  bool takes_pages() const { return bytes_ >= kLargeBlock && !kSanitized; }

  void* start_ = nullptr;
  std::size_t bytes_ = 0;
  MemoryCharge charge_;
};

}  // namespace

MemoryCharge::MemoryCharge(std::size_t bytes) {
  if (const Limits* limits = current_limits()) budget_ = limits->memory;
  if (bytes > 0) add(bytes);
}

MemoryCharge::~MemoryCharge() {
  if (budget_) budget_->refund(bytes_);
  machine_budget().refund(bytes_);
}

void MemoryCharge::add(std::size_t bytes) {
  if (budget_) budget_->charge(bytes);
  try {
    machine_budget().charge(bytes);
  } catch (...) {
    if (budget_) budget_->refund(bytes);
    throw;
  }
  bytes_ += bytes;
}

void MemoryCharge::add(std::int64_t count, std::size_t bytes_each) {
  std::size_t bytes = 0;
  add(__builtin_mul_overflow(count, bytes_each, &bytes) ? SIZE_MAX : bytes);
}

std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  auto block = std::make_shared<Block>();
  std::byte* start = block->acquire(bytes);
  return {std::move(block), start};
}

void copy_bytes(void* target, const void* source, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes; done += kPieceBytes) {
    if (done > 0) check_interrupt();
    std::memcpy(static_cast<char*>(target) + done, static_cast<const char*>(source) + done,
                std::min(kPieceBytes, bytes - done));
  }
}

void clear_bytes(void* target, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes; done += kPieceBytes) {
    if (done > 0) check_interrupt();
    std::memset(static_cast<char*>(target) + done, 0, std::min(kPieceBytes, bytes - done));
  }
}

}  // namespace minirt
