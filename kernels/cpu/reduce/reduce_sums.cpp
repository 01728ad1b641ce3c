// The folds that add or multiply, and what turns their sums into results.

#include <algorithm>

#include "kernels/cpu/reduce/reduce_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce/reduce_sums.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/common/vector_math64-inl.h"
#include "kernels/cpu/reduce/reduce_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

template <typename Lane, ReduceOp kOp>
struct Arithmetic {
  static constexpr bool kMultiplies = kOp == ReduceOp::Prod;
  using T = Lane;
  using Plain = Arithmetic<T, kMultiplies ? ReduceOp::Prod : ReduceOp::Sum>;

  static T identity() { return kMultiplies ? 1 : 0; }

  template <typename V>
  static HWY_INLINE V term(V x) {
    if constexpr (kOp == ReduceOp::L1) return hn::Abs(x);
    if constexpr (kOp == ReduceOp::SumSquare) return hn::Mul(x, x);
    return x;
  }

  template <typename V>
  static HWY_INLINE V combine(V a, V b) {
    if constexpr (kMultiplies) return hn::Mul(a, b);
    return hn::Add(a, b);
  }
};

template <typename T>
Fold choose_operation(ReduceOp op) {
  switch (op) {
    case ReduceOp::L1: return FoldLoops<Arithmetic<T, ReduceOp::L1>>::fold;
    case ReduceOp::SumSquare: return FoldLoops<Arithmetic<T, ReduceOp::SumSquare>>::fold;
    case ReduceOp::Prod: return FoldLoops<Arithmetic<T, ReduceOp::Prod>>::fold;
    default: return FoldLoops<Arithmetic<T, ReduceOp::Sum>>::fold;
  }
}

Fold choose_arithmetic_fold(ReduceOp op, DType type) {
  if (type == DType::Float32) return choose_operation<float>(op);
  if (type == DType::Float64) return choose_operation<double>(op);
  // Integers wrap around in the same way, whether they have a sign or not.
  if (type == DType::Int32 || type == DType::UInt32) return choose_operation<std::int32_t>(op);
  return choose_operation<std::int64_t>(op);
}

template <typename T, ReduceOp kOp>
void finish_floats(void* values, std::int64_t count, std::int64_t terms) {
  const hn::ScalableTag<T> d;
  T* sums = static_cast<T*>(values);
  for (T* sum = sums; sum < sums + count; sum += hn::Lanes(d)) {
    const auto value = hn::LoadU(d, sum);
    if constexpr (kOp == ReduceOp::L2) hn::StoreU(hn::Sqrt(value), d, sum);
    if constexpr (kOp == ReduceOp::LogSum) hn::StoreU(math::log(d, value), d, sum);
    if constexpr (kOp == ReduceOp::Mean) {
      hn::StoreU(hn::Div(value, hn::Set(d, static_cast<T>(terms))), d, sum);
    }
  }
}

template <typename T>
void divide_integers(void* values, std::int64_t count, std::int64_t terms) {
  T* sums = static_cast<T*>(values);
  for (T* sum = sums; sum < sums + count; ++sum) *sum /= static_cast<T>(terms);
}

template <typename T>
Finish choose_float_finish(ReduceOp op) {
  switch (op) {
    case ReduceOp::Mean: return finish_floats<T, ReduceOp::Mean>;
    case ReduceOp::L2: return finish_floats<T, ReduceOp::L2>;
    case ReduceOp::LogSum: return finish_floats<T, ReduceOp::LogSum>;
    default: return nullptr;
  }
}

Finish choose_finish(ReduceOp op, DType type) {
  if (type == DType::Float32) return choose_float_finish<float>(op);
  if (type == DType::Float64) return choose_float_finish<double>(op);
  if (op != ReduceOp::Mean) return nullptr;
  return type == DType::UInt64 ? divide_integers<std::uint64_t> : divide_integers<std::int64_t>;
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(choose_arithmetic_fold);
HWY_EXPORT(choose_finish);

Fold find_arithmetic_fold(ReduceOp op, DType type) {
  return HWY_DYNAMIC_DISPATCH(choose_arithmetic_fold)(op, type);
}

Finish find_finish(ReduceOp op, DType type) {
  return HWY_DYNAMIC_DISPATCH(choose_finish)(op, type);
}

}  // namespace minirt::cpu
#endif
