// Attention as two matrix products around a masked softmax, for a turn of queries at a time, so
// that the scores take memory in proportion to the keys.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "kernels/cuda/blocks.cuh"
#include "kernels/cuda/prepare.h"
#include "kernels/map_functions.h"

namespace minirt::cuda {
namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
constexpr std::int64_t kMostTurnQueries = 512;

/// An operand with the axes (batch, head, position, and key or feature). Null if it is absent.
template <typename T>
struct Strided {
  T* data = nullptr;
  std::array<std::int64_t, 4> strides = {};

  static Strided with(const Extents& given) {
    Strided result;
    std::copy(given.begin(), given.end(), result.strides.begin());
    return result;
  }

  __device__ T& at(std::int64_t batch, std::int64_t head, std::int64_t row,
                   std::int64_t column) const {
    return data[batch * strides[0] + head * strides[1] + row * strides[2] + column * strides[3]];
  }
};

/// The work on `queries` queries of each head, from `first_query` on. A line is one of those.
struct Turn {
  std::int64_t lines;
  std::int64_t heads;
  std::int64_t heads_per_key;
  std::int64_t first_query;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t value_depth;
  float softcap;
  HiddenScore hidden;
  UndefinedWeights undefined_weights;
  Strided<const float> v;
  Strided<const float> bias;
  Strided<const std::uint8_t> keep;
  Strided<const std::int64_t> starts;
  Strided<const std::int64_t> ends;
  Strided<const float> sinks;
  Strided<float> y;
  /// A dense row for each line: first of products, and then of weights, where -0 marks a key that
  /// takes no part.
  float* scores;
  /// A dense row for each line: the weights times v.
  float* mixed;
  Teams teams;
};

struct Line {
  __device__ Line(const Turn& turn, std::int64_t line)
      : batch(line / turn.queries / turn.heads),
        head(line / turn.queries % turn.heads),
        query(turn.first_query + line % turn.queries) {}

  std::int64_t batch;
  std::int64_t head;
  std::int64_t query;
};

struct Score {
  bool is_visible;
  float addend;
  float value;
};

__device__ Score score_of(const Turn& turn, const Line& line, std::int64_t key, float product) {
  const auto at = [&](const auto& operand) {
    return operand.at(line.batch, line.head, line.query, key);
  };
  const bool is_visible = (turn.starts.data == nullptr || key >= at(turn.starts)) &&
                          (turn.ends.data == nullptr || key < at(turn.ends)) &&
                          (turn.keep.data == nullptr || at(turn.keep) != 0);
  const bool has_bias = turn.bias.data != nullptr && (is_visible || turn.hidden.adds_bias);
  const float addend = (has_bias ? at(turn.bias) : 0) + (is_visible ? 0 : turn.hidden.value);
  if (addend == kMinusInfinity || !(is_visible || turn.hidden.adds_product)) {
    return {is_visible, addend, addend};
  }
  if (turn.softcap > 0) product = turn.softcap * std::tanh(product / turn.softcap);
  return {is_visible, addend, product + addend};
}

__global__ void __launch_bounds__(kThreads) weigh_kernel(const __grid_constant__ Turn turn) {
  const Teams teams = turn.teams;
  const auto larger = [](float a, float b) { return scalar::maximum(a, b); };
  const std::int64_t groups = divide_up(turn.lines, teams.per_block());
  for (std::int64_t group = blockIdx.x; group < groups; group += gridDim.x) {
    const std::int64_t index = group * teams.per_block() + teams.team();
    const std::int64_t keys = index < turn.lines ? turn.keys : 0;
    const Line line(turn, index);
    float* const row = turn.scores + index * keys;
    const bool has_sink = turn.sinks.data != nullptr && keys > 0;
    const float sink =
        has_sink ? turn.sinks.at(line.batch, line.head, line.query, 0) : kMinusInfinity;
    float largest = sink;
    float largest_faint = kMinusInfinity;
    for (std::int64_t key = teams.member(); key < keys; key += teams.size) {
      const Score score = score_of(turn, line, key, row[key]);
      if (score.addend <= kFaintAddend) {
        largest_faint = larger(largest_faint, score.value);
      } else {
        largest = larger(largest, score.value);
      }
    }
    largest = teams.merge(largest, larger);
    largest_faint = teams.merge(largest_faint, larger);
    const bool needs_faint = largest <= kPlainScore;
    const float bound = needs_faint ? kMinusInfinity : kFaintAddend;
    if (needs_faint) largest = larger(largest, largest_faint);
    float sum = 0;
    for (std::int64_t key = teams.member(); key < keys; key += teams.size) {
      const Score score = score_of(turn, line, key, row[key]);
      if (!(score.addend <= bound)) sum += std::exp(score.value - largest);
    }
    sum = teams.merge(sum, [](float a, float b) { return a + b; });
    if (has_sink) sum += std::exp(sink - largest);
    const bool is_defined = sum > 0;
    const bool gives_zeros =
        turn.undefined_weights == UndefinedWeights::Zeros ||
        (turn.undefined_weights == UndefinedWeights::ZerosIfEmpty && largest == kMinusInfinity);
    for (std::int64_t key = teams.member(); key < keys; key += teams.size) {
      const Score score = score_of(turn, line, key, row[key]);
      const float weight = is_defined ? std::exp(score.value - largest) / sum : 0;
      const bool is_left_out = score.addend <= bound || (weight == 0 && !score.is_visible);
      row[key] = is_left_out ? -0.0F : weight;
      if (!is_defined && !gives_zeros) row[key] = std::numeric_limits<float>::quiet_NaN();
    }
  }
}

/// Puts the results in place. One that is NaN may owe that to a key that takes no part, and is
/// summed again without those.
__global__ void __launch_bounds__(kThreads) finish_kernel(const __grid_constant__ Turn turn) {
  for (std::int64_t index = thread_in_grid(); index < turn.lines * turn.value_depth;
       index += threads_in_grid()) {
    const std::int64_t feature = index % turn.value_depth;
    const Line line(turn, index / turn.value_depth);
    float result = turn.mixed[index];
    if (std::isnan(result)) {
      const float* const weights = turn.scores + index / turn.value_depth * turn.keys;
      const std::int64_t key_head = line.head / turn.heads_per_key;
      result = 0;
      for (std::int64_t key = 0; key < turn.keys && !std::isnan(result); ++key) {
        if (weights[key] == 0 && std::signbit(weights[key])) continue;
        result += weights[key] * turn.v.at(line.batch, key_head, key, feature);
      }
    }
    turn.y.at(line.batch, line.head, line.query, feature) = result;
  }
}

Turn plan_turns(const AttentionProblem& problem) {
  const std::int64_t heads = problem.batch * problem.heads;
  const std::int64_t turns = divide_up(problem.queries, kMostTurnQueries);
  const std::int64_t queries = divide_up(problem.queries, turns);
  return {heads * queries,
          problem.heads,
          problem.heads / problem.key_heads,
          0,
          queries,
          problem.keys,
          problem.value_depth,
          problem.softcap,
          problem.hidden,
          problem.undefined_weights,
          Strided<const float>::with(problem.v_strides),
          Strided<const float>::with(problem.bias_strides),
          Strided<const std::uint8_t>::with(problem.keep_strides),
          Strided<const std::int64_t>::with(problem.start_strides),
          Strided<const std::int64_t>::with(problem.end_strides),
          Strided<const float>::with(problem.sink_strides),
          Strided<float>::with(problem.y_strides),
          nullptr,
          nullptr,
          Teams::for_lines(problem.keys, 1)};
}

}  // namespace

std::optional<Kernel> prepare(const AttentionProblem& problem, const Libraries& libraries) {
  constexpr DType kFloat = DType::Float32;
  if (problem.keys == 0 || problem.depth == 0) return {};
  if (problem.cache_type != kFloat || problem.is_live) return {};
  const Turn plan = plan_turns(problem);
  // The queries of the heads that share keys are gathered, to be the rows of one matrix.
  const bool gathers = plan.heads_per_key > 1;
  const Extents q_shape = {problem.batch, problem.heads, plan.queries, problem.depth};
  const Extents q = gathers ? dense_strides(q_shape) : problem.q_strides;
  const std::optional<Kernel> gather =
      prepare(CopyProblem{kFloat, kFloat, q_shape, problem.q_strides, dense_strides(q_shape)});
  const Extents batch = {problem.batch, problem.key_heads};
  const std::int64_t rows = plan.heads_per_key * plan.queries;
  const Extents& k = problem.k_strides;
  const Extents& v = problem.v_strides;
  const MatrixStrides queries = {{q[0], q[1] * plan.heads_per_key}, q[2], 1};
  const MatrixStrides keys = {{k[0], k[1]}, 1, k[2]};
  const MatrixStrides weights = {
      {problem.key_heads * rows * problem.keys, rows * problem.keys}, problem.keys, 1};
  const MatrixStrides values = {{v[0], v[1]}, v[2], 1};
  const std::optional<Kernel> score = prepare(
      GemmProblem{kFloat, batch, rows, problem.keys, problem.depth, queries, keys, problem.scale},
      libraries);
  const std::optional<Kernel> mix =
      prepare(GemmProblem{kFloat, batch, rows, problem.value_depth, problem.keys, weights, values},
              libraries);
  if (!gather || !score || !mix) return {};
  WorkspacePlan workspace;
  const std::size_t gathered = workspace.add(gathers ? byte_count(kFloat, q_shape) : 0);
  const std::size_t scores = workspace.add(byte_count(kFloat, Extents{plan.lines, plan.keys}));
  const std::size_t mixed =
      workspace.add(byte_count(kFloat, Extents{plan.lines, plan.value_depth}));
  const std::size_t inner = workspace.add(std::max(score->workspace_bytes, mix->workspace_bytes));
  const std::int64_t query_count = problem.queries;
  const std::int64_t query_stride = problem.q_strides[2];
  const auto run = [=](const Operands& operands) {
    const auto part = [&](std::size_t offset) -> void* {
      return WorkspacePlan::part(operands, offset);
    };
    const std::array<void*, 3> parts = {part(gathered), part(scores), part(mixed)};
    Turn turn = plan;
    turn.v.data = operands.input<float>(2);
    turn.bias.data = operands.input<float>(3);
    turn.keep.data = operands.input<std::uint8_t>(4);
    turn.starts.data = operands.input<std::int64_t>(5);
    turn.ends.data = operands.input<std::int64_t>(6);
    turn.sinks.data = operands.input<float>(7);
    turn.y.data = operands.output<float>(0);
    turn.scores = static_cast<float*>(parts[1]);
    turn.mixed = static_cast<float*>(parts[2]);
    for (std::int64_t done = 0; done < query_count; done += turn.queries) {
      // The last turn overlaps the one before, so that all have one shape.
      turn.first_query = std::min(done, query_count - turn.queries);
      std::array<const void*, 2> factors = {
          operands.input<float>(0) + turn.first_query * query_stride, operands.inputs[1]};
      if (gathers) {
        gather->run({factors.data(), &parts[0]});
        factors[0] = parts[0];
      }
      score->run({factors.data(), &parts[1], part(inner)});
      launch(weigh_kernel, turn, divide_up(turn.lines, turn.teams.per_block()));
      factors = {turn.scores, turn.v.data};
      mix->run({factors.data(), &parts[2], part(inner)});
      launch(finish_kernel, turn, divide_up(turn.lines * turn.value_depth, kThreads));
    }
  };
  const auto turns = static_cast<double>(divide_up(problem.queries, plan.queries));
  const std::int64_t positions = problem.heads * problem.queries + problem.key_heads * problem.keys;
  const std::int64_t features = problem.batch * (problem.depth + problem.value_depth);
  return Kernel{.name = "cublaslt-attention",
                .run = run,
                .workspace_bytes = workspace.bytes(),
                .flops = turns * (score->flops + mix->flops),
                .bytes = 4 * static_cast<double>(features * positions)};
}

}  // namespace minirt::cuda
