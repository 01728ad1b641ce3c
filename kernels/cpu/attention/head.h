#pragma once

// One head of an attention problem, and the ways to compute it. The fast ways assume that numbers
// are finite and that each query gives some key a weight. They hand any other query to
// attend_carefully.

#include <algorithm>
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

struct Head {
  /// `index` counts through the heads of all batches.
  static Head find(const AttentionProblem& problem, const Operands& operands, std::int64_t index);

  /// Within the keys.
  IndexRange span(std::int64_t query) const {
    const std::int64_t keys = problem->keys;
    const std::int64_t first = starts ? std::clamp<std::int64_t>(starts.at(query, 0), 0, keys) : 0;
    return {first, ends ? std::clamp(ends.at(query, 0), first, keys) : keys};
  }

  const AttentionProblem* problem;
  // With a row for each position.
  MatrixView q;
  MatrixView k;
  MatrixView v;
  Grid<float> bias;
  Grid<std::uint8_t> keep;
  Grid<std::int64_t> starts;
  Grid<std::int64_t> ends;
  float* y;
};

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
    return hidden_.value <= bound ? span_ : IndexRange{0, head_->problem->keys};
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

/// For a query or two, as in decoding, and values of whole vectors. `scores` has room for the keys,
/// rounded up to whole vectors.
void attend_by_rows(const Head& head, float* scores);

}  // namespace minirt::cpu::attention
