#pragma once

// Decision trees, in the form that the optimizer gives them and the kernel walks.

#include <bit>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>

#include "minirt/tensor.h"

namespace minirt {

/// Every test is one comparison of unsigned integers, whose outcome is added to an offset. So a
/// walk takes no branch, and several can advance in step. The integers are keys, which are in the
/// order of the numbers that they stand for.
template <typename Real>
struct ForestNode {
  static constexpr bool kIsNarrow = std::is_same_v<Real, float>;
  using Key = std::conditional_t<kIsNarrow, std::uint32_t, std::uint64_t>;
  using Offset = std::conditional_t<kIsNarrow, std::int16_t, std::int32_t>;

  /// In a leaf: the bits of its weight, or else the place of its first vote.
  Key threshold;
  /// Times Forest::kLanes. A leaf has column 0, whose key is 0, so it leads to itself.
  std::make_unsigned_t<Offset> column;
  /// How far ahead the first child is. The one after it is for keys above the threshold.
  Offset next;

  /// No number has the lowest or the highest key, which are for NaN.
  static Key key_of(Real number, Key nan_key) {
    constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
    const Key bits = std::bit_cast<Key>(number);
    const Key magnitude = bits & ~kSign;
    const Key negative = -(bits / kSign);
    const Key key = kSign + ((magnitude ^ negative) - negative);
    return magnitude > std::bit_cast<Key>(std::numeric_limits<Real>::infinity()) ? nan_key : key;
  }
};

/// It has no cycles, and every index is in range.
struct Forest {
  /// The walks that advance in step.
  static constexpr std::int64_t kLanes = 8;

  struct Tree {
    std::int32_t root;
    /// The most steps to a leaf.
    std::int32_t depth;
    /// The one that it votes for, if the forest has no list of votes.
    std::int32_t target;
  };
  /// A feature has two columns if some tests send NaN one way, and some the other.
  struct Column {
    std::int32_t feature;
    /// 0 or -1, which widens to the key of NaN.
    std::int32_t nan_key;
  };
  struct Vote {
    double weight;
    std::int32_t target;
    /// Of its leaf's votes.
    std::int32_t is_last;
  };
  /// Numbered as in ONNX's TreeEnsemble.
  enum class Aggregate : std::uint8_t { Average, Sum, Min, Max };

  /// The bytes of those structures. The nodes are for the type of the input.
  Tensor nodes;
  Tensor trees;
  Tensor columns;
  /// Empty if each leaf holds its own weight.
  Tensor votes;
  /// float64, for each target or for all. It is added to the aggregate.
  Tensor base;
  /// How many a row must have.
  std::int64_t features = 1;
  std::int64_t targets = 0;
  Aggregate aggregate = Aggregate::Sum;

  template <typename T>
  static std::span<const T> read(const Tensor& bytes) {
    return {static_cast<const T*>(bytes.raw_data()), bytes.byte_size() / sizeof(T)};
  }
};

}  // namespace minirt
