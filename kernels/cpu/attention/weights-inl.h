// From scores to weights, for both fast ways of computing attention.

#if defined(MINIRT_ATTENTION_WEIGHTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MINIRT_ATTENTION_WEIGHTS_INL_H
#undef MINIRT_ATTENTION_WEIGHTS_INL_H
#else
#define MINIRT_ATTENTION_WEIGHTS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <numbers>

#include "kernels/cpu/attention/head.h"
#include "kernels/cpu/common/vector_math-inl.h"
#include "kernels/cpu/product/gemm_store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::attention::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
namespace math = cpu::HWY_NAMESPACE::math;
using cpu::HWY_NAMESPACE::tile::FirstLanes;
using cpu::HWY_NAMESPACE::tile::kFloats;
using cpu::HWY_NAMESPACE::tile::kLanes;
using cpu::HWY_NAMESPACE::tile::kPanelWidth;
using cpu::HWY_NAMESPACE::tile::Sums;
using cpu::HWY_NAMESPACE::tile::Vector;
using cpu::HWY_NAMESPACE::tile::WholeVector;

/// Weights are 2^48 times too large until they are divided by their sum. That keeps the smallest of
/// them, and its products with values, far from the denormals on which processors are slow.
constexpr float kWeightExponent = 48;
constexpr float kWeightUnit = 0x1p-48F;

/// e^x / kWeightUnit for x <= 0, and exactly 0 where e^x is no normal number.
HWY_INLINE Vector weight_of(Vector x) {
  constexpr float kLog2E = std::numbers::log2e_v<float>;
  constexpr float kVanishes = -(127 + kWeightExponent) / kLog2E;
  x = hn::IfThenElse(hn::Lt(x, hn::Set(kFloats, -87.0F)), hn::Set(kFloats, kVanishes), x);
  const Vector rounder = hn::Set(kFloats, math::kRounder + kWeightExponent);
  const Vector rounded = hn::MulAdd(x, hn::Set(kFloats, kLog2E), rounder);
  const Vector rest = hn::MulAdd(x, hn::Set(kFloats, kLog2E), hn::Sub(rounder, rounded));
  // 2^rest, for |rest| <= 1/2.
  const Vector fraction = math::horner(kFloats, rest, 1.0F, 0.693146974F, 0.240222412F,
                                       0.0555073408F, 0.00967152746F, 0.00132647233F);
  return hn::Mul(fraction, math::power_of_two(kFloats, rounded));
}

/// What to subtract from scores before exp: their maximum, unless all are hidden.
HWY_INLINE Vector offset_for(Vector largest) {
  return hn::IfThenZeroElse(hn::Eq(largest, hn::Set(kFloats, -kInfinity)), largest);
}

/// What turns weights that are relative to `before` into ones that are relative to `offset`.
HWY_INLINE Vector correction_for(Vector before, Vector offset) {
  return hn::Mul(weight_of(hn::Sub(before, offset)), hn::Set(kFloats, kWeightUnit));
}

HWY_INLINE void scale_rows(float* values, std::int64_t rows, std::int64_t stride, Vector factor) {
  for (; rows > 0; --rows, values += stride) {
    WholeVector::store(hn::Mul(WholeVector::load(values), factor), values);
  }
}

/// The maximum of each lane over some rows, and of `start`.
HWY_INLINE Vector largest_in(const float* values, std::int64_t rows, std::int64_t stride,
                             Vector start) {
  Vector other = start;
  for (; rows >= 2; rows -= 2, values += 2 * stride) {
    start = hn::Max(start, WholeVector::load(values));
    other = hn::Max(other, WholeVector::load(values + stride));
  }
  if (rows != 0) start = hn::Max(start, WholeVector::load(values));
  return hn::Max(start, other);
}

/// Turns scores into weights, and returns the sum of each lane.
HWY_INLINE Vector exponentiate(float* scores, std::int64_t rows, std::int64_t stride,
                               Vector offset) {
  Vector sum = hn::Zero(kFloats);
  for (; rows > 0; --rows, scores += stride) {
    const Vector weight = weight_of(hn::Sub(WholeVector::load(scores), offset));
    WholeVector::store(weight, scores);
    sum = hn::Add(sum, weight);
  }
  return sum;
}

HWY_INLINE void cap_products(float* products, std::int64_t vectors, float softcap) {
  const Vector cap = hn::Set(kFloats, softcap);
  for (; vectors > 0; --vectors, products += kLanes) {
    const Vector ratio = hn::Div(WholeVector::load(products), cap);
    WholeVector::store(hn::Mul(math::tanh(kFloats, ratio), cap), products);
  }
}

/// Divides rows of results by their sums of weights. Returns 0 in each lane whose rows are then all
/// finite, and else NaN.
HWY_INLINE Vector divide_results(float* results, std::int64_t rows, std::int64_t stride,
                                 Vector sum) {
  const Vector factor = hn::Div(hn::Set(kFloats, 1.0F), sum);
  Vector flaws = hn::Zero(kFloats);
  for (; rows > 0; --rows, results += stride) {
    const Vector result = hn::Mul(WholeVector::load(results), factor);
    WholeVector::store(result, results);
    flaws = hn::Or(flaws, hn::Sub(result, result));
  }
  return flaws;
}

}  // namespace minirt::cpu::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
