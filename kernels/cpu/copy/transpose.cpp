// Transposes of a plane in registers. Where an extent is no multiple of the block, the last block
// overlaps the one before it.

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "kernels/cpu/common/stream.h"
#include "kernels/cpu/copy/copy_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/copy/transpose.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Wider vectors would need larger planes, and most of their accesses would straddle cache lines.
template <typename T>
using WideTag = hn::CappedTag<T, 32 / sizeof(T)>;

template <typename D>
HWY_INLINE hn::Vec<D> load(D d, const std::byte* source) {
  const hn::Repartition<std::uint8_t, D> bytes;
  return hn::BitCast(d, hn::LoadU(bytes, reinterpret_cast<const std::uint8_t*>(source)));
}

template <typename V>
HWY_INLINE void store(V value, std::byte* target) {
  const hn::Repartition<std::uint8_t, hn::DFromV<V>> bytes;
  hn::StoreU(hn::BitCast(bytes, value), bytes, reinterpret_cast<std::uint8_t*>(target));
}

/// A block of source rows, each a vector long.
template <typename D>
struct Block {
  static constexpr std::int64_t kColumns = hn::MaxLanes(D());
  /// The side of a square within 128 bits, where shuffles are cheap.
  static constexpr std::int64_t kSide =
      std::min<std::int64_t>(kColumns, 16 / sizeof(hn::TFromD<D>));
  /// Twice the rows make whole vectors of the results, where the registers suffice.
  static constexpr std::int64_t kRows = kSide <= 4 ? kColumns : kSide;
  using Squares = std::array<hn::Vec<D>, kSide>;

  static HWY_INLINE void interleave(hn::Vec<D> a, hn::Vec<D> b, hn::Vec<D>& lower,
                                    hn::Vec<D>& upper) {
    const D d;
    if constexpr (D().MaxBytes() < 16) {  // One shuffle then gives both halves.
      const hn::Twice<D> both;
      const auto mixed =
          hn::InterleaveLower(both, hn::ResizeBitCast(both, a), hn::ResizeBitCast(both, b));
      lower = hn::LowerHalf(d, mixed);
      upper = hn::UpperHalf(d, mixed);
    } else {
      lower = hn::InterleaveLower(d, a, b);
      upper = hn::InterleaveUpper(d, a, b);
    }
  }

  static HWY_INLINE Squares load_transposed(const std::byte* source, const std::int64_t* offsets) {
    const D d;
    Squares rows;
#pragma GCC unroll 16
    for (int row = 0; row < kSide; ++row) rows[row] = load(d, source + offsets[row]);
#pragma GCC unroll 4
    for (int round = 1; round < kSide; round *= 2) {
      Squares mixed;
#pragma GCC unroll 8
      for (int row = 0; row < kSide / 2; ++row) {
        interleave(rows[row], rows[row + kSide / 2], mixed[2 * row], mixed[2 * row + 1]);
      }
#pragma GCC unroll 16
      for (int row = 0; row < kSide; ++row) rows[row] = mixed[row];
    }
    return rows;
  }

  static HWY_INLINE void transpose(const std::byte* source, const std::int64_t* rows,
                                   std::byte* target, const std::int64_t* columns) {
    const D d;
    const Squares upper = load_transposed(source, rows);
    if constexpr (kRows > kSide) {
      const Squares lower = load_transposed(source, rows + kSide);
#pragma GCC unroll 4
      for (int row = 0; row < kSide; ++row) {
        store(hn::ConcatLowerLower(d, lower[row], upper[row]), target + columns[row]);
        store(hn::ConcatUpperUpper(d, lower[row], upper[row]), target + columns[kSide + row]);
      }
    } else if constexpr (kColumns > kSide) {
      const hn::Half<D> half;
#pragma GCC unroll 16
      for (int row = 0; row < kSide; ++row) {
        store(hn::LowerHalf(half, upper[row]), target + columns[row]);
        store(hn::UpperHalf(half, upper[row]), target + columns[kSide + row]);
      }
    } else {
#pragma GCC unroll 16
      for (int row = 0; row < kSide; ++row) store(upper[row], target + columns[row]);
    }
  }
};

template <typename D>
void transpose_planes(const CopyPattern& pattern, const std::byte* source, std::byte* target,
                      Lookahead* ahead) {
  constexpr std::int64_t kUnit = sizeof(hn::TFromD<D>);
  constexpr std::int64_t kRows = Block<D>::kRows;
  constexpr std::int64_t kColumns = Block<D>::kColumns;
  const Loop repeat = pattern.repeat;
  const std::span rows(pattern.rows);
  const std::span columns(pattern.columns);
  std::int64_t unfetched = 0;
  for (std::int64_t step = 0; step < repeat.extent; ++step) {
    for (std::int64_t y = 0; y < std::ssize(rows); y += kRows) {
      const std::int64_t row = std::min(y, std::ssize(rows) - kRows);
      for (std::int64_t x = 0; x < std::ssize(columns); x += kColumns) {
        const std::int64_t column = std::min(x, std::ssize(columns) - kColumns);
        unfetched += (kRows - (y - row)) * (kColumns - (x - column)) * kUnit;
        if (unfetched >= kFetchBytes && ahead != nullptr)
          ahead->keep_up(std::exchange(unfetched, 0));
        Block<D>::transpose(source + column * kUnit, &rows[row], target + row * kUnit,
                            &columns[column]);
      }
    }
    source += repeat.source;
    target += repeat.target;
  }
  if (ahead != nullptr) ahead->keep_up(unfetched);
}

/// Reads a band of rows along their whole length, and fetches further along the same rows: memory
/// serves several long runs side by side faster than one after another. On large planes
/// that makes it up to a quarter faster than transpose_planes with a Lookahead.
template <typename D>
void transpose_long_rows(const CopyPattern& pattern, const std::byte* source, std::byte* target,
                         Lookahead* /*ahead*/) {
  constexpr std::int64_t kUnit = sizeof(hn::TFromD<D>);
  // More rows would evict each other from the cache if their pitch is a power of two.
  constexpr std::int64_t kBand = std::max<std::int64_t>(8, Block<D>::kRows);
  constexpr std::int64_t kDistance = 7 * kCacheLine;
  const Loop repeat = pattern.repeat;
  const std::span rows(pattern.rows);
  const std::span columns(pattern.columns);
  const std::int64_t last_band = std::ssize(rows) - kBand;
  // A row that starts within a line touches one more.
  const std::int64_t row_bytes = round_up(std::ssize(columns) * kUnit, kCacheLine) + kCacheLine;
  for (std::int64_t step = 0; step < repeat.extent; ++step) {
    for (std::int64_t y = 0; y < std::ssize(rows); y += kBand) {
      const std::int64_t band = std::min(y, last_band);
      const std::int64_t next_band = band < last_band ? std::min(y + kBand, last_band) : 0;
      const std::byte* next_source = band < last_band ? source : source + repeat.source;
      for (std::int64_t x = 0; x < std::ssize(columns); x += Block<D>::kColumns) {
        if (x * kUnit % kCacheLine == 0) {
          const std::int64_t later = x * kUnit + std::min(kDistance, row_bytes);
          const bool wraps = later >= row_bytes;
          const std::byte* line = wraps ? next_source + (later - row_bytes) : source + later;
#pragma GCC unroll 16
          for (int at = 0; at < kBand; ++at)
            fetch_nearby(line + rows[(wraps ? next_band : band) + at]);
        }
        const std::int64_t column = std::min(x, std::ssize(columns) - Block<D>::kColumns);
#pragma GCC unroll 4
        for (std::int64_t at = 0; at < kBand; at += Block<D>::kRows) {
          Block<D>::transpose(source + column * kUnit, &rows[band + at],
                              target + (band + at) * kUnit, &columns[column]);
        }
      }
    }
    source += repeat.source;
    target += repeat.target;
  }
}

/// From interleaved channels to a row for each.
template <typename T, int kChannels>
void split_channels(const CopyPattern& pattern, const std::byte* source, std::byte* target,
                    Lookahead* ahead) {
  const WideTag<T> d;
  constexpr std::int64_t kLanes = hn::MaxLanes(d);
  const Loop repeat = pattern.repeat;
  const std::int64_t pixels = pattern.along_target.extent;
  const std::int64_t pitch = pattern.along_source.target;
  for (std::int64_t step = 0; step < repeat.extent; ++step) {
    for (std::int64_t at = 0; at < pixels; at += kLanes) {
      const std::int64_t offset = std::min(at, pixels - kLanes) * sizeof(T);
      if (ahead != nullptr && at % (4 * kLanes) == 0) {
        ahead->keep_up(std::min(4 * kLanes, pixels - at) * kChannels * pattern.unit);
      }
      const T* from = reinterpret_cast<const T*>(source + offset * kChannels);
      std::array<hn::Vec<WideTag<T>>, kChannels> v;
      if constexpr (kChannels == 2) hn::LoadInterleaved2(d, from, v[0], v[1]);
      if constexpr (kChannels == 3) hn::LoadInterleaved3(d, from, v[0], v[1], v[2]);
      if constexpr (kChannels == 4) hn::LoadInterleaved4(d, from, v[0], v[1], v[2], v[3]);
#pragma GCC unroll 4
      for (int row = 0; row < kChannels; ++row) store(v[row], target + row * pitch + offset);
    }
    source += repeat.source;
    target += repeat.target;
  }
}

template <typename T, int kChannels>
void interleave_channels(const CopyPattern& pattern, const std::byte* source, std::byte* target,
                         Lookahead* ahead) {
  const WideTag<T> d;
  constexpr std::int64_t kLanes = hn::MaxLanes(d);
  const Loop repeat = pattern.repeat;
  const std::int64_t pixels = pattern.along_source.extent;
  const std::int64_t pitch = pattern.along_target.source;
  for (std::int64_t step = 0; step < repeat.extent; ++step) {
    for (std::int64_t at = 0; at < pixels; at += kLanes) {
      const std::int64_t offset = std::min(at, pixels - kLanes) * sizeof(T);
      if (ahead != nullptr && at % (4 * kLanes) == 0) {
        ahead->keep_up(std::min(4 * kLanes, pixels - at) * kChannels * pattern.unit);
      }
      T* to = reinterpret_cast<T*>(target + offset * kChannels);
      std::array<hn::Vec<WideTag<T>>, kChannels> v;
#pragma GCC unroll 4
      for (int row = 0; row < kChannels; ++row) v[row] = load(d, source + row * pitch + offset);
      if constexpr (kChannels == 2) hn::StoreInterleaved2(v[0], v[1], d, to);
      if constexpr (kChannels == 3) hn::StoreInterleaved3(v[0], v[1], v[2], d, to);
      if constexpr (kChannels == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], d, to);
    }
    source += repeat.source;
    target += repeat.target;
  }
}

/// Takes the largest block that fits. One of two rows is no better than a table, unless it is wide.
template <typename D>
CopyLoop choose_block(std::int64_t rows, std::int64_t columns) {
  if (rows >= Block<D>::kRows && columns >= Block<D>::kColumns) return transpose_planes<D>;
  if constexpr (Block<D>::kColumns > 4 || D().MaxBytes() > 16) {
    return choose_block<hn::Half<D>>(rows, columns);
  }
  return nullptr;
}

CopyLoop choose_transpose_loop(std::int64_t rows, std::int64_t columns,
                               const CopyPattern& pattern) {
  return choose_by_unit(pattern.unit, [&]<typename T>(T) -> CopyLoop {
    const bool has_long_rows = rows >= 32 && columns * pattern.unit >= 4 * kCacheLine;
    if (pattern.is_distant && has_long_rows) return transpose_long_rows<WideTag<T>>;
    return choose_block<WideTag<T>>(rows, columns);
  });
}

CopyLoop choose_channel_loop(const CopyPattern& pattern) {
  const std::int64_t rows = pattern.along_target.extent;
  const std::int64_t columns = pattern.along_source.extent;
  return choose_by_unit(pattern.unit, [&]<typename T>(T) -> CopyLoop {
    constexpr std::int64_t kLanes = Block<WideTag<T>>::kColumns;
    if (rows >= kLanes && pattern.along_target.source == columns * pattern.unit) {
      if (columns == 2) return split_channels<T, 2>;
      if (columns == 3) return split_channels<T, 3>;
      if (columns == 4) return split_channels<T, 4>;
    }
    if (columns >= kLanes && pattern.along_source.target == rows * pattern.unit) {
      if (rows == 2) return interleave_channels<T, 2>;
      if (rows == 3) return interleave_channels<T, 3>;
      if (rows == 4) return interleave_channels<T, 4>;
    }
    return nullptr;
  });
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(choose_transpose_loop);
HWY_EXPORT(choose_channel_loop);

CopyLoop find_transpose_loop(std::int64_t rows, std::int64_t columns, const CopyPattern& pattern) {
  return HWY_DYNAMIC_DISPATCH(choose_transpose_loop)(rows, columns, pattern);
}

CopyLoop find_channel_loop(const CopyPattern& pattern) {
  return HWY_DYNAMIC_DISPATCH(choose_channel_loop)(pattern);
}

}  // namespace minirt::cpu
#endif
