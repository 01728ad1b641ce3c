// ONNX Runtime's attention operators, which mean what its CPU kernels do.

#include "optimizer/lowerings/microsoft/microsoft_attention.h"

#include <limits>

#include "graph/ops/require.h"
#include "graph/shape_context.h"
#include "optimizer/lowerings/attention.h"
#include "optimizer/lowerings/microsoft/microsoft.h"
#include "optimizer/lowerings/quantization.h"

namespace minirt {
namespace {

using Values = std::vector<Value*>;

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

}  // namespace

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

void add_microsoft_attention_lowerings(LoweringTable& table) {
  table["com.microsoft::Attention"] = lower_attention;
  table["com.microsoft::QAttention"] = lower_quantized_attention;
  table["com.microsoft::MultiHeadAttention"] = lower_multi_head_attention;
}

}  // namespace minirt
