#include "kernels/cpu/scan_loops.h"

#include <hwy/cache_control.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/scan_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T, bool kMultiply>
class Scanner {
 public:
  static void scan(const ScanPiece& piece, void* carry) {
    if (piece.width == 1) return scan_runs(piece, static_cast<T*>(carry));
    scan_columns(Full(), piece, static_cast<T*>(carry));
  }

 private:
  using Full = hn::ScalableTag<T>;
  using V = hn::Vec<Full>;
  static constexpr std::int64_t kLanes = hn::MaxLanes(Full());

  template <typename Value>
  static HWY_INLINE Value combine(Value a, Value b) {
    return kMultiply ? a * b : a + b;
  }

  /// Moves the lanes up, and fills the lowest with the identity.
  template <int kBy>
  static HWY_INLINE V shifted(V value) {
    const Full d;
    const V moved = hn::SlideUpLanes(d, value, kBy);
    return kMultiply ? hn::IfThenElse(hn::FirstN(d, kBy), hn::Set(d, 1), moved) : moved;
  }

  template <int kBy = 1>
  static HWY_INLINE V scan_lanes(V value) {
    if constexpr (kBy < kLanes) {
      return scan_lanes<2 * kBy>(combine(value, shifted<kBy>(value)));
    } else {
      return value;
    }
  }

  static void scan_runs(const ScanPiece piece, T* carry) {
    const Full d;
    const std::int64_t length = piece.rows;
    const std::int64_t whole = length / kLanes * kLanes;
    const auto* x = static_cast<const T*>(piece.x);
    const auto* upcoming = static_cast<const T*>(piece.upcoming);
    auto* y = static_cast<T*>(piece.y);
    const T start = *carry;
    T total = start;
    for (std::int64_t run = 0; run < piece.batch * length; run += length) {
      V before = hn::Set(d, start);
      for (std::int64_t done = 0; done < whole; done += kLanes) {
        const std::int64_t at = run + (piece.reverse ? length - kLanes - done : done);
        hwy::Prefetch(upcoming + at);
        const V value = hn::LoadU(d, x + at);
        const V within = scan_lanes(piece.reverse ? hn::Reverse(d, value) : value);
        const V result = combine(before, piece.exclusive ? shifted<1>(within) : within);
        hn::StoreU(piece.reverse ? hn::Reverse(d, result) : result, d, y + at);
        before = combine(before, hn::BroadcastLane<kLanes - 1>(within));
      }
      total = hn::GetLane(before);
      for (std::int64_t done = whole; done < length; ++done) {
        const std::int64_t at = run + (piece.reverse ? length - 1 - done : done);
        const T next = combine(total, x[at]);
        y[at] = piece.exclusive ? total : next;
        total = next;
      }
    }
    if (piece.batch == 1) *carry = total;
  }

  /// Takes the widest vector that fits in a row. The last one overlaps the one before it.
  template <typename D>
  static void scan_columns(D d, const ScanPiece piece, T* carry) {
    constexpr std::int64_t kStep = hn::MaxLanes(d);
    if constexpr (kStep > 2) {
      if (piece.width < kStep) return scan_columns(hn::Half<D>(), piece, carry);
    }
    const std::int64_t size = piece.rows * piece.width;
    const std::int64_t last = piece.width - kStep;
    const auto last_start = hn::LoadU(d, carry + last);
    for (std::int64_t batch = 0; batch < piece.batch; ++batch) {
      const std::int64_t first_row = batch * size + (piece.reverse ? size - piece.width : 0);
      for (std::int64_t column = 0; column < last; column += kStep) {
        const auto total = scan_down(d, piece, first_row + column, hn::LoadU(d, carry + column));
        if (piece.batch == 1) hn::StoreU(total, d, carry + column);
      }
      const auto total = scan_down(d, piece, first_row + last, last_start);
      if (piece.batch == 1) hn::StoreU(total, d, carry + last);
    }
  }

  template <typename D>
  static HWY_INLINE hn::Vec<D> scan_down(D d, const ScanPiece& piece, std::int64_t at,
                                         hn::Vec<D> total) {
    const std::int64_t step = piece.reverse ? -piece.width : piece.width;
    for (std::int64_t row = 0; row < piece.rows; ++row, at += step) {
      hwy::Prefetch(static_cast<const T*>(piece.upcoming) + at);
      const auto next = combine(total, hn::LoadU(d, static_cast<const T*>(piece.x) + at));
      hn::StoreU(piece.exclusive ? total : next, d, static_cast<T*>(piece.y) + at);
      total = next;
    }
    return total;
  }
};

template <typename T>
ScanLoop choose_operation(bool multiply) {
  return multiply ? Scanner<T, true>::scan : Scanner<T, false>::scan;
}

ScanLoop choose_scan_loop(DType type, bool multiply) {
  if (type == DType::Float32) return choose_operation<float>(multiply);
  if (type == DType::Float64) return choose_operation<double>(multiply);
  // Integers wrap around in the same way, whether they have a sign or not.
  if (dtype_size(type) == 4) return choose_operation<std::uint32_t>(multiply);
  return choose_operation<std::uint64_t>(multiply);
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(choose_scan_loop);

ScanLoop find_scan_loop(DType type, bool multiply) {
  return HWY_DYNAMIC_DISPATCH(choose_scan_loop)(type, multiply);
}

}  // namespace minirt::cpu
#endif
