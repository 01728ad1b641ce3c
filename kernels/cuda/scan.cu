// Running sums and products, in one pass over memory and with the same bits on every run.
//
// A long line is cut into tiles. Each tile publishes its total, the last of every 32 tiles also
// publishes theirs together, and so on up a tree. What precedes a tile is then at most 31 totals
// on each level. Which totals are added depends on the tile's place alone, never on timing.

#include "kernels/cuda/blocks.cuh"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/prepare.h"

namespace minirt::cuda {
namespace {

constexpr int kMostItems = 16;

template <typename A>
struct Total {
  A value;
  int is_ready;
};

struct Scan {
  const void* x;
  void* y;
  /// Hands out the tiles in order, so that a tile only waits for ones that are running.
  unsigned long long* next_tile;
  void* totals;
  ScanProblem problem;
  std::int64_t lines;
  /// The elements of a tile that each thread takes.
  int items;
  std::int64_t tiles_per_line;
  std::int64_t totals_per_line;

  __device__ std::int64_t start_of(std::int64_t line) const {
    const AxisSplit& shape = problem.shape;
    const std::int64_t first = problem.reverse ? shape.length - 1 : 0;
    return (line / shape.inner * shape.length + first) * shape.inner + line % shape.inner;
  }
  __device__ std::int64_t stride() const {
    return problem.reverse ? -problem.shape.inner : problem.shape.inner;
  }
};

template <typename A>
struct Operation {
  bool multiply;

  __device__ A empty() const { return multiply ? 1 : 0; }
  __device__ A operator()(A x, A y) const { return multiply ? times(x, y) : plus(x, y); }
};

/// A thread for each line, where lines are short, or many lie side by side.
template <typename T>
__global__ void __launch_bounds__(kThreads) scan_lines_kernel(const __grid_constant__ Scan job) {
  constexpr int kAtOnce = 8;
  const Operation<Wide<T>> combine{job.problem.multiply};
  const std::int64_t length = job.problem.shape.length;
  const std::int64_t stride = job.stride();
  for (std::int64_t line = thread_in_grid(); line < job.lines; line += threads_in_grid()) {
    const T* x = static_cast<const T*>(job.x) + job.start_of(line);
    T* y = static_cast<T*>(job.y) + job.start_of(line);
    Wide<T> running = combine.empty();
    for (std::int64_t first = 0; first < length; first += kAtOnce) {
      std::array<T, kAtOnce> values = {};
#pragma unroll
      for (int item = 0; item < kAtOnce; ++item) {
        if (first + item < length) values[item] = x[(first + item) * stride];
      }
#pragma unroll
      for (int item = 0; item < kAtOnce; ++item) {
        const Wide<T> before = running;
        running = combine(running, widen(values[item]));
        if (first + item >= length) continue;
        y[(first + item) * stride] = narrow<T>(job.problem.exclusive ? before : running);
      }
    }
  }
}

/// Publishes a tile's total, and returns that of all earlier tiles. One whole warp calls it.
template <typename A>
__device__ A exchange_totals(volatile Total<A>* level, std::int64_t count, std::int64_t place,
                             A total, Operation<A> combine) {
  const int lane = thread_in_block();
  A before = combine.empty();
  bool completes_group = true;
  for (; count > 1; level += count, count = divide_up(count, kWarp), place /= kWarp) {
    if (completes_group && lane == 0) {
      level[place].value = total;
      __threadfence();
      level[place].is_ready = 1;
    }
    const std::int64_t rank = place % kWarp;
    A sibling = combine.empty();
    if (lane < rank) {
      while (level[place - rank + lane].is_ready == 0) __nanosleep(20);
      __threadfence();
      sibling = level[place - rank + lane].value;
    }
    const A siblings = merge_in_warp(sibling, kWarp - 1, combine);
    before = combine(siblings, before);
    total = combine(siblings, total);
    completes_group = completes_group && rank == kWarp - 1;
  }
  return before;
}

/// Returns the combination of the earlier threads' values, and sets `total` to that of all.
template <typename A>
__device__ A scan_block(A value, A& total, Operation<A> combine) {
  __shared__ A warp_totals[kThreads / kWarp];
  const int lane = thread_in_block() % kWarp;
  const auto from_below = [](A own, int distance) {
    return shuffle_words(own, [=](int word) { return __shfl_up_sync(kWholeWarp, word, distance); });
  };
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const A lower = from_below(value, distance);
    if (lane >= distance) value = combine(lower, value);
  }
  if (lane == kWarp - 1) warp_totals[thread_in_block() / kWarp] = value;
  const A lower = from_below(value, 1);
  A before = lane == 0 ? combine.empty() : lower;
  __syncthreads();
  total = combine.empty();
  for (int warp = 0; warp < kThreads / kWarp; ++warp) {
    if (warp == thread_in_block() / kWarp) before = combine(total, before);
    total = combine(total, warp_totals[warp]);
  }
  return before;
}

template <typename T>
__global__ void __launch_bounds__(kThreads) scan_tiles_kernel(const __grid_constant__ Scan job) {
  using A = Wide<T>;
  // Memory is read across the threads, but each scans a run. The padding avoids bank conflicts.
  __shared__ A staged[kThreads * kMostItems + kThreads * kMostItems / kWarp];
  __shared__ std::int64_t shared_tile;
  __shared__ A before_tile;
  const auto stage = [&](int at) -> A& { return staged[at + at / kWarp]; };
  const Operation<A> combine{job.problem.multiply};
  const int thread = thread_in_block();
  const std::int64_t stride = job.stride();
  const std::int64_t tiles = job.lines * job.tiles_per_line;
  for (std::int64_t turn = blockIdx.x; turn < tiles; turn += gridDim.x) {
    if (thread == 0) shared_tile = static_cast<std::int64_t>(atomicAdd(job.next_tile, 1ULL));
    __syncthreads();
    const std::int64_t line = shared_tile / job.tiles_per_line;
    const std::int64_t place = shared_tile % job.tiles_per_line;
    const std::int64_t first = place * job.items * kThreads;
    const std::int64_t start = job.start_of(line) + first * stride;
    const int count = static_cast<int>(
        std::min(std::int64_t{job.items} * kThreads, job.problem.shape.length - first));
    std::array<A, kMostItems> values;
#pragma unroll
    for (int item = 0; item < kMostItems; ++item) {
      const int at = item * kThreads + thread;
      values[item] =
          at < count ? widen(static_cast<const T*>(job.x)[start + at * stride]) : combine.empty();
    }
#pragma unroll
    for (int item = 0; item < kMostItems; ++item) stage(item * kThreads + thread) = values[item];
    __syncthreads();
    A own = combine.empty();
    for (int item = 0; item < job.items; ++item) {
      A& value = stage(thread * job.items + item);
      const A before = own;
      own = combine(own, value);
      value = job.problem.exclusive ? before : own;
    }
    A total;
    const A before_thread = scan_block(own, total, combine);
    if (thread < kWarp) {
      auto* totals = static_cast<Total<A>*>(job.totals) + line * job.totals_per_line;
      const A before = exchange_totals<A>(totals, job.tiles_per_line, place, total, combine);
      if (thread == 0) before_tile = before;
    }
    for (int item = 0; item < job.items; ++item) {
      A& value = stage(thread * job.items + item);
      value = combine(before_thread, value);
    }
    __syncthreads();
    for (int at = thread; at < count; at += kThreads) {
      static_cast<T*>(job.y)[start + at * stride] = narrow<T>(combine(before_tile, stage(at)));
    }
  }
}

}  // namespace

std::optional<Kernel> prepare(const ScanProblem& problem) {
  const AxisSplit shape = problem.shape;
  Scan plan = {};
  plan.problem = problem;
  plan.lines = shape.outer * shape.inner;
  const bool fills_device = shape.inner >= kWarp && plan.lines >= shape.length / 2;
  const bool by_lines = shape.length <= 64 || fills_device;
  const auto kernel = visit_summable(problem.type, [&]<typename T>(T) -> void (*)(Scan) {
    if (by_lines) return scan_lines_kernel<T>;
    return scan_tiles_kernel<T>;
  });
  if (kernel == nullptr) return {};
  plan.items =
      static_cast<int>(std::min<std::int64_t>(kMostItems, divide_up(shape.length, kThreads)));
  plan.tiles_per_line = divide_up(shape.length, std::int64_t{plan.items} * kThreads);
  for (std::int64_t count = plan.tiles_per_line; count > 1; count = divide_up(count, kWarp)) {
    plan.totals_per_line += count;
  }
  const std::size_t workspace_bytes =
      by_lines ? 0 : (1 + plan.lines * plan.totals_per_line) * sizeof(Total<double>);
  const auto run = [=](const Operands& operands) {
    Scan job = plan;
    job.x = operands.inputs[0];
    job.y = operands.outputs[0];
    if (by_lines) return launch(kernel, job, divide_up(job.lines, kThreads));
    fill_with_zeros(operands.workspace, workspace_bytes);
    job.next_tile = static_cast<unsigned long long*>(operands.workspace);
    job.totals = job.next_tile + 1;
    launch(kernel, job, job.lines * job.tiles_per_line);
  };
  const auto elements = static_cast<double>(plan.lines * shape.length);
  return Kernel{.name = by_lines ? "cuda-scan-lines" : "cuda-scan-tiles",
                .run = run,
                .workspace_bytes = workspace_bytes,
                .flops = elements,
                .bytes = 2 * elements * static_cast<double>(dtype_size(problem.type))};
}

}  // namespace minirt::cuda
