// The two products of attention for a few rows, on keys and values as the cache holds them. While
// one of them computes, it fetches what the other will read, so that memory is never idle.

#if defined(MINIRT_ATTENTION_ROW_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MINIRT_ATTENTION_ROW_PRODUCTS_INL_H
#undef MINIRT_ATTENTION_ROW_PRODUCTS_INL_H
#else
#define MINIRT_ATTENTION_ROW_PRODUCTS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "core/extents.h"
#include "kernels/cpu/attention/features-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::attention::HWY_NAMESPACE {

/// Keys are taken in blocks of at most this many, which is also the stride of their scores.
constexpr std::int64_t kBlockKeys = 64;

/// Some rows, and a block of keys or values.
struct RowBlock {
  std::int64_t rows;
  /// Queries or results, each filled up to whole vectors.
  float* features;
  std::int64_t stride;
  /// Scores or weights.
  float* scores;
  CacheRows cache;
  std::int64_t keys;
  std::int64_t depth;
};

constexpr std::int64_t kLineBytes = 64;

/// Memory that will be read next.
struct Upcoming {
  const std::byte* data = nullptr;
  std::int64_t bytes = 0;

  /// Asks for some of its first lines now, and leaves the rest.
  void fetch(std::int64_t lines) {
    for (; lines > 0 && bytes > kLineBytes; --lines, data += kLineBytes, bytes -= kLineBytes) {
      __builtin_prefetch(data);
    }
  }
};

template <typename T>
class RowProducts {
 public:
  /// scores = features * transpose(cache). It writes on to a multiple of four keys.
  static void score(RowBlock block, Upcoming upcoming) {
    static constexpr auto kTiles = score_tiles(kHeights);
    const std::int64_t tiles = divide_up(block.rows, kMostRows);
    Fetcher fetcher(upcoming, tiles * divide_up(block.keys, kSpan) * (block.depth / kLanes));
    for (std::int64_t left = tiles; left > 0; --left) {
      const std::int64_t height = divide_up(block.rows, left);
      kTiles[height - 1](block, fetcher);
      skip_rows(block, height);
    }
  }

  /// features += scores * cache.
  static void mix(RowBlock block, Upcoming upcoming) {
    static constexpr auto kTiles = mix_tiles(kHeights);
    const std::int64_t tiles = divide_up(block.rows, kMostRows);
    Fetcher fetcher(upcoming, tiles * block.keys * divide_up(block.depth, kSpan * kLanes));
    for (std::int64_t left = tiles; left > 0; --left) {
      const std::int64_t height = divide_up(block.rows, left);
      kTiles[height - 1](block, fetcher);
      skip_rows(block, height);
    }
  }

 private:
  using Cache = Features<T>;

  /// A register tile's keys, or its vectors of values.
  static constexpr int kSpan = 4;
  /// Its sums, a factor for each row and one vector of the cache must fit in the registers.
  static constexpr int kMostRows = HWY_REGISTERS >= 32 ? 4 : 3;
  static constexpr auto kHeights = std::make_integer_sequence<int, kMostRows>();

  /// Walks through the upcoming memory, at the pace that ends with the product's steps.
  class Fetcher {
   public:
    Fetcher(Upcoming upcoming, std::int64_t steps)
        : next_(reinterpret_cast<std::uintptr_t>(upcoming.data)),
          pace_(std::min(kLineBytes,
                         divide_up(upcoming.bytes, std::max<std::int64_t>(steps, 1) * kLines))) {}

    HWY_INLINE void step() {
      HWY_UNROLL(4)
      for (int line = 0; line < kLines; ++line, next_ += pace_) {
        __builtin_prefetch(reinterpret_cast<const void*>(next_));
      }
    }

   private:
    /// As many as a step reads.
    static constexpr int kLines = (kSpan * Cache::kVectorBytes + kLineBytes - 1) / kLineBytes;

    /// No pointer, as it may pass the end of the cache.
    std::uintptr_t next_;
    std::int64_t pace_;
  };

  static void skip_rows(RowBlock& block, std::int64_t count) {
    block.rows -= count;
    block.features += count * block.stride;
    block.scores += count * kBlockKeys;
  }

  /// sums[row][index] += factors[row] * stored, for all rows.
  template <int kRows, int kColumns>
  static HWY_INLINE void add_products(Sums<kRows, kColumns>& sums, int index,
                                      const Vector (&factors)[kRows], Vector stored) {
    HWY_UNROLL(4)
    for (int row = 0; row < kRows; ++row) {
      Vector& sum = sums.at[row][index];
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
      // Otherwise GCC loads `stored` again for each row, or spills sums.
      asm volatile("vfmadd231ps %2, %1, %0"
                   : "+v"(sum.raw)
                   : "v"(factors[row].raw), "v"(stored.raw));
#else
      sum = hn::MulAdd(factors[row], stored, sum);
#endif
    }
  }

  /// Adds up the groups of four lanes.
  template <typename V>
  static HWY_INLINE void store_folded(V value, float* target) {
    const hn::DFromV<V> whole;
    if constexpr (hn::MaxLanes(whole) == kSpan) {
      hn::StoreU(value, whole, target);
    } else {
      const hn::Half<hn::DFromV<V>> half;
      store_folded(hn::Add(hn::LowerHalf(half, value), hn::UpperHalf(half, value)), target);
    }
  }

  template <typename Lane>
  static HWY_INLINE Vector add_interleaved(Vector left, Vector right) {
    const hn::Repartition<Lane, hn::DFromV<Vector>> tag;
    const auto one = hn::BitCast(tag, left);
    const auto other = hn::BitCast(tag, right);
    return hn::Add(hn::BitCast(kFloats, hn::InterleaveLower(tag, one, other)),
                   hn::BitCast(kFloats, hn::InterleaveUpper(tag, one, other)));
  }

  /// Writes the sum of the lanes of each vector.
  static HWY_INLINE void store_totals(const Vector (&sums)[kSpan], float* target) {
    store_folded(add_interleaved<double>(add_interleaved<float>(sums[0], sums[1]),
                                         add_interleaved<float>(sums[2], sums[3])),
                 target);
  }

  template <int kRows>
  static HWY_INLINE void load_queries(const float* source, std::int64_t stride,
                                      Vector (&queries)[kRows]) {
    HWY_UNROLL(4)
    for (int row = 0; row < kRows; ++row) queries[row] = WholeVector::load(source + row * stride);
  }

  template <int kRows>
  static void score_tile(const RowBlock& given, Fetcher& shared_fetcher) {
    const RowBlock block = given;
    Fetcher fetcher = shared_fetcher;
    const std::int64_t whole = block.depth / kLanes * kLanes;
    for (std::int64_t first = 0; first < block.keys; first += kSpan) {
      const std::byte* keys[kSpan];
      HWY_UNROLL(4)
      for (int index = 0; index < kSpan; ++index) {
        keys[index] = block.cache.row(std::min(first + index, block.keys - 1));
      }
      Sums<kRows, kSpan> sums;
      sums.clear();
      Vector queries[kRows];
      for (std::int64_t done = 0; done < whole; done += kLanes) {
        fetcher.step();
        load_queries(block.features + done, block.stride, queries);
        HWY_UNROLL(4)
        for (int index = 0; index < kSpan; ++index) {
          add_products(sums, index, queries, Cache::load(keys[index] + done * sizeof(T)));
        }
      }
      if (HWY_UNLIKELY(whole < block.depth)) {
        load_queries(block.features + whole, block.stride, queries);
        HWY_UNROLL(4)
        for (int index = 0; index < kSpan; ++index) {
          add_products(sums, index, queries,
                       Cache::load_first(keys[index] + whole * sizeof(T), block.depth - whole));
        }
      }
      HWY_UNROLL(4)
      for (int row = 0; row < kRows; ++row) {
        store_totals(sums.at[row], block.scores + row * kBlockKeys + first);
      }
    }
    shared_fetcher = fetcher;
  }

  /// For kVectors of the values from `column` on, or else the part of one that is left there.
  template <int kRows, int kVectors, bool kIsWhole = true>
  static HWY_INLINE void mix_columns(const RowBlock& block, std::int64_t column, Fetcher& fetcher) {
    Sums<kRows, kVectors> sums;
    sums.clear();
    for (std::int64_t key = 0; key < block.keys; ++key) {
      fetcher.step();
      const std::byte* values = block.cache.row(key) + column * sizeof(T);
      Vector weights[kRows];
      HWY_UNROLL(4)
      for (int row = 0; row < kRows; ++row) {
        weights[row] = hn::Set(kFloats, block.scores[row * kBlockKeys + key]);
      }
      HWY_UNROLL(4)
      for (int index = 0; index < kVectors; ++index) {
        add_products(sums, index, weights,
                     kIsWhole ? Cache::load(values + index * Cache::kVectorBytes)
                              : Cache::load_first(values, block.depth - column));
      }
    }
    sums.add(block.features + column, block.stride, WholeVector());
    sums.store(block.features + column, block.stride);
  }

  template <int kRows>
  static void mix_tile(const RowBlock& given, Fetcher& shared_fetcher) {
    const RowBlock block = given;
    Fetcher fetcher = shared_fetcher;
    std::int64_t column = 0;
    for (; column + kSpan * kLanes <= block.depth; column += kSpan * kLanes) {
      mix_columns<kRows, kSpan>(block, column, fetcher);
    }
    if (column + 2 * kLanes <= block.depth) {
      mix_columns<kRows, 2>(block, column, fetcher);
      column += 2 * kLanes;
    }
    if (column + kLanes <= block.depth) {
      mix_columns<kRows, 1>(block, column, fetcher);
      column += kLanes;
    }
    if (column < block.depth) mix_columns<kRows, 1, false>(block, column, fetcher);
    shared_fetcher = fetcher;
  }

  template <int... kIndex>
  static constexpr auto score_tiles(std::integer_sequence<int, kIndex...> /*indices*/) {
    return std::array{&score_tile<kIndex + 1>...};
  }

  template <int... kIndex>
  static constexpr auto mix_tiles(std::integer_sequence<int, kIndex...> /*indices*/) {
    return std::array{&mix_tile<kIndex + 1>...};
  }
};

}  // namespace minirt::cpu::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
