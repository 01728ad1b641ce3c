#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string_view>

namespace minirt {

/// Counts the bytes in use against a limit.
class MemoryBudget {
 public:
  MemoryBudget(std::size_t limit, std::size_t used, std::string_view name = "the memory limit")
      : name_(name), limit_(limit), used_(used) {}

  /// Throws ErrorKind::OutOfMemory rather than exceed the limit.
  void charge(std::size_t bytes);
  void refund(std::size_t bytes) { used_ -= bytes; }
  std::size_t used() const { return used_; }

 private:
  std::string_view name_;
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

/// Calls check_interrupt now and then, from a loop whose steps are too short to call it each.
class Pace {
 public:
  /// The work of a step that allocates, or calls a slow function.
  static constexpr std::int64_t kAllocation = 32;

  /// A unit of work is one element, or anything else that takes a nanosecond or a few.
  void add(std::int64_t work = 1) {
    left_ -= work;
    if (left_ >= 0) [[likely]]
      return;
    left_ = kBetweenChecks;
    check_interrupt();
  }

 private:
  static constexpr std::int64_t kBetweenChecks = 1 << 17;

  std::int64_t left_ = kBetweenChecks;
};

}  // namespace minirt
