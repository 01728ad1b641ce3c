#include "runtime/run/plan_cache.h"

#include <mutex>

#include "core/limits.h"

namespace minirt {
namespace {

/// A table whose size an input decides is charged as it is made, so a meter sees it. What is left
/// of a step is small, and of much the same size for all.
std::shared_ptr<const Plan> bind_and_measure(const Segment& segment, const std::string& key,
                                             const SegmentCall& call, int threads) {
  constexpr std::size_t kStepBytes = 2 << 10;
  Limits limits = current_limits() != nullptr ? *current_limits() : Limits{};
  limits.memory = std::make_shared<MemoryBudget>(limits.memory);
  const LimitScope scope(&limits);
  auto plan = std::make_shared<Plan>(segment.bind(call, threads));
  plan->own_bytes = limits.memory->detach() + key.size() + sizeof(Plan) +
                    plan->steps.size() * kStepBytes + plan->constants.size() * sizeof(Tensor);
  return plan;
}

}  // namespace

std::shared_ptr<const Plan> PlanCache::plan_for(const Segment& segment, const std::string& key,
                                                const SegmentCall& call, int threads) {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = by_key_.find({&segment, key}); found != by_key_.end()) {
      const Entries::iterator entry = found->second;
      if (entry->plan != latest_by_segment_.at(&segment)->plan) {
        earlier_bytes_ -= entry->plan->own_bytes;
        make_latest(entry, earlier_);
      }
      return entry->plan;
    }
  }
  std::shared_ptr<const Plan> plan = bind_and_measure(segment, key, call, threads);
  {
    Entries made = {{&segment, key, plan}};
    const std::scoped_lock lock(mutex_);
    // All that can fail comes first.
    latest_by_segment_.try_emplace(&segment, latest_.end());
    if (!by_key_.try_emplace({&segment, made.front().key}, made.begin()).second) return plan;
    bytes_ += plan->own_bytes;
    make_latest(made.begin(), made);
  }
  count_against_limit(plan->own_bytes);
  return plan;
}

void PlanCache::make_latest(Entries::iterator entry, Entries& from) {
  constexpr std::size_t kMostPerSegment = 256;
  latest_.splice(latest_.end(), from, entry);
  const auto former = std::exchange(latest_by_segment_.at(entry->segment), entry);
  if (former == latest_.end()) return;
  earlier_.splice(earlier_.begin(), latest_, former);
  earlier_bytes_ += former->plan->own_bytes;
  // One that could not stay anyway must not push all others out.
  if (former->plan->own_bytes > kMostBytes) drop(former);
  while (earlier_bytes_ > kMostBytes || earlier_.size() > kMostPerSegment * latest_.size()) {
    drop(std::prev(earlier_.end()));
  }
}

void PlanCache::drop(Entries::iterator entry) {
  bytes_ -= entry->plan->own_bytes;
  earlier_bytes_ -= entry->plan->own_bytes;
  by_key_.erase({entry->segment, entry->key});
  earlier_.erase(entry);
}

void PlanCache::clear() {
  const std::scoped_lock lock(mutex_);
  by_key_.clear();
  latest_by_segment_.clear();
  latest_.clear();
  earlier_.clear();
  bytes_ = earlier_bytes_ = 0;
}

void PlanCache::count_against_limit(std::size_t bytes) {
  const Limits* limits = current_limits();
  if (limits != nullptr && limits->memory) limits->memory->add_cached(bytes, [this] { clear(); });
}

}  // namespace minirt
