// What onnxruntime-genai's builder writes for decoders with linear attention, or with positions in
// time, height and width.

#include <algorithm>

#include "graph/ops/require.h"
#include "graph/shape_context.h"
#include "optimizer/lowerings/microsoft/microsoft.h"

namespace minirt {
namespace {

using Values = std::vector<Value*>;

/// The first `count` inputs, of which those from `needed` on may be omitted.
Values own_inputs(const ContribCall& call, std::size_t needed, std::size_t count) {
  Values inputs;
  for (std::size_t index = 0; index < count; ++index)
    inputs.push_back(index < needed ? call[index] : call.optional(index));
  while (inputs.back() == nullptr) inputs.pop_back();
  return inputs;
}

Values lower_causal_conv(Builder& builder, const Node& node) {
  const ContribCall call(
      builder, node, 4, 2,
      "activation channels_last dilation ndim state_update_capacity state_window");
  call.require_default("ndim", std::int64_t{1});
  for (const char* name : {"channels_last", "state_update_capacity", "state_window"})
    call.require_default(name, std::int64_t{0});
  return builder.add_with_outputs(
      "CausalConvWithState", own_inputs(call, 2, 4),
      call.attributes_but({"channels_last", "ndim", "state_update_capacity", "state_window"}), 2);
}

Values lower_linear_attention(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 6, 2,
                         "chunk_size kv_num_heads q_num_heads scale state_window update_rule");
  call.require_default("state_window", std::int64_t{0});
  call.count("kv_num_heads");
  call.count("q_num_heads");
  return builder.add_with_outputs("LinearAttention", own_inputs(call, 3, 6),
                                  call.attributes_but({"state_window"}), 2);
}

Values lower_linear_attention_gate(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 4, 2);
  Value* rate = call.add("Softplus", {call.plus(builder.cast(call[0], DType::Float32), call[1])});
  return {builder.cast(call.add("Mul", {rate, call[2]}), call[0]->type.dtype),
          call.is_read(1) ? call.add("Sigmoid", {call[3]}) : nullptr};
}

/// A row has several groups, each as long as the scale.
Values lower_gated_normalization(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 3, 1, "activation epsilon");
  const auto wide = [&](std::size_t index) { return builder.cast(call[index], DType::Float32); };
  Value* shape =
      call.add("Concat", {builder.integers({-1}), call.extent(call[1], 0)}, {{"axis", 0}});
  Value* groups = call.add("RMSNormalization", {call.add("Reshape", {wide(0), shape}), wide(1)},
                           {{"epsilon", call.real("epsilon", 1e-5F)}});
  Value* y = call.add("Reshape", {groups, call.add("Shape", {call[0]})}, {{"allowzero", 1}});
  const bool is_sigmoid = node.attributes.has("activation") &&
                          node.attributes.choice("activation", {"sigmoid", "silu", "swish"}) == 0;
  Value* gate = call.add(is_sigmoid ? "Sigmoid" : "Swish", {wide(2)});
  return {builder.cast(call.add("Mul", {y, gate}), call[0]->type.dtype)};
}

Values lower_gated_add(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 3, 1);
  return {call.plus(call[0], call.add("Mul", {call[1], call[2]}))};
}

/// For each frequency, which of the three positions turns it.
Extents position_of_each_frequency(const Node& node) {
  const Extents& sections = node.attributes.integers("mrope_section");
  require(sections.size() == 3 && std::ranges::min(sections) >= 0 &&
              std::ranges::max(sections) < (1 << 16),
          "mrope_section must be three lengths");
  Extents chosen(sections[0] + sections[1] + sections[2]);
  for (std::int64_t at = 0; at < std::ssize(chosen); ++at) {
    if (node.attributes.flag("mrope_layout")) {
      chosen[at] = at < 3 * sections[at % 3] ? at % 3 : 0;
    } else {
      chosen[at] = at < sections[0] ? 0 : at < sections[0] + sections[1] ? 1 : 2;
    }
  }
  return chosen;
}

Values lower_multimodal_rotary(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 4, 1,
                         "interleaved is_packed_batching mrope_layout mrope_section num_heads "
                         "rotary_embedding_dim scale");
  call.require_default("is_packed_batching", std::int64_t{0});
  const Extents chosen = position_of_each_frequency(node);
  const std::int64_t half = std::ssize(chosen);
  Value* ids =
      required(builder, call[1], call.add("GreaterOrEqual", {call[1], call.number(0, call[1])}),
               "a position is negative");
  Value* positions = call.add(
      "Gather", {builder.transpose(ids, {1, 2, 0}), builder.integers(chosen)}, {{"axis", 2}});
  const auto look_up = [&](Value* table) {
    Value* rows = call.add("GatherElements", {table, builder.reshape(positions, {-1, half})});
    rows = call.add("Reshape", {rows, call.add("Shape", {positions})}, {{"allowzero", 1}});
    return call.add("Mul", {rows, call.number(call.real("scale", 1), table)});
  };
  Attributes attributes = {{"interleaved", call.integer("interleaved", 0)},
                           {"rotary_embedding_dim", call.integer("rotary_embedding_dim", 0)}};
  if (known_rank(call[0]) == 3) attributes.set("num_heads", call.count("num_heads"));
  return {call.add("RotaryEmbedding", {call[0], look_up(call[2]), look_up(call[3])}, attributes)};
}

}  // namespace

void add_hybrid_decoder_lowerings(LoweringTable& table) {
  table["com.microsoft::CausalConvWithState"] = lower_causal_conv;
  table["com.microsoft::GatedAdd"] = lower_gated_add;
  table["com.microsoft::GatedRMSNorm"] = lower_gated_normalization;
  table["com.microsoft::LinearAttention"] = lower_linear_attention;
  table["com.microsoft::LinearAttentionGate"] = lower_linear_attention_gate;
  table["com.microsoft::MRotaryEmbedding"] = lower_multimodal_rotary;
}

}  // namespace minirt
