#include "core/memory.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "core/block_pool.h"
#include "core/limits.h"
#include "core/os.h"
#include "core/poison.h"

namespace minirt {
namespace {

/// What keeping a block takes beyond its elements. It is most of a scalar's memory.
constexpr std::size_t kBookkeeping = 256;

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
    if (loan_.empty()) return;
    if (const std::shared_ptr<BlockPool> pool = pool_.lock()) pool->give_back(loan_);
  }

  std::byte* acquire(std::size_t bytes) {
    charge_.add(bytes + kBookkeeping);
    const std::shared_ptr<BlockPool>* pool = PoolScope::current();
    if (pool != nullptr && bytes >= BlockPool::kLeastBytes) {
      loan_ = (*pool)->take(bytes);
      pool_ = *pool;
    }
    std::byte* start = loan_.empty() ? own_.emplace(bytes).data() : loan_.front().block.data();
    unpoison(start, bytes);
    return start;
  }

 private:
  std::optional<RawBlock> own_;
  BlockPool::Loan loan_;
  std::weak_ptr<BlockPool> pool_;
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
