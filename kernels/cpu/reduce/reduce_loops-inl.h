// The loops of a Fold, for any operation. An operation has a lane type `T`, an `identity`, a `term`
// to make of each element, a way to `combine` two, and the operation `Plain` for terms once made.

#if defined(MINIRT_REDUCE_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MINIRT_REDUCE_LOOPS_INL_H
#undef MINIRT_REDUCE_LOOPS_INL_H
#else
#define MINIRT_REDUCE_LOOPS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>

#include "kernels/cpu/reduce/reduce_loops.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename Op>
struct FoldLoops {
  using T = typename Op::T;
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr std::int64_t kLanes = hn::MaxLanes(D());

  static void fold(const void* input, const FoldShape& shape, void* output) {
    const auto* x = static_cast<const T*>(input);
    auto* results = static_cast<T*>(output);
    if (shape.pitch == 1) {
      if (shape.batch >= kLanes) {
        if (shape.rows == 2) return fold_tuples<2>(x, shape.batch, results);
        if (shape.rows == 3) return fold_tuples<3>(x, shape.batch, results);
        if (shape.rows == 4) return fold_tuples<4>(x, shape.batch, results);
      }
      return fold_runs(x, shape.batch, shape.rows, results);
    }
    if (shape.pitch == shape.width && shape.width < kLanes && shape.rows >= 4 * kLanes) {
      return fold_narrow_columns(x, shape, results);
    }
    fold_columns(x, shape, results);
  }

  /// Reads a few rows side by side, so that the results are loaded and stored once for them all.
  static HWY_NOINLINE void fold_columns(const T* x, FoldShape shape, T* results) {
    const D d;
    const std::int64_t pitch = shape.pitch;
    const std::int64_t whole = shape.width / kLanes * kLanes;
    const std::int64_t rest = shape.width - whole;
    const PartLoader load_rest(rest, x + (shape.batch * shape.rows - 1) * pitch + shape.width);
    for (std::int64_t batch = 0; batch < shape.batch; ++batch, results += shape.width) {
      V partial = identity();
      for (std::int64_t row = 0; row < shape.rows;) {
        const std::int64_t group = std::min<std::int64_t>(4, shape.rows - row);
        for (std::int64_t at = 0; at < whole; at += kLanes) {
          V value = group == 4 ? four_terms(x + at, pitch) : few_terms(x + at, pitch, group);
          if (row > 0) value = Op::combine(hn::LoadU(d, results + at), value);
          hn::StoreU(value, d, results + at);
        }
        if (rest > 0) {
          V value = load_rest.term(x + whole);
          for (std::int64_t next = 1; next < group; ++next) {
            value = Op::combine(value, load_rest.term(x + next * pitch + whole));
          }
          partial = Op::combine(partial, value);
        }
        row += group;
        x += group * pitch;
      }
      if (rest > 0) hn::StoreU(partial, d, results + whole);
    }
  }

 private:
  static HWY_INLINE V identity() { return hn::Set(D(), Op::identity()); }
  static HWY_INLINE V term(const T* x) { return Op::term(hn::LoadU(D(), x)); }

  /// Loads less than a vector. A whole load and a blend are cheaper, where they stay before `end`.
  class PartLoader {
   public:
    HWY_INLINE PartLoader(std::int64_t count, const T* end)
        : mask_(hn::FirstN(D(), count)), count_(count), end_(end) {}

    HWY_INLINE V term(const T* x) const {
      const bool fits = HWY_LIKELY(end_ - x >= kLanes);
      const V value = fits ? hn::LoadU(D(), x) : hn::LoadN(D(), x, count_);
      return hn::IfThenElse(mask_, Op::term(value), identity());
    }

   private:
    hn::Mask<D> mask_;
    std::int64_t count_;
    const T* end_;
  };

  static HWY_INLINE V four_terms(const T* x, std::int64_t pitch) {
    return Op::combine(Op::combine(term(x), term(x + pitch)),
                       Op::combine(term(x + 2 * pitch), term(x + 3 * pitch)));
  }

  static HWY_INLINE V eight_terms(const T* x) {
    return Op::combine(four_terms(x, kLanes), four_terms(x + 4 * kLanes, kLanes));
  }

  static HWY_INLINE V few_terms(const T* x, std::int64_t pitch, std::int64_t count) {
    V value = term(x);
    for (std::int64_t row = 1; row < count; ++row) {
      value = Op::combine(value, term(x + row * pitch));
    }
    return value;
  }

  template <typename Part>
  static HWY_INLINE T combine_lanes(Part d, hn::Vec<Part> value) {
    if constexpr (hn::MaxLanes(d) == 1) {
      return hn::GetLane(value);
    } else {
      const hn::Half<Part> half;
      return combine_lanes(half,
                           Op::combine(hn::LowerHalf(half, value), hn::UpperHalf(half, value)));
    }
  }

  static HWY_NOINLINE void fold_runs(const T* x, std::int64_t runs, std::int64_t length,
                                     T* results) {
    const D d;
    const std::int64_t whole = length / kLanes * kLanes;
    const PartLoader load_rest(length - whole, x + runs * length);
    if (whole == 0) {
      for (std::int64_t run = 0; run < runs; ++run, x += length) {
        results[run] = combine_lanes(d, load_rest.term(x));
      }
      return;
    }
    for (std::int64_t run = 0; run < runs; ++run, x += length) {
      V value = whole < length ? load_rest.term(x + whole) : identity();
      std::int64_t at = 0;
      // A sum drifts with the length of its chain, so a long run adds sixteen vectors at a time.
      for (; at + 16 * kLanes <= whole; at += 16 * kLanes) {
        value =
            Op::combine(value, Op::combine(eight_terms(x + at), eight_terms(x + at + 8 * kLanes)));
      }
      for (; at + 4 * kLanes <= whole; at += 4 * kLanes) {
        value = Op::combine(value, four_terms(x + at, kLanes));
      }
      for (; at < whole; at += kLanes) value = Op::combine(value, term(x + at));
      results[run] = combine_lanes(d, value);
    }
  }

  /// Runs so short that a load can deal them out to one vector for each position.
  template <int kLength>
  static void fold_tuples(const T* x, std::int64_t runs, T* results) {
    const D d;
    // Going round the four quarters keeps more reads in flight.
    const std::int64_t quarter = divide_up(runs, 4 * kLanes);
    for (std::int64_t step = 0; step < 4 * quarter; ++step) {
      const std::int64_t run =
          std::min(((step & 3) * quarter + (step >> 2)) * kLanes, runs - kLanes);
      const T* tuples = x + run * kLength;
      std::array<V, kLength> v;
      if constexpr (kLength == 2) hn::LoadInterleaved2(d, tuples, v[0], v[1]);
      if constexpr (kLength == 3) hn::LoadInterleaved3(d, tuples, v[0], v[1], v[2]);
      if constexpr (kLength == 4) hn::LoadInterleaved4(d, tuples, v[0], v[1], v[2], v[3]);
      V value = Op::term(v[0]);
#pragma GCC unroll 4
      for (int at = 1; at < kLength; ++at) value = Op::combine(value, Op::term(v[at]));
      hn::StoreU(value, d, results + run);
    }
  }

  /// Sees kLanes rows as one row of whole vectors, and then folds the pieces of that.
  static void fold_narrow_columns(const T* x, const FoldShape& shape, T* results) {
    const std::int64_t width = shape.width;
    const std::int64_t wide = kLanes * width;
    const std::int64_t rest = shape.rows % kLanes;
    HWY_ALIGN std::array<T, kLanes * kLanes> pieces;
    for (std::int64_t batch = 0; batch < shape.batch; ++batch, x += shape.rows * width) {
      fold_columns(x, {1, shape.rows / kLanes, wide, wide}, pieces.data());
      fold_columns(x + (shape.rows - rest) * width, {1, rest, width, width}, &pieces[wide]);
      FoldLoops<typename Op::Plain>::fold_columns(pieces.data(), {1, kLanes + 1, width, width},
                                                  results + batch * width);
    }
  }
};

}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
