#include "core/block_pool.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <future>
#include <mutex>
#include <tuple>
#include <utility>

#include "core/format.h"
#include "core/memory.h"
#include "core/os.h"
#include "core/poison.h"

namespace minirt {
namespace {

/// So little is not worth a thread to give it back.
constexpr std::size_t kAlwaysIdle = std::size_t{4} << 20;

thread_local const std::shared_ptr<BlockPool>* active_pool = nullptr;

/// Large blocks come straight from the system, and go back to it when they are freed.
/// AddressSanitizer guards only what comes from malloc.
bool takes_pages(std::size_t bytes) {
  return bytes >= std::size_t{1} << 20 && !kSanitized;
}

/// Up to an eighth more, so that a block also serves the next steps of a growing cache.
std::size_t with_headroom(std::size_t bytes) {
  const std::size_t step = std::bit_floor(bytes) / 8;
  return (bytes + step - 1) / step * step;
}

}  // namespace

RawBlock::RawBlock(std::size_t bytes) : size_(bytes) {
  // Aligning by hand is several times faster than aligned_alloc.
  std::size_t room = takes_pages(bytes) ? bytes : bytes + kAlignment;
  start_ = takes_pages(bytes) ? os::allocate_pages(room) : std::malloc(room);
  if (start_ == nullptr) {
    fail(ErrorKind::OutOfMemory, "the system could not allocate {} of memory",
         bytes_text(static_cast<double>(bytes)));
  }
  void* aligned = start_;
  poison(start_, room);
  data_ = static_cast<std::byte*>(std::align(kAlignment, bytes, aligned, room));
}

RawBlock::~RawBlock() {
  if (takes_pages(size_)) {
    os::free_pages(start_, size_);
  } else {
    std::free(start_);
  }
}

/// A thread that lives while the pool holds more than a little.
struct BlockPool::Sweeper {
  int fork_depth = os::fork_depth();
  /// Destroying it waits for the thread.
  std::future<void> thread;
  std::promise<void> stop;
};

BlockPool::BlockPool(std::size_t most_idle_bytes, bool may_start_thread)
    : most_idle_bytes_(most_idle_bytes), may_start_thread_(may_start_thread) {}

BlockPool::~BlockPool() {
  if (!sweeper_) return;
  // The child of a fork has no such thread to wait for.
  if (sweeper_->fork_depth != os::fork_depth()) {
    std::ignore = sweeper_.release();
    return;
  }
  sweeper_->stop.set_value();
  sweeper_.reset();
}

BlockPool::Loan BlockPool::take(std::size_t bytes) {
  Loan loan;
  const auto lend = [&] {
    lent_bytes_ += loan.front().block.size();
    most_lent_bytes_ = std::max(most_lent_bytes_, lent_bytes_);
  };
  {
    std::list<Entry> freed;  // After the lock is released.
    const std::scoped_lock lock(mutex_);
    taken_in_run_ += bytes;
    const auto found = std::ranges::find_if(idle_, [&](const Entry& entry) {
      return entry.block.size() >= bytes && entry.block.size() <= bytes + bytes / 2;
    });
    if (found != idle_.end()) {
      idle_bytes_ -= found->block.size();
      loan.splice(loan.end(), idle_, found);
      lend();
      return loan;
    }
    // The pool adds no more than half to the memory that would be needed without it.
    const std::size_t needed = lent_bytes_ + bytes;
    const std::size_t peak = std::max(most_lent_bytes_, needed);
    shrink_to(std::max(kAlwaysIdle, peak + peak / 2 - needed), freed);
  }
  loan.emplace_back(with_headroom(bytes));
  const std::scoped_lock lock(mutex_);
  lend();
  return loan;
}

void BlockPool::give_back(Loan& loan) noexcept {
  const std::size_t bytes = loan.front().block.size();
  poison(loan.front().block.data(), bytes);
  loan.front().was_idle_at_last_sweep = false;
  if (!may_start_thread_ && bytes > kAlwaysIdle && takes_pages(bytes)) {
    os::offer_pages(loan.front().block.data(), bytes);
  }
  std::list<Entry> freed;
  const std::scoped_lock lock(mutex_);
  lent_bytes_ -= bytes;
  if (bytes > most_idle_bytes_) return;
  idle_bytes_ += bytes;
  idle_.splice(idle_.begin(), loan);
  shrink_to(most_idle_bytes_, freed);
  if (idle_bytes_ <= kAlwaysIdle || !may_start_thread_) return;
  try {
    start_sweeper();
  } catch (const std::exception&) {
    shrink_to(kAlwaysIdle, freed);
  }
}

void BlockPool::finish_run() noexcept {
  constexpr int kPatience = 4;
  constexpr std::size_t kKept = std::size_t{16} << 20;
  std::list<Entry> freed;
  const std::scoped_lock lock(mutex_);
  const std::size_t taken = std::exchange(taken_in_run_, 0);
  modest_runs_ = idle_bytes_ > kKept && idle_bytes_ / 4 > taken ? modest_runs_ + 1 : 0;
  if (modest_runs_ >= kPatience) shrink_to(std::max(kAlwaysIdle, 2 * taken), freed);
}

std::size_t BlockPool::idle_bytes() {
  const std::scoped_lock lock(mutex_);
  return idle_bytes_;
}

void BlockPool::shrink_to(std::size_t bytes, std::list<Entry>& freed) {
  constexpr std::size_t kMostEntries = 2048;  // Each is looked at before a new block is made.
  while (idle_bytes_ > bytes || idle_.size() > kMostEntries) {
    idle_bytes_ -= idle_.back().block.size();
    freed.splice(freed.end(), idle_, std::prev(idle_.end()));
  }
}

void BlockPool::start_sweeper() {
  if (sweeper_ && sweeper_->fork_depth != os::fork_depth()) {
    std::ignore = sweeper_.release();
    is_sweeping_ = false;
  }
  if (is_sweeping_) return;
  auto sweeper = std::make_unique<Sweeper>();
  sweeper->thread = std::async(std::launch::async, [this, stop = sweeper->stop.get_future()] {
    while (stop.wait_for(std::chrono::seconds(1)) == std::future_status::timeout && sweep()) {
    }
  });
  if (sweeper_) sweeper_->stop.set_value();
  sweeper_ = std::move(sweeper);
  is_sweeping_ = true;
}

bool BlockPool::sweep() {
  std::list<Entry> freed;
  const std::scoped_lock lock(mutex_);
  std::size_t recent_bytes = 0;
  for (Entry& entry : idle_) {
    if (!std::exchange(entry.was_idle_at_last_sweep, true)) recent_bytes += entry.block.size();
  }
  shrink_to(recent_bytes, freed);
  most_lent_bytes_ = std::min(most_lent_bytes_, lent_bytes_ + idle_bytes_);
  is_sweeping_ = idle_bytes_ > kAlwaysIdle;
  return is_sweeping_;
}

PoolScope::PoolScope(const std::shared_ptr<BlockPool>* pool)
    : outer_(std::exchange(active_pool, pool)) {}

PoolScope::~PoolScope() {
  active_pool = outer_;
}

const std::shared_ptr<BlockPool>* PoolScope::current() {
  return active_pool;
}

}  // namespace minirt
