// The copy engine. A large copy is cut into tiles that have long runs in both arrays, and BlockCopy
// rearranges each within the cache. To be converted, streamed or padded, a tile stops in a buffer
// that has the target's order, the stage, from which it leaves run by run.

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <utility>

#include "core/dtype.h"
#include "core/os.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/common/stream.h"
#include "kernels/cpu/copy/copy_block.h"
#include "kernels/cpu/prepare.h"

namespace minirt::cpu {
namespace {

// In bytes. A tile grows until it has its least size and long runs in both arrays, or else until it
// has its full size.
constexpr std::int64_t kLeastTile = 16 << 10;
constexpr std::int64_t kLongRun = 4 << 10;
constexpr std::int64_t kTaskBytes = 128 << 10;

/// Rows at a multiple of this pitch crowd a few of the first cache's sets.
constexpr std::int64_t kCrowdingPitch = 1 << 10;
constexpr std::int64_t kFetchDistance = 4 << 10;
/// How many runs ahead the partial lines at their ends are fetched.
constexpr int kRunsAhead = 4;

std::int64_t size_of(DType type) {
  return static_cast<std::int64_t>(dtype_size(type));
}

std::int64_t second_cache() {
  return static_cast<std::int64_t>(os::cache_size(2));
}

/// A copy is never so few tiles that threads lack work.
std::int64_t full_tile_bytes(std::int64_t copy_bytes, std::int64_t stage_bytes) {
  return std::max(2 * kLeastTile, std::min(copy_bytes / 16, stage_bytes));
}

/// The problem's loops in the target's order, with strides in bytes.
LoopNest ordered_loops(const CopyProblem& problem) {
  const std::int64_t source_size = size_of(problem.source_type);
  const std::int64_t target_size = size_of(problem.target_type);
  LoopNest loops;
  loops.reserve(problem.extents.size());
  for (std::size_t axis = 0; axis < problem.extents.size(); ++axis) {
    if (problem.extents[axis] == 1) continue;
    loops.push_back({problem.extents[axis], problem.source_strides[axis] * source_size,
                     problem.target_strides[axis] * target_size});
  }
  std::ranges::sort(loops, std::greater(), &Loop::target);
  return loops;
}

/// Widens a tile along the axes in `order` until they span about `wanted` elements. At most the
/// last axis that it reaches is left incomplete.
void widen(Extents& tile, const LoopNest& loops, const Extents& order, std::int64_t wanted) {
  constexpr std::int64_t kBlock = 32;  // The widest block of a transpose.
  for (const std::int64_t axis : order) {
    const std::int64_t extent = loops[axis].extent;
    std::int64_t part = even_part(extent, wanted + wanted / 2);
    if (part > kBlock) part = std::min(round_up(part, kBlock), extent);
    tile[axis] = std::max(tile[axis], part);
    if (tile[axis] < extent || wanted <= extent) return;
    wanted = divide_up(wanted, extent);
  }
}

/// The extents of a tile. At most two are less than their loops'.
Extents choose_tile(const LoopNest& loops, std::int64_t element_size) {
  Extents tile(loops.size());
  std::ranges::transform(loops, tile.begin(), &Loop::extent);
  if (step_count(loops) * element_size <= 2 * kLeastTile) return tile;

  Extents target_order = identity_permutation(std::ssize(loops));
  std::ranges::reverse(target_order);
  Extents source_order = target_order;
  // Where each element fills a run of the target, the order of the few reads does not matter.
  const bool fills = loops.back().source == 0 && loops.back().extent >= kCacheLine;
  std::erase_if(source_order, [&](std::int64_t axis) { return fills || loops[axis].source == 0; });
  std::ranges::sort(source_order, {}, [&](auto axis) { return std::abs(loops[axis].source); });

  // Where the target's runs start within a line, their ends go to memory and back twice. Long runs
  // along one axis are then worth more than a stage that stays in the cache.
  const auto splits_lines = [](const Loop& loop) {
    return loop.target >= kShortestStream && loop.target % kCacheLine != 0;
  };
  const std::int64_t copy_bytes = step_count(loops) * element_size;
  const bool is_ragged = exceeds_cache(2 * copy_bytes) &&
                         loops.back().extent * element_size >= kLongRun / 2 &&
                         std::ranges::any_of(loops, splits_lines);
  const std::int64_t bias = is_ragged ? 8 : 1;
  const std::int64_t full_bytes = full_tile_bytes(copy_bytes, second_cache() / (is_ragged ? 1 : 4));
  std::int64_t source_run = 2 * kCacheLine;
  std::int64_t target_run = 2 * kCacheLine;
  while (true) {
    std::ranges::fill(tile, 1);
    widen(tile, loops, source_order, source_run / element_size);
    widen(tile, loops, target_order, target_run / element_size);
    const std::int64_t bytes = element_count(tile) * element_size;
    if (bytes >= full_bytes || (bytes >= kLeastTile && target_run >= kLongRun)) return tile;
    (target_run > bias * source_run ? source_run : target_run) *= 2;
  }
}

/// Nothing if the source has no runs to speak of.
std::optional<SourceRuns> runs_to_fetch(LoopNest loops, std::int64_t element_size,
                                        std::int64_t disorder) {
  std::erase_if(loops, [](const Loop& loop) { return loop.source == 0 || loop.extent == 1; });
  std::ranges::sort(loops, is_outer_in_source);
  std::int64_t bytes = element_size;
  for (; !loops.empty() && loops.back().source == bytes; loops.pop_back()) {
    bytes *= loops.back().extent;
  }
  if (bytes < kCacheLine / 2) return {};
  const std::int64_t lead =
      std::min(divide_up(disorder + kFetchDistance, bytes), step_count(loops));
  return SourceRuns{bytes, std::move(loops), lead};
}

/// How the tiles of one shape are copied.
struct TilePlan {
  /// Into the stage if there are runs, and else into the target. Absent if the source has the runs.
  std::optional<BlockCopy> rearrange = {};
  std::optional<SourceRuns> fetched = {};
  std::int64_t stage_bytes = 0;
  /// The elements in each contiguous run of the target, and the loops around those.
  std::int64_t run = 0;
  LoopNest runs = {};
  bool streams = false;
};

class TiledCopy {
 public:
  TiledCopy(const CopyProblem& problem, const LoopNest& loops)
      : source_size_(size_of(problem.source_type)),
        target_size_(size_of(problem.target_type)),
        converts_(problem.source_type != problem.target_type),
        writer_(problem.source_type, problem.target_type, problem.mode) {
    const Extents tile = choose_tile(loops, source_size_);
    // Tiles follow each other in the source's order, so that its runs go on.
    Extents order = identity_permutation(std::ssize(loops));
    std::ranges::sort(order, is_outer_in_source, [&](std::int64_t axis) { return loops[axis]; });
    LoopNest whole_tile = loops;
    for (const std::int64_t axis : order) {
      const Loop& loop = loops[axis];
      whole_tile[axis].extent = tile[axis];
      if (loop.extent == tile[axis]) continue;
      if (loop.extent % tile[axis] != 0) ragged_.push_back({grid_.size(), axis});
      grid_.push_back(
          {divide_up(loop.extent, tile[axis]), loop.source * tile[axis], loop.target * tile[axis]});
    }

    const std::int64_t bytes = step_count(loops) * (source_size_ + target_size_);
    // Bit i of a plan's number says that its tiles are the last along ragged axis i.
    for (std::size_t number = 0; number < std::size_t{1} << ragged_.size(); ++number) {
      LoopNest shape = whole_tile;
      for (std::size_t bit = 0; bit < ragged_.size(); ++bit) {
        const std::int64_t axis = ragged_[bit].in_loops;
        if ((number >> bit & 1) != 0) shape[axis].extent = loops[axis].extent % tile[axis];
      }
      plans_.push_back(plan_tile(shape, bytes));
    }
    tiles_ = step_count(grid_);
    const std::int64_t task_bytes = exceeds_cache(bytes) ? 4 * kTaskBytes : kTaskBytes;
    tiles_per_task_ = divide_up(task_bytes, step_count(whole_tile) * source_size_);
    tasks_ = divide_up(tiles_, tiles_per_task_);
  }

  std::int64_t tasks() const { return tasks_; }

  std::string_view name() const {
    if (plans_[0].rearrange) return plans_[0].rearrange->name();
    return converts_ ? "cast-runs" : "copy-runs";
  }

  void operator()(const Operands& operands) const {
    const auto* source = operands.input<std::byte>(0);
    auto* target = operands.output<std::byte>(0);
    parallel_for(tasks_, [&](std::int64_t task) {
      const std::int64_t first = task * tiles_per_task_;
      Odometer at(grid_, first);
      bool streamed = false;
      for (std::int64_t left = std::min(tiles_per_task_, tiles_ - first); left > 0; --left) {
        const TilePlan& plan = plan_at(at);
        const std::byte* from = source + at.source();
        std::byte* to = target + at.target();
        at.advance();
        copy_tile(plan, from, source + at.source(), to);
        streamed |= plan.streams;
      }
      if (streamed) finish_streaming();
    });
  }

 private:
  /// An axis whose last tiles are shorter.
  struct RaggedAxis {
    std::size_t in_grid;
    std::int64_t in_loops;
  };

  /// True if a transpose would write down this loop with a pitch that the cache takes badly.
  bool crowds_cache(const Loop& loop) const {
    return loop.extent > 1 && loop.source == source_size_ && loop.target % kCrowdingPitch == 0;
  }

  TilePlan plan_tile(const LoopNest& tile, std::int64_t copy_bytes) const {
    TilePlan plan{.run = 1};
    std::size_t outer = tile.size();
    bool source_has_runs = true;
    for (; outer > 0 && tile[outer - 1].target == plan.run * target_size_; --outer) {
      const Loop& loop = tile[outer - 1];
      if (loop.extent > 1 && loop.source != plan.run * source_size_) {
        if (crowds_cache(loop) || (source_has_runs && plan.run * source_size_ >= kLongRun)) break;
        source_has_runs = false;
      }
      plan.run *= loop.extent;
    }
    const bool has_runs = plan.run * target_size_ >= kShortestStream;
    const auto crowds = [this](const Loop& loop) { return crowds_cache(loop); };
    plan.streams = has_runs && exceeds_cache(copy_bytes);

    LoopNest loops = tile;
    if (plan.streams || converts_ || (has_runs && std::ranges::any_of(tile, crowds))) {
      plan.runs.assign(tile.begin(), tile.begin() + static_cast<std::ptrdiff_t>(outer));
      if (source_has_runs) return plan;
      lay_out_stage(loops, plan);
    } else {
      plan.run = 0;
    }
    const bool is_distant = copy_bytes > 2 * second_cache();
    plan.rearrange.emplace(loops, source_size_, is_distant);
    if (is_distant) plan.fetched = runs_to_fetch(tile, source_size_, plan.rearrange->disorder());
    return plan;
  }

  /// Makes the stage the target of `loops`, and the source of the plan's runs.
  void lay_out_stage(LoopNest& loops, TilePlan& plan) const {
    std::int64_t stride = source_size_;
    for (std::size_t axis = loops.size(); axis-- > 0;) {
      // Runs start an odd number of lines apart, which spreads them over the cache's sets.
      if (axis + 1 == plan.runs.size() && stride >= kShortestStream) {
        stride = (divide_up(stride, kCacheLine) | 1) * kCacheLine;
      }
      loops[axis].target = stride;
      if (axis < plan.runs.size()) plan.runs[axis].source = stride;
      stride *= loops[axis].extent;
    }
    plan.stage_bytes = stride;
  }

  const TilePlan& plan_at(const Odometer& at) const {
    std::size_t number = 0;
    for (std::size_t bit = 0; bit < ragged_.size(); ++bit) {
      if (at.at_last(ragged_[bit].in_grid)) number |= std::size_t{1} << bit;
    }
    return plans_[number];
  }

  void copy_tile(const TilePlan& plan, const std::byte* source, const std::byte* next_source,
                 std::byte* target) const {
    if (!plan.rearrange) return write_runs(plan, source, target);
    std::byte* stage = plan.run > 0 ? thread_scratch(plan.stage_bytes) : target;
    if (plan.fetched) {
      Lookahead ahead(*plan.fetched, source, next_source);
      (*plan.rearrange)(source, stage, &ahead);
    } else {
      (*plan.rearrange)(source, stage);
    }
    if (plan.run > 0) write_runs(plan, stage, target);
  }

  void write_runs(const TilePlan& plan, const std::byte* source, std::byte* target) const {
    Odometer at(plan.runs);
    Odometer later(plan.runs, plan.streams ? kRunsAhead : 0);
    do {
      if (plan.streams) {
        fetch_partial_lines(target + later.target(), plan.run * target_size_);
        later.advance();
      }
      writer_.write(source + at.source(), target + at.target(), plan.run, plan.streams);
    } while (at.advance());
  }

  std::int64_t source_size_;
  std::int64_t target_size_;
  bool converts_;
  RunWriter writer_;
  /// From tile to tile.
  LoopNest grid_;
  std::vector<RaggedAxis> ragged_;
  std::vector<TilePlan> plans_;
  std::int64_t tiles_;
  std::int64_t tiles_per_task_;
  std::int64_t tasks_;
};

}  // namespace

Kernel prepare(const CopyProblem& problem) {
  const LoopNest loops = ordered_loops(problem);
  const std::int64_t source_size = size_of(problem.source_type);
  const std::int64_t target_size = size_of(problem.target_type);
  std::int64_t read = source_size;
  for (const Loop& loop : loops) read *= loop.source != 0 ? loop.extent : 1;
  const std::int64_t written = step_count(loops) * target_size;

  Kernel kernel;
  kernel.bytes = static_cast<double>(read + written);
  if (problem.source_type == problem.target_type && written <= 2 * kLeastTile) {
    BlockCopy copy(loops, source_size);
    kernel.name = copy.name();
    kernel.run = [copy = std::move(copy)](const Operands& operands) {
      copy(operands.input<std::byte>(0), operands.output<std::byte>(0));
    };
    return kernel;
  }
  TiledCopy copy(problem, merged(loops));
  kernel.name = copy.name();
  kernel.tasks = copy.tasks();
  kernel.run = std::move(copy);
  return kernel;
}

}  // namespace minirt::cpu
