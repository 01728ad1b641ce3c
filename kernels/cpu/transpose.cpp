// Transposes of a plane in registers. Where an extent is no multiple of the block, the last block
// overlaps the one before it.

#include <algorithm>
#include <array>

#include "kernels/cpu/copy_loops.h"
#include "kernels/cpu/stream.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/transpose.cpp"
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

  static HWY_INLINE Squares load_transposed(const std::byte* source, std::int64_t pitch) {
    const D d;
    Squares rows;
#pragma GCC unroll 16
    for (int row = 0; row < kSide; ++row) rows[row] = load(d, source + row * pitch);
#pragma GCC unroll 4
    for (int round = 1; round < kSide; round *= 2) {
      Squares mixed;
#pragma GCC unroll 8
      for (int row = 0; row < kSide / 2; ++row) {
        mixed[2 * row] = hn::InterleaveLower(d, rows[row], rows[row + kSide / 2]);
        mixed[2 * row + 1] = hn::InterleaveUpper(d, rows[row], rows[row + kSide / 2]);
      }
#pragma GCC unroll 16
      for (int row = 0; row < kSide; ++row) rows[row] = mixed[row];
    }
    return rows;
  }

  static HWY_INLINE void transpose(const std::byte* source, std::int64_t source_pitch,
                                   std::byte* target, std::int64_t target_pitch) {
    const D d;
    const Squares upper = load_transposed(source, source_pitch);
    std::byte* far_target = target + kSide * target_pitch;
    if constexpr (kRows > kSide) {
      const Squares lower = load_transposed(source + kSide * source_pitch, source_pitch);
#pragma GCC unroll 4
      for (int row = 0; row < kSide; ++row) {
        store(hn::ConcatLowerLower(d, lower[row], upper[row]), target + row * target_pitch);
        store(hn::ConcatUpperUpper(d, lower[row], upper[row]), far_target + row * target_pitch);
      }
    } else if constexpr (kColumns > kSide) {
      const hn::Half<D> half;
#pragma GCC unroll 16
      for (int row = 0; row < kSide; ++row) {
        store(hn::LowerHalf(half, upper[row]), target + row * target_pitch);
        store(hn::UpperHalf(half, upper[row]), far_target + row * target_pitch);
      }
    } else {
#pragma GCC unroll 16
      for (int row = 0; row < kSide; ++row) store(upper[row], target + row * target_pitch);
    }
  }
};

template <typename D>
void transpose_planes(const CopyPattern& pattern, const std::byte* source, std::byte* target,
                      Lookahead* ahead) {
  constexpr std::int64_t kUnit = sizeof(hn::TFromD<D>);
  const Loop repeat = pattern.repeat;
  const std::int64_t rows = pattern.along_target.extent;
  const std::int64_t columns = pattern.along_source.extent;
  const std::int64_t source_pitch = pattern.along_target.source;
  const std::int64_t target_pitch = pattern.along_source.target;
  for (std::int64_t step = 0; step < repeat.extent; ++step) {
    for (std::int64_t y = 0; y < rows; y += Block<D>::kRows) {
      if (ahead != nullptr) ahead->keep_up(std::min(Block<D>::kRows, rows - y) * columns * kUnit);
      const std::int64_t row = std::min(y, rows - Block<D>::kRows);
      for (std::int64_t x = 0; x < columns; x += Block<D>::kColumns) {
        const std::int64_t column = std::min(x, columns - Block<D>::kColumns);
        Block<D>::transpose(source + row * source_pitch + column * kUnit, source_pitch,
                            target + column * target_pitch + row * kUnit, target_pitch);
      }
    }
    source += repeat.source;
    target += repeat.target;
  }
}

/// Reads a band of rows along their whole length, and fetches further along the same rows: memory
/// serves several long runs side by side faster than one after another.
template <typename D>
void transpose_long_rows(const CopyPattern& pattern, const std::byte* source, std::byte* target,
                         Lookahead* /*ahead*/) {
  constexpr std::int64_t kUnit = sizeof(hn::TFromD<D>);
  // More rows would evict each other from the cache if their pitch is a power of two.
  constexpr std::int64_t kBand = std::max<std::int64_t>(8, Block<D>::kRows);
  constexpr std::int64_t kDistance = 7 * kCacheLine;
  const Loop repeat = pattern.repeat;
  const std::int64_t rows = pattern.along_target.extent;
  const std::int64_t columns = pattern.along_source.extent;
  const std::int64_t source_pitch = pattern.along_target.source;
  const std::int64_t target_pitch = pattern.along_source.target;
  for (std::int64_t step = 0; step < repeat.extent; ++step) {
    for (std::int64_t y = 0; y < rows; y += kBand) {
      const std::int64_t row = std::min(y, rows - kBand);
      const std::byte* band = source + row * source_pitch;
      const std::byte* next_band =
          y + kBand < rows ? band + kBand * source_pitch : source + repeat.source;
      for (std::int64_t x = 0; x < columns; x += Block<D>::kColumns) {
        if (x * kUnit % kCacheLine == 0) {
          const std::int64_t later = x * kUnit + kDistance;
          const std::int64_t beyond = later - round_up(columns * kUnit, kCacheLine) - kCacheLine;
          const std::byte* line = beyond < 0 ? band + later : next_band + beyond;
#pragma GCC unroll 16
          for (int at = 0; at < kBand; ++at) fetch_nearby(line + at * source_pitch);
        }
        const std::int64_t column = std::min(x, columns - Block<D>::kColumns);
#pragma GCC unroll 4
        for (std::int64_t at = 0; at < kBand; at += Block<D>::kRows) {
          Block<D>::transpose(band + at * source_pitch + column * kUnit, source_pitch,
                              target + column * target_pitch + (row + at) * kUnit, target_pitch);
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

template <typename T>
CopyLoop choose_for_unit(const CopyPattern& pattern) {
  using Wide = Block<WideTag<T>>;
  const std::int64_t rows = pattern.along_target.extent;
  const std::int64_t columns = pattern.along_source.extent;
  if (rows >= Wide::kColumns && pattern.along_target.source == columns * pattern.unit) {
    if (columns == 2) return split_channels<T, 2>;
    if (columns == 3) return split_channels<T, 3>;
    if (columns == 4) return split_channels<T, 4>;
  }
  if (columns >= Wide::kColumns && pattern.along_source.target == rows * pattern.unit) {
    if (rows == 2) return interleave_channels<T, 2>;
    if (rows == 3) return interleave_channels<T, 3>;
    if (rows == 4) return interleave_channels<T, 4>;
  }
  const bool has_long_rows = rows >= 32 && columns * pattern.unit >= 4 * kCacheLine;
  if (pattern.is_distant && has_long_rows) return transpose_long_rows<WideTag<T>>;
  return choose_block<WideTag<T>>(rows, columns);
}

CopyLoop choose_transpose_loop(const CopyPattern& pattern) {
  switch (pattern.unit) {
    case 1: return choose_for_unit<std::uint8_t>(pattern);
    case 2: return choose_for_unit<std::uint16_t>(pattern);
    case 4: return choose_for_unit<std::uint32_t>(pattern);
    case 8: return choose_for_unit<std::uint64_t>(pattern);
    default: return nullptr;
  }
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(choose_transpose_loop);

CopyLoop find_transpose_loop(const CopyPattern& pattern) {
  return HWY_DYNAMIC_DISPATCH(choose_transpose_loop)(pattern);
}

}  // namespace minirt::cpu
#endif
