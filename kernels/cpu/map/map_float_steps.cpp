// Vector steps for float32 and float64.

#include <cmath>
#include <cstdint>
#include <numbers>

#include "core/dtype.h"
#include "kernels/cpu/map/map_steps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/map/map_float_steps.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include "kernels/cpu/common/vector_math64-inl.h"
#include "kernels/cpu/map/map_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

using namespace formulas;

/// One number for float32, and another for float64.
template <class D>
HWY_INLINE hn::Vec<D> by_type(D d, float narrow, double wide) {
  return hn::Set(d, math::Doubles<D> ? wide : narrow);
}

/// e^x is finite up to here, and a little beyond.
template <class D>
HWY_INLINE hn::Vec<D> exp_limit(D d) {
  return by_type(d, 88, 709);
}

/// The lanes that are not smaller than the limit, NaN among them.
template <class V>
HWY_INLINE auto beyond(V x, V limit) {
  return hn::Not(hn::Lt(hn::Abs(x), limit));
}

template <class D, class V>
HWY_INLINE V clip_to_unit(D d, V x) {
  return math::at_most(math::at_least(x, hn::Zero(d)), hn::Set(d, 1.0F));
}

template <class D, class V>
HWY_INLINE V elu(D d, V x, V curve, V alpha) {
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Mul(alpha, curve), x);
}

template <class D, class V>
HWY_INLINE V exp_minus_one(D d, V x) {
  const V limit = exp_limit(d);
  const V moderate = hn::CopySign(math::expm1(d, math::at_most(x, limit)), x);
  const auto is_large = hn::Gt(x, limit);
  return hn::AllFalse(d, is_large) ? moderate : hn::IfThenElse(is_large, math::exp(d, x), moderate);
}

template <class D, class V>
HWY_INLINE V log_of_one_plus(D d, V x) {
  const V one = hn::Set(d, 1);
  const V sum = hn::Add(x, one);
  // What the sum has lost, times the logarithm's slope.
  const V lost = hn::Div(hn::Sub(x, hn::Sub(sum, one)), sum);
  const V mend = hn::IfThenElseZero(hn::Lt(hn::Abs(x), one), lost);
  return hn::IfThenElse(hn::Eq(sum, one), x, hn::Add(math::log(d, sum), mend));
}

/// Takes off multiples of pi / 2, and cuts Lambert's continued fraction short for the rest.
template <class D, class V>
HWY_INLINE V tangent(D d, V x) {
  const V rounder = by_type(d, 0x1.8p23F, 0x1.8p52);
  const V rounded = hn::MulAdd(x, hn::Set(d, 2 * std::numbers::inv_pi), rounder);
  const V n = hn::Sub(rounded, rounder);
  // pi / 2 in parts, all but the last so short that their products are exact.
  V r = hn::NegMulAdd(n, by_type(d, 0x1.92p0F, 0x1.921fb544p0), x);
  r = hn::NegMulAdd(n, by_type(d, 0x1.fb4p-12F, 0x1.0b4611a6p-34), r);
  r = hn::NegMulAdd(n, by_type(d, 0x1.444p-24F, 0x1.3198a2ep-69), r);
  r = hn::NegMulAdd(n, by_type(d, 0x1.68c234p-39F, 0x1.b839a252049c1p-104), r);
  const V z = hn::Mul(r, r);
  V above = math::series(d, z, -105.0 / 945, 1.0 / 945);
  V below = math::series(d, z, -420.0 / 945, 15.0 / 945);
  if constexpr (math::Doubles<D>) {
    constexpr double kUnit = 34459425;
    above = math::series(d, z, -4729725 / kUnit, 135135 / kUnit, -990 / kUnit, 1 / kUnit);
    below = math::series(d, z, -16216200 / kUnit, 945945 / kUnit, -13860 / kUnit, 45 / kUnit);
  }
  above = hn::CopySign(hn::MulAdd(hn::Mul(z, above), r, r), r);
  below = hn::MulAdd(z, below, hn::Set(d, 1));
  const hn::RebindToUnsigned<D> du;
  const auto is_odd = hn::RebindMask(d, hn::TestBit(hn::BitCast(du, rounded), hn::Set(du, 1)));
  const V result =
      hn::Div(hn::IfThenElse(is_odd, hn::Neg(below), above), hn::IfThenElse(is_odd, above, below));
  return hn::IfThenElse(hn::Eq(x, hn::Zero(d)), x, result);
}

template <MapOp op, class D, class V>
HWY_INLINE V circular(D d, V x) {
  const auto is_large = beyond(x, by_type(d, 8192, 32768));
  const V angle = hn::IfThenZeroElse(is_large, x);
  if constexpr (op == MapOp::Sin) return except_in<op>(d, is_large, hn::Sin(d, angle), x, x);
  if constexpr (op == MapOp::Cos) return except_in<op>(d, is_large, hn::Cos(d, angle), x, x);
  return except_in<op>(d, is_large, tangent(d, angle), x, x);
}

template <MapOp op, class D, class V>
HWY_INLINE V hyperbolic(D d, V x) {
  const V one = hn::Set(d, 1);
  const V rise = math::expm1(d, hn::Abs(x));
  const V fall = hn::Div(rise, hn::Add(rise, one));
  const V half = hn::Set(d, 0.5);
  const V result = op == MapOp::Sinh ? hn::CopySign(hn::Mul(hn::Add(rise, fall), half), x)
                                     : hn::MulAdd(hn::Mul(rise, fall), half, one);
  return except_in<op>(d, beyond(x, exp_limit(d)), result, x, x);
}

template <class D, class V>
HWY_INLINE V inverse_tanh(D d, V x) {
  const V a = hn::Abs(x);
  const V ratio = hn::Div(hn::Add(a, a), hn::Sub(hn::Set(d, 1), a));
  return hn::CopySign(hn::Mul(log_of_one_plus(d, ratio), hn::Set(d, 0.5)), x);
}

/// The rounded quotient may be one too large. A fused multiply-add makes all else exact.
template <MapOp op, class D, class V>
HWY_INLINE V modulo(D d, V x, V y) {
  const V divisor = hn::Abs(y);
  const V quotient = hn::Trunc(hn::Div(hn::Abs(x), divisor));
  V rest = hn::NegMulAdd(quotient, divisor, hn::Abs(x));
  rest = hn::CopySign(hn::Add(rest, hn::IfThenElseZero(hn::Lt(rest, hn::Zero(d)), divisor)), x);
  if constexpr (op == MapOp::Mod) {
    const auto is_opposed = hn::And(hn::IsNegative(hn::Xor(x, y)), hn::Ne(rest, hn::Zero(d)));
    rest = hn::CopySign(hn::Add(rest, hn::IfThenElseZero(is_opposed, y)), y);
  }
  const auto is_hard = hn::Or(beyond(quotient, by_type(d, 0x1p23F, 0x1p52)), hn::IsInf(y));
  return except_in<op>(d, is_hard, rest, x, y);
}

/// x^y for a finite x >= 0 and a finite y, with just enough terms to round well to float32.
template <class D, class V>
HWY_INLINE V coarse_power(D d, V x, V y) {
  const hn::RebindToUnsigned<D> du;
  const V one = hn::Set(d, 1);
  // x is 2^exponent * mantissa, with the mantissa in [0.7, 1.4).
  const auto least = hn::BitCast(du, hn::Set(d, 0.7));
  const auto biased = hn::Add(hn::BitCast(du, x), hn::Sub(hn::BitCast(du, one), least));
  const V mantissa = hn::BitCast(d, hn::Add(hn::And(biased, hn::Set(du, (1ULL << 52) - 1)), least));
  const V exponent = hn::Sub(hn::Or(hn::BitCast(d, hn::ShiftRight<52>(biased)), hn::Set(d, 0x1p52)),
                             hn::Set(d, 0x1p52 + 1023));
  const V s = hn::Div(hn::Sub(mantissa, one), hn::Add(mantissa, one));
  constexpr double kTwice = 2 * std::numbers::log2e;
  V logarithm = hn::MulAdd(s,
                           math::series(d, hn::Mul(s, s), kTwice, kTwice / 3, kTwice / 5,
                                        kTwice / 7, kTwice / 9, kTwice / 11, kTwice / 13),
                           exponent);
  logarithm = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Set(d, -1e200), logarithm);
  const V power = hn::Clamp(hn::Mul(logarithm, y), hn::Set(d, -200), hn::Set(d, 200));
  const V rounded = hn::Add(power, hn::Set(d, math::kRounder64));
  const V r = hn::Mul(hn::Sub(power, hn::Sub(rounded, hn::Set(d, math::kRounder64))),
                      hn::Set(d, std::numbers::ln2));
  return hn::Mul(math::series(d, r, 1.0, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720,
                              1.0 / 5040, 1.0 / 40320),
                 math::power_of_two(d, rounded));
}

/// For float32.
template <class D, class V>
HWY_INLINE V power(D d, V x, V y) {
  const hn::Repartition<double, D> wide;
  const hn::Half<D> half;
  const V a = hn::Abs(x);
  const auto lower = coarse_power(wide, hn::PromoteLowerTo(wide, a), hn::PromoteLowerTo(wide, y));
  const auto upper = coarse_power(wide, hn::PromoteUpperTo(wide, a), hn::PromoteUpperTo(wide, y));
  V result = hn::Combine(d, hn::DemoteTo(half, upper), hn::DemoteTo(half, lower));
  const auto is_whole = hn::Eq(hn::Round(y), y);
  const V halved = hn::Mul(y, hn::Set(d, 0.5F));
  const auto is_odd = hn::And(is_whole, hn::Ne(hn::Round(halved), halved));
  result = hn::CopySignToAbs(result, hn::IfThenElseZero(is_odd, x));
  result = hn::IfThenElse(hn::AndNot(is_whole, hn::Lt(x, hn::Zero(d))), hn::NaN(d), result);
  return except_in<MapOp::Pow>(d, hn::Or(beyond(x, hn::Inf(d)), beyond(y, hn::Inf(d))), result, x,
                               y);
}

template <MapOp op>
struct Formula {
  using Shape = FormulaShape<operands_of(op)>;

  template <class D, class V>
  HWY_INLINE auto operator()(D d, V x, V y, V z) const {
    using enum MapOp;
    const V one = hn::Set(d, 1);
    if constexpr (op == Sign) {
      return hn::IfThenElse(hn::Gt(hn::Abs(x), hn::Zero(d)), hn::CopySignToAbs(one, x), x);
    }
    if constexpr (op == Reciprocal) return hn::Div(one, x);
    if constexpr (op == Sqrt) return hn::Sqrt(x);
    if constexpr (op == Floor) return hn::Floor(x);
    if constexpr (op == Ceil) return hn::Ceil(x);
    if constexpr (op == Round) return hn::Round(x);
    if constexpr (op == Exp) return math::exp(d, x);
    if constexpr (op == Expm1) return exp_minus_one(d, x);
    if constexpr (op == Log) return math::log(d, x);
    if constexpr (op == Log1p) return log_of_one_plus(d, x);
    if constexpr (op == Erf) return math::erf(d, x);
    if constexpr (op == Sin || op == Cos || op == Tan) return circular<op>(d, x);
    if constexpr (op == Asin) return hn::Asin(d, x);
    if constexpr (op == Acos) return hn::Acos(d, x);
    if constexpr (op == Atan) return hn::Atan(d, x);
    if constexpr (op == Sinh || op == Cosh) return hyperbolic<op>(d, x);
    if constexpr (op == Tanh) return math::tanh(d, x);
    if constexpr (op == Asinh) return hn::IfThenElse(hn::IsFinite(x), hn::Asinh(d, x), x);
    if constexpr (op == Acosh) {
      const V result = hn::IfThenElse(hn::IsFinite(x), hn::Acosh(d, x), x);
      return hn::IfThenElse(hn::Lt(x, one), hn::NaN(d), result);
    }
    if constexpr (op == Atanh) return inverse_tanh(d, x);
    if constexpr (op == ThresholdedRelu) return hn::IfThenElseZero(hn::Gt(x, y), x);
    if constexpr (op == Elu) return elu(d, x, math::expm1(d, x), y);
    if constexpr (op == Celu) return elu(d, x, exp_minus_one(d, hn::Div(x, y)), y);
    if constexpr (op == Selu) return hn::Mul(z, elu(d, x, math::expm1(d, x), y));
    if constexpr (op == Shrink) {
      return hn::IfThenElse(hn::Lt(x, hn::Neg(z)), hn::Add(x, y),
                            hn::IfThenElseZero(hn::Gt(x, z), hn::Sub(x, y)));
    }
    if constexpr (op == Sigmoid) return math::sigmoid(d, x);
    if constexpr (op == HardSigmoid) return clip_to_unit(d, hn::MulAdd(x, y, z));
    if constexpr (op == HardSwish) {
      const V gate = hn::Mul(hn::Add(x, hn::Set(d, 3)), hn::Set(d, 1.0 / 6));
      return hn::Mul(x, clip_to_unit(d, gate));
    }
    if constexpr (op == Swish) return hn::Mul(x, math::sigmoid(d, hn::Mul(x, y)));
    if constexpr (op == Softplus) return math::softplus(d, x);
    if constexpr (op == Softsign) {
      return hn::IfThenElse(hn::IsInf(x), hn::CopySignToAbs(one, x),
                            hn::Div(x, hn::Add(one, hn::Abs(x))));
    }
    if constexpr (op == Mish) return math::mish(d, x);
    if constexpr (op == Gelu) return math::gelu(d, x);
    if constexpr (op == GeluTanh) return math::gelu_tanh(d, x);
    if constexpr (op == IsNaN) return to_bools(d, hn::IsNaN(x));
    if constexpr (op == IsInf) {
      const auto is_wanted = hn::Ne(hn::IfNegativeThenElse(x, y, z), hn::Zero(d));
      return to_bools(d, hn::And(hn::IsInf(x), is_wanted));
    }
    if constexpr (op == Div) return hn::Div(x, y);
    if constexpr (op == Pow) return power(d, x, y);
    if constexpr (op == Mod || op == FMod) return modulo<op>(d, x, y);
  }
};

/// x to the power of `halves` / 2.
template <int halves>
struct FixedPower {
  using Shape = FormulaShape<1>;

  template <class D, class V>
  HWY_INLINE V operator()(D d, V x, V, V) const {
    if constexpr (halves == 4) return hn::Mul(x, x);
    if constexpr (halves == 6) return hn::Mul(hn::Mul(x, x), x);
    // Unlike a square root, a power of -0 is 0 and one of -inf is inf.
    return hn::IfThenElse(hn::IsInf(x), hn::Inf(d), hn::Abs(hn::Sqrt(x)));
  }
};

template <typename T>
void power_step(const PreparedStep& step, const Input* slots, const StepTarget& target) {
  const Input& exponents = slots[step.operands[1]];
  if (exponents.column_stride == 0 && (exponents.row_stride == 0 || target.rows == 1)) {
    const T exponent = *static_cast<const T*>(exponents.data);
    if (exponent == 2) return run_step<FixedPower<4>, T>(step, slots, target);
    if (exponent == 3) return run_step<FixedPower<6>, T>(step, slots, target);
    if (exponent == 0.5) return run_step<FixedPower<1>, T>(step, slots, target);
  }
  if constexpr (std::is_same_v<T, float>) {
    run_step<Formula<MapOp::Pow>, T>(step, slots, target);
  } else {
    // Powers of whole numbers must be exact, and no wider type is at hand to make them so.
    scalar_step(step)(step, slots, target);
  }
}

/// Div, Round, perhaps Add, Clip and a Cast to integers of T's size, in one pass.
template <typename T, bool kAdds>
struct Quantize {
  using Shape = FormulaShape<kAdds ? 3 : 2, true>;

  template <class D, class V>
  HWY_INLINE auto operator()(D d, V x, V scale, V zero) const {
    V steps = hn::Round(hn::Div(x, scale));
    if constexpr (kAdds) steps = hn::Add(steps, zero);
    steps = math::at_most(math::at_least(steps, hn::Set(d, low)), hn::Set(d, high));
    const auto whole =
        hn::ConvertInRangeTo(hn::RebindToSigned<D>(), hn::IfThenZeroElse(hn::IsNaN(steps), steps));
    return hn::TruncateTo(hn::Rebind<T, D>(), hn::BitCast(hn::RebindToUnsigned<D>(), whole));
  }

  static void run(const PreparedStep& step, const Input* slots, const StepTarget& target) {
    const Quantize formula{*static_cast<const float*>(slots[step.bounds[0]].data),
                           *static_cast<const float*>(slots[step.bounds[1]].data)};
    run_formula<float>(formula, step, slots, target);
  }

  float low;
  float high;
};

/// A Cast from T, perhaps Sub, and Mul, in one pass.
template <typename T, bool kSubtracts>
struct Dequantize {
  using Shape = FormulaShape<kSubtracts ? 3 : 2, true, T>;

  template <class D, class X, class V>
  HWY_INLINE V operator()(D d, X x, V scale, V zero) const {
    const V steps = hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>(), x));
    return hn::Mul(kSubtracts ? hn::Sub(steps, zero) : steps, scale);
  }
};

StepFunction choose_dequantizing_step(DType source, bool subtracts) {
  return visit_arithmetic(source, [=]<typename T>(T) -> StepFunction {
    if constexpr (sizeof(T) <= 2) {
      return subtracts ? run_step<Dequantize<T, true>, float>
                       : run_step<Dequantize<T, false>, float>;
    }
    return nullptr;
  });
}

StepFunction choose_quantizing_step(std::size_t size, bool adds) {
  if (size == 1)
    return adds ? Quantize<std::uint8_t, true>::run : Quantize<std::uint8_t, false>::run;
  return adds ? Quantize<std::uint16_t, true>::run : Quantize<std::uint16_t, false>::run;
}

template <typename T>
StepFunction step_for(MapOp op) {
  using enum MapOp;
  if (op == Pow) return power_step<T>;
  if (op == Mod || op == FMod) return HWY_NATIVE_FMA ? among<Formula, T, Mod, FMod>(op) : nullptr;
  return among<Formula, T, Sign, Reciprocal, Sqrt, Floor, Ceil, Round, Exp, Expm1, Log, Log1p, Erf,
               Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
               ThresholdedRelu, Elu, Celu, Selu, Shrink, Sigmoid, HardSigmoid, HardSwish, Swish,
               Softplus, Softsign, Mish, Gelu, GeluTanh, IsNaN, IsInf, Div>(
      op, among<Plain, T, Abs, Neg, Relu, LeakyRelu, Add, Sub, Mul, Min, Max, PRelu, Equal, Less,
                LessOrEqual, Clip>(op));
}

StepFunction choose_float_step(const MapStep& step) {
  return step.operand_type == DType::Float32 ? step_for<float>(step.op) : step_for<double>(step.op);
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(choose_float_step);
HWY_EXPORT(choose_dequantizing_step);
HWY_EXPORT(choose_quantizing_step);

StepFunction float_step(const MapStep& step) {
  return HWY_DYNAMIC_DISPATCH(choose_float_step)(step);
}

StepFunction dequantizing_step(DType source, bool subtracts) {
  return HWY_DYNAMIC_DISPATCH(choose_dequantizing_step)(source, subtracts);
}

StepFunction quantizing_step(DType result, bool adds) {
  return HWY_DYNAMIC_DISPATCH(choose_quantizing_step)(dtype_size(result), adds);
}

}  // namespace minirt::cpu
#endif
