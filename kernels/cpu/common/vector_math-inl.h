// Float32 functions on vectors, for any kernel. Unless noted, each is accurate to a few units in
// the last place, passes NaN on, and gives its limit at an infinity. The coefficients are weighted
// minimax fits over the ranges named beside them.
//
// Some processors take a hundred cycles for each denormal that they make or read. So, given a fused
// multiply-add, no step underflows unless the argument or the result is about as small.

#if defined(MINIRT_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MINIRT_VECTOR_MATH_INL_H
#undef MINIRT_VECTOR_MATH_INL_H
#else
#define MINIRT_VECTOR_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE::math {

namespace hn = hwy::HWY_NAMESPACE;

/// x^2 for a term that is added to one near 1, where nothing tiny can matter.
template <class D, class V>
HWY_INLINE V coarse_square(D d, V x) {
  return hn::MulAdd(x, x, hn::Set(d, 0x1p-50F));
}

/// The coefficients come in rising order. Horner's scheme in x^2 halves the chain of dependent
/// steps.
template <class D, class V, typename... Rest>
HWY_INLINE V polynomial(D d, V x, float first, float second, Rest... rest) {
  const V line = hn::MulAdd(x, hn::Set(d, second), hn::Set(d, first));
  if constexpr (sizeof...(rest) == 0) {
    return line;
  } else if constexpr (sizeof...(rest) == 1) {
    return hn::MulAdd(coarse_square(d, x), hn::Set(d, rest...), line);
  } else {
    return hn::MulAdd(coarse_square(d, x), polynomial(d, x, rest...), line);
  }
}

/// The same in the fewest instructions, but with a longer chain.
template <class D, class V, typename... Rest>
HWY_INLINE V horner(D d, V x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return hn::Set(d, first);
  } else {
    return hn::MulAdd(horner(d, x, rest...), x, hn::Set(d, first));
  }
}

// Highway's Min and Max treat NaN as each processor does. These two give NaN if `x` is, and `x`
// if `limit` is, and take one instruction on x86. They serve any element type.
template <class V>
HWY_INLINE V at_least(V x, V limit) {
  if constexpr (HWY_ARCH_X86) return hn::Max(limit, x);
  return hn::IfThenElse(hn::Gt(limit, x), limit, x);
}

template <class V>
HWY_INLINE V at_most(V x, V limit) {
  if constexpr (HWY_ARCH_X86) return hn::Min(limit, x);
  return hn::IfThenElse(hn::Lt(limit, x), limit, x);
}

/// Adding this to a float rounds it to an integer, which the low bits then hold with an
/// exponent's bias.
constexpr float kRounder = 0x1.8p23F + 127;

/// 2^n, given n + kRounder for n in [-126, 127]. For -127 it is 0.
template <class D, class V>
HWY_INLINE V power_of_two(D d, V rounded) {
  return hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), rounded)));
}

/// Splits x into n * ln 2 + r. Returns r, and sets `rounded` to n + rounder.
template <class D, class V>
HWY_INLINE V split_exponent(D d, V x, V& rounded, float rounder = kRounder) {
  rounded = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<float>), hn::Set(d, rounder));
  const V n = hn::Sub(rounded, hn::Set(d, rounder));
  // ln 2 in two parts, the first short enough for its product to be exact.
  constexpr float kHigh = 355.0F / 512;
  constexpr auto kLow = static_cast<float>(std::numbers::ln2 - kHigh);
  return hn::NegMulAdd(n, hn::Set(d, kLow), hn::NegMulAdd(n, hn::Set(d, kHigh), x));
}

/// Splits e^x into 2^n * (1 + fraction). Returns the fraction, and sets `rounded` as above.
template <class D, class V>
HWY_INLINE V split_exp(D d, V x, V& rounded) {
  const V r = split_exponent(d, x, rounded);
  // (e^r - 1 - r) / r^2, for |r| <= ln 2 / 2.
  const V rest =
      polynomial(d, r, 0.49999997F, 0.166665435F, 0.0416672006F, 0.00836661085F, 0.00138825411F);
  return hn::MulAdd(hn::Mul(r, rest), r, r);
}

/// e^x for x <= 88, and exactly 0 from -87 down: never a denormal. For softmax, in few steps.
template <class D, class V>
HWY_INLINE V exp_flushed(D d, V x) {
  V rounded;
  const V r = split_exponent(d, at_least(x, hn::Set(d, -87.3F)), rounded, kRounder - 1);
  // 2 e^r, for |r| <= ln 2 / 2. It is above 1, and 2^(n - 1) is normal or else 0.
  const V doubled = horner(d, r, 2.0F, 2 * 0.999999702F, 2 * 0.499991477F, 2 * 0.166676372F,
                           2 * 0.0418979935F, 2 * 0.00829031225F);
  return hn::Mul(doubled, power_of_two(d, rounded));
}

/// e^x for any x, with subnormal results.
template <class D, class V>
HWY_INLINE V exp(D d, V x) {
  const auto vanishes = hn::Lt(x, hn::Set(d, -104.0F));
  V rounded;
  const V fraction =
      split_exp(d, at_most(hn::IfThenZeroElse(vanishes, x), hn::Set(d, 89.0F)), rounded);
  // 2^n may be no float, but 2^(n - shift) is.
  const V scale = power_of_two(d, hn::Sub(rounded, hn::CopySignToAbs(hn::Set(d, 64.0F), x)));
  const V shift =
      power_of_two(d, hn::Add(hn::Set(d, kRounder), hn::CopySign(hn::Set(d, 64.0F), x)));
  return hn::IfThenZeroElse(vanishes, hn::Mul(hn::MulAdd(fraction, scale, scale), shift));
}

/// e^x - 1 for x <= 88.
template <class D, class V>
HWY_INLINE V expm1(D d, V x) {
  V rounded;
  const V fraction = split_exp(d, at_least(x, hn::Set(d, -20.0F)), rounded);
  const V scale = power_of_two(d, rounded);
  return hn::MulAdd(fraction, scale, hn::Sub(scale, hn::Set(d, 1.0F)));
}

/// log(1 + x) for x in [-0.5, 1], as 2 atanh(x / (2 + x)).
template <class D, class V>
HWY_INLINE V log1p_in_range(D d, V x) {
  const V s = hn::Div(x, hn::MulAdd(x, hn::Set(d, 0.5F), hn::Set(d, 1.0F)));
  const V square = coarse_square(d, s);
  const V series = polynomial(d, square, 1.0F / (3 * 4), 1.0F / (5 * 16), 1.0F / (7 * 64),
                              1.0F / (9 * 256), 1.0F / (11 * 1024), 1.0F / (13 * 4096));
  return hn::MulAdd(hn::Mul(square, series), s, s);
}

template <class D, class V>
HWY_INLINE V log(D d, V x) {
  const hn::RebindToSigned<D> di;
  const auto is_subnormal = hn::Lt(x, hn::Set(d, 0x1p-126F));
  const auto bits =
      hn::BitCast(di, hn::IfThenElse(is_subnormal, hn::Mul(x, hn::Set(d, 0x1p23F)), x));
  // x is 2^exponent * mantissa, with the mantissa in [0.7, 1.4).
  const auto exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(di, hn::Set(d, 0.7F))));
  const V mantissa = hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<23>(exponent)));
  const V n =
      hn::Sub(hn::ConvertTo(d, exponent), hn::IfThenElseZero(is_subnormal, hn::Set(d, 23.0F)));
  V result = hn::MulAdd(n, hn::Set(d, std::numbers::ln2_v<float>),
                        log1p_in_range(d, hn::Sub(mantissa, hn::Set(d, 1.0F))));
  result = hn::IfThenElse(hn::Lt(x, hn::Inf(d)), result, x);
  result = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Neg(hn::Inf(d)), result);
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::NaN(d), result);
}

/// Exactly 0 from -87 down.
template <class D, class V>
HWY_INLINE V sigmoid(D d, V x) {
  const V one = hn::Set(d, 1.0F);
  const V small = exp_flushed(d, hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfNegativeThenElse(x, small, one), hn::Add(one, small));
}

template <class D, class V>
HWY_INLINE V tanh(D d, V x) {
  const V e = expm1(d, hn::Mul(hn::Abs(x), hn::Set(d, -2.0F)));
  return hn::CopySign(hn::Div(e, hn::Add(e, hn::Set(d, 2.0F))), x);
}

template <class D, class V>
HWY_INLINE V erf(D d, V x) {
  const V a = at_most(hn::Abs(x), hn::Set(d, 4.0F));
  // log(erfc(a)) / a, for a in [0, 4].
  const V slope = polynomial(d, a, -1.12837923F, -0.63661325F, -0.102849633F, 0.0194576494F,
                             -0.000443084631F, -0.00104850461F, 0.000298231083F, -2.7962993e-05F);
  return hn::CopySign(expm1(d, hn::Mul(a, slope)), x);
}

// The activations that multiply x by a gate give NaN at -inf, as their definitions do.

/// In the negative tail the error is small beside 1 (under 1e-7), but not beside the result.
template <class D, class V>
HWY_INLINE V gelu(D d, V x) {
  // Far beyond 6 the polynomial falls steeply, so the tail is exactly 0 there.
  const V a = at_most(hn::Abs(x), hn::Set(d, 16.0F));
  // The logarithm of the normal distribution's tail beyond a, for a in [0, 6].
  const V log_tail =
      polynomial(d, a, -0.693147004F, -0.797894299F, -0.318222672F, -0.0366207696F, 0.00522927288F,
                 -0.000342194107F, -3.14225836e-05F, 7.93149047e-06F, -4.52970568e-07F);
  const V half = hn::Mul(x, hn::Set(d, 0.5F));
  return hn::NegMulAdd(a, exp_flushed(d, log_tail), hn::Add(half, hn::Abs(half)));
}

/// Uses (1 + tanh(u)) / 2 = sigmoid(2u).
template <class D, class V>
HWY_INLINE V gelu_tanh(D d, V x) {
  constexpr auto kSlope = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  const V factor = polynomial(d, coarse_square(d, x), kSlope, kSlope * 0.044715F);
  return hn::Mul(x, sigmoid(d, hn::Mul(x, factor)));
}

template <class D, class V>
HWY_INLINE V softplus(D d, V x) {
  return hn::Add(hn::Max(x, hn::Zero(d)), log1p_in_range(d, exp_flushed(d, hn::Neg(hn::Abs(x)))));
}

/// Uses tanh(softplus(x)) = n / (n + 2), with n = e^x (e^x + 2).
template <class D, class V>
HWY_INLINE V mish(D d, V x) {
  const V two = hn::Set(d, 2.0F);
  const V e = exp_flushed(d, at_most(x, hn::Set(d, 20.0F)));
  const V n = hn::Mul(e, hn::Add(e, two));
  return hn::Mul(x, hn::Div(n, hn::Add(n, two)));
}

}  // namespace minirt::cpu::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
