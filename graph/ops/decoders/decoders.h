#pragma once

// The primitives that language models need besides attention.

#include <cstdint>
#include <string_view>

#include "graph/shape_context.h"

namespace minirt {

// Rotary embedding: turns pairs of x's features, which are its last axis, and leaves the others.
// Its inputs are x, cosines and sines, of up to four axes. All but the last are broadcast.
constexpr std::string_view kRotateOp = "minirt::Rotate";

/// The attributes of that operator.
struct RotationSettings {
  /// How many of the first features are turned. 0 stands for all.
  std::int64_t features = 0;
  /// Pairs are neighbours, and not the same places of the two halves.
  bool is_interleaved = false;
  /// The tables have a column for each feature, and not for each pair. Only for halves.
  bool is_per_feature = false;

  static RotationSettings of(const Attributes& attributes);
  Attributes attributes() const;
};

// Writes new entries into a cache that keeps only a "window" of the latest positions, laid out as
// GroupQueryAttention's sliding_window_cache is. An empty cache is first given a length that suits.
//
// Its inputs are the cache and the entries, with the axes (batch, head, position, feature), and for
// each batch the length of its sequence without and with the entries that count.
// Its outputs are the cache, all that the entries' queries see, and the starts and ends of their
// spans within that.
constexpr std::string_view kSlideOp = "minirt::Slide";

// Multiplies each token by the matrices that were chosen for it, of which there are "experts".
// Its inputs are x (token, 1 or choice, input), the stacked matrices (expert * output, input) and
// the int64 choices (token, choice). Its result is float32 (token, choice, output).
constexpr std::string_view kExpertMatMulOp = "minirt::ExpertMatMul";

}  // namespace minirt
