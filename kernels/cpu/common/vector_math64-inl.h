// The functions of vector_math-inl.h for float64, with the same names. Each is accurate to a few
// units in the last place for any argument, subnormal results included.

#if defined(MINIRT_VECTOR_MATH64_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MINIRT_VECTOR_MATH64_INL_H
#undef MINIRT_VECTOR_MATH64_INL_H
#else
#define MINIRT_VECTOR_MATH64_INL_H
#endif

#include <hwy/highway.h>

#include <concepts>
#include <numbers>

#include <hwy/contrib/math/math-inl.h>

#include "kernels/cpu/common/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE::math {

template <class D>
concept Doubles = std::same_as<hn::TFromD<D>, double>;

/// As `polynomial`, with coefficients of any precision.
template <class D, class V, typename... Rest>
HWY_INLINE V series(D d, V x, double first, double second, Rest... rest) {
  const V line = hn::MulAdd(x, hn::Set(d, second), hn::Set(d, first));
  if constexpr (sizeof...(rest) == 0) {
    return line;
  } else if constexpr (sizeof...(rest) == 1) {
    return hn::MulAdd(hn::Mul(x, x), hn::Set(d, rest...), line);
  } else {
    return hn::MulAdd(hn::Mul(x, x), series(d, x, rest...), line);
  }
}

constexpr double kRounder64 = 0x1.8p52 + 1023;

/// 2^n, given n + kRounder64 for n in [-1022, 1023].
template <Doubles D, class V>
HWY_INLINE V power_of_two(D d, V rounded) {
  return hn::BitCast(d, hn::ShiftLeft<52>(hn::BitCast(hn::RebindToUnsigned<D>(), rounded)));
}

template <Doubles D, class V>
HWY_INLINE V split_exp(D d, V x, V& rounded) {
  rounded = hn::MulAdd(x, hn::Set(d, std::numbers::log2e), hn::Set(d, kRounder64));
  const V n = hn::Sub(rounded, hn::Set(d, kRounder64));
  const V r = hn::NegMulAdd(n, hn::Set(d, 1.90821492927058770002e-10),
                            hn::NegMulAdd(n, hn::Set(d, 0x1.62e42feep-1), x));
  // (e^r - 1 - r) / r^2, for |r| <= ln 2 / 2.
  const V rest = series(d, r, 0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326084,
                        0.0013888888888883711, 0.0001984126987500228, 2.480158732567746e-05,
                        2.755725517000089e-06, 2.755727347871858e-07, 2.5105312729622103e-08,
                        2.09147553258932e-09);
  return hn::MulAdd(hn::Mul(r, r), rest, r);
}

/// e^x for x <= 709, and exactly 0 from -709 down.
template <Doubles D, class V>
HWY_INLINE V exp_flushed(D d, V x) {
  V rounded;
  const V fraction = split_exp(d, at_least(x, hn::Set(d, -709.0)), rounded);
  const V scale = power_of_two(d, rounded);
  return hn::MulAdd(fraction, scale, scale);
}

template <Doubles D, class V>
HWY_INLINE V exp(D d, V x) {
  V rounded;
  const V fraction =
      split_exp(d, at_most(at_least(x, hn::Set(d, -746.0)), hn::Set(d, 710.0)), rounded);
  // 2^n may be no double, but 2^(n - shift) is.
  const V shift = hn::CopySignToAbs(hn::Set(d, 64.0), x);
  const V scale = power_of_two(d, hn::Sub(rounded, shift));
  return hn::Mul(hn::MulAdd(fraction, scale, scale),
                 power_of_two(d, hn::Add(hn::Set(d, kRounder64), shift)));
}

/// e^x - 1 for x <= 709.
template <Doubles D, class V>
HWY_INLINE V expm1(D d, V x) {
  V rounded;
  const V fraction = split_exp(d, at_least(x, hn::Set(d, -40.0)), rounded);
  const V scale = power_of_two(d, rounded);
  return hn::MulAdd(fraction, scale, hn::Sub(scale, hn::Set(d, 1.0)));
}

template <Doubles D, class V>
HWY_INLINE V log1p_in_range(D d, V x) {
  return hn::Log1p(d, x);
}

template <Doubles D, class V>
HWY_INLINE V log(D d, V x) {
  V result = hn::IfThenElse(hn::Lt(x, hn::Inf(d)), hn::Log(d, x), x);
  result = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Neg(hn::Inf(d)), result);
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::NaN(d), result);
}

template <Doubles D, class V>
HWY_INLINE V sigmoid(D d, V x) {
  const V one = hn::Set(d, 1.0);
  const V small = exp(d, hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfNegativeThenElse(x, small, one), hn::Add(one, small));
}

template <Doubles D, class V>
HWY_INLINE V tanh(D d, V x) {
  const V e = expm1(d, hn::Mul(hn::Abs(x), hn::Set(d, -2.0)));
  return hn::CopySign(hn::Div(e, hn::Add(e, hn::Set(d, 2.0))), x);
}

/// 1 - erf(x), for x >= 0.
template <Doubles D, class V>
HWY_INLINE V erfc_of_positive(D d, V x) {
  const V a = at_most(x, hn::Set(d, 28.0));
  const V share = hn::Div(hn::Set(d, 1.0), hn::Add(a, hn::Set(d, 3.0)));
  // erfc(a) * e^(a^2) * (a + 3), in (a - 3) / (a + 3) for a in [0, 28].
  const V scaled = series(
      d, hn::Mul(hn::Sub(a, hn::Set(d, 3.0)), share), 1.0740069070883398, -0.8833944531698837,
      0.5902283571041004, -0.3104672619005527, 0.11952776128738794, -0.026827234624950198,
      -0.0012124166297047625, 0.003034062007973329, -0.000548309659577885, -0.0002767778983471239,
      0.00010756124911146757, 3.0398391001005668e-05, -1.7469493531903413e-05,
      -4.74978324582527e-06, 2.76233565354979e-06, 9.995012088631186e-07, -4.0247942021736004e-07,
      -2.3318719338409497e-07, 4.009259410305053e-08, 4.8813017932609656e-08,
      2.4829562265305744e-09, -6.384304468234438e-09, -1.6131849000325598e-09);
  // The square of a's leading bits is exact, and the rest is so small that three terms give its e^.
  const V big = hn::Set(d, 0x1p32);
  const V high = hn::Sub(hn::Add(a, big), big);
  const V rest = hn::Mul(hn::Sub(high, a), hn::Add(high, a));
  return hn::Mul(hn::Mul(hn::Mul(scaled, share), series(d, rest, 1.0, 1.0, 0.5, 1.0 / 6)),
                 exp(d, hn::Mul(high, hn::Neg(high))));
}

template <Doubles D, class V>
HWY_INLINE V erf(D d, V x) {
  const V one = hn::Set(d, 1.0);
  const V a = at_most(hn::Abs(x), hn::Set(d, 6.0));
  // erf(a) / a, in a^2 for a in [0, 1].
  const V slope =
      series(d, hn::Mul(a, a), 1.1283791670955126, -0.37612638903183543, 0.11283791670945006,
             -0.02686617064323777, 0.0052239776071164225, -0.0008548325975389692,
             0.00012055294904839707, -1.492473690741966e-05, 1.6447424703317362e-06,
             -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10);
  return hn::CopySign(
      hn::IfThenElse(hn::Lt(a, one), hn::Mul(a, slope), hn::Sub(one, erfc_of_positive(d, a))), x);
}

template <Doubles D, class V>
HWY_INLINE V gelu(D d, V x) {
  const V a = hn::Mul(hn::Abs(x), hn::Set(d, std::numbers::sqrt2 / 2));
  const V tail = hn::Mul(erfc_of_positive(d, a), hn::Set(d, 0.5));
  return hn::Mul(x, hn::IfNegativeThenElse(x, tail, hn::Sub(hn::Set(d, 1.0), tail)));
}

template <Doubles D, class V>
HWY_INLINE V gelu_tanh(D d, V x) {
  constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return hn::Mul(x, sigmoid(d, hn::Mul(x, series(d, hn::Mul(x, x), kSlope, kSlope * 0.044715))));
}

template <Doubles D, class V>
HWY_INLINE V softplus(D d, V x) {
  return hn::Add(at_least(x, hn::Zero(d)), hn::Log1p(d, exp(d, hn::Neg(hn::Abs(x)))));
}

template <Doubles D, class V>
HWY_INLINE V mish(D d, V x) {
  const V two = hn::Set(d, 2.0);
  const V e = exp(d, at_most(x, hn::Set(d, 40.0)));
  const V n = hn::Mul(e, hn::Add(e, two));
  return hn::Mul(x, hn::Div(n, hn::Add(n, two)));
}

}  // namespace minirt::cpu::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
