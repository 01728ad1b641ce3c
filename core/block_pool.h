#pragma once

#include <cstddef>
#include <list>
#include <memory>

#include "core/fork.h"

namespace minirt {

/// Memory from the system, aligned to kAlignment. It starts out poisoned.
class RawBlock {
 public:
  /// Throws ErrorKind::OutOfMemory.
  explicit RawBlock(std::size_t bytes);
  ~RawBlock();
  RawBlock(const RawBlock&) = delete;
  RawBlock& operator=(const RawBlock&) = delete;

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }

 private:
  void* start_;
  std::byte* data_;
  std::size_t size_;
};

/// Keeps the blocks that a model's runs and their callers free, for later runs: fresh pages cost
/// more than most kernels that fill them. What has lain unused for a second or two goes back to the
/// system. Any number of threads may use it.
class BlockPool {
 public:
  /// The system's allocator reuses smaller ones well enough.
  static constexpr std::size_t kLeastBytes = std::size_t{32} << 10;

  struct Entry {
    explicit Entry(std::size_t bytes) : block(bytes) {}

    RawBlock block;
    bool was_idle_at_last_sweep = false;
  };
  /// A list of one, so that giving it back allocates nothing.
  using Loan = std::list<Entry>;

  /// Without a thread to watch the time, idle memory goes back with later runs, or when the system
  /// runs short.
  BlockPool(std::size_t most_idle_bytes, bool may_start_thread);
  ~BlockPool();
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;

  /// A block of at least this size.
  Loan take(std::size_t bytes);
  void give_back(Loan& loan) noexcept;
  /// Frees most of what is idle if the recent runs took far less.
  void finish_run() noexcept;

  std::size_t idle_bytes();

 private:
  struct Sweeper;

  void shrink_to(std::size_t bytes, std::list<Entry>& freed);
  void start_sweeper();
  /// Returns whether there is more to come back for.
  bool sweep();

  const std::size_t most_idle_bytes_;
  const bool may_start_thread_;
  os::ForkSafeMutex mutex_;
  /// The most recently freed first.
  std::list<Entry> idle_;
  std::size_t idle_bytes_ = 0;
  std::size_t lent_bytes_ = 0;
  std::size_t most_lent_bytes_ = 0;
  std::size_t taken_in_run_ = 0;
  int modest_runs_ = 0;
  bool is_sweeping_ = false;
  std::unique_ptr<Sweeper> sweeper_;
};

/// Has `allocate` on this thread use a pool, or none, until the scope ends. Blocks may outlive it.
class PoolScope {
 public:
  explicit PoolScope(const std::shared_ptr<BlockPool>* pool);
  ~PoolScope();
  PoolScope(const PoolScope&) = delete;
  PoolScope& operator=(const PoolScope&) = delete;

  /// Null if there is none.
  static const std::shared_ptr<BlockPool>* current();

 private:
  const std::shared_ptr<BlockPool>* outer_;
};

}  // namespace minirt
