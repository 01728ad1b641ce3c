#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/dtype.h"
#include "kernels/cpu/map/map_steps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/map/map_vector_steps.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include "kernels/cpu/common/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Input = MapEvaluator::Input;

// Without masked moves these are long, so all steps share one copy.
template <class D>
HWY_NOINLINE hn::Vec<D> load_partial(D d, const hn::TFromD<D>* source, std::size_t count) {
  return hn::LoadN(d, source, count);
}

template <class D>
HWY_NOINLINE void store_partial(hn::Vec<D> values, D d, hn::TFromD<D>* target, std::size_t count) {
  hn::StoreN(values, d, target, count);
}

/// Reads an operand row by row. A broadcast value becomes one vector that is read over and over,
/// so that a single loop serves every combination of strides.
template <class D>
class Reader {
 public:
  using T = hn::TFromD<D>;

  HWY_INLINE explicit Reader(const Input& input)
      : next_row_(static_cast<const T*>(input.data)),
        row_stride_(input.row_stride),
        column_mask_(-input.column_stride) {}

  /// `spare` has room for a vector.
  HWY_INLINE void start_row(T* spare) {
    row_ = next_row_;
    next_row_ += row_stride_;
    if (column_mask_ != 0) return;
    hn::Store(hn::Set(D(), *row_), D(), spare);
    row_ = spare;
  }
  HWY_INLINE hn::Vec<D> load(std::int64_t column) const {
    return hn::LoadU(D(), row_ + (column & column_mask_));
  }
  /// The vector that ends with the row, or the whole of a row that is shorter than one.
  HWY_INLINE hn::Vec<D> load_last(std::int64_t columns) const {
    const std::int64_t column =
        (columns - static_cast<std::int64_t>(hn::MaxLanes(D()))) & column_mask_;
    return column >= 0 ? hn::LoadU(D(), row_ + column) : load_partial(D(), row_, columns);
  }

 private:
  const T* next_row_;
  const T* row_ = nullptr;
  std::int64_t row_stride_;
  std::int64_t column_mask_;
};

template <class V>
HWY_INLINE V maximum(V x, V y) {
  if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
    return hn::IfThenElse(hn::IsNaN(y), y, math::at_least(x, y));
  }
  return hn::Max(x, y);
}

template <class V>
HWY_INLINE V minimum(V x, V y) {
  if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
    return hn::IfThenElse(hn::IsNaN(y), y, math::at_most(x, y));
  }
  return hn::Min(x, y);
}

template <class D, class V>
HWY_INLINE V clip_to_unit(D d, V x) {
  return math::at_most(math::at_least(x, hn::Zero(d)), hn::Set(d, 1.0F));
}

template <class D, class V>
HWY_INLINE V elu(D d, V x, V exponent, V alpha) {
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Mul(alpha, math::expm1(d, exponent)), x);
}

template <class D, class V>
HWY_INLINE V exp_minus_one(D d, V x) {
  const V limit = hn::Set(d, 80.0F);
  const V moderate = hn::CopySign(math::expm1(d, math::at_most(x, limit)), x);
  const auto is_large = hn::Gt(x, limit);
  return hn::AllFalse(d, is_large) ? moderate : hn::IfThenElse(is_large, math::exp(d, x), moderate);
}

template <class D, class V>
HWY_INLINE V log_of_one_plus(D d, V x) {
  return hn::IfThenElse(hn::Lt(hn::Abs(x), hn::Set(d, 0.5F)), math::log1p_in_range(d, x),
                        math::log(d, hn::Add(x, hn::Set(d, 1.0F))));
}

/// Highway's sine and cosine hold only for moderate angles.
template <MapOp op, class D, class V>
HWY_NOINLINE V sine_or_cosine(D d, V x) {
  if (hn::AllTrue(d, hn::Lt(hn::Abs(x), hn::Set(d, 8192.0F)))) {
    return op == MapOp::Sin ? hn::Sin(d, x) : hn::Cos(d, x);
  }
  HWY_ALIGN float angles[hn::MaxLanes(d)];
  hn::Store(x, d, angles);
  for (float& angle : angles) angle = op == MapOp::Sin ? std::sin(angle) : std::cos(angle);
  return hn::Load(d, angles);
}

template <class D>
HWY_INLINE auto to_bools(D, hn::Mask<D> mask) {
  const hn::RebindToUnsigned<D> du;
  const auto ones = hn::IfThenElseZero(hn::RebindMask(du, mask), hn::Set(du, 1));
  if constexpr (sizeof(hn::TFromD<D>) == 1) {
    return ones;
  } else {
    return hn::TruncateTo(hn::Rebind<std::uint8_t, D>(), ones);
  }
}

template <class D, class Bools>
HWY_INLINE hn::Mask<D> is_false(D d, Bools bools) {
  if constexpr (sizeof(hn::TFromD<D>) == 1) {
    return hn::Eq(bools, hn::Zero(d));
  } else {
    return hn::Eq(hn::PromoteTo(d, bools), hn::Zero(d));
  }
}

/// An operator on vectors, as kernels/map_functions.h defines it. The attributes of a unary
/// operator come as `y` and `z`.
template <MapOp op>
struct Formula {
  static constexpr int kOperands = op >= MapOp::Where ? 3 : (op >= MapOp::Add ? 2 : 1);
  static constexpr bool kSelects = op == MapOp::Where;

  template <class D, class X, class V>
  static HWY_INLINE auto apply(D d, X x, V y, V z) {
    using enum MapOp;
    if constexpr (op == Abs) return hn::Abs(x);
    if constexpr (op == Neg) return hn::Neg(x);
    if constexpr (op == Reciprocal) return hn::Div(hn::Set(d, 1), x);
    if constexpr (op == Sqrt) return hn::Sqrt(x);
    if constexpr (op == Floor) return hn::Floor(x);
    if constexpr (op == Ceil) return hn::Ceil(x);
    if constexpr (op == Round) return hn::Round(x);
    if constexpr (op == Exp) return math::exp(d, x);
    if constexpr (op == Expm1) return exp_minus_one(d, x);
    if constexpr (op == Log) return math::log(d, x);
    if constexpr (op == Log1p) return log_of_one_plus(d, x);
    if constexpr (op == Erf) return math::erf(d, x);
    if constexpr (op == Sin || op == Cos) return sine_or_cosine<op>(d, x);
    if constexpr (op == Tanh) return math::tanh(d, x);
    if constexpr (op == Relu) return math::at_least(x, hn::Zero(d));
    if constexpr (op == Elu) return elu(d, x, x, y);
    if constexpr (op == Selu) return hn::Mul(z, elu(d, x, x, y));
    if constexpr (op == Sigmoid) return math::sigmoid(d, x);
    if constexpr (op == HardSigmoid) return clip_to_unit(d, hn::MulAdd(x, y, z));
    if constexpr (op == HardSwish) {
      const V gate = hn::Mul(hn::Add(x, hn::Set(d, 3)), hn::Set(d, 1.0F / 6));
      return hn::Mul(x, clip_to_unit(d, gate));
    }
    if constexpr (op == Swish) return hn::Mul(x, math::sigmoid(d, hn::Mul(x, y)));
    if constexpr (op == Softplus) return math::softplus(d, x);
    if constexpr (op == Mish) return math::mish(d, x);
    if constexpr (op == Gelu) return math::gelu(d, x);
    if constexpr (op == GeluTanh) return math::gelu_tanh(d, x);
    if constexpr (op == IsNaN) return to_bools(d, hn::IsNaN(x));
    if constexpr (op == Not) return to_bools(d, is_false(d, x));
    if constexpr (op == Add) return hn::Add(x, y);
    if constexpr (op == Sub) return hn::Sub(x, y);
    if constexpr (op == Mul) return hn::Mul(x, y);
    if constexpr (op == Div) return hn::Div(x, y);
    if constexpr (op == Min) return minimum(x, y);
    if constexpr (op == Max) return maximum(x, y);
    if constexpr (op == LeakyRelu || op == PRelu) {
      return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Mul(x, y), x);
    }
    if constexpr (op == And) return hn::And(x, y);
    if constexpr (op == Or) return hn::Or(x, y);
    if constexpr (op == Xor) return hn::Xor(x, y);
    if constexpr (op == Equal) return to_bools(d, hn::Eq(x, y));
    if constexpr (op == Less) return to_bools(d, hn::Lt(x, y));
    if constexpr (op == LessOrEqual) return to_bools(d, hn::Le(x, y));
    if constexpr (op == Where) return hn::IfThenElse(is_false(d, x), z, y);
    if constexpr (op == Clip) return minimum(maximum(x, y), z);
  }
};

/// x to the power of `halves` / 2.
template <int halves>
struct FixedPower {
  static constexpr int kOperands = 1;
  static constexpr bool kSelects = false;

  template <class D, class V>
  static HWY_INLINE V apply(D d, V x, V, V) {
    if constexpr (halves == 4) return hn::Mul(x, x);
    if constexpr (halves == 6) return hn::Mul(hn::Mul(x, x), x);
    // Unlike a square root, a power of -0 is 0 and one of -inf is inf.
    return hn::IfThenElse(hn::IsInf(x), hn::Inf(d), hn::Abs(hn::Sqrt(x)));
  }
};

template <class F, typename T>
void run_step(const PreparedStep& step, const Input* slots, const StepTarget& target) {
  using D = hn::ScalableTag<T>;
  using First = std::conditional_t<F::kSelects, std::uint8_t, T>;
  const D d;
  constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(d));
  Reader<hn::Rebind<First, D>> x(slots[step.operands[0]]);
  Reader<D> y(slots[step.operands[1]]);
  Reader<D> z(slots[step.operands[2]]);
  HWY_ALIGN First spare_x[kLanes];
  HWY_ALIGN T spare_y[kLanes];
  HWY_ALIGN T spare_z[kLanes];
  const auto alpha = hn::Set(d, hwy::IsFloat<T>() ? static_cast<T>(step.alpha) : T{});
  const auto beta = hn::Set(d, hwy::IsFloat<T>() ? static_cast<T>(step.beta) : T{});
  const hn::DFromV<decltype(F::apply(d, x.load(0), alpha, beta))> result_tag;
  auto* results = static_cast<hn::TFromD<decltype(result_tag)>*>(target.data);
  const auto [unused, row_stride, rows, columns] = target;
  for (std::int64_t row = 0; row < rows; ++row, results += row_stride) {
    x.start_row(spare_x);
    if constexpr (F::kOperands > 1) y.start_row(spare_y);
    if constexpr (F::kOperands > 2) z.start_row(spare_z);
    // The last vector may overlap the one before, so it is read before a step overwrites its input.
    const auto last =
        F::apply(d, x.load_last(columns), F::kOperands > 1 ? y.load_last(columns) : alpha,
                 F::kOperands > 2 ? z.load_last(columns) : beta);
    if (columns < kLanes) {
      store_partial(last, result_tag, results, columns);
      continue;
    }
    for (std::int64_t column = 0; column < columns - kLanes; column += kLanes) {
      const auto values = F::apply(d, x.load(column), F::kOperands > 1 ? y.load(column) : alpha,
                                   F::kOperands > 2 ? z.load(column) : beta);
      hn::StoreU(values, result_tag, results + column);
    }
    hn::StoreU(last, result_tag, results + columns - kLanes);
  }
}

template <typename T>
void power_step(const PreparedStep& step, const Input* slots, const StepTarget& target) {
  const Input& exponents = slots[step.operands[1]];
  if (exponents.column_stride == 0 && (exponents.row_stride == 0 || target.rows == 1)) {
    const T exponent = *static_cast<const T*>(exponents.data);
    if (exponent == 2) return run_step<FixedPower<4>, T>(step, slots, target);
    if (exponent == 3) return run_step<FixedPower<6>, T>(step, slots, target);
    if (exponent == 0.5) return run_step<FixedPower<1>, T>(step, slots, target);
  }
  scalar_step(step)(step, slots, target);
}

/// The step for `op` on T if that is among `ops`, or else `otherwise`.
template <typename T, MapOp... ops>
StepFunction among(MapOp op, StepFunction otherwise = nullptr) {
  StepFunction found = otherwise;
  ((found = op == ops ? run_step<Formula<ops>, T> : found), ...);
  return found;
}

template <typename T>
StepFunction ordering_step(MapOp op, StepFunction otherwise) {
  using enum MapOp;
  return among<T, Min, Max, Clip, Equal, Less, LessOrEqual>(op, otherwise);
}

template <typename T>
StepFunction float_step(MapOp op, StepFunction otherwise = nullptr) {
  using enum MapOp;
  if (op == Pow) return power_step<T>;
  return ordering_step<T>(op, among<T, Abs, Neg, Sqrt, Relu, Add, Sub, Mul, Div>(op, otherwise));
}

StepFunction activation_step(MapOp op) {
  using enum MapOp;
  return among<float, Reciprocal, Floor, Ceil, Round, Exp, Expm1, Log, Log1p, Erf, Sin, Cos, Tanh,
               LeakyRelu, Elu, Selu, Sigmoid, HardSigmoid, HardSwish, Swish, Softplus, Mish, Gelu,
               GeluTanh, IsNaN, PRelu>(op);
}

/// The operators to which only an element's size matters.
template <typename T>
StepFunction bits_step(MapOp op) {
  using enum MapOp;
  if (op == BitwiseAnd) op = And;
  if (op == BitwiseOr) op = Or;
  if (op == BitwiseXor) op = Xor;
  return among<T, Add, Sub, Mul, And, Or, Xor, Where>(op);
}

StepFunction choose_step(const MapStep& step) {
  const MapOp op = step.op;
  if (op != MapOp::Where) {
    if (step.operand_type == DType::Float32) return float_step<float>(op, activation_step(op));
    if (step.operand_type == DType::Float64) return float_step<double>(op);
  }
  const StepFunction by_size =
      visit_storage(step.operand_type, [op]<typename T>(T) { return bits_step<T>(op); });
  switch (step.operand_type) {
    case DType::Bool: return among<std::uint8_t, MapOp::Not, MapOp::Equal>(op, by_size);
    case DType::UInt8: return ordering_step<std::uint8_t>(op, by_size);
    case DType::Int32: return ordering_step<std::int32_t>(op, by_size);
    case DType::Int64: return ordering_step<std::int64_t>(op, by_size);
    default: return by_size;
  }
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(choose_step);

StepFunction vector_step(const MapStep& step) {
  return HWY_DYNAMIC_DISPATCH(choose_step)(step);
}

}  // namespace minirt::cpu
#endif
