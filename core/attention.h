#pragma once

// What attention means where its spellings differ, for the graph and the kernels alike.
//
// A score is the product of a query and a key, plus an addend: the bias, or for a hidden key what
// HiddenScore says. A key takes no part in a query's result, whatever it and its value hold, if
//  - its addend is -inf,
//  - its addend is faint, and another key has an addend that is not, and a plain score, or
//  - it is hidden, and its weight comes out as 0.
//
// A sink is one more key, which every query sees, whose score is given and whose value is 0.

#include <cstdint>
#include <limits>

namespace minirt {

/// Exporters mask with the lowest float. An addend is faint from here down.
constexpr float kFaintAddend = -1e30F;
/// A score above this is plain. Beside it, a faint one has a weight of exactly 0.
constexpr float kPlainScore = -1e20F;

/// The score of a key that is not visible. A finite one matters to a query that sees no key, and to
/// all queries unless it is faint.
struct HiddenScore {
  float value = -std::numeric_limits<float>::infinity();
  // Whether these are added to a finite value, as they are for a visible key.
  bool adds_product = false;
  bool adds_bias = false;
};

/// What becomes of the weights of a query for which Softmax gives NaN.
enum class UndefinedWeights : std::uint8_t {
  Nan,
  /// Zeros if all scores are -inf, and else NaN.
  ZerosIfEmpty,
  /// Zeros, also if a score is NaN or +inf.
  Zeros,
};

}  // namespace minirt
