// Attention for a query or two, which would leave most lanes of a tile idle. Here keys are lanes.

#include <algorithm>

#include "kernels/cpu/attention/head.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/attention/weights-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::attention::HWY_NAMESPACE {
namespace {

/// Turns the products with some keys into scores.
void apply_masks(const Head& head, std::int64_t query, IndexRange keys, float* scores) {
  const Query masks(head, query);
  if (!masks.sees_all(keys) || (head.bias && head.bias.column_stride == 0)) {
    for (std::int64_t key = keys.first; key < keys.end; ++key, ++scores) {
      *scores = (masks.has_product(key) ? *scores : 0) + masks.addend(key);
    }
    return;
  }
  for (std::int64_t key = keys.first; head.bias && key < keys.end;
       key += kLanes, scores += kLanes) {
    const Vector bias = hn::LoadN(kFloats, &head.bias.at(query, key), keys.end - key);
    WholeVector::store(hn::Add(WholeVector::load(scores), bias), scores);
  }
}

/// False if the result is not to be trusted.
bool attend_row(const Head& head, std::int64_t query, float* scores) {
  const AttentionProblem& problem = *head.problem;
  const TileKernels& kernels = tile_kernels();
  const Query masks(head, query);
  std::int64_t hint = 0;
  const bool has_plain_key = masks.has_plain_key(hint);
  const float bound = negligible_addend(has_plain_key);
  IndexRange keys = masks.reach(bound);
  while (keys.size() > 0 && masks.addend(keys.end - 1) <= bound) --keys.end;
  while (keys.size() > 0 && masks.addend(keys.first) <= bound) ++keys.first;
  if (keys.size() == 0) return false;

  const std::int64_t vectors = divide_up(keys.size(), kLanes);
  std::fill(scores + keys.size(), scores + vectors * kLanes, 0.0F);
  kernels.multiply_by_dots(head.q.from(query, 0), head.k.from(keys.first, 0).transposed(), 1,
                           keys.size(), problem.depth, {.data = scores, .alpha = problem.scale});
  if (problem.softcap > 0) cap_products(scores, vectors, problem.softcap);
  apply_masks(head, query, keys, scores);
  std::fill(scores + keys.size(), scores + vectors * kLanes, -kInfinity);
  const Vector largest =
      hn::MaxOfLanes(kFloats, largest_in(scores, vectors, kLanes, hn::Set(kFloats, -kInfinity)));
  if (has_plain_key && hn::GetLane(largest) <= kPlainScore) return false;
  const Vector sums = exponentiate(scores, vectors, kLanes, offset_for(largest));
  const float sum = hn::ReduceSum(kFloats, sums);
  if (!(sum > 0)) return false;

  float* y = head.y + query * problem.y_strides[2];
  constexpr std::int64_t kSlice = 32;  // Few enough rows of v to read them nearly in order.
  for (std::int64_t done = 0; done < keys.size(); done += kSlice) {
    kernels.multiply({.rows = 1,
                      .columns = problem.value_depth,
                      .depth = std::min(kSlice, keys.size() - done),
                      .a = {scores + done, 0, 1},
                      .b = head.v.from(keys.first + done, 0).data,
                      .b_row_stride = head.v.row_stride,
                      .output = {.data = y, .accumulate = done != 0}});
  }
  const Vector flaws =
      divide_results(y, problem.value_depth / kLanes, kLanes, hn::Set(kFloats, sum));
  return hn::AllFalse(kFloats, hn::IsNaN(flaws));
}

void attend_rows(const Head& head, float* scores) {
  Pace pace;
  for (std::int64_t query = 0; query < head.problem->queries; ++query) {
    if (!attend_row(head, query, scores)) attend_carefully(head, query, pace);
  }
}

}  // namespace
}  // namespace minirt::cpu::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu::attention {

HWY_EXPORT(attend_rows);

void attend_by_rows(const Head& head, float* scores) {
  HWY_DYNAMIC_DISPATCH(attend_rows)(head, scores);
}

}  // namespace minirt::cpu::attention
#endif
