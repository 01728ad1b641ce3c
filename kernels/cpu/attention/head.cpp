#include "kernels/cpu/attention/head.h"

#include <cmath>
#include <functional>
#include <numeric>

namespace minirt::cpu::attention {
namespace {

template <typename T>
Grid<T> grid_of(const T* data, const Extents& strides, std::int64_t batch, std::int64_t head) {
  if (data == nullptr) return {};
  return {data + batch * strides[0] + head * strides[1], strides[2], strides[3]};
}

/// The product is summed as a double, so that it overflows only if its scaled value does.
float score_of(const Head& head, const Query& masks, std::int64_t query, std::int64_t key) {
  if (!masks.has_product(key)) return masks.addend(key);
  const AttentionProblem& problem = *head.problem;
  const float* q = head.q.from(query, 0).data;
  double product =
      problem.scale * std::transform_reduce(q, q + problem.depth, head.k.from(key, 0).data, 0.0,
                                            std::plus<>(), std::multiplies<double>());
  if (problem.softcap > 0) product = problem.softcap * std::tanh(product / problem.softcap);
  return static_cast<float>(product) + masks.addend(key);
}

/// Softmax's maximum and its divisor, over the keys whose addends are above a bound.
struct Totals {
  float largest = -kInfinity;
  /// 0 if all scores are -inf, and NaN if one is NaN or +inf.
  double sum = 0;
};

Totals total_scores(const Head& head, std::int64_t query, float bound, Pace& pace) {
  const Query masks(head, query);
  const IndexRange keys = masks.reach(bound);
  Totals totals;
  for (std::int64_t key = keys.first; key < keys.end && !std::isnan(totals.sum); ++key) {
    pace.add();
    if (masks.addend(key) <= bound) continue;
    pace.add(head.problem->depth);
    const float score = score_of(head, masks, query, key);
    if (score == -kInfinity) continue;
    if (score > totals.largest) {
      totals = {score, totals.sum * std::exp(double{totals.largest} - score)};
    }
    totals.sum += std::exp(double{score} - totals.largest);
  }
  return totals;
}

}  // namespace

Head Head::find(const AttentionProblem& problem, const Operands& operands, std::int64_t index) {
  const std::int64_t batch = index / problem.heads;
  const std::int64_t head = index % problem.heads;
  const std::int64_t key_head = head / (problem.heads / problem.key_heads);
  const auto matrix = [&](std::size_t input, const Extents& strides, std::int64_t its_head) {
    const Grid<float> grid = grid_of(operands.input<float>(input), strides, batch, its_head);
    return MatrixView{grid.data, grid.row_stride, 1};
  };
  return {&problem,
          matrix(0, problem.q_strides, head),
          matrix(1, problem.k_strides, key_head),
          matrix(2, problem.v_strides, key_head),
          grid_of(operands.input<float>(3), problem.bias_strides, batch, head),
          grid_of(operands.input<std::uint8_t>(4), problem.keep_strides, batch, head),
          grid_of(operands.input<std::int64_t>(5), problem.start_strides, batch, head),
          grid_of(operands.input<std::int64_t>(6), problem.end_strides, batch, head),
          operands.output<float>(0) + batch * problem.y_strides[0] + head * problem.y_strides[1]};
}

bool Query::has_plain_key(std::int64_t& hint) const {
  std::int64_t key = std::max(hint, span_.first);
  for (std::int64_t left = span_.size(); left > 0; --left, ++key) {
    if (key >= span_.end) key = span_.first;
    if (addend(key) > kPlainScore) {
      hint = key;
      return true;
    }
  }
  return false;
}

void attend_carefully(const Head& head, std::int64_t query, Pace& pace) {
  const AttentionProblem& problem = *head.problem;
  float bound = kFaintAddend;
  Totals totals = total_scores(head, query, bound, pace);
  if (totals.largest <= kPlainScore && !std::isnan(totals.sum)) {
    bound = -kInfinity;
    totals = total_scores(head, query, bound, pace);
  }
  const bool is_defined = totals.sum > 0;
  const UndefinedWeights rule = problem.undefined_weights;
  const bool has_zero_weights = problem.keys == 0 || rule == UndefinedWeights::Zeros ||
                                (rule == UndefinedWeights::ZerosIfEmpty && totals.sum == 0);
  float* y = head.y + query * problem.y_strides[2];
  if (!is_defined && !has_zero_weights) {
    std::fill_n(y, problem.value_depth, std::numeric_limits<float>::quiet_NaN());
    return;
  }
  std::fill_n(y, problem.value_depth, 0.0F);
  const Query masks(head, query);
  const IndexRange keys = masks.reach(bound);
  for (std::int64_t key = keys.first; key < keys.end; ++key) {
    if (masks.addend(key) <= bound) continue;
    pace.add(problem.depth + problem.value_depth);
    float weight = 0;
    if (is_defined) {
      const double score = score_of(head, masks, query, key);
      weight = static_cast<float>(std::exp(score - totals.largest) / totals.sum);
    }
    // Even a weight of 0 must pass on the NaN of a value that is visible.
    if (weight == 0 && !masks.sees(key)) continue;
    const float* value = head.v.from(key, 0).data;
    for (std::int64_t index = 0; index < problem.value_depth; ++index) {
      y[index] += weight * value[index];
    }
  }
}

}  // namespace minirt::cpu::attention
