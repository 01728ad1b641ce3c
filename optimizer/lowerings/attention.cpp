// ONNX's Attention and RotaryEmbedding.

#include "optimizer/lowerings/attention.h"

#include <algorithm>
#include <cmath>

#include "graph/onnx/import.h"
#include "graph/ops/decoders/decoders.h"
#include "graph/shape_context.h"
#include "optimizer/lowering.h"

namespace minirt {
namespace {

/// The result, all keys, all values and the scores, by ONNX's own definition.
std::vector<Value*> attention_by_body(Builder& builder, const Node& node) {
  std::vector<Value*> outputs = expand_function_body(builder.graph(), node);
  require(!outputs.empty(), "its inputs, outputs and attributes do not go together");
  return outputs;
}

std::optional<std::int64_t> window_side(const Node& node, std::string_view name) {
  const auto size = node.attributes.get_or<std::int64_t>(name, -1);
  require(size >= -1, "'{}' cannot be {}", name, size);
  return size >= 0 ? std::optional(size) : std::nullopt;
}

std::int64_t head_count(const Node& node, std::string_view name) {
  const auto count = node.attributes.get_or<std::int64_t>(name, 0);
  require(count > 0, "inputs of three axes need a positive '{}'", name);
  return count;
}

/// From opset 24, a mask that is too short hides the keys beyond it, even if it has only one.
void apply_attention_mask(const Node& node, AttentionCall& call) {
  Value* mask = node.input(3);
  if (mask == nullptr) return;
  if (mask->type.dtype == DType::Undefined) throw NotKnown{};
  (mask->type.dtype == DType::Bool ? call.visible.keep : call.bias) = mask;
  const std::optional<Dims>& shape = mask->type.shape;
  const std::optional<Dims>& keys = call.k->type.shape;
  if (node.opset < 24 || shape == Dims{}) return;
  if (shape && keys && keys->size() == 4 && shape->back() == (*keys)[2]) return;
  call.settings.cut = Cut::Keys;
}

std::vector<Value*> lower_onnx_attention(Builder& builder, const Node& node) {
  AttentionCall call = {node.input(0), node.input(1), node.input(2)};
  for (const Value* x : {call.q, call.v}) {
    if (x->type.dtype == DType::Undefined) throw NotKnown{};
    if (x->type.dtype == DType::Float64) return attention_by_body(builder, node);
  }
  const std::optional<Dims>& shape = call.q->type.shape;
  const bool joins_heads = shape ? shape->size() == 3 : node.attributes.has("q_num_heads");
  for (const Value* x : {call.q, call.k, call.v}) {
    require(!x->type.shape || x->type.shape->size() == (joins_heads ? 3 : 4),
            "queries, keys and values must all have three axes, or all four");
  }
  if (joins_heads) {
    call.q = split_heads(builder, call.q, head_count(node, "q_num_heads"));
    call.k = split_heads(builder, call.k, head_count(node, "kv_num_heads"));
    call.v = split_heads(builder, call.v, head_count(node, "kv_num_heads"));
  }
  Value* past = node.input(4);
  Value* lengths = node.input(6);
  require((past == nullptr) == (node.input(5) == nullptr), "past keys and past values go together");
  require(past == nullptr || lengths == nullptr, "nonpad_kv_seqlen cannot go with past keys");
  call.k = append_heads(builder, past, call.k);
  call.v = append_heads(builder, node.input(5), call.v);
  std::vector<Value*> outputs = {nullptr, call.k, call.v};

  Value* offsets = past != nullptr ? builder.extent(past, 2) : nullptr;
  if (lengths != nullptr) {
    Value* column = builder.add("Concat", {builder.extent(call.q, 0), builder.integers({1, 1, 1})},
                                {{"axis", 0}});
    lengths = builder.add("Reshape", {lengths, column}, {{"allowzero", 1}});
    offsets = builder.add("Sub", {lengths, builder.extent(call.q, 2)});
  }
  KeyWindow window = {window_side(node, "left_window_size"),
                      window_side(node, "right_window_size")};
  if (node.attributes.flag("is_causal")) window.after = 0;
  call.visible = spans_of(builder, call.q, window, offsets, lengths);
  call.settings = {.softcap = std::abs(node.attributes.get_or("softcap", 0.0F)),
                   .is_grouped = true,
                   .undefined_weights = UndefinedWeights::ZerosIfEmpty};
  if (node.attributes.has("scale")) call.settings.scale = node.attributes.real("scale");
  apply_attention_mask(node, call);
  outputs[0] = add_attention(builder, call);
  if (joins_heads) outputs[0] = join_heads(builder, outputs[0]);
  if (node.outputs.size() > 3 && !node.outputs[3]->uses.empty()) {
    outputs.push_back(attention_by_body(builder, node).at(3));
  }
  return outputs;
}

std::vector<Value*> lower_onnx_rotation(Builder& builder, const Node& node) {
  Value* x = node.input(0);
  if (!x->type.shape) throw NotKnown{};
  const bool has_heads = x->type.shape->size() == 4;
  // The heads of a position then stay side by side.
  const Extents swap = {0, 2, 1, 3};
  if (!has_heads)
    x = builder.transpose(split_heads(builder, x, head_count(node, "num_heads")), swap);
  const auto table = [&](std::size_t index) {
    Value* rows = node.input(index);
    if (node.input(3) != nullptr) rows = builder.add("Gather", {rows, node.input(3)});
    return builder.unsqueeze(rows, {has_heads ? -3 : -2});
  };
  const RotationSettings settings = {
      std::max<std::int64_t>(0, node.attributes.get_or<std::int64_t>("rotary_embedding_dim", 0)),
      node.attributes.flag("interleaved")};
  Value* y = builder.add(std::string(kRotateOp), {x, table(1), table(2)}, settings.attributes());
  return {has_heads ? y : join_heads(builder, builder.transpose(y, swap))};
}

}  // namespace

Value* split_heads(Builder& builder, Value* x, std::int64_t heads, std::int64_t size) {
  const std::optional<Dims>& shape = x->type.shape;
  require(!shape || shape->size() == 3, "an input must have the axes (batch, position, feature)");
  // Beside an extent of 0, a -1 could be anything.
  if (shape && shape->back().is_constant() && shape->back().value() > 0) {
    const std::int64_t features = shape->back().value();
    const std::int64_t divisor = std::max(heads, size);
    require(divisor > 0 && features % divisor == 0, "{} features do not divide into such heads",
            features);
    (heads < 0 ? heads : size) = features / divisor;
  }
  return builder.transpose(builder.reshape(x, {0, 0, heads, size}), {0, 2, 1, 3});
}

Value* join_heads(Builder& builder, Value* heads) {
  const std::optional<Dims>& shape = heads->type.shape;
  const Dim features = shape && shape->size() == 4 ? (*shape)[1] * (*shape)[3] : Dim(0);
  const bool is_known = features.is_constant() && features.value() > 0;
  return builder.reshape(builder.transpose(heads, {0, 2, 1, 3}),
                         {0, 0, is_known ? features.value() : -1});
}

Value* append_heads(Builder& builder, Value* past, Value* heads) {
  return past != nullptr ? builder.add("Concat", {past, heads}, {{"axis", 2}}) : heads;
}

Visibility spans_of(Builder& builder, Value* q, const KeyWindow& window, Value* offsets,
                    Value* lengths) {
  constexpr std::int64_t kFar = std::int64_t{1} << 60;
  Visibility spans = {.ends = lengths};
  if (!window.before && !window.after) return spans;
  Value* places = builder.unsqueeze(builder.positions(q, 2), {1});
  if (offsets != nullptr) places = builder.add("Add", {places, offsets});
  if (window.before) {
    spans.starts = builder.add("Sub", {places, builder.integers({std::min(*window.before, kFar)})});
  }
  if (window.after) {
    Value* ends =
        builder.add("Add", {places, builder.integers({std::min(*window.after, kFar) + 1})});
    spans.ends = lengths != nullptr ? builder.add("Min", {ends, lengths}) : ends;
  }
  return spans;
}

void add_attention_lowerings(LoweringTable& table) {
  table["Attention"] = lower_onnx_attention;
  table["RotaryEmbedding"] = lower_onnx_rotation;
}

}  // namespace minirt
