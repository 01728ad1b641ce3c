// ONNX Runtime's attention operators, spelled out so that fuse-attention makes one step of each.
// Heads have the axes (batch, head, position, feature), and masks (batch, head, query, key).

#include <limits>

#include "graph/shape_context.h"
#include "optimizer/lowerings/microsoft.h"
#include "optimizer/lowerings/quantization.h"

namespace minirt {
namespace {

using Values = std::vector<Value*>;

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr std::int64_t kEnd = std::numeric_limits<std::int64_t>::max();

/// Either the number of heads or their size may be -1.
Value* split_heads(Builder& builder, Value* x, std::int64_t heads, std::int64_t size = -1) {
  require(known_rank(x) == 3, "an input must have the axes (batch, position, feature)");
  return builder.transpose(builder.reshape(x, {0, 0, heads, size}), {0, 2, 1, 3});
}

Value* join_heads(Builder& builder, Value* heads) {
  return builder.reshape(builder.transpose(heads, {0, 2, 1, 3}), {0, 0, -1});
}

Value* append(const ContribCall& call, Value* past, Value* heads) {
  return past != nullptr ? call.add("Concat", {past, heads}, {{"axis", 2}}) : heads;
}

/// softmax(scale * q * k + mask) * v, over the last two axes.
Value* attend(const ContribCall& call, Value* q, Value* k, Value* v, Value* mask) {
  Builder& builder = call.builder();
  Extents order = identity_permutation(known_rank(k));
  std::iter_swap(order.rbegin(), order.rbegin() + 1);
  Value* scores = call.add("MatMul", {q, builder.transpose(k, order)});
  if (const float scale = call.real("scale", 0); scale != 0) {
    scores = call.add("Mul", {scores, call.number(scale, q)});
  } else {
    Value* root = call.add("Sqrt", {builder.cast(call.extent(q, -1), DType::Float32)});
    scores = call.add("Div", {scores, builder.cast(root, q->type.dtype)});
  }
  if (const float cap = call.real("softcap", 0); cap > 0) {
    Value* limit = call.number(cap, q);
    scores = call.add("Mul", {call.add("Tanh", {call.add("Div", {scores, limit})}), limit});
  }
  return call.add("MatMul", {call.add("Softmax", {call.plus(scores, mask)}), v});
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
  Value* shape =
      call.add("Concat", {builder.integers({-1}), call.extent(k, 0), builder.integers({1, 1, 1})},
               {{"axis", 0}});
  Value* rows = call.add("Reshape", {builder.cast(mask, DType::Int64), shape});
  // This Expand fails unless there is one row or two.
  Value* ends = call.add("Gather", {call.add("Expand", {rows, builder.integers({2, 1, 1, 1, 1})}),
                                    builder.scalar(0, DType::Int64)});
  Value* total = call.add("ReduceSum", {rows, builder.integers({0})}, {{"keepdims", 0}});
  Value* keys = call.positions(k, 2);
  return call.add("And", {call.add("Less", {keys, ends}),
                          call.add("GreaterOrEqual", {keys, call.add("Sub", {total, ends})})});
}

struct Masks {
  Value* padding;
  Value* bias;
};

/// What Attention, QAttention and MultiHeadAttention share. Gives the result, all keys and all
/// values.
Values attend_with_past(const ContribCall& call, const Values& heads, Value* past_keys,
                        Value* past_values, const Masks& masks) {
  Value* q = heads[0];
  Value* k = append(call, past_keys, heads[1]);
  Value* v = append(call, past_values, heads[2]);
  Value* mask = masks.bias;
  if (masks.padding != nullptr) {
    Value* filter = call.number(call.real("mask_filter_value", -10000), q);
    mask = call.plus(mask, call.add("Where", {unpadded_keys(call, masks.padding, k),
                                              call.number(0, q), filter}));
  }
  if (call.integer("unidirectional", 0) != 0) {
    Value* queries = call.builder().unsqueeze(call.positions(q, 2), {1});
    if (past_keys != nullptr) queries = call.plus(queries, call.extent(past_keys, 2));
    mask = call.add("Where", {call.add("LessOrEqual", {call.positions(k, 2), queries}),
                              mask != nullptr ? mask : call.number(0, q), call.number(kHidden, q)});
  }
  return {join_heads(call.builder(), attend(call, q, k, v, mask)), k, v};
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
  const auto half_of_past = [&](std::int64_t half) -> Value* {
    if (past == nullptr) return nullptr;
    return call.add("Squeeze", {call.slice(past, 0, half, half + 1), builder.integers({0})});
  };
  const Values results = attend_with_past(call, heads, half_of_past(0), half_of_past(1), masks);
  const Values present = {builder.unsqueeze(results[1], {0}), builder.unsqueeze(results[2], {0})};
  return {results[0], call.add("Concat", present, {{"axis", 0}})};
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
      Value* end = call.plus(start, call.extent(x, 2));
      x = call.plus(x, call.add("Slice", {bias, std::exchange(start, end), end}));
    }
    heads.push_back(split_heads(builder, x, call.count("num_heads")));
  }
  require((call.optional(6) == nullptr) == (call.optional(7) == nullptr),
          "past keys and past values go together");
  return attend_with_past(call, heads, call.optional(6), call.optional(7),
                          {call.optional(4), call.optional(5)});
}

/// The number of features that a table of cosines turns.
std::int64_t rotated_features(const Value* cosines) {
  require(known_rank(cosines) == 2, "the cosines must be a matrix");
  const Dim count = cosines->type.shape->back() * 2;
  if (!count.is_constant()) throw NotKnown{};
  return count.value();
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
    x = features != 0 ? split_heads(builder, x, call.count("num_heads"))
                      : split_heads(builder, x, -1, rotated_features(call[2]));
  }
  Value* positions = call[1];
  if (known_rank(positions) < 2) {
    positions = call.plus(builder.reshape(positions, {1, 1}), call.positions(x, 2));
  }
  Value* y = call.add(
      "RotaryEmbedding", {x, call[2], call[3], positions},
      {{"interleaved", call.integer("interleaved", 0)}, {"rotary_embedding_dim", features}});
  return {has_heads ? y : join_heads(builder, y)};
}

/// A cache of at least `length` positions, with new ones written from `starts` on in each batch.
Value* updated_cache(const ContribCall& call, Value* past, Value* heads, Value* starts,
                     Value* length) {
  if (past == nullptr) return heads;
  Builder& builder = call.builder();
  Value* none = builder.integers({0});
  Value* growth = call.add("Max", {call.add("Sub", {length, call.extent(past, 2)}), none});
  Value* pads = call.add("Concat", {none, growth}, {{"axis", 0}});
  Value* cache = call.add("Pad", {past, pads, nullptr, builder.integers({2})});
  return call.add("TensorScatter", {cache, heads, starts});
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
  const bool is_packed = call.optional(1) == nullptr;
  Value* first = split_heads(builder, call[0], is_packed ? heads + 2 * groups : heads);
  Value* q = is_packed ? call.slice(first, 1, 0, heads) : first;
  Value* k = is_packed ? call.slice(first, 1, heads, heads + groups)
                       : split_heads(builder, call[1], groups);
  Value* v = is_packed ? call.slice(first, 1, heads + groups, kEnd)
                       : split_heads(builder, call[2], groups);

  // A first prompt may be padded on the right, and so be longer than its sequences.
  Value* last_keys = builder.reshape(builder.cast(call[5], DType::Int64), {-1});
  Value* lengths = call.plus(last_keys, builder.scalar(1, DType::Int64));
  Value* starts =
      call.add("Max", {call.add("Sub", {lengths, call.extent(q, 2)}), builder.integers({0})});
  Value* places = call.plus(builder.unsqueeze(starts, {1}), call.positions(q, 2));
  if (node.attributes.flag("do_rotary")) {
    for (Value** x : {&q, &k}) {
      *x = call.add("RotaryEmbedding",
                    {*x, call[7], call[8], call.optional(9) != nullptr ? call[9] : places},
                    {{"interleaved", call.integer("rotary_interleaved", 0)},
                     {"rotary_embedding_dim", rotated_features(call[7])}});
    }
  }
  Value* total = builder.reshape(builder.cast(call[6], DType::Int64), {1});
  Value* keys = updated_cache(call, call.optional(3), k, starts, total);
  Value* values = updated_cache(call, call.optional(4), v, starts, total);
  const auto in_use = [&](Value* cache) {
    return call.add("Slice", {cache, builder.integers({0}), total, builder.integers({2})});
  };
  k = in_use(keys);

  // The heads that share keys get an axis of their own, after that of the groups.
  Value* newest = call.add("Min", {places, builder.unsqueeze(last_keys, {1})});
  Value* ages = call.add("Sub", {builder.unsqueeze(newest, {1, 2, 4}), call.positions(k, 2)});
  Value* is_seen = call.add("GreaterOrEqual", {ages, call.number(0, ages)});
  if (const std::int64_t window = call.integer("local_window_size", -1); window > 0) {
    is_seen = call.add("And", {is_seen, call.add("Less", {ages, builder.integers({window})})});
  }
  const auto grouped = [&](Value* x) {
    Value* shape = call.add("Concat",
                            {call.extent(x, 0), builder.integers({groups, heads / groups}),
                             call.extent(x, 2), call.extent(x, 3)},
                            {{"axis", 0}});
    return call.add("Reshape", {x, shape});
  };
  Value* bias = call.number(0, q);
  if (call.optional(10) != nullptr) {
    bias = grouped(call.add("Expand", {call[10], builder.integers({heads, 1, 1})}));
  }
  Value* y =
      attend(call, grouped(q), builder.unsqueeze(k, {2}), builder.unsqueeze(in_use(values), {2}),
             call.add("Where", {is_seen, bias, call.number(kHidden, q)}));
  return {builder.reshape(builder.transpose(y, {0, 3, 1, 2, 4}), {0, 0, -1}), keys, values};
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
