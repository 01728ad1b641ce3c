#pragma once

// Reads the masks that models spell out, to find the spans of keys in them: a Trilu of a constant,
// or a comparison with the keys' positions, behind any Casts, logic and arithmetic with constants.

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "graph/ops/products/attention.h"
#include "optimizer/rewriter.h"

namespace minirt {

/// Some elements of a mask: those that all parts allow, which are as in Visibility.
struct Places {
  Value* keep = nullptr;
  Value* starts = nullptr;
  Value* ends = nullptr;
  /// The shape of the nodes that the parts stand for, which still has to broadcast with the scores.
  /// It is that of a lone `true` that is expanded, which takes neither memory nor time.
  Value* shape = nullptr;

  bool has_span() const { return starts != nullptr || ends != nullptr; }
};

/// Whether a Slice of a known rank takes the last axis from its start on, and nothing else.
bool takes_first_columns(const Node& slice);

/// What it builds for one attention is shared with the others that have the same mask.
class MaskReader {
 public:
  explicit MaskReader(Rewriter& rewriter) : rewriter_(&rewriter) {}

  /// Where a condition has this truth.
  Places where(Value* condition, bool truth);

  /// A term that is 0 where keys are visible, and `hidden` elsewhere.
  struct AddedMask {
    Places visible;
    double hidden;
  };
  /// Nothing unless there is a span in it.
  std::optional<AddedMask> as_added_mask(Value* term);

  Places both(const Places& left, const Places& right);
  Visibility as_visibility(const Places& places);

  /// As Builder::add, but gives an earlier node's result if there is one like it.
  Value* add(const std::string& op, std::vector<Value*> inputs, Attributes attributes = {});

 private:
  /// An array with at most two distinct numbers, and where it has each. If the two are one, the
  /// places have only its shape.
  struct TwoValued {
    std::array<double, 2> numbers;
    std::array<Places, 2> places = {};

    bool is_uniform() const { return numbers[0] == numbers[1]; }
  };

  /// slope * (the key's position) + base, where the int64 `base` is the same for all keys.
  struct Ramp {
    Value* base;
    int slope = 0;
    /// The value that has the keys' positions, unless the slope is 0.
    Value* positions = nullptr;
    /// As in Places.
    Value* shape = nullptr;
  };

  std::optional<TwoValued> read(Value* value);
  std::optional<TwoValued> read_node(const Node& node);
  std::optional<TwoValued> read_arithmetic(const Node& node);
  std::optional<TwoValued> read_comparison(const Node& node);
  std::optional<TwoValued> read_choice(const Node& node);
  std::optional<TwoValued> read_first_keys(const Node& slice);
  std::optional<TwoValued> read_triangle(const Node& node);
  std::optional<Ramp> read_ramp(Value* value);
  std::optional<Ramp> read_sum(Value* left, Value* right, bool subtracts);

  /// Where a condition is false, and where it is true.
  std::array<Places, 2> read_condition(Value* condition);
  /// Where a value is this number, as a plain mask.
  Places where_equal(Value* value, double number);
  /// The keys below a limit and the others, of a mask whose keys are the last axis of `keys`.
  std::array<Places, 2> divide_keys(Value* limit, Value* keys, Value* shape);

  // Each of these takes null for a part that is absent.
  Value* broadcast_limit(Value* limit, Value* keys);
  Value* merged(const std::string& op, Value* left, Value* right);
  Value* merged_shapes(Value* left, Value* right);
  Value* expanded(Value* bools, Value* target);
  Value* unsqueezed(Value* part, const Extents& axes, const Value* before);

  Value* extent(Value* value, std::int64_t axis);
  Value* bounded(Value* integers);
  Value* integer(std::int64_t number);

  Rewriter* rewriter_;
  /// Bounds the work on a large or tangled expression.
  int nodes_left_ = 0;
};

}  // namespace minirt
