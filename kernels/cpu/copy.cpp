// The copy engine. A large copy is cut into tiles that have long runs in both arrays, and BlockCopy
// rearranges each within the cache. To be converted or streamed, a tile stops in a buffer that has
// the target's order, the stage, from which it leaves run by run.

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <utility>

#include "core/dtype.h"
#include "kernels/cpu/copy_block.h"
#include "kernels/cpu/engines.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/stream.h"

namespace minirt::cpu {
namespace {

// In bytes. A tile grows until it has its least size and both runs are long, or else until it has
// its full size.
constexpr std::int64_t kLeastTile = 16 << 10;
constexpr std::int64_t kFullTile = 96 << 10;
constexpr std::int64_t kLongRun = 2 << 10;
constexpr std::int64_t kTaskBytes = 128 << 10;

/// The problem's loops in the target's order, with strides in bytes.
LoopNest ordered_loops(const CopyProblem& problem) {
  const auto source_size = static_cast<std::int64_t>(dtype_size(problem.source_type));
  const auto target_size = static_cast<std::int64_t>(dtype_size(problem.target_type));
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
  std::erase_if(source_order, [&](std::int64_t axis) { return loops[axis].source == 0; });
  std::ranges::sort(source_order, {}, [&](auto axis) { return std::abs(loops[axis].source); });

  std::int64_t source_run = 2 * kCacheLine;
  std::int64_t target_run = 4 * kCacheLine;
  while (true) {
    std::ranges::fill(tile, 1);
    widen(tile, loops, source_order, source_run / element_size);
    widen(tile, loops, target_order, target_run / element_size);
    const std::int64_t bytes = element_count(tile) * element_size;
    if (bytes >= kFullTile || (bytes >= kLeastTile && source_run >= kLongRun)) return tile;
    (target_run > 2 * source_run ? source_run : target_run) *= 2;
  }
}

/// How the tiles of one shape are copied.
struct TilePlan {
  /// Into the stage if there are runs, and else into the target. Absent if the source has the runs.
  std::optional<BlockCopy> rearrange = {};
  /// The elements in each contiguous run of the target, and the loops around those.
  std::int64_t run = 0;
  LoopNest runs = {};
  bool streams = false;
  std::int64_t stage_bytes = 0;
};

class TiledCopy {
 public:
  TiledCopy(const CopyProblem& problem, const LoopNest& loops)
      : source_size_(static_cast<std::int64_t>(dtype_size(problem.source_type))),
        target_size_(static_cast<std::int64_t>(dtype_size(problem.target_type))),
        converts_(problem.source_type != problem.target_type),
        writer_(problem.source_type, problem.target_type, problem.mode) {
    const Extents tile = choose_tile(loops, source_size_);
    LoopNest whole_tile = loops;
    grid_.reserve(loops.size());
    for (std::size_t axis = 0; axis < loops.size(); ++axis) {
      const Loop& loop = loops[axis];
      whole_tile[axis].extent = tile[axis];
      grid_.push_back(
          {divide_up(loop.extent, tile[axis]), loop.source * tile[axis], loop.target * tile[axis]});
      if (loop.extent % tile[axis] != 0) ragged_axes_.push_back(axis);
    }
    const bool is_large = exceeds_cache(step_count(loops) * (source_size_ + target_size_));
    // Bit i of a plan's number says that its tiles are the last along ragged axis i.
    for (std::size_t number = 0; number < std::size_t{1} << ragged_axes_.size(); ++number) {
      LoopNest shape = whole_tile;
      for (std::size_t bit = 0; bit < ragged_axes_.size(); ++bit) {
        const std::size_t axis = ragged_axes_[bit];
        if ((number >> bit & 1) != 0) shape[axis].extent = loops[axis].extent % tile[axis];
      }
      plans_.push_back(plan_tile(std::move(shape), is_large));
    }
    tiles_ = step_count(grid_);
    const std::int64_t task_bytes = is_large ? 4 * kTaskBytes : kTaskBytes;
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
      const std::int64_t count = std::min(tiles_per_task_, tiles_ - first);
      Odometer at(grid_, first);
      bool streamed = false;
      for (std::int64_t tile = 0; tile < count; ++tile, at.advance()) {
        const TilePlan& plan = plan_at(at);
        copy_tile(plan, source + at.source(), target + at.target());
        streamed |= plan.streams;
      }
      if (streamed) finish_streaming();
    });
  }

 private:
  TilePlan plan_tile(LoopNest loops, bool is_large) const {
    TilePlan plan{.run = 1};
    std::size_t outer = loops.size();
    bool source_has_runs = true;
    while (outer > 0 && loops[outer - 1].target == plan.run * target_size_) {
      const Loop& loop = loops[outer - 1];
      if (loop.extent > 1 && loop.source != plan.run * source_size_) {
        if (source_has_runs && plan.run * source_size_ >= kLongRun) break;
        source_has_runs = false;
      }
      plan.run *= loop.extent;
      --outer;
    }
    plan.streams = is_large && plan.run * target_size_ >= kShortestStream;
    if (!plan.streams && !converts_) return {.rearrange = BlockCopy(loops, source_size_)};

    plan.runs.assign(loops.begin(), loops.begin() + static_cast<std::ptrdiff_t>(outer));
    if (source_has_runs) return plan;
    std::int64_t stride = source_size_;
    for (std::size_t axis = loops.size(); axis-- > 0;) {
      // Runs start an odd number of lines apart, which spreads them over the cache's sets.
      if (axis + 1 == outer && stride >= kShortestStream) {
        stride = (divide_up(stride, kCacheLine) | 1) * kCacheLine;
      }
      loops[axis].target = stride;
      if (axis < outer) plan.runs[axis].source = stride;
      stride *= loops[axis].extent;
    }
    plan.stage_bytes = stride;
    plan.rearrange.emplace(loops, source_size_);
    return plan;
  }

  const TilePlan& plan_at(const Odometer& at) const {
    std::size_t number = 0;
    for (std::size_t bit = 0; bit < ragged_axes_.size(); ++bit) {
      if (at.at_last(ragged_axes_[bit])) number |= std::size_t{1} << bit;
    }
    return plans_[number];
  }

  void copy_tile(const TilePlan& plan, const std::byte* source, std::byte* target) const {
    if (plan.run == 0) return (*plan.rearrange)(source, target);
    if (plan.rearrange) {
      std::byte* stage = thread_scratch(plan.stage_bytes);
      (*plan.rearrange)(source, stage);
      source = stage;
    }
    Odometer at(plan.runs);
    do {
      writer_.write(source + at.source(), target + at.target(), plan.run, plan.streams);
    } while (at.advance());
  }

  std::int64_t source_size_;
  std::int64_t target_size_;
  bool converts_;
  RunWriter writer_;
  /// From tile to tile.
  LoopNest grid_;
  /// The axes whose last tiles are shorter.
  std::vector<std::size_t> ragged_axes_;
  std::vector<TilePlan> plans_;
  std::int64_t tiles_;
  std::int64_t tiles_per_task_;
  std::int64_t tasks_;
};

}  // namespace

Kernel prepare(const CopyProblem& problem) {
  const LoopNest loops = ordered_loops(problem);
  const auto source_size = static_cast<std::int64_t>(dtype_size(problem.source_type));
  const auto target_size = static_cast<std::int64_t>(dtype_size(problem.target_type));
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
