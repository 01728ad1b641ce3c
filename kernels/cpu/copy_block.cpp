#include "kernels/cpu/copy_block.h"

#include <algorithm>
#include <cstdlib>

#include "core/axes.h"

namespace minirt::cpu {
namespace {

/// Enough entries to hide the cost of the loop around a table.
constexpr std::int64_t kTableEntries = 64;

/// A Lookahead is asked for a table's worth at once, which must not be more than can be in flight.
constexpr std::int64_t kFetchBytes = 512;

/// The most source rows that a transpose reads side by side.
constexpr std::int64_t kMostRowsAtOnce = 16;

/// Smaller planes go faster by a table.
constexpr std::int64_t kSmallestPlane = 16;

/// Repeats the table for each step of a loop around it.
void extend(std::vector<CopyPattern::Offsets>& table, const Loop& loop) {
  const std::size_t period = table.size();
  table.resize(period * loop.extent);
  for (std::size_t entry = period; entry < table.size(); ++entry) {
    const CopyPattern::Offsets before = table[entry - period];
    table[entry] = {before.source + loop.source, before.target + loop.target};
  }
}

}  // namespace

LoopNest merged(const LoopNest& loops) {
  Extents extents(loops.size());
  std::ranges::transform(loops, extents.begin(), &Loop::extent);
  const auto adjacent = [&](std::size_t outer, std::size_t inner) {
    return loops[outer].source == loops[inner].source * loops[inner].extent &&
           loops[outer].target == loops[inner].target * loops[inner].extent;
  };
  LoopNest result;
  result.reserve(loops.size());
  for (const auto& run : merge_axes(extents, adjacent)) {
    result.push_back({run.extent, loops[run.last].source, loops[run.last].target});
  }
  return result;
}

bool is_outer_in_source(const Loop& first, const Loop& second) {
  return second.source != 0 &&
         (first.source == 0 || std::abs(first.source) > std::abs(second.source));
}

BlockCopy::BlockCopy(const LoopNest& loops, std::int64_t element_size, bool is_distant)
    : outer_(merged(loops)) {
  pattern_.is_distant = is_distant;
  pattern_.unit = element_size;
  if (!outer_.empty() && outer_.back().source == element_size &&
      outer_.back().target == element_size) {
    pattern_.unit *= outer_.back().extent;
    outer_.pop_back();
  }
  const bool target_is_contiguous = !outer_.empty() && outer_.back().target == pattern_.unit;
  if (target_is_contiguous) {
    pattern_.along_target = outer_.back();
    if (try_fill() || try_transpose()) return;
  }
  name_ = pattern_.unit > element_size ? "copy-runs" : "copy-elements";
  use_table();
}

bool BlockCopy::try_fill() {
  if (pattern_.along_target.source != 0) return false;
  inner_ = find_fill_loop(pattern_);
  if (inner_ == nullptr) return false;
  name_ = "fill";
  outer_.pop_back();
  take_repeat();
  return true;
}

bool BlockCopy::try_transpose() {
  const auto along_source = std::ranges::find(outer_, pattern_.unit, &Loop::source);
  if (along_source == outer_.end()) return false;
  if (along_source->extent * pattern_.along_target.extent < kSmallestPlane) return false;
  pattern_.along_source = *along_source;
  inner_ = find_transpose_loop(pattern_);
  if (inner_ == nullptr) return false;
  name_ = "transpose-tiles";
  outer_.erase(along_source);
  outer_.pop_back();
  // Reads gain more from coming in order than writes do.
  std::ranges::sort(outer_, is_outer_in_source);
  std::int64_t planes_within = 1;
  for (const Loop& loop : outer_) {
    if (is_outer_in_source(pattern_.along_target, loop)) planes_within *= loop.extent;
  }
  const std::int64_t rows = pattern_.along_target.extent;
  const std::int64_t open_rows =
      planes_within > 1 ? planes_within * rows : std::min(rows, kMostRowsAtOnce);
  disorder_ = open_rows * pattern_.along_source.extent * pattern_.unit;
  take_repeat();
  return true;
}

void BlockCopy::use_table() {
  std::int64_t entries = kTableEntries;
  if (pattern_.is_distant) {
    std::ranges::sort(outer_, is_outer_in_source);
    entries = std::min(entries, divide_up(kFetchBytes, pattern_.unit));
  }
  inner_ = find_table_loop(pattern_.unit);
  auto& table = pattern_.table;
  table.reserve(std::min(step_count(outer_), 2 * entries));
  table.push_back({0, 0});
  while (!outer_.empty() && std::ssize(table) * outer_.back().extent <= 2 * entries) {
    extend(table, outer_.back());
    outer_.pop_back();
  }
  if (outer_.empty()) return;
  // The table also takes a few steps of the next loop.
  take_repeat();
  const Loop next = pattern_.repeat;
  const std::int64_t steps = divide_up(entries, std::ssize(table));
  pattern_.repeat = {next.extent / steps, next.source * steps, next.target * steps};
  pattern_.tail = next.extent % steps * std::ssize(table);
  extend(table, {steps, next.source, next.target});
}

void BlockCopy::take_repeat() {
  if (outer_.empty()) return;
  pattern_.repeat = outer_.back();
  outer_.pop_back();
}

}  // namespace minirt::cpu
