#include "kernels/cpu/copy/copy_block.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "core/axes.h"

namespace minirt::cpu {
namespace {

/// Enough entries to hide the cost of the loop around a table.
constexpr std::int64_t kTableEntries = 64;

/// The most source rows that a transpose reads side by side.
constexpr std::int64_t kMostRowsAtOnce = 16;

/// A side of a plane that has this length takes in no further axis.
constexpr std::int64_t kLongSide = 128;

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

/// Loops that are contiguous in one array, innermost first, and so make one side of a plane.
struct Side {
  std::int64_t Loop::* contiguous;
  LoopNest loops = {};
  std::int64_t length = 1;

  /// Takes from `free` the loop that continues it, if there is one.
  bool grow(LoopNest& free, std::int64_t unit) {
    const auto next = std::ranges::find(free, length * unit, contiguous);
    if (next == free.end() || length >= kLongSide) return false;
    length *= next->extent;
    loops.push_back(*next);
    free.erase(next);
    return true;
  }

  /// Where each step starts in the other array.
  Extents offsets(std::int64_t Loop::* stride) const {
    Extents result(length);
    std::int64_t period = 1;
    for (const Loop& loop : loops) {
      for (std::int64_t at = period; at < period * loop.extent; ++at) {
        result[at] = result[at - period] + loop.*stride;
      }
      period *= loop.extent;
    }
    return result;
  }
};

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
  if (step_count(outer_) < kSmallestPlane) return false;
  LoopNest free = outer_;
  Side rows{&Loop::target};
  Side columns{&Loop::source};
  if (!rows.grow(free, pattern_.unit) || !columns.grow(free, pattern_.unit)) return false;
  pattern_.along_source = columns.loops[0];
  if (rows.length * columns.length >= kSmallestPlane) inner_ = find_channel_loop(pattern_);
  if (inner_ == nullptr) {
    for (bool grew = true; grew;) {
      const auto [shorter, longer] =
          rows.length < columns.length ? std::tie(rows, columns) : std::tie(columns, rows);
      grew = shorter.grow(free, pattern_.unit) || longer.grow(free, pattern_.unit);
    }
    if (rows.length * columns.length < kSmallestPlane) return false;
    inner_ = find_transpose_loop(rows.length, columns.length, pattern_);
    if (inner_ == nullptr) return false;
    pattern_.rows = rows.offsets(&Loop::source);
    pattern_.columns = columns.offsets(&Loop::target);
  }
  name_ = "transpose-tiles";
  outer_ = std::move(free);
  // Reads gain more from coming in order than writes do.
  std::ranges::sort(outer_, is_outer_in_source);

  const Loop widest = std::ranges::min(rows.loops, is_outer_in_source);
  std::int64_t open_rows = rows.length;
  for (const Loop& loop : outer_) open_rows *= is_outer_in_source(widest, loop) ? loop.extent : 1;
  const bool is_in_order = rows.loops.size() == 1 && open_rows == rows.length;
  if (is_in_order) open_rows = std::min(open_rows, kMostRowsAtOnce);
  disorder_ = open_rows * columns.length * pattern_.unit;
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
