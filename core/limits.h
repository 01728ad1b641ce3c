#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string_view>

namespace minirt {

/// Counts the bytes in use against a limit.
class MemoryBudget {
 public:
  MemoryBudget(std::size_t limit, std::size_t used, std::string_view name = "the memory limit")
      : name_(name), limit_(limit), used_(used) {}
  /// A meter, which passes all on to `outer` if there is one.
  explicit MemoryBudget(std::shared_ptr<MemoryBudget> outer) : outer_(std::move(outer)) {}

  /// Throws ErrorKind::OutOfMemory rather than exceed the limit.
  void charge(std::size_t bytes);
  void refund(std::size_t bytes);
  std::size_t used() const { return used_; }

  /// Ends a meter's part in the outer budget, which gets back what is in use. Returns that.
  std::size_t detach();
  /// Counts memory that a cache holds. Rather than fail, a charge calls `release` to empty it.
  void add_cached(std::size_t bytes, std::function<void()> release);

 private:
  bool try_charge(std::size_t bytes);

  std::string_view name_ = "the address space";
  std::size_t limit_ = SIZE_MAX;
  std::atomic<std::size_t> used_ = 0;
  std::shared_ptr<MemoryBudget> outer_;
  std::mutex cache_mutex_;
  std::size_t cached_ = 0;
  std::function<void()> release_;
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
