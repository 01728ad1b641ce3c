// Vector steps for integers and bools, and Where for any type.

#include <cstdint>
#include <type_traits>

#include "core/dtype.h"
#include "kernels/cpu/map/map_steps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/map/map_integer_steps.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/map/map_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

using namespace formulas;

template <class D, class Bools>
HWY_INLINE hn::Mask<D> is_false(D d, Bools bools) {
  if constexpr (sizeof(hn::TFromD<D>) == 1) {
    return hn::Eq(bools, hn::Zero(d));
  } else {
    return hn::Eq(hn::PromoteTo(d, bools), hn::Zero(d));
  }
}

/// The quotient for Div, and else the remainder that has the dividend's sign.
template <MapOp op, class D, class V>
HWY_INLINE V divide(D d, V x, V y) {
  using T = hn::TFromD<D>;
  if constexpr (sizeof(T) == 8) {
    // Numbers of 64 bits are mostly small, and one division of doubles is exact for those.
    constexpr T kRange = T{1} << 51;
    const V shift = hn::Set(d, std::is_signed_v<T> ? kRange / 2 : 0);
    if (hn::AllBits0(
            d, hn::AndNot(hn::Set(d, kRange - 1), hn::Or(hn::Add(x, shift), hn::Add(y, shift))))) {
      // Near this number, the doubles are the integers.
      const hn::RebindToFloat<D> df;
      const auto offset = hn::Set(df, 0x1.8p52);
      const auto dividend = hn::Sub(hn::BitCast(df, hn::Add(x, hn::BitCast(d, offset))), offset);
      const auto divisor = hn::Sub(hn::BitCast(df, hn::Add(y, hn::BitCast(d, offset))), offset);
      auto result = hn::Trunc(hn::Div(dividend, divisor));
      if constexpr (op != MapOp::Div) result = hn::NegMulAdd(result, divisor, dividend);
      return hn::Sub(hn::BitCast(d, hn::Add(result, offset)), hn::BitCast(d, offset));
    }
  }
  return op == MapOp::Div ? hn::Div(x, y) : hn::Mod(x, y);
}

template <MapOp op, class D, class V>
HWY_INLINE V division(D d, V x, V y) {
  using T = hn::TFromD<D>;
  V result = divide<op>(d, x, y);
  if constexpr (op == MapOp::Mod) {
    const auto is_opposed = hn::And(hn::IsNegative(hn::Xor(x, y)), hn::Ne(result, hn::Zero(d)));
    result = hn::Add(result, hn::IfThenElseZero(is_opposed, y));
  }
  auto is_hard = hn::Eq(y, hn::Zero(d));
  if constexpr (std::is_signed_v<T>) {
    is_hard = hn::Or(is_hard, hn::Eq(x, hn::Set(d, hwy::LimitsMin<T>())));
  }
  return except_in<op>(d, is_hard, result, x, y);
}

/// By squaring, for signed integers.
template <class D, class V>
HWY_INLINE V power(D d, V x, V y) {
  const V one = hn::Set(d, 1);
  V result = one;
  V factor = x;
  // Highway's ZeroIfNegative tests each byte on AVX2.
  for (V bits = hn::Max(y, hn::Zero(d)); !hn::AllBits0(d, bits); bits = hn::ShiftRight<1>(bits)) {
    result = hn::Mul(result, hn::IfThenElse(hn::TestBit(bits, one), factor, one));
    factor = hn::Mul(factor, factor);
  }
  return except_in<MapOp::Pow>(d, hn::IsNegative(y), result, x, y);
}

/// A shift by the whole width or more leaves only copies of any sign.
template <MapOp op, class D, class V>
HWY_INLINE V shifted(D d, V x, V y) {
  using T = hn::TFromD<D>;
  const hn::RebindToUnsigned<D> du;
  const V count = hn::BitCast(d, hn::Min(hn::BitCast(du, y), hn::Set(du, 8 * sizeof(T) - 1)));
  const V result = op == MapOp::ShiftLeft ? hn::Shl(x, count) : hn::Shr(x, count);
  return std::is_signed_v<T> ? result : hn::IfThenElseZero(hn::Eq(count, y), result);
}

template <MapOp op>
struct Formula {
  using Shape = FormulaShape<operands_of(op), op == MapOp::Where,
                             std::conditional_t<op == MapOp::Where, std::uint8_t, void>>;

  template <class D, class X, class V>
  HWY_INLINE auto operator()(D d, X x, V y, V z) const {
    using enum MapOp;
    if constexpr (op == Sign && std::is_signed_v<hn::TFromD<D>>) {
      return hn::Clamp(x, hn::Set(d, -1), hn::Set(d, 1));
    } else if constexpr (op == Sign) {
      return hn::Min(x, hn::Set(d, 1));
    }
    if constexpr (op == Not) return to_bools(d, is_false(d, x));
    if constexpr (op == BitwiseNot) return hn::Not(x);
    if constexpr (op == Div || op == Mod || op == FMod) return division<op>(d, x, y);
    if constexpr (op == Pow) return power(d, x, y);
    if constexpr (op == And) return hn::And(x, y);
    if constexpr (op == Or) return hn::Or(x, y);
    if constexpr (op == Xor) return hn::Xor(x, y);
    if constexpr (op == ShiftLeft || op == ShiftRight) return shifted<op>(d, x, y);
    if constexpr (op == Where) return hn::IfThenElse(is_false(d, x), z, y);
  }
};

/// The operators to which only an element's size matters.
template <typename T>
StepFunction bits_step(MapOp op) {
  using enum MapOp;
  if (op == BitwiseAnd) op = And;
  if (op == BitwiseOr) op = Or;
  if (op == BitwiseXor) op = Xor;
  return among<Formula, T, BitwiseNot, And, Or, Xor, ShiftLeft, Where>(
      op, among<Plain, T, Add, Sub, Mul, Equal>(op));
}

template <typename T>
StepFunction step_for(MapOp op) {
  using enum MapOp;
  StepFunction found = among<Plain, T, Min, Max, Clip, Less, LessOrEqual>(op);
  if constexpr (std::is_signed_v<T>) {
    found = among<Formula, T, Mod>(op, among<Plain, T, Abs, Neg, Relu>(op, found));
    if constexpr (sizeof(T) >= 4)
      found = among<Formula, T, Pow>(op, among<Plain, T, PRelu>(op, found));
  } else {
    if (op == Mod) op = FMod;
    if (op == Abs) return run_step<Plain<Relu>, T>;  // Neither changes anything.
  }
  return among<Formula, T, Sign, Div, FMod, ShiftRight>(op, found);
}

StepFunction choose_integer_step(const MapStep& step) {
  const MapOp op = step.op;
  const DType type = step.operand_type;
  if (op != MapOp::Where && !is_integer(type) && type != DType::Bool) return nullptr;
  if (op == MapOp::Not) return run_step<Formula<MapOp::Not>, std::uint8_t>;
  const StepFunction by_size =
      visit_storage(type, [op]<typename T>(T) { return bits_step<T>(op); });
  if (by_size != nullptr) return by_size;
  return visit_arithmetic(type, [op]<typename T>(T) -> StepFunction {
    if constexpr (std::is_integral_v<T>) return step_for<T>(op);
    return nullptr;
  });
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(choose_integer_step);

StepFunction integer_step(const MapStep& step) {
  return HWY_DYNAMIC_DISPATCH(choose_integer_step)(step);
}

}  // namespace minirt::cpu
#endif
