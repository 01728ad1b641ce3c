// ONNX Runtime's attention operators, which mean what its CPU kernels do.

#include <limits>

#include "graph/ops/append.h"
#include "graph/ops/require.h"
#include "graph/shape_context.h"
#include "optimizer/lowerings/attention.h"
#include "optimizer/lowerings/microsoft/microsoft.h"
#include "optimizer/lowerings/quantization.h"

namespace minirt {
namespace {

using Values = std::vector<Value*>;

constexpr std::int64_t kEnd = std::numeric_limits<std::int64_t>::max();

Value* checked(const ContribCall& call, Value* value, Value* condition, std::string_view reason) {
  return required(call.builder(), value, condition, format("in {}, {}", call.node().op, reason));
}

Value* attend(const ContribCall& call, AttentionCall attention) {
  if (attention.q->type.dtype == DType::Float64) {
    fail(ErrorKind::Unsupported, "ONNX Runtime does not define it for float64");
  }
  if (const float scale = call.real("scale", 0); scale != 0) attention.settings.scale = scale;
  attention.settings.softcap = call.real("softcap", 0);
  return join_heads(call.builder(), add_attention(call.builder(), attention));
}

/// Whether each key may be seen, from a mask of ones and zeros or from the keys' ends and starts.
Value* unpadded_keys(const ContribCall& call, Value* mask, Value* k) {
  Builder& builder = call.builder();
  const std::int64_t rank = known_rank(mask);
  if (rank == 2 || rank == 3) {
    return call.add("Greater", {builder.unsqueeze(mask, rank == 2 ? Extents{1, 2} : Extents{1}),
                                call.number(0, mask)});
  }
  if (rank != 1) fail(ErrorKind::Unsupported, "a mask of rank {} is not supported", rank);
  Value* shape = call.add(
      "Concat", {builder.integers({-1}), builder.extent(k, 0), builder.integers({1, 1, 1})},
      {{"axis", 0}});
  Value* rows = call.add("Reshape", {builder.cast(mask, DType::Int64), shape});
  // This Expand fails unless there is one row or two.
  Value* ends = call.add("Gather", {call.add("Expand", {rows, builder.integers({2, 1, 1, 1, 1})}),
                                    builder.scalar(0, DType::Int64)});
  Value* total = call.add("ReduceSum", {rows, builder.integers({0})}, {{"keepdims", 0}});
  Value* keys = builder.positions(k, 2);
  return call.add("And", {call.add("Less", {keys, ends}),
                          call.add("GreaterOrEqual", {keys, call.add("Sub", {total, ends})})});
}

struct Masks {
  Value* padding;
  Value* bias;
};

/// The place among the keys of the first query. A lone query sees all keys. Of several queries that
/// are fewer than the new keys, ONNX Runtime lets the last see all, and the others only the first.
Value* first_causal_place(const ContribCall& call, const Values& heads, Value* past_length) {
  Builder& builder = call.builder();
  Value* queries = builder.extent(heads[0], 2);
  Value* keys = builder.extent(heads[1], 2);
  Value* surplus = call.add("Max", {call.add("Sub", {keys, queries}), builder.integers({0})});
  Value* is_clear = call.add("Or", {call.add("LessOrEqual", {keys, queries}),
                                    call.add("Equal", {queries, builder.integers({1})})});
  surplus = checked(call, surplus, is_clear,
                    "with unidirectional=1, there must be one query, or one for each new key");
  return past_length != nullptr ? call.plus(surplus, past_length) : surplus;
}

/// What Attention, QAttention and MultiHeadAttention share. `heads` has the queries and the new
/// keys, and the last two arguments all keys and values.
Value* attend_with_past(const ContribCall& call, const Values& heads, Value* past_length,
                        const Masks& masks, Value* keys, Value* values) {
  Builder& builder = call.builder();
  AttentionCall attention = {heads[0], keys, values, masks.bias};
  if (masks.padding != nullptr) {
    // Padding only lowers a score, and by no more than the model says.
    Value* filter = call.number(call.real("mask_filter_value", -10000), attention.q);
    Value* lowered = call.add("Where", {unpadded_keys(call, masks.padding, attention.k),
                                        call.number(0, attention.q), filter});
    attention.bias = call.plus(attention.bias, lowered);
  }
  if (call.integer("unidirectional", 0) == 1) {
    attention.visible = spans_of(builder, attention.q, {.after = 0},
                                 first_causal_place(call, heads, past_length), nullptr);
    // Later keys get the lowest float in place of the padding's value.
    attention.settings.hidden = {std::numeric_limits<float>::lowest(), true,
                                 masks.padding == nullptr};
  }
  return attend(call, attention);
}

/// For queries, keys and values side by side, and a past that has the keys above the values.
Values attend_projected(const ContribCall& call, Value* projected, Value* past,
                        const Masks& masks) {
  Builder& builder = call.builder();
  call.require_default("do_rotary", 0);
  call.require_default("past_present_share_buffer", 0);
  const Extents sizes = call.node().attributes.get_or("qkv_hidden_sizes", Extents{});
  Values heads;
  if (sizes.empty()) {
    const std::int64_t count = call.count("num_heads");
    Value* all = split_heads(builder, projected, 3 * count);
    for (const std::int64_t part : {0, 1, 2}) {
      heads.push_back(call.slice(all, 1, part * count, (part + 1) * count));
    }
  } else {
    heads =
        builder.add_with_outputs("Split", {projected, builder.integers(sizes)}, {{"axis", 2}}, 3);
    for (Value*& part : heads) part = split_heads(builder, part, call.count("num_heads"));
  }
  Value* present =
      call.add("Concat", {builder.unsqueeze(heads[1], {0}), builder.unsqueeze(heads[2], {0})},
               {{"axis", 0}});
  if (past == nullptr) {
    return {attend_with_past(call, heads, nullptr, masks, heads[1], heads[2]), present};
  }
  present = call.add("Concat", {past, present}, {{"axis", 3}});
  const auto half = [&](std::int64_t index) {
    return call.add("Gather", {present, builder.scalar(static_cast<double>(index), DType::Int64)});
  };
  return {attend_with_past(call, heads, builder.extent(past, 3), masks, half(0), half(1)), present};
}

Values lower_attention(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 6, 2,
                         "num_heads scale unidirectional mask_filter_value qkv_hidden_sizes "
                         "do_rotary rotary_embedding_dim past_present_share_buffer");
  Value* projected = call.plus(call.add("MatMul", {call[0], call[1]}), call.optional(2));
  return attend_projected(call, projected, call.optional(4), {call.optional(3), call.optional(5)});
}

Values lower_quantized_attention(Builder& builder, const Node& node) {
  const ContribCall call(
      builder, node, 9, 2,
      "num_heads scale unidirectional mask_filter_value do_rotary past_present_share_buffer");
  const Quantized x = {call[0], call[3], call.optional(6)};
  const Quantized weights = {call[1], call[4], call.optional(7)};
  Value* product = call.add("Mul", {integer_matmul(builder, x, weights, DType::Float32),
                                    product_scale(builder, x, weights)});
  Value* projected = call.plus(builder.cast(product, call[2]->type.dtype), call[2]);
  return attend_projected(call, projected, call.optional(8), {call.optional(5), nullptr});
}

Values lower_multi_head_attention(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 8, 3, "num_heads scale unidirectional mask_filter_value");
  if (known_rank(call[0]) == 5 || known_rank(call[1]) == 5) {
    fail(ErrorKind::Unsupported, "packed queries, keys or values are not supported");
  }
  Values heads;
  Value* start = builder.integers({0});
  for (const std::size_t index : {0, 1, 2}) {
    Value* x = call[index];
    // Keys and values that are heads already have had their bias.
    if (index > 0 && known_rank(x) == 4) {
      heads.push_back(x);
      continue;
    }
    if (Value* bias = call.optional(3)) {
      Value* end = call.plus(start, builder.extent(x, 2));
      x = call.plus(x, call.add("Slice", {bias, std::exchange(start, end), end}));
    }
    heads.push_back(split_heads(builder, x, call.count("num_heads")));
  }
  require((call.optional(6) == nullptr) == (call.optional(7) == nullptr),
          "past keys and past values go together");
  Value* keys = append_heads(builder, call.optional(6), heads[1]);
  Value* values = append_heads(builder, call.optional(7), heads[2]);
  Value* past_length = call.optional(6) != nullptr ? builder.extent(call[6], 2) : nullptr;
  const Masks masks = {call.optional(4), call.optional(5)};
  return {attend_with_past(call, heads, past_length, masks, keys, values), keys, values};
}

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
  Value* is_first = call.add("Equal", {tokens, total});
  Value* last_keys = builder.reshape(builder.cast(call[5], DType::Int64), {-1});
  Value* lengths = call.plus(last_keys, builder.integers({1}));
  Value* starts = call.add("Where", {is_first, zero, call.add("Sub", {lengths, tokens})});
  Value* new_keys = builder.extent(k, 2);
  starts = checked(
      call, starts,
      call.add("Or", {call.add("Equal", {new_keys, tokens}), call.add("Equal", {new_keys, zero})}),
      "there must be a new key for each query, or none");
  Value* fits = call.add("GreaterOrEqual", {call.add("Min", {starts, last_keys}), zero});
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

Values lower_group_query_attention(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 11, 3,
                         "num_heads kv_num_heads scale softcap local_window_size do_rotary "
                         "rotary_interleaved smooth_softmax qk_output causal");
  if (call.integer("smooth_softmax", 0) == 1) call.require_default("smooth_softmax", 0);
  call.require_default("causal", 1);
  const std::int64_t heads = call.count("num_heads");
  const std::int64_t groups = call.count("kv_num_heads");
  require(heads % groups == 0, "kv_num_heads must divide num_heads");
  require((call.optional(3) == nullptr) == (call.optional(4) == nullptr),
          "past keys and past values go together");
  const bool is_packed = call.optional(1) == nullptr;
  Value* first = split_heads(builder, call[0], is_packed ? heads + 2 * groups : heads);
  Value* q = is_packed ? call.slice(first, 1, 0, heads) : first;
  Value* k = is_packed ? call.slice(first, 1, heads, heads + groups)
                       : split_heads(builder, call[1], groups);
  Value* v = is_packed ? call.slice(first, 1, heads + groups, kEnd)
                       : split_heads(builder, call[2], groups);

  const CacheStep step = find_cache_step(call, q, k);
  if (call.integer("do_rotary", 0) == 1) {
    Value* turned = builder.integers({rotated_features(call[7])});
    Value* positions = with_fitting_tables(call, rotary_positions(call, step, q), 7, turned, q);
    for (Value** x : {&q, &k}) {
      *x = call.add("RotaryEmbedding", {*x, call[7], call[8], positions},
                    {{"interleaved", std::int64_t{call.integer("rotary_interleaved", 0) == 1}},
                     {"rotary_embedding_dim", rotated_features(call[7])}});
    }
  }
  Value* keys = updated_cache(call, call.optional(3), k, step);
  Value* values = updated_cache(call, call.optional(4), v, step);
  AttentionCall attention = {q, keys, values, call.optional(10)};
  KeyWindow window = {.after = 0};
  if (const std::int64_t size = call.integer("local_window_size", -1); size >= 0) {
    window.before = size - 1;
  }
  attention.visible = spans_of(builder, q, window, builder.unsqueeze(step.starts, {1, 2, 3}),
                               builder.unsqueeze(step.lengths, {1, 2, 3}));
  attention.settings = {.is_grouped = true, .undefined_weights = UndefinedWeights::ZerosIfEmpty};
  if (attention.bias != nullptr) attention.settings.cut = Cut::Keys;
  return {attend(call, attention), keys, values};
}

}  // namespace

void add_microsoft_attention_lowerings(LoweringTable& table) {
  table["com.microsoft::Attention"] = lower_attention;
  table["com.microsoft::QAttention"] = lower_quantized_attention;
  table["com.microsoft::MultiHeadAttention"] = lower_multi_head_attention;
  table["com.microsoft::GroupQueryAttention"] = lower_group_query_attention;
  table["com.microsoft::RotaryEmbedding"] = lower_rotary_embedding;
}

}  // namespace minirt
