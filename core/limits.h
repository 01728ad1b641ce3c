#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <stop_token>

namespace minirt {

/// Counts the bytes in use against a limit.
class MemoryBudget {
 public:
  MemoryBudget(std::size_t limit, std::size_t used) : limit_(limit), used_(used) {}

  /// Throws ErrorKind::OutOfMemory rather than exceed the limit.
  void charge(std::size_t bytes);
  void refund(std::size_t bytes) { used_ -= bytes; }
  std::size_t used() const { return used_; }

 private:
  std::size_t limit_;
  std::atomic<std::size_t> used_;
};

/// What bounds one load or one run.
struct Limits {
  std::optional<std::chrono::steady_clock::time_point> deadline;
  std::stop_token stop;
  /// Null leaves only the size of the machine.
  std::shared_ptr<MemoryBudget> memory;

  void set_timeout(std::optional<std::chrono::duration<double>> timeout);
};

/// Applies limits to all that this thread does until the scope ends.
class LimitScope {
 public:
  explicit LimitScope(const Limits* limits);
  ~LimitScope();
  LimitScope(const LimitScope&) = delete;
  LimitScope& operator=(const LimitScope&) = delete;

 private:
  const Limits* outer_;
};

/// Null if there are none.
const Limits* current_limits();

/// Throws if the deadline has passed or a stop was requested. Long loops call this every few
/// milliseconds at most.
void check_interrupt();

}  // namespace minirt
