// The folds that find a least or greatest value, and those that build on one: its position, and
// LogSumExp.

#include <algorithm>
#include <array>
#include <limits>

#include "kernels/cpu/reduce/reduce_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce/reduce_extremes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/common/vector_math64-inl.h"
#include "kernels/cpu/reduce/reduce_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

template <typename Lane, ReduceOp kOp>
struct Extreme {
  using T = Lane;
  using Plain = Extreme;

  static T identity() {
    return kOp == ReduceOp::Min ? hwy::PositiveInfOrHighestValue<T>()
                                : hwy::NegativeInfOrLowestValue<T>();
  }

  template <typename V>
  static HWY_INLINE V term(V x) {
    return x;
  }

  template <typename V>
  static HWY_INLINE V combine(V a, V b) {
    const V extreme = kOp == ReduceOp::Min ? hn::Min(a, b) : hn::Max(a, b);
    if constexpr (hwy::IsFloat<T>()) {
      // A lane of all ones is a NaN.
      return hn::Or(extreme, hn::VecFromMask(hn::DFromV<V>(), hn::IsEitherNaN(a, b)));
    }
    return extreme;
  }
};

template <typename T>
struct LogSumExp {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr std::int64_t kLanes = hn::MaxLanes(D());

  /// Exponentials are taken relative to the greatest value, so that none overflows. They take most
  /// of the time, so every shape is brought into one that fills the vectors.
  static void fold(const void* input, const FoldShape& shape, void* output) {
    const auto* x = static_cast<const T*>(input);
    auto* results = static_cast<T*>(output);
    const bool is_narrow = shape.width < kLanes;
    if (is_narrow && shape.rows < kFewRows) return fold_small(x, shape, results);
    if (shape.pitch == 1) return fold_runs(x, shape.batch, shape.rows, results);
    for (std::int64_t batch = 0; batch < shape.batch; ++batch) {
      if (is_narrow && shape.pitch == shape.width) {
        fold_narrow(x, shape.rows, shape.width, results);
      } else {
        for (std::int64_t at = 0; at < shape.width; at += kStrip) {
          fold_columns(x + at, {1, shape.rows, std::min(kStrip, shape.width - at), shape.pitch},
                       results + at);
        }
      }
      x += shape.rows * shape.pitch;
      results += shape.width;
    }
  }

 private:
  static constexpr Fold kFoldMax = FoldLoops<Extreme<T, ReduceOp::Max>>::fold;
  static constexpr std::int64_t kFewRows = 4 * kLanes;
  static constexpr std::int64_t kStrip = 4096 / sizeof(T);

  static HWY_INLINE V power(V value, V maximum) {
    return math::exp_flushed(D(), hn::Sub(value, maximum));
  }

  /// An infinite or NaN maximum is the result itself.
  static HWY_INLINE void store_result(V maximum, V sum, T* results) {
    const V result = hn::Add(maximum, math::log(D(), sum));
    hn::StoreU(hn::IfThenElse(hn::IsFinite(maximum), result, maximum), D(), results);
  }

  /// One batch, of at most kStrip columns.
  static HWY_NOINLINE void fold_columns(const T* x, const FoldShape& shape, T* results) {
    const D d;
    HWY_ALIGN std::array<T, kStrip + 64> maxima;
    HWY_ALIGN std::array<T, kStrip> sums;
    const std::int64_t width = shape.width;
    const std::int64_t pitch = shape.pitch;
    kFoldMax(x, shape, maxima.data());
    const auto add_rows = [&](const T* rows, int count, bool is_first) HWY_ATTR {
      for (std::int64_t at = 0; at < width; at += kLanes) {
        const V maximum = hn::Load(d, &maxima[at]);
        V sum = is_first ? hn::Zero(d) : hn::Load(d, &sums[at]);
        for (int row = 0; row < count; ++row) {
          const T* from = rows + row * pitch + at;
          const V value =
              at + kLanes <= width ? hn::LoadU(d, from) : hn::LoadN(d, from, width - at);
          sum = hn::Add(sum, power(value, maximum));
        }
        hn::Store(sum, d, &sums[at]);
      }
    };
    for (std::int64_t row = 0; row < shape.rows; row += 4) {
      add_rows(x + row * pitch, std::min<std::int64_t>(4, shape.rows - row), row == 0);
    }
    for (std::int64_t at = 0; at < width; at += kLanes) {
      store_result(hn::Load(d, &maxima[at]), hn::Load(d, &sums[at]), results + at);
    }
  }

  /// Sees kLanes rows as one row of whole vectors, and then folds the pieces of that.
  static void fold_narrow(const T* x, std::int64_t rows, std::int64_t width, T* results) {
    const std::int64_t wide = kLanes * width;
    const std::int64_t rest = rows % kLanes;
    std::array<T, 2 * kLanes * kLanes> pieces;
    fold_columns(x, {1, rows / kLanes, wide, wide}, pieces.data());
    std::copy_n(x + (rows - rest) * width, rest * width, &pieces[wide]);
    fold_columns(pieces.data(), {1, kLanes + rest, width, width}, results);
  }

  /// Deals the few terms of each result out to a column of its own.
  static void fold_small(const T* x, const FoldShape& shape, T* results) {
    constexpr std::int64_t kColumns = 8 * kLanes;
    HWY_ALIGN std::array<T, kFewRows * kColumns> columns;
    const auto [batches, rows, width, pitch] = shape;
    // Whole vectors of results, or all that fit.
    const std::int64_t most = width <= 8 ? 8 / width * kLanes : kColumns / width;
    for (std::int64_t first = 0; first < batches; first += most) {
      const std::int64_t count = std::min(most, batches - first);
      for (std::int64_t row = 0; row < rows; ++row) {
        for (std::int64_t column = 0; column < width; ++column) {
          const T* from = x + (first * rows + row) * pitch + column;
          T* to = &columns[row * kColumns + column];
#pragma GCC unroll 4
          for (std::int64_t at = 0; at < count; ++at) to[at * width] = from[at * rows * pitch];
        }
      }
      fold_columns(columns.data(), {1, rows, count * width, kColumns}, results + first * width);
    }
  }

  /// Each is at least a vector long.
  static void fold_runs(const T* x, std::int64_t runs, std::int64_t length, T* results) {
    const D d;
    const auto is_repeated = hn::FirstN(d, -length & (kLanes - 1));
    for (std::int64_t first = 0; first < runs; first += kLanes) {
      const std::int64_t count = std::min(kLanes, runs - first);
      std::array<T, kLanes + 64> maxima = {};
      std::array<T, kLanes> sums = {};
      kFoldMax(x, {count, length, 1, 1}, maxima.data());
      for (std::int64_t run = 0; run < count; ++run, x += length) {
        const V maximum = hn::Set(d, maxima[run]);
        V sum = hn::IfThenZeroElse(is_repeated, power(hn::LoadU(d, x + length - kLanes), maximum));
        for (std::int64_t at = 0; at < length - kLanes; at += kLanes) {
          sum = hn::Add(sum, power(hn::LoadU(d, x + at), maximum));
        }
        sums[run] = hn::ReduceSum(d, sum);
      }
      store_result(hn::LoadU(d, maxima.data()), hn::LoadU(d, sums.data()), results + first);
    }
  }
};

template <typename T>
struct Locator {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr std::int64_t kLanes = hn::MaxLanes(D());

  static void locate(const void* input, const FoldShape& shape, const void* folded, bool last,
                     std::int64_t offset, std::int64_t* rows) {
    const auto* x = static_cast<const T*>(input);
    const auto* extremes = static_cast<const T*>(folded);
    std::int64_t batch = 0;
    if (shape.pitch == 1 && shape.rows < kLanes) {
      // One whole vector covers a short run, as long as it stays within the runs that follow.
      const D d;
      const std::int64_t length = shape.rows;
      const auto valid = hn::FirstN(d, length);
      for (const std::int64_t end = shape.batch - kLanes; batch < end; ++batch, x += length) {
        const auto found = hn::And(valid, matches(x, kLanes, hn::Set(d, *extremes++)));
        *rows++ = offset + (last ? hn::FindLastTrue(d, found) : hn::FindFirstTrue(d, found));
      }
    }
    for (; batch < shape.batch; ++batch) {
      if (shape.pitch == 1) {
        *rows = offset + search_run(x, shape.rows, hn::Set(D(), *extremes), last);
      } else if (shape.pitch == shape.width && 2 * shape.width <= kLanes &&
                 shape.rows >= 4 * kLanes) {
        search_narrow_columns(x, shape, extremes, last, offset, rows);
      } else {
        search_columns(x, shape, extremes, last, offset, rows);
      }
      x += shape.rows * shape.pitch;
      extremes += shape.width;
      rows += shape.width;
    }
  }

 private:
  /// Any NaN is the extreme.
  static HWY_INLINE auto matches(const T* x, std::int64_t lanes, V extreme) {
    const D d;
    const V value = lanes >= kLanes ? hn::LoadU(d, x) : hn::LoadN(d, x, lanes);
    if constexpr (hwy::IsFloat<T>()) return hn::Or(hn::Eq(value, extreme), hn::IsNaN(value));
    return hn::Eq(value, extreme);
  }

  static HWY_INLINE std::int64_t search_run(const T* x, std::int64_t length, V extreme, bool last) {
    const D d;
    const std::int64_t lanes = std::min(kLanes, length);
    const auto valid = hn::FirstN(d, lanes);
    for (std::int64_t step = 0;; step += kLanes) {
      const std::int64_t skipped = std::min(step, length - lanes);
      const std::int64_t at = last ? length - lanes - skipped : skipped;
      const auto found = hn::And(valid, matches(x + at, lanes, extreme));
      if (!hn::AllFalse(d, found)) {
        return at + (last ? hn::FindLastTrue(d, found) : hn::FindFirstTrue(d, found));
      }
      if (skipped < step) return 0;  // Only if another thread changed the input meanwhile.
    }
  }

  /// Several rows share a vector. A column's lanes drop out with its first match.
  static void search_narrow_columns(const T* x, const FoldShape& shape, const T* extremes,
                                    bool last, std::int64_t offset, std::int64_t* rows) {
    const D d;
    const std::int64_t width = shape.width;
    const std::int64_t group = kLanes / width;
    std::array<T, kLanes> columns = {};
    std::array<T, kLanes> repeated = {};
    for (std::int64_t lane = 0; lane < kLanes; ++lane) {
      columns[lane] = static_cast<T>(lane % width);
      repeated[lane] = extremes[lane % width];
    }
    const V extreme = hn::LoadU(d, repeated.data());
    std::fill_n(rows, width, offset);
    auto open = hn::FirstN(d, group * width);
    for (std::int64_t step = 0; step < shape.rows; step += group) {
      const std::int64_t skipped = std::min(step, shape.rows - group);
      const std::int64_t first = last ? shape.rows - group - skipped : skipped;
      auto found = hn::And(open, matches(x + first * width, (shape.rows - first) * width, extreme));
      while (!hn::AllFalse(d, found)) {
        const std::int64_t lane = last ? hn::FindLastTrue(d, found) : hn::FindFirstTrue(d, found);
        rows[lane % width] = offset + first + lane / width;
        open = hn::AndNot(hn::Eq(hn::LoadU(d, columns.data()), hn::Set(d, columns[lane])), open);
        if (hn::AllFalse(d, open)) return;
        found = hn::And(found, open);
      }
    }
  }

  static HWY_INLINE void search_columns(const T* x, const FoldShape& shape, const T* extremes,
                                        bool last, std::int64_t offset, std::int64_t* rows) {
    using Index = hwy::MakeSigned<T>;
    const hn::RebindToSigned<D> di;
    for (std::int64_t at = 0; at < shape.width; at += kLanes) {
      const std::int64_t lanes = std::min(kLanes, shape.width - at);
      const V extreme = hn::LoadN(D(), extremes + at, lanes);
      auto best = hn::Zero(di);
      for (std::int64_t step = 0; step < shape.rows; ++step) {
        const std::int64_t row = last ? step : shape.rows - 1 - step;  // The final match stays.
        const auto found = hn::RebindMask(di, matches(x + row * shape.pitch + at, lanes, extreme));
        best = hn::IfThenElse(found, hn::Set(di, static_cast<Index>(row)), best);
      }
      const hn::ScalableTag<std::int64_t> d64;
      const auto offsets = hn::Set(d64, offset);
      if constexpr (sizeof(T) == 8) {
        hn::StoreU(hn::Add(best, offsets), d64, rows + at);
      } else {
        hn::StoreU(hn::Add(hn::PromoteLowerTo(d64, best), offsets), d64, rows + at);
        if (lanes <= kLanes / 2) break;
        hn::StoreU(hn::Add(hn::PromoteUpperTo(d64, best), offsets), d64, rows + at + kLanes / 2);
      }
    }
  }
};

template <typename T>
Fold choose_direction(ReduceOp op) {
  if constexpr (hwy::IsFloat<T>()) {
    if (op == ReduceOp::LogSumExp) return LogSumExp<T>::fold;
  }
  return op == ReduceOp::Min ? FoldLoops<Extreme<T, ReduceOp::Min>>::fold
                             : FoldLoops<Extreme<T, ReduceOp::Max>>::fold;
}

Fold choose_extreme_fold(ReduceOp op, DType type) {
  switch (type) {
    case DType::Float32: return choose_direction<float>(op);
    case DType::Float64: return choose_direction<double>(op);
    case DType::Int8: return choose_direction<std::int8_t>(op);
    case DType::Int32: return choose_direction<std::int32_t>(op);
    case DType::Int64: return choose_direction<std::int64_t>(op);
    case DType::UInt64: return choose_direction<std::uint64_t>(op);
    default: return choose_direction<std::uint8_t>(op);
  }
}

Locate choose_locate(DType type) {
  switch (type) {
    case DType::Float32: return Locator<float>::locate;
    case DType::Float64: return Locator<double>::locate;
    case DType::Int32: return Locator<std::int32_t>::locate;
    default: return Locator<std::int64_t>::locate;
  }
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(choose_extreme_fold);
HWY_EXPORT(choose_locate);

Fold find_extreme_fold(ReduceOp op, DType type) {
  return HWY_DYNAMIC_DISPATCH(choose_extreme_fold)(op, type);
}

Locate find_locate(DType type) {
  return HWY_DYNAMIC_DISPATCH(choose_locate)(type);
}

}  // namespace minirt::cpu
#endif
