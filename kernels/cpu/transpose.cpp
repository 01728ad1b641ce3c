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
  /// The side of a square in a 128-bit half, within which shuffles are cheap.
  static constexpr int kSide = 16 / sizeof(hn::TFromD<D>);
  static constexpr int kColumns = hn::MaxLanes(D());
  /// Twice the rows make whole vectors of the results, where the registers suffice.
  static constexpr int kRows = kSide <= 4 ? kColumns : kSide;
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

/// Goes by squares of a cache line each way, so that a line is done with before a stride that is a
/// power of two evicts it.
template <typename D>
void transpose_blocks(const CopyPattern& pattern, const std::byte* source, std::byte* target) {
  constexpr std::int64_t kUnit = sizeof(hn::TFromD<D>);
  constexpr std::int64_t kLine = kCacheLine / kUnit;
  const Loop repeat = pattern.repeat;
  const std::int64_t rows = pattern.along_target.extent;
  const std::int64_t columns = pattern.along_source.extent;
  const std::int64_t source_pitch = pattern.along_target.source;
  const std::int64_t target_pitch = pattern.along_source.target;
  for (std::int64_t step = 0; step < repeat.extent; ++step) {
    for (std::int64_t top = 0; top < rows; top += kLine) {
      const std::int64_t bottom = std::min(top + kLine, rows);
      for (std::int64_t left = 0; left < columns; left += kLine) {
        const std::int64_t right = std::min(left + kLine, columns);
        for (std::int64_t y = top; y < bottom; y += Block<D>::kRows) {
          const std::int64_t row = std::min(y, rows - Block<D>::kRows);
          for (std::int64_t x = left; x < right; x += Block<D>::kColumns) {
            const std::int64_t column = std::min(x, columns - Block<D>::kColumns);
            Block<D>::transpose(source + row * source_pitch + column * kUnit, source_pitch,
                                target + column * target_pitch + row * kUnit, target_pitch);
          }
        }
      }
    }
    source += repeat.source;
    target += repeat.target;
  }
}

/// From interleaved channels to a row for each.
template <typename T, int kChannels>
void split_channels(const CopyPattern& pattern, const std::byte* source, std::byte* target) {
  const WideTag<T> d;
  constexpr std::int64_t kLanes = hn::MaxLanes(d);
  const Loop repeat = pattern.repeat;
  const std::int64_t pixels = pattern.along_target.extent;
  const std::int64_t pitch = pattern.along_source.target;
  for (std::int64_t step = 0; step < repeat.extent; ++step) {
    for (std::int64_t at = 0; at < pixels; at += kLanes) {
      const std::int64_t offset = std::min(at, pixels - kLanes) * sizeof(T);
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
void interleave_channels(const CopyPattern& pattern, const std::byte* source, std::byte* target) {
  const WideTag<T> d;
  constexpr std::int64_t kLanes = hn::MaxLanes(d);
  const Loop repeat = pattern.repeat;
  const std::int64_t pixels = pattern.along_source.extent;
  const std::int64_t pitch = pattern.along_target.source;
  for (std::int64_t step = 0; step < repeat.extent; ++step) {
    for (std::int64_t at = 0; at < pixels; at += kLanes) {
      const std::int64_t offset = std::min(at, pixels - kLanes) * sizeof(T);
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

template <typename T>
CopyLoop choose_for_unit(const CopyPattern& pattern) {
  using Wide = Block<WideTag<T>>;
  using Narrow = Block<hn::Full128<T>>;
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
  if (rows >= Wide::kRows && columns >= Wide::kColumns) return transpose_blocks<WideTag<T>>;
  if (rows >= Narrow::kRows && columns >= Narrow::kColumns) return transpose_blocks<hn::Full128<T>>;
  return nullptr;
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
