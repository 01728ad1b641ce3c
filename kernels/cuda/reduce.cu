// Reductions of any merged form. A team of threads reduces one split of one output. If outputs are
// split, a second launch merges their partial states in a fixed order.

#include "core/axes.h"
#include "kernels/cuda/blocks.cuh"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/prepare.h"
#include "kernels/map_functions.h"

namespace minirt::cuda {
namespace {

struct Reduce {
  const void* x;
  void* y;
  void* partials;
  ReduceOp op;
  bool select_last_index;
  /// True in the second launch, which reads the partial states.
  bool merges_splits;
  Teams teams;
  Loops<1> kept;
  /// Without the innermost axis, if that is reduced.
  Loops<1> reduced;
  /// The length of the innermost axis if it is reduced, or else 1. It is read in packs.
  std::int64_t run;
  std::int64_t packs_per_run;
  std::int64_t outputs;
  std::int64_t terms;
  /// Per output, of packs or single elements.
  std::int64_t loads;
  std::int64_t loads_per_split;
  std::int64_t splits;
};

template <typename A>
__device__ A extreme(bool highest) {
  using Limits = std::numeric_limits<A>;
  if constexpr (Limits::has_infinity) return highest ? Limits::infinity() : -Limits::infinity();
  return highest ? Limits::max() : Limits::lowest();
}

// A reducer makes a state of each element, merges states, and finishes one into a result.

template <typename T>
struct Summer {
  using State = Wide<T>;
  ReduceOp op;

  __device__ explicit Summer(const Reduce& job) : op(job.op) {}
  __device__ State empty() const { return 0; }
  __device__ State of(State value, std::int64_t) const {
    if (op == ReduceOp::SumSquare || op == ReduceOp::L2) return times(value, value);
    return op == ReduceOp::L1 && value < 0 ? times<State>(value, -1) : value;
  }
  __device__ State operator()(State x, State y) const { return plus(x, y); }
  __device__ T finish(State sum, std::int64_t terms) const {
    if constexpr (std::is_floating_point_v<State>) {
      if (op == ReduceOp::Mean) sum /= static_cast<State>(terms);
      if (op == ReduceOp::L2) sum = std::sqrt(sum);
      if (op == ReduceOp::LogSum) sum = std::log(sum);
    }
    return narrow<T>(sum);
  }
};

/// Prod, Min and Max.
template <typename T>
struct Folder {
  using State = Wide<T>;
  ReduceOp op;

  __device__ explicit Folder(const Reduce& job) : op(job.op) {}
  __device__ State empty() const {
    return op == ReduceOp::Prod ? 1 : extreme<State>(op == ReduceOp::Min);
  }
  __device__ State of(State value, std::int64_t) const { return value; }
  __device__ State operator()(State x, State y) const {
    if (op == ReduceOp::Prod) return times(x, y);
    return op == ReduceOp::Min ? scalar::minimum(x, y) : scalar::maximum(x, y);
  }
  __device__ T finish(State state, std::int64_t) const { return narrow<T>(state); }
};

/// ArgMin and ArgMax, to which NaN beats any number.
template <typename T>
struct Finder {
  struct State {
    Wide<T> value;
    std::int64_t index;
  };
  bool lowest;
  bool last;

  __device__ explicit Finder(const Reduce& job)
      : lowest(job.op == ReduceOp::ArgMin), last(job.select_last_index) {}
  __device__ State empty() const {
    return {extreme<Wide<T>>(lowest), last ? -1 : std::numeric_limits<std::int64_t>::max()};
  }
  __device__ State of(Wide<T> value, std::int64_t index) const { return {value, index}; }
  __device__ bool beats(Wide<T> x, Wide<T> y) const {
    if constexpr (!std::is_integral_v<T>) {
      if (std::isnan(x)) return !std::isnan(y);
    }
    return lowest ? x < y : x > y;
  }
  __device__ State operator()(State x, State y) const {
    if (beats(x.value, y.value)) return x;
    return beats(y.value, x.value) || (y.index > x.index) == last ? y : x;
  }
  __device__ std::int64_t finish(State state, std::int64_t) const { return state.index; }
};

template <typename T>
struct LogSumExp {
  /// The sum is that of e^(x - maximum).
  struct State {
    Wide<T> maximum;
    Wide<T> sum;
  };

  __device__ explicit LogSumExp(const Reduce&) {}
  __device__ State empty() const { return {extreme<Wide<T>>(false), 1}; }
  __device__ State of(Wide<T> value, std::int64_t) const { return {value, 1}; }
  __device__ State operator()(State x, State y) const {
    const Wide<T> maximum = scalar::maximum(x.maximum, y.maximum);
    if (!std::isfinite(maximum)) return {maximum, 1};
    const Wide<T> ratio = std::exp(-std::abs(x.maximum - y.maximum));
    return {maximum, x.maximum > y.maximum ? x.sum + y.sum * ratio : y.sum + x.sum * ratio};
  }
  __device__ T finish(State state, std::int64_t) const {
    return narrow<T>(state.maximum + std::log(state.sum));
  }
};

/// Loads are issued in batches before any is used, so that they overlap.
constexpr int kPacksAtOnce = 4;
constexpr int kElementsAtOnce = 8;

/// Where the innermost axis is reduced. The order of the terms does not depend on alignment.
template <typename T, typename Reducer>
__device__ auto reduce_packs(const Reduce& job, const Reducer& reducer, const T* x,
                             std::int64_t first, std::int64_t end) {
  constexpr int kWidth = kPackBytes / sizeof(T);
  using Values = Pack<T, kWidth>;
  const std::int64_t step = job.teams.size;
  const auto locate = [&](std::int64_t load, std::int64_t& position) {
    const std::int64_t run = job.reduced.rank == 0 ? 0 : load / job.packs_per_run;
    position = (load - run * job.packs_per_run) * kWidth;
    return x + job.reduced.offsets(run)[0] + position;
  };
  auto state = reducer.empty();
  for (std::int64_t load = first; load < end; load += kPacksAtOnce * step) {
    std::array<const T*, kPacksAtOnce> sources;
    std::array<std::int64_t, kPacksAtOnce> positions;
    bool are_whole = load + (kPacksAtOnce - 1) * step < end;
#pragma unroll
    for (int item = 0; item < kPacksAtOnce; ++item) {
      if (!are_whole) continue;
      sources[item] = locate(load + item * step, positions[item]);
      are_whole = positions[item] + kWidth <= job.run && is_aligned(sources[item], kPackBytes);
    }
    if (are_whole) {
      std::array<Values, kPacksAtOnce> packs;
#pragma unroll
      for (int item = 0; item < kPacksAtOnce; ++item) {
        packs[item] = *reinterpret_cast<const Values*>(sources[item]);
      }
#pragma unroll
      for (int at = 0; at < kPacksAtOnce * kWidth; ++at) {
        const T value = packs[at / kWidth].values[at % kWidth];
        state = reducer(state, reducer.of(widen(value), positions[at / kWidth] + at % kWidth));
      }
      continue;
    }
#pragma unroll 1
    for (int item = 0; item < kPacksAtOnce && load + item * step < end; ++item) {
      std::int64_t position = 0;
      const T* source = locate(load + item * step, position);
#pragma unroll 1
      for (int lane = 0; lane < kWidth && position + lane < job.run; ++lane) {
        state = reducer(state, reducer.of(widen(source[lane]), position + lane));
      }
    }
  }
  return state;
}

/// Where the innermost axis is kept, so that a warp's loads lie side by side.
template <typename T, typename Reducer>
__device__ auto reduce_elements(const Reduce& job, const Reducer& reducer, const T* x,
                                std::int64_t first, std::int64_t end) {
  const std::int64_t step = job.teams.size;
  const std::int64_t stride = job.reduced.strides[0][0];
  auto state = reducer.empty();
  std::int64_t load = first;
  for (; job.reduced.rank == 1 && load + (kElementsAtOnce - 1) * step < end;
       load += kElementsAtOnce * step) {
    std::array<T, kElementsAtOnce> values;
#pragma unroll
    for (int item = 0; item < kElementsAtOnce; ++item)
      values[item] = x[(load + item * step) * stride];
#pragma unroll
    for (int item = 0; item < kElementsAtOnce; ++item) {
      state = reducer(state, reducer.of(widen(values[item]), load + item * step));
    }
  }
#pragma unroll 1
  for (; load < end; load += step) {
    state = reducer(state, reducer.of(widen(x[job.reduced.offsets(load)[0]]), load));
  }
  return state;
}

template <typename T, typename Reducer>
__global__ void __launch_bounds__(kThreads) reduce_kernel(const __grid_constant__ Reduce job) {
  using State = typename Reducer::State;
  const Reducer reducer(job);
  auto* partials = static_cast<State*>(job.partials);
  const std::int64_t groups = divide_up(job.outputs, job.teams.per_block());
  const std::int64_t splits = job.merges_splits ? 1 : job.splits;
  const int member = job.teams.member();
  for (std::int64_t index = blockIdx.x; index < groups * splits; index += gridDim.x) {
    const std::int64_t split = index / groups;
    const std::int64_t output = (index - split * groups) * job.teams.per_block() + job.teams.team();
    State state = reducer.empty();
    if (output < job.outputs && job.merges_splits) {
#pragma unroll 1
      for (std::int64_t at = member; at < job.splits; at += job.teams.size) {
        state = reducer(state, partials[output * job.splits + at]);
      }
    } else if (output < job.outputs) {
      const T* x = static_cast<const T*>(job.x) + job.kept.offsets(output)[0];
      const std::int64_t first = split * job.loads_per_split;
      const std::int64_t end = std::min(job.loads, first + job.loads_per_split);
      state = job.run > 1 ? reduce_packs(job, reducer, x, first + member, end)
                          : reduce_elements(job, reducer, x, first + member, end);
    }
    state = job.teams.merge(state, reducer);
    if (output >= job.outputs || member != 0) continue;
    if (splits > 1) {
      partials[output * splits + split] = state;
    } else {
      using Result = decltype(reducer.finish(state, 0));
      static_cast<Result*>(job.y)[output] = reducer.finish(state, job.terms);
    }
  }
}

using ReduceKernel = void (*)(Reduce);

template <typename T>
ReduceKernel choose_kernel(ReduceOp op) {
  switch (op) {
    case ReduceOp::Sum:
    case ReduceOp::L1:
    case ReduceOp::SumSquare: return reduce_kernel<T, Summer<T>>;
    case ReduceOp::Prod:
    case ReduceOp::Min:
    case ReduceOp::Max: return reduce_kernel<T, Folder<T>>;
    case ReduceOp::ArgMin:
    case ReduceOp::ArgMax: return reduce_kernel<T, Finder<T>>;
    default: break;
  }
  if constexpr (std::is_integral_v<T>) {
    return nullptr;
  } else {
    if (op == ReduceOp::LogSumExp) return reduce_kernel<T, LogSumExp<T>>;
    return reduce_kernel<T, Summer<T>>;
  }
}

/// Enough splits to fill any GPU and to keep each thread's sum short, but no idle threads.
void choose_splits(Reduce& job) {
  constexpr std::int64_t kWantedBlocks = 4096;
  constexpr std::int64_t kMostLoadsPerThread = 512;
  const std::int64_t groups = divide_up(job.outputs, job.teams.per_block());
  const std::int64_t per_thread = divide_up(job.loads, job.teams.size);
  const std::int64_t share = std::clamp<std::int64_t>(
      divide_up(per_thread, divide_up(kWantedBlocks, groups)), 16, kMostLoadsPerThread);
  job.loads_per_split = round_up(share, kElementsAtOnce) * job.teams.size;
  job.splits = std::max<std::int64_t>(1, divide_up(job.loads, job.loads_per_split));
}

}  // namespace

std::optional<Kernel> prepare(const ReduceProblem& problem) {
  const ReduceKernel kernel =
      visit_summable(problem.type, [&]<typename T>(T) { return choose_kernel<T>(problem.op); });
  const auto form = merge_reduction(problem.extents, problem.reduced);
  if (kernel == nullptr || std::ssize(form.extents) > 2 * std::int64_t{kMaxLoops}) return {};
  Reduce plan = {};
  plan.op = problem.op;
  plan.select_last_index = problem.select_last_index;
  plan.run = 1;
  std::int64_t stride = 1;
  for (std::size_t axis = form.extents.size(); axis-- > 0; stride *= form.extents[axis]) {
    if (form.pattern[axis] == 'K') {
      plan.kept.add_outer(form.extents[axis], {stride});
    } else if (axis + 1 < form.extents.size()) {
      plan.reduced.add_outer(form.extents[axis], {stride});
    } else {
      plan.run = form.extents[axis];
    }
  }
  const auto size = static_cast<std::int64_t>(dtype_size(problem.type));
  plan.outputs = plan.kept.count();
  plan.terms = plan.reduced.count() * plan.run;
  const bool finds_index = problem.op == ReduceOp::ArgMin || problem.op == ReduceOp::ArgMax;
  if (finds_index && plan.terms == 0) return {};
  plan.packs_per_run = divide_up(plan.run, kPackBytes / size);
  plan.loads = plan.reduced.count() * plan.packs_per_run;
  plan.teams = Teams::for_lines(plan.loads, form.pattern.ends_with('K') ? form.extents.back() : 1);
  choose_splits(plan);
  const auto run = [kernel, plan](const Operands& operands) {
    Reduce job = plan;
    job.x = operands.inputs[0];
    job.y = operands.outputs[0];
    job.partials = operands.workspace;
    launch(kernel, job, divide_up(job.outputs, job.teams.per_block()) * job.splits);
    if (job.splits == 1) return;
    job.merges_splits = true;
    job.teams = Teams::for_lines(job.splits, 1);
    launch(kernel, job, divide_up(job.outputs, job.teams.per_block()));
  };
  constexpr std::size_t kLargestState = sizeof(Finder<double>::State);
  const auto elements = static_cast<double>(plan.outputs * plan.terms);
  return Kernel{
      .name = plan.run > 1 ? "cuda-reduce-rows" : "cuda-reduce-columns",
      .run = run,
      .workspace_bytes = plan.splits > 1 ? plan.outputs * plan.splits * kLargestState : 0,
      .flops = elements,
      .bytes = (elements + static_cast<double>(plan.outputs)) * static_cast<double>(size)};
}

}  // namespace minirt::cuda
