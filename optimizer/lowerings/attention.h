#pragma once

// What the lowerings of attention operators share. Heads have the axes (batch, head, position,
// feature), and masks (batch, head, query, key).

#include <optional>

#include "graph/ops/products/attention.h"

namespace minirt {

/// From the axes (batch, position, feature). Either the number of heads or their size may be -1.
Value* split_heads(Builder& builder, Value* x, std::int64_t heads, std::int64_t size = -1);
Value* join_heads(Builder& builder, Value* heads);

/// The heads of a past, which may be null, followed by new ones.
Value* append_heads(Builder& builder, Value* past, Value* heads);

/// How many keys a query sees before and after its own place. Causality is 0 after it.
struct KeyWindow {
  std::optional<std::int64_t> before = {};
  std::optional<std::int64_t> after = {};
};

/// The spans of queries whose first has the place `offsets` among the keys, of which only the first
/// `lengths` are valid. Either may be null, and else broadcasts to (batch, 1, 1, 1).
Visibility spans_of(Builder& builder, Value* q, const KeyWindow& window, Value* offsets,
                    Value* lengths);

}  // namespace minirt
