#include "core/limits.h"

#include <algorithm>
#include <utility>

#include "core/format.h"

namespace minirt {
namespace {

thread_local const Limits* active_limits = nullptr;

}  // namespace

bool MemoryBudget::try_charge(std::size_t bytes) {
  // What is refused must never be counted, even for a moment: another thread would fail for it.
  std::size_t before = used_.load(std::memory_order_relaxed);
  while (before <= limit_ && bytes <= limit_ - before) {
    if (used_.compare_exchange_weak(before, before + bytes)) return true;
  }
  return false;
}

void MemoryBudget::charge(std::size_t bytes) {
  if (outer_) outer_->charge(bytes);
  if (try_charge(bytes)) return;
  {
    const std::scoped_lock lock(cache_mutex_);
    if (cached_ > 0) release_();
    used_ -= std::exchange(cached_, 0);
  }
  if (try_charge(bytes)) return;
  fail(ErrorKind::OutOfMemory, "{} more on top of {} would exceed {} of {}",
       bytes_text(static_cast<double>(bytes)), bytes_text(static_cast<double>(used())), name_,
       bytes_text(static_cast<double>(limit_)));
}

void MemoryBudget::refund(std::size_t bytes) {
  if (outer_) outer_->refund(bytes);
  used_ -= bytes;
}

std::size_t MemoryBudget::detach() {
  if (outer_) outer_->refund(used_);
  outer_.reset();
  return used_;
}

void MemoryBudget::add_cached(std::size_t bytes, std::function<void()> release) {
  const std::scoped_lock lock(cache_mutex_);
  release_ = std::move(release);
  cached_ += bytes;
  used_ += bytes;
}

void Limits::set_timeout(std::optional<std::chrono::duration<double>> timeout) {
  using Clock = std::chrono::steady_clock;
  if (!timeout) return;
  if (!(timeout->count() >= 0)) {
    fail(ErrorKind::InvalidArgument, "a timeout must be 0 or more, not {}", timeout->count());
  }
  constexpr std::chrono::duration<double> kForever = std::chrono::years(100);
  deadline = Clock::now() + duration_cast<Clock::duration>(std::min(*timeout, kForever));
}

LimitScope::LimitScope(const Limits* limits) : outer_(std::exchange(active_limits, limits)) {}

LimitScope::~LimitScope() {
  active_limits = outer_;
}

const Limits* current_limits() {
  return active_limits;
}

void check_interrupt() {
  const Limits* limits = active_limits;
  if (limits == nullptr) return;
  if (limits->stop.stop_requested()) fail(ErrorKind::Cancelled, "stopped at the caller's request");
  if (limits->deadline && std::chrono::steady_clock::now() >= *limits->deadline) {
    fail(ErrorKind::Timeout, "the time limit was reached");
  }
}

}  // namespace minirt
