// ONNX Runtime's GroupQueryAttention and RotaryEmbedding, which mean what its CPU kernels do.

#include <optional>
#include <string>
#include <vector>

#include "graph/ops/append.h"
#include "graph/ops/decoders/decoders.h"
#include "graph/shape_context.h"
#include "optimizer/lowerings/microsoft/microsoft_attention.h"

namespace minirt {
namespace {

using Values = std::vector<Value*>;

/// The number of features that a table of cosines turns.
std::int64_t rotated_features(const Value* cosines) {
  require(known_rank(cosines) == 2, "the cosines must be a matrix");
  const Dim count = cosines->type.shape->back() * 2;
  if (!count.is_constant()) throw NotKnown{};
  return count.value();
}

/// Gather would count a negative position from the end.
Value* nonnegative_positions(const ContribCall& call, Value* positions) {
  return checked(call, positions,
                 call.add("GreaterOrEqual", {positions, call.number(0, positions)}),
                 "a position is negative");
}

/// Refuses tables of cosines and sines that are not for `turned` of the features of `heads`. ONNX
/// Runtime takes some that are wider, but then reads their rows from the wrong places.
Value* with_fitting_tables(const ContribCall& call, Value* positions, std::size_t first_table,
                           Value* turned, Value* heads) {
  Builder& builder = call.builder();
  Value* fits = call.add("LessOrEqual", {turned, builder.extent(heads, 3)});
  for (const std::size_t table : {first_table, first_table + 1}) {
    Value* width = builder.extent(call[table], -1);
    fits = call.add("And", {fits, call.add("Equal", {call.plus(width, width), turned})});
  }
  return checked(call, positions, fits,
                 "the tables must have one column for each two features that are turned");
}

Values lower_rotary_embedding(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 4, 1,
                         "interleaved num_heads rotary_embedding_dim scale is_packed_batching");
  call.require_default("scale", 1.0F);
  call.require_default("is_packed_batching", 0);
  const std::int64_t features = call.integer("rotary_embedding_dim", 0);
  const bool has_heads = known_rank(call[0]) == 4;
  Value* x = call[0];
  if (!has_heads) {
    x = features != 0 || call.integer("num_heads", 0) != 0
            ? split_heads(builder, x, call.count("num_heads"))
            : split_heads(builder, x, -1, rotated_features(call[2]));
  }
  Value* positions = nonnegative_positions(call, call[1]);
  if (known_rank(positions) < 2) {
    positions = call.plus(builder.reshape(positions, {1, 1}), builder.positions(x, 2));
  } else {
    positions = checked(call, positions,
                        call.add("Equal", {builder.extent(positions, 1), builder.extent(x, 2)}),
                        "there must be a position for each token");
  }
  Value* turned = features != 0 ? builder.integers({features}) : builder.extent(x, 3);
  positions = with_fitting_tables(call, positions, 2, turned, x);
  Value* y = call.add("RotaryEmbedding", {x, call[2], call[3], positions},
                      {{"interleaved", std::int64_t{call.integer("interleaved", 0) == 1}},
                       {"rotary_embedding_dim", features}});
  return {has_heads ? y : join_heads(builder, y)};
}

/// Where one call of GroupQueryAttention stands in its sequences.
struct CacheStep {
  /// The length of the longest sequence, with the new tokens.
  Value* total;
  /// A first prompt may be padded on the right, and so be longer than its sequences.
  Value* is_first;
  // For each sequence.
  Value* starts;
  Value* lengths;
};

CacheStep find_cache_step(const ContribCall& call, Value* q, Value* k) {
  Builder& builder = call.builder();
  Value* zero = builder.integers({0});
  Value* tokens = builder.extent(q, 2);
  Value* total = builder.reshape(builder.cast(call[6], DType::Int64), {1});
  // With a count of the tokens that are no padding, a first prompt is a step like any other.
  Value* valid = call.optional(16);
  Value* is_first =
      valid != nullptr ? builder.scalar(0, DType::Bool) : call.add("Equal", {tokens, total});
  Value* added = valid != nullptr ? builder.cast(valid, DType::Int64) : tokens;
  Value* last_keys = builder.reshape(builder.cast(call[5], DType::Int64), {-1});
  Value* lengths = call.plus(last_keys, builder.integers({1}));
  Value* starts = call.add("Where", {is_first, zero, call.add("Sub", {lengths, added})});
  Value* new_keys = builder.extent(k, 2);
  starts = checked(
      call, starts,
      call.add("Or", {call.add("Equal", {new_keys, tokens}), call.add("Equal", {new_keys, zero})}),
      "there must be a new key for each query, or none");
  Value* fits = call.add("GreaterOrEqual", {call.add("Min", {starts, last_keys}), zero});
  if (valid != nullptr) {
    fits = call.add(
        "And", {fits, call.add("Equal", {call.add("Min", {call.add("Max", {added, zero}), tokens}),
                                         added})});
  }
  // A cache is checked as it is written, so that all layers share these nodes.
  if (call.optional(3) == nullptr) {
    fits = call.add("And", {fits, call.add("LessOrEqual", {lengths, tokens})});
  }
  if (call.optional(10) != nullptr) {
    fits =
        call.add("And", {fits, call.add("LessOrEqual", {lengths, builder.extent(call[10], -1)})});
  }
  return {total, is_first,
          checked(call, starts, fits,
                  "a sequence's length in seqlens_k does not fit its new tokens or its cache"),
          lengths};
}

Value* updated_cache(const ContribCall& call, Value* past, Value* heads, const CacheStep& step) {
  if (past == nullptr) return heads;
  return call.add(std::string(kAppendOp), {past, heads, step.starts, step.lengths, step.total});
}

/// In a first prompt, all sequences count on from the very first of position_ids.
Value* rotary_positions(const ContribCall& call, const CacheStep& step, Value* q) {
  Builder& builder = call.builder();
  Value* places = call.plus(builder.unsqueeze(step.starts, {1}), builder.positions(q, 2));
  if (call.optional(9) == nullptr) return places;
  require(known_rank(call[9]) == 2, "position_ids must be a matrix");
  Value* tokens = builder.extent(q, 2);
  Value* is_single = call.add("Equal", {builder.extent(q, 0), builder.integers({1})});
  Value* width = builder.extent(call[9], 1);
  // ONNX Runtime takes longer rows too, but then reads all but the first from the wrong places.
  Value* fits = call.add("Or", {call.add("Equal", {width, tokens}),
                                call.add("And", {call.add("Greater", {width, tokens}),
                                                 call.add("Or", {is_single, step.is_first})})});
  Value* given = checked(call, call[9], fits, "there must be a position for each token");
  given = call.add("Slice", {given, builder.integers({0}), tokens, builder.integers({1})});
  Value* counted = call.plus(call.slice(call.slice(given, 0, 0, 1), 1, 0, 1), places);
  return nonnegative_positions(call, call.add("Where", {step.is_first, counted, given}));
}

/// The heads of a call, with the axes (batch, head, position, feature).
struct GroupedHeads {
  Value* q;
  Value* k;
  Value* v;
  /// Those of q and then those of k, as long as one step can turn them all.
  Value* q_and_k = nullptr;
};

GroupedHeads split_grouped_heads(const ContribCall& call) {
  Builder& builder = call.builder();
  const std::int64_t heads = call.count("num_heads");
  const std::int64_t groups = call.count("kv_num_heads");
  require(heads % groups == 0, "kv_num_heads must divide num_heads");
  if (call.optional(1) != nullptr) {
    return {split_heads(builder, call[0], heads), split_heads(builder, call[1], groups),
            split_heads(builder, call[2], groups)};
  }
  Value* all = split_heads(builder, call[0], heads + 2 * groups);
  return {call.slice(all, 1, 0, heads), call.slice(all, 1, heads, heads + groups),
          call.slice(all, 1, heads + groups, heads + 2 * groups),
          call.slice(all, 1, 0, heads + groups)};
}

void normalize_heads(const ContribCall& call, GroupedHeads& heads) {
  const auto normalized = [&](Value* x, std::size_t weights, std::string_view epsilon) {
    return call.add("RMSNormalization", {x, call[weights]},
                    {{"epsilon", call.real(epsilon, call.real("qk_norm_epsilon", 1e-6F))}});
  };
  heads = {normalized(heads.q, 14, "q_norm_epsilon"), normalized(heads.k, 15, "k_norm_epsilon"),
           heads.v};
}

void rotate_heads(const ContribCall& call, const CacheStep& step, GroupedHeads& heads) {
  Builder& builder = call.builder();
  const std::int64_t features = rotated_features(call[7]);
  Value* positions = with_fitting_tables(call, rotary_positions(call, step, heads.q), 7,
                                         builder.integers({features}), heads.q);
  const auto turned = [&](Value* x, Value* places) {
    return call.add("RotaryEmbedding", {x, call[7], call[8], places},
                    {{"interleaved", std::int64_t{call.integer("rotary_interleaved", 0) == 1}},
                     {"rotary_embedding_dim", features}});
  };
  if (heads.q_and_k != nullptr) {
    Value* both = turned(heads.q_and_k, positions);
    const std::int64_t count = call.count("num_heads");
    heads.q = call.slice(both, 1, 0, count);
    heads.k = call.slice(both, 1, count, count + call.count("kv_num_heads"));
    return;
  }
  const std::optional<Dims> queries = heads.q->type.shape;
  const std::optional<Dims> keys = heads.k->type.shape;
  heads.q = turned(heads.q, positions);
  if (!queries || !keys || (*queries)[2] != (*keys)[2]) {
    // A layer that reads the cache of another has no new keys.
    positions = call.add("Slice", {positions, builder.integers({0}), builder.extent(heads.k, 2),
                                   builder.integers({1})});
  }
  heads.k = turned(heads.k, positions);
}

/// Gives the attention its keys, values and spans from caches of all positions, and returns those.
Values read_whole_caches(const ContribCall& call, const CacheStep& step, AttentionCall& attention) {
  Builder& builder = call.builder();
  attention.k = updated_cache(call, call.optional(3), attention.k, step);
  attention.v = updated_cache(call, call.optional(4), attention.v, step);
  KeyWindow window;
  if (call.integer("causal", 1) != 0) window.after = 0;
  if (const std::int64_t size = call.integer("local_window_size", -1); size >= 0) {
    require(window.after.has_value(), "a local window must be causal");
    window.before = size - 1;
  }
  attention.visible =
      spans_of(builder, attention.q, window, builder.unsqueeze(step.starts, {1, 2, 3}),
               builder.unsqueeze(step.lengths, {1, 2, 3}));
  if (attention.bias != nullptr) attention.settings.cut = Cut::Keys;
  return {attention.k, attention.v};
}

/// Likewise for caches that keep only the window.
Values read_sliding_caches(const ContribCall& call, const CacheStep& step,
                           AttentionCall& attention) {
  const std::int64_t window = call.count("local_window_size");
  call.require_default("causal", 1);
  if (attention.bias != nullptr) {
    fail(ErrorKind::Unsupported, "attention_bias is not supported with sliding_window_cache");
  }
  const auto slide = [&](Value* past, Value* entries) {
    return call.builder().add_with_outputs(
        std::string(kSlideOp), {past, entries, step.starts, step.lengths}, {{"window", window}}, 4);
  };
  const Values keys = slide(call[3], attention.k);
  const Values values = slide(call[4], attention.v);
  attention.k = keys[1];
  attention.v = values[1];
  attention.visible = {.starts = keys[2], .ends = keys[3]};
  return {keys[0], values[0]};
}

Value* sinks_of(const ContribCall& call) {
  Builder& builder = call.builder();
  if (call.optional(11) != nullptr)
    return builder.reshape(call[11], {call.count("num_heads"), 1, 1});
  return call.integer("smooth_softmax", 0) == 1 ? builder.scalar(0, DType::Float32) : nullptr;
}

Values lower_group_query_attention(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 17, 3,
                         "num_heads kv_num_heads scale softcap local_window_size do_rotary "
                         "rotary_interleaved smooth_softmax qk_output causal sliding_window_cache "
                         "qk_norm_epsilon q_norm_epsilon k_norm_epsilon k_quant_type v_quant_type "
                         "kv_cache_bit_width");
  // The scales and the width are then of no account.
  call.require_default("k_quant_type", std::string("NONE"));
  call.require_default("v_quant_type", std::string("NONE"));
  require((call.optional(3) == nullptr) == (call.optional(4) == nullptr),
          "past keys and past values go together");
  GroupedHeads heads = split_grouped_heads(call);
  const CacheStep step = find_cache_step(call, heads.q, heads.k);
  if (call.optional(14) != nullptr || call.optional(15) != nullptr) normalize_heads(call, heads);
  if (call.integer("do_rotary", 0) == 1) rotate_heads(call, step, heads);
  AttentionCall attention = {heads.q, heads.k, heads.v, call.optional(10)};
  attention.settings = {.is_grouped = true, .undefined_weights = UndefinedWeights::ZerosIfEmpty};
  attention.sinks = sinks_of(call);
  const bool slides = call.integer("sliding_window_cache", 0) == 1;
  const Values caches = (slides ? read_sliding_caches : read_whole_caches)(call, step, attention);
  return {attend(call, attention), caches[0], caches[1]};
}

}  // namespace

void add_microsoft_decoder_lowerings(LoweringTable& table) {
  table["com.microsoft::GroupQueryAttention"] = lower_group_query_attention;
  table["com.microsoft::RotaryEmbedding"] = lower_rotary_embedding;
}

}  // namespace minirt
