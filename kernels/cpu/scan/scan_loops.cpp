#include "kernels/cpu/scan/scan_loops.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "core/extents.h"
#include "kernels/cpu/common/stream.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/scan/scan_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T, bool kMultiply>
class Scanner {
 public:
  static void scan(const ScanPiece& piece, void* carry, const Backlog& backlog) {
    if (piece.width > 1) return scan_columns(Full(), piece, static_cast<T*>(carry), backlog);
    const auto forward = piece.exclusive ? scan_runs<true, false> : scan_runs<false, false>;
    const auto backward = piece.exclusive ? scan_runs<true, true> : scan_runs<false, true>;
    (piece.reverse ? backward : forward)(piece, static_cast<T*>(carry), backlog);
  }

  static void write(const Backlog& backlog) { Traffic(nullptr, backlog).finish(); }

 private:
  using Full = hn::ScalableTag<T>;
  using V = hn::Vec<Full>;
  static constexpr std::int64_t kLanes = hn::MaxLanes(Full());
  /// The lanes in 128 bits, within which shuffles are cheap.
  static constexpr int kBlockLanes = 16 / sizeof(T);

  template <typename Value>
  static HWY_INLINE Value combine(Value a, Value b) {
    return kMultiply ? a * b : a + b;
  }

  /// The reads and writes of memory that go on beside a scan.
  class Traffic {
   public:
    HWY_INLINE Traffic(const void* upcoming, const Backlog& backlog)
        : upcoming_(static_cast<const T*>(upcoming)),
          results_(static_cast<const T*>(backlog.results)),
          carries_(static_cast<const T*>(backlog.carries)),
          y_(static_cast<T*>(backlog.y)),
          count_(backlog.count) {
      if (backlog.streams) std::tie(begin_, end_) = whole_lines(y_, count_);
      // Stores stay behind the loads: x and y often start at the same place in a page, and a load
      // waits for a streaming store that only looks like its own address.
      at_ = begin_ - 4 * kCacheLine / static_cast<std::int64_t>(sizeof(T));
    }

    /// Fetches `count` elements, and streams a vector.
    HWY_INLINE void step(std::int64_t count) {
      hwy::Prefetch(upcoming_);
      upcoming_ += count;
      if (at_ >= begin_ && at_ < end_) stream_vector();
      at_ += kLanes;
    }

    HWY_INLINE void finish() {
      for (at_ = std::max(at_, begin_); at_ < end_; at_ += kLanes) stream_vector();
      store(results_, carries_, y_, begin_);
      store(results_ + end_, carries_ + end_, y_ + end_, count_ - end_);
    }

   private:
    HWY_INLINE void stream_vector() {
      const Full d;
      hn::Stream(combine(hn::LoadU(d, carries_ + at_), hn::LoadU(d, results_ + at_)), d, y_ + at_);
    }

    static HWY_NOINLINE void store(const T* results, const T* carries, T* y, std::int64_t count) {
      const Full d;
      std::int64_t at = 0;
      for (; at + kLanes <= count; at += kLanes) {
        hn::StoreU(combine(hn::LoadU(d, carries + at), hn::LoadU(d, results + at)), d, y + at);
      }
      for (; at < count; ++at) y[at] = combine(carries[at], results[at]);
    }

    const T* upcoming_;
    const T* results_;
    const T* carries_;
    T* y_;
    std::int64_t count_;
    /// The elements that are streamed, and the next of them.
    std::int64_t begin_ = 0;
    std::int64_t end_ = 0;
    std::int64_t at_;
  };

  /// Moves the lanes up, and fills the lowest with the identity.
  template <int kBy>
  static HWY_INLINE V shifted(V value) {
    const Full d;
    const V moved = hn::SlideUpLanes(d, value, kBy);
    return kMultiply ? hn::IfThenElse(hn::FirstN(d, kBy), hn::Set(d, 1), moved) : moved;
  }

  template <int kBy = 1>
  static HWY_INLINE V scan_lanes(V value) {
    if constexpr (kBy < kBlockLanes) {
      const V identity = hn::Set(Full(), kMultiply ? 1 : 0);
      const V earlier = hn::CombineShiftRightLanes<kBlockLanes - kBy>(Full(), value, identity);
      return scan_lanes<2 * kBy>(combine(value, earlier));
    } else if constexpr (kBy < kLanes) {
      const V earlier = shifted<kBy>(hn::Broadcast<kBlockLanes - 1>(value));
      return scan_lanes<2 * kBy>(combine(value, earlier));
    } else {
      return value;
    }
  }

  /// As scan_lanes, for several runs in a vector. Each lane has its `position` in its run.
  template <int kBy = 1>
  static HWY_INLINE V scan_segments(V value, V position) {
    if constexpr (kBy < kLanes) {
      const V combined = combine(value, shifted<kBy>(value));
      const auto reaches = hn::Lt(hn::Set(Full(), kBy - 1), position);
      return scan_segments<2 * kBy>(hn::IfThenElse(reaches, combined, value), position);
    } else {
      return value;
    }
  }

  /// Scans as many whole runs at once as a vector holds; the next step overwrites its other lanes.
  /// Returns how many elements are done, in the direction of the scan.
  template <bool kExclusive, bool kReverse>
  static HWY_INLINE std::int64_t scan_packed_runs(const ScanPiece& piece, Traffic& traffic) {
    const Full d;
    std::array<T, kLanes> positions = {};
    for (std::int64_t lane = 1; lane < kLanes; ++lane) {
      positions[lane] =
          positions[lane - 1] + 1 < static_cast<T>(piece.rows) ? positions[lane - 1] + 1 : 0;
    }
    const V position = hn::LoadU(d, positions.data());
    const std::int64_t step = kLanes / piece.rows * piece.rows;
    const std::int64_t last = piece.batch * piece.rows - kLanes;
    std::int64_t done = 0;
    for (; done <= last; done += step) {
      const std::int64_t at = kReverse ? last - done : done;
      traffic.step(step);
      const V value = hn::LoadU(d, static_cast<const T*>(piece.x) + at);
      V result = scan_segments(kReverse ? hn::Reverse(d, value) : value, position);
      if constexpr (kExclusive) {
        const V identity = hn::Set(d, kMultiply ? 1 : 0);
        result = hn::IfThenElse(hn::Eq(position, hn::Zero(d)), identity, shifted<1>(result));
      }
      hn::StoreU(kReverse ? hn::Reverse(d, result) : result, d, static_cast<T*>(piece.y) + at);
    }
    return done;
  }

  template <bool kExclusive, bool kReverse>
  static void scan_runs(const ScanPiece piece, T* carry, const Backlog& backlog) {
    const Full d;
    const std::int64_t length = piece.rows;
    const std::int64_t whole = length / kLanes * kLanes;
    const auto* x = static_cast<const T*>(piece.x);
    auto* y = static_cast<T*>(piece.y);
    Traffic traffic(piece.upcoming, backlog);
    const T start = *carry;
    T total = start;
    const std::int64_t count = piece.batch * length;
    const bool are_short = piece.batch > 1 && length < kLanes;
    const std::int64_t packed =
        are_short ? scan_packed_runs<kExclusive, kReverse>(piece, traffic) : 0;
    const std::int64_t end = kReverse ? count - packed : count;
    for (std::int64_t run = kReverse ? 0 : packed; run < end; run += length) {
      V before = hn::Set(d, start);
      for (std::int64_t done = 0; done < whole; done += kLanes) {
        const std::int64_t at = run + (kReverse ? length - kLanes - done : done);
        traffic.step(kLanes);
        const V value = hn::LoadU(d, x + at);
        const V within = scan_lanes(kReverse ? hn::Reverse(d, value) : value);
        const V result = combine(before, kExclusive ? shifted<1>(within) : within);
        hn::StoreU(kReverse ? hn::Reverse(d, result) : result, d, y + at);
        before = combine(before, hn::BroadcastLane<kLanes - 1>(within));
      }
      if (whole < length) traffic.step(length - whole);
      total = hn::GetLane(before);
      for (std::int64_t done = whole; done < length; ++done) {
        const std::int64_t at = run + (kReverse ? length - 1 - done : done);
        const T next = combine(total, x[at]);
        y[at] = kExclusive ? total : next;
        total = next;
      }
    }
    if (piece.batch == 1) *carry = total;
    traffic.finish();
  }

  /// Takes the widest vector that fits in a row. The last one overlaps the one before it.
  template <typename D>
  static void scan_columns(D d, const ScanPiece piece, T* carry, const Backlog& backlog) {
    constexpr std::int64_t kStep = hn::MaxLanes(d);
    if constexpr (kStep > 2) {
      if (piece.width < kStep) return scan_columns(hn::Half<D>(), piece, carry, backlog);
    }
    const std::int64_t size = piece.rows * piece.width;
    const std::int64_t last = piece.width - kStep;
    Traffic traffic(piece.upcoming, backlog);
    const auto last_start = hn::LoadU(d, carry + last);
    for (std::int64_t batch = 0; batch < piece.batch; ++batch) {
      const std::int64_t first_row = batch * size + (piece.reverse ? size - piece.width : 0);
      for (std::int64_t column = 0; column < last; column += kStep) {
        const auto total =
            scan_down(d, piece, first_row + column, kStep, hn::LoadU(d, carry + column), traffic);
        if (piece.batch == 1) hn::StoreU(total, d, carry + column);
      }
      const auto total = scan_down(d, piece, first_row + last, piece.width - round_up(last, kStep),
                                   last_start, traffic);
      if (piece.batch == 1) hn::StoreU(total, d, carry + last);
    }
    traffic.finish();
  }

  template <typename D>
  static HWY_INLINE hn::Vec<D> scan_down(D d, const ScanPiece& piece, std::int64_t at,
                                         std::int64_t new_lanes, hn::Vec<D> total,
                                         Traffic& traffic) {
    const std::int64_t step = piece.reverse ? -piece.width : piece.width;
    const auto exclusive = hn::SetMask(d, piece.exclusive);
    for (std::int64_t row = 0; row < piece.rows; ++row, at += step) {
      traffic.step(new_lanes);
      const auto next = combine(total, hn::LoadU(d, static_cast<const T*>(piece.x) + at));
      hn::StoreU(hn::IfThenElse(exclusive, total, next), d, static_cast<T*>(piece.y) + at);
      total = next;
    }
    return total;
  }
};

template <typename T>
ScanLoops choose_operation(bool multiply) {
  if (multiply) return {Scanner<T, true>::scan, Scanner<T, true>::write};
  return {Scanner<T, false>::scan, Scanner<T, false>::write};
}

ScanLoops choose_scan_loops(DType type, bool multiply) {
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

HWY_EXPORT(choose_scan_loops);

ScanLoops find_scan_loops(DType type, bool multiply) {
  return HWY_DYNAMIC_DISPATCH(choose_scan_loops)(type, multiply);
}

}  // namespace minirt::cpu
#endif
