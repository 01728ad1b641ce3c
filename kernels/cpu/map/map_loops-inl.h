// The loop that runs a formula over a rectangle, and what the formulas of all types share. A
// formula computes on vectors what kernels/map_functions.h defines for one element.

#if defined(MINIRT_MAP_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MINIRT_MAP_LOOPS_INL_H
#undef MINIRT_MAP_LOOPS_INL_H
#else
#define MINIRT_MAP_LOOPS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#include "kernels/cpu/common/vector_math-inl.h"
#include "kernels/cpu/map/map_steps.h"
#include "kernels/map_functions.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE::formulas {

namespace hn = hwy::HWY_NAMESPACE;
using Input = MapEvaluator::Input;

// Without masked moves these are long, so all steps share one copy. Spare lanes hold 1, which
// any operator takes.
template <class D>
HWY_NOINLINE hn::Vec<D> load_partial(D d, const hn::TFromD<D>* source, std::size_t count) {
  return hn::LoadNOr(hn::Set(d, 1), d, source, count);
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

  /// `spare` has room for kVectors.
  template <int kVectors>
  HWY_INLINE void start_row(T* spare) {
    row_ = next_row_;
    next_row_ += row_stride_;
    if (column_mask_ != 0) return;
    const auto value = hn::Set(D(), *row_);
    for (int vector = 0; vector < kVectors; ++vector) {
      hn::Store(value, D(), spare + vector * hn::MaxLanes(D()));
    }
    row_ = spare;
  }
  HWY_INLINE hn::Vec<D> load(std::int64_t column, int vector = 0) const {
    return hn::LoadU(D(), row_ + (column & column_mask_) + vector * hn::MaxLanes(D()));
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

constexpr int operands_of(MapOp op) {
  return op >= MapOp::Where ? 3 : (op >= MapOp::Add ? 2 : 1);
}

/// What the loop must know of a formula. For one that is brief, the loop's own instructions would
/// take most of the time, so it is unrolled. `Other` is the first operand's type, if that differs.
template <int operands, bool is_brief = false, typename Other = void>
struct FormulaShape {
  static constexpr int kOperands = operands;
  static constexpr int kVectors = is_brief ? 4 : 1;
  template <typename T>
  using First = std::conditional_t<std::is_void_v<Other>, T, Other>;
};

/// `formula(d, x, y, z)` gives a vector of results. The attributes of a unary operator come as `y`
/// and `z`.
template <typename T, class F>
HWY_INLINE void run_formula(F formula, const PreparedStep& step, const Input* slots,
                            const StepTarget& target) {
  using D = hn::ScalableTag<T>;
  using First = typename F::Shape::template First<T>;
  const D d;
  constexpr int kOperands = F::Shape::kOperands;
  constexpr int kVectors = F::Shape::kVectors;
  constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(d));
  Reader<hn::Rebind<First, D>> x(slots[step.operands[0]]);
  Reader<D> y(slots[step.operands[1]]);
  Reader<D> z(slots[step.operands[2]]);
  HWY_ALIGN First spare_x[kVectors * kLanes];
  HWY_ALIGN T spare_y[kVectors * kLanes];
  HWY_ALIGN T spare_z[kVectors * kLanes];
  const auto alpha = hn::Set(d, hwy::IsFloat<T>() ? static_cast<T>(step.alpha) : T{});
  const auto beta = hn::Set(d, hwy::IsFloat<T>() ? static_cast<T>(step.beta) : T{});
  const hn::DFromV<decltype(formula(d, x.load(0), alpha, beta))> result_tag;
  auto* results = static_cast<hn::TFromD<decltype(result_tag)>*>(target.data);
  const auto [unused, row_stride, rows, columns] = target;
  for (std::int64_t row = 0; row < rows; ++row, results += row_stride) {
    x.template start_row<kVectors>(spare_x);
    if constexpr (kOperands > 1) y.template start_row<kVectors>(spare_y);
    if constexpr (kOperands > 2) z.template start_row<kVectors>(spare_z);
    // The last vector may overlap the one before, so it is read before a step overwrites its input.
    const auto last = formula(d, x.load_last(columns), kOperands > 1 ? y.load_last(columns) : alpha,
                              kOperands > 2 ? z.load_last(columns) : beta);
    if (columns < kLanes) {
      store_partial(last, result_tag, results, columns);
      continue;
    }
    std::int64_t column = 0;
    for (; kVectors > 1 && column + kVectors * kLanes <= columns; column += kVectors * kLanes) {
#pragma GCC unroll 4
      for (int at = 0; at < kVectors; ++at) {
        const auto values =
            formula(d, x.load(column, at), kOperands > 1 ? y.load(column, at) : alpha,
                    kOperands > 2 ? z.load(column, at) : beta);
        hn::StoreU(values, result_tag, results + column + at * kLanes);
      }
    }
    for (; column < columns - kLanes; column += kLanes) {
      const auto values = formula(d, x.load(column), kOperands > 1 ? y.load(column) : alpha,
                                  kOperands > 2 ? z.load(column) : beta);
      hn::StoreU(values, result_tag, results + column);
    }
    hn::StoreU(last, result_tag, results + columns - kLanes);
  }
}

template <class F, typename T>
void run_step(const PreparedStep& step, const Input* slots, const StepTarget& target) {
  run_formula<T>(F(), step, slots, target);
}

/// The step for `op` on T if that is among `ops`, or else `otherwise`.
template <template <MapOp> class F, typename T, MapOp... ops>
StepFunction among(MapOp op, StepFunction otherwise = nullptr) {
  StepFunction found = otherwise;
  ((found = op == ops ? run_step<F<ops>, T> : found), ...);
  return found;
}

template <MapOp op, class D, class V>
HWY_NOINLINE V redo_lanes(D d, hn::Mask<D> lanes, V results, V x, V y) {
  using T = hn::TFromD<D>;
  HWY_ALIGN T values[3][hn::MaxLanes(d)];
  hn::Store(results, d, values[0]);
  hn::Store(x, d, values[1]);
  hn::Store(y, d, values[2]);
  for (std::uint64_t bits = hn::BitsFromMask(d, lanes); bits != 0; bits &= bits - 1) {
    const std::size_t lane = hwy::Num0BitsBelowLS1Bit_Nonzero64(bits);
    if (scalar::divides_by_zero(op, values[1][lane], values[2][lane])) fail_division_by_zero();
    values[0][lane] = scalar::map<T>(op, values[1][lane], values[2][lane], 0, 0, 0);
  }
  return hn::Load(d, values[0]);
}

/// The results, but from the scalar definition in the rare lanes for which a formula does not hold.
template <MapOp op, class D, class V>
HWY_INLINE V except_in(D d, hn::Mask<D> lanes, V results, V x, V y) {
  if (HWY_LIKELY(hn::AllFalse(d, lanes))) return results;
  return redo_lanes<op>(d, lanes, results, x, y);
}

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

/// The operators that floats and integers spell alike.
template <MapOp op>
struct Plain {
  using Shape = FormulaShape<operands_of(op), true>;

  template <class D, class V>
  HWY_INLINE auto operator()(D d, V x, V y, V z) const {
    using enum MapOp;
    if constexpr (op == Abs) return hn::Abs(x);
    if constexpr (op == Neg) return hn::Neg(x);
    if constexpr (op == Relu) return math::at_least(x, hn::Zero(d));
    if constexpr (op == Add) return hn::Add(x, y);
    if constexpr (op == Sub) return hn::Sub(x, y);
    if constexpr (op == Mul) return hn::Mul(x, y);
    if constexpr (op == Min) return minimum(x, y);
    if constexpr (op == Max) return maximum(x, y);
    if constexpr (op == LeakyRelu || op == PRelu) {
      return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Mul(x, y), x);
    }
    if constexpr (op == Equal) return to_bools(d, hn::Eq(x, y));
    if constexpr (op == Less) return to_bools(d, hn::Lt(x, y));
    if constexpr (op == LessOrEqual) return to_bools(d, hn::Le(x, y));
    if constexpr (op == Clip) return minimum(maximum(x, y), z);
  }
};

}  // namespace minirt::cpu::HWY_NAMESPACE::formulas
HWY_AFTER_NAMESPACE();

#endif
