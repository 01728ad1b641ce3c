#pragma once

// One head of an attention problem, and the ways to compute it. The fast ways assume that numbers
// are finite and that each query gives some key a weight. They hand any other query to
// attend_carefully.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#include "core/limits.h"
#include "kernels/cpu/common/window.h"
#include "kernels/cpu/product/gemm_tile.h"
#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace minirt::cpu::attention {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// An operand with a row for each query and a column for each key. Null if it is absent.
template <typename T>
struct Grid {
  const T* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;

  explicit operator bool() const { return data != nullptr; }
  const T& at(std::int64_t query, std::int64_t key) const {
    return data[query * row_stride + key * column_stride];
  }
};

/// Keys or values, with a row for each position.
struct CacheRows {
  const std::byte* data;
  /// In bytes.
  std::int64_t stride;

  const std::byte* row(std::int64_t position) const { return data + position * stride; }
  CacheRows from(std::int64_t position) const { return {row(position), stride}; }
};

struct Head {
  /// Within the keys.
  IndexRange span(std::int64_t query) const {
    const std::int64_t first = starts ? std::clamp<std::int64_t>(starts.at(query, 0), 0, keys) : 0;
    return {first, ends ? std::clamp(ends.at(query, 0), first, keys) : keys};
  }

  const AttentionProblem* problem;
  /// How many there are on this run.
  std::int64_t keys;
  /// With a row for each query.
  MatrixView q;
  CacheRows k;
  CacheRows v;
  Grid<float> bias;
  Grid<std::uint8_t> keep;
  Grid<std::int64_t> starts;
  Grid<std::int64_t> ends;
  Grid<float> sinks;
  float* y;
};

/// One run of a problem: where its operands are, and how many keys they have.
class Call {
 public:
  Call(const AttentionProblem& problem, const Operands& operands);

  const AttentionProblem& problem() const { return *problem_; }
  std::int64_t keys() const { return keys_; }

  /// Inline, so that only what the caller uses is worked out.
  Head head(std::int64_t batch, std::int64_t index) const {
    const std::int64_t key_head = index / heads_per_key_;
    const Grid<float> q = q_.of(batch, index);
    const Grid<std::byte> k = k_.of(batch, key_head);
    const Grid<std::byte> v = v_.of(batch, key_head);
    return {problem_,
            keys_,
            {q.data, q.row_stride, 1},
            {k.data, k.row_stride},
            {v.data, v.row_stride},
            bias_.of(batch, index),
            keep_.of(batch, index),
            starts_.of(batch, index),
            ends_.of(batch, index),
            sinks_.of(batch, index),
            y_ + batch * problem_->y_strides[0] + index * problem_->y_strides[1]};
  }

 private:
  template <typename T>
  struct Operand {
    Operand() = default;
    /// `unit` is how many of T make an element.
    Operand(const void* start, const std::int64_t* given, std::int64_t unit = 1)
        : data(static_cast<const T*>(start)) {
      for (std::size_t axis = 0; data != nullptr && axis < 4; ++axis) {
        strides[axis] = given[axis] * unit;
      }
    }

    Grid<T> of(std::int64_t batch, std::int64_t head) const {
      return {data + batch * strides[0] + head * strides[1], strides[2], strides[3]};
    }

    const T* data = nullptr;
    std::array<std::int64_t, 4> strides = {};
  };

  const AttentionProblem* problem_;
  std::int64_t keys_;
  std::int64_t heads_per_key_;
  Operand<float> q_;
  Operand<std::byte> k_;
  Operand<std::byte> v_;
  Operand<float> bias_;
  Operand<std::uint8_t> keep_;
  Operand<std::int64_t> starts_;
  Operand<std::int64_t> ends_;
  Operand<float> sinks_;
  float* y_;
};

/// The least range that has both.
inline IndexRange hull(IndexRange left, IndexRange right) {
  if (left.size() <= 0 || right.size() <= 0) return left.size() > 0 ? left : right;
  return {std::min(left.first, right.first), std::max(left.end, right.end)};
}

/// Its size may be negative.
inline IndexRange overlap(IndexRange left, IndexRange right) {
  return {std::max(left.first, right.first), std::min(left.end, right.end)};
}

/// What the masks say of one query.
class Query {
 public:
  Query(const Head& head, std::int64_t index)
      : head_(&head), hidden_(head.problem->hidden), index_(index), span_(head.span(index)) {}

  IndexRange span() const { return span_; }

  bool sees(std::int64_t key) const {
    return key >= span_.first && key < span_.end &&
           (!head_->keep || head_->keep.at(index_, key) != 0);
  }

  bool sees_all(IndexRange keys) const {
    if (keys.first < span_.first || keys.end > span_.end) return false;
    const Grid<std::uint8_t>& keep = head_->keep;
    const std::size_t count = keep.column_stride != 0 ? keys.size() : 1;
    return !keep || std::memchr(&keep.at(index_, keys.first), 0, count) == nullptr;
  }

  float addend(std::int64_t key) const {
    const float bias = head_->bias ? head_->bias.at(index_, key) : 0;
    if (sees(key)) return bias;
    return hidden_.adds_bias ? hidden_.value + bias : hidden_.value;
  }

  bool has_product(std::int64_t key) const { return hidden_.adds_product || sees(key); }

  /// Whether a key of the span has an addend that leaves its score plain. The search starts at
  /// `hint`, and leaves there the key that it found, which mostly serves the next query too.
  bool has_plain_key(std::int64_t& hint) const;

  /// The keys outside of which no addend is above `bound`.
  IndexRange reach(float bound) const {
    return hidden_.value <= bound ? span_ : IndexRange{0, head_->keys};
  }

 private:
  const Head* head_;
  HiddenScore hidden_;
  std::int64_t index_;
  IndexRange span_;
};

/// The highest addend of a key that can be left out.
constexpr float negligible_addend(bool has_plain_key) {
  return has_plain_key ? kFaintAddend : -kInfinity;
}

/// Follows core/attention.h to the letter, one key at a time.
void attend_carefully(const Head& head, std::int64_t query, Pace& pace);

/// A call of attend_by_tiles copies the keys and values, so it should serve many queries.
constexpr std::int64_t kMostTileQueries = 192;

/// `queries` starts at a multiple of the tile kernels' panel width.
void attend_by_tiles(const Head& head, IndexRange queries);

}  // namespace minirt::cpu::attention
