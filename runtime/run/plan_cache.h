#pragma once

#include <atomic>
#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "core/fork.h"
#include "runtime/bind/segment.h"

namespace minirt {

/// The plans of a model's segments. It keeps the latest of each segment, and earlier ones up to a
/// bound in bytes. Any number of threads may use it.
class PlanCache {
 public:
  /// The most that the earlier plans hold together.
  static constexpr std::size_t kMostBytes = std::size_t{32} << 20;

  /// The plan for a call that has this key, which is made if there is none.
  std::shared_ptr<const Plan> plan_for(const Segment& segment, const std::string& key,
                                       const SegmentCall& call, int threads);

  /// Counts all that is kept against the current memory limit, which empties the cache rather than
  /// refuse the run anything.
  void count_against_limit() { count_against_limit(bytes_); }

 private:
  struct Entry {
    const Segment* segment;
    std::string key;
    std::shared_ptr<const Plan> plan;
  };
  using Entries = std::list<Entry>;

  void count_against_limit(std::size_t bytes);
  void make_latest(Entries::iterator entry, Entries& from);
  void drop(Entries::iterator entry);
  void clear();

  os::ForkSafeMutex mutex_;
  Entries latest_;
  /// The most recently used first.
  Entries earlier_;
  std::unordered_map<const Segment*, Entries::iterator> latest_by_segment_;
  std::map<std::pair<const Segment*, std::string_view>, Entries::iterator> by_key_;
  std::atomic<std::size_t> bytes_ = 0;
  std::size_t earlier_bytes_ = 0;
};

}  // namespace minirt
