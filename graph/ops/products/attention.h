#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/attention.h"
#include "graph/builder.h"

namespace minirt {

// Softmax(scale * q * Transpose(k) + bias) * v over the last two axes, the others being broadcast.
// Its inputs are q, k, v, bias, keep, starts, ends and sinks.
constexpr std::string_view kAttentionOp = "minirt::Attention";

/// The keys that each query sees: those that all of these allow. Each broadcasts to the scores, and
/// may be null.
struct Visibility {
  /// Bools.
  Value* keep = nullptr;
  // A span of keys, from its start up to but not including its end, as int64 with a last axis of
  // length 1. This is how causality, a window and valid lengths are given, with no mask.
  Value* starts = nullptr;
  Value* ends = nullptr;
};

/// What gives way if the bias or `keep` is not as wide as there are keys.
enum class Cut : std::uint8_t {
  Nothing,
  /// Their columns beyond the keys are ignored.
  Masks,
  /// The keys beyond their columns are ignored. There is just one of the two.
  Keys,
};

/// The attributes of the operator.
struct AttentionSettings {
  /// By default, one over the root of the number of features.
  std::optional<float> scale = {};
  /// If positive, a scaled product p becomes softcap * tanh(p / softcap) before the bias is added.
  float softcap = 0;
  /// The third axis from the end counts heads, and runs of q's heads share one of k's and v's.
  bool is_grouped = false;
  HiddenScore hidden = {};
  UndefinedWeights undefined_weights = UndefinedWeights::Nan;
  Cut cut = Cut::Nothing;

  static AttentionSettings of(const Attributes& attributes);
  /// Without those that are at their defaults.
  Attributes attributes() const;
};

struct AttentionCall {
  Value* q;
  Value* k;
  Value* v;
  Value* bias = nullptr;
  Visibility visible = {};
  AttentionSettings settings = {};
  /// The score of a further key whose value is 0. It broadcasts as the ends of a span do.
  Value* sinks = nullptr;
};

Value* add_attention(Builder& builder, const AttentionCall& call);

}  // namespace minirt
