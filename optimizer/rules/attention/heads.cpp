// Has attention read its keys and values where they lie, and not a copy with each head repeated.

#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "graph/ops/layout.h"
#include "graph/ops/products/attention.h"
#include "optimizer/match.h"
#include "optimizer/rewriter.h"
#include "optimizer/rule.h"

namespace minirt {
namespace {

/// Whether an axis of a Reshape has that extent, or is told to. The two differ only if it is 0.
bool reshapes_to(const Node& reshape, std::size_t axis, const Dim& extent) {
  const std::optional<Dims> target = reshape.input(1)->type.elements();
  return reshape.output()->type.shape.value()[axis] == extent ||
         (target && (*target)[axis] == extent);
}

/// The node that made a value of this rank by swapping its last two axes, or null.
const Node* matrix_transpose(const Value* value, std::int64_t rank) {
  const Node* node = produced_by(value, "Transpose");
  if (node == nullptr || !value->type.shape || std::ssize(*value->type.shape) != rank)
    return nullptr;
  Extents order = identity_permutation(rank);
  std::swap(order[rank - 2], order[rank - 1]);
  return transpose_permutation(*node, rank) == order ? node : nullptr;
}

/// PyTorch transposes keys with their batches and heads merged, and attention transposes them back.
Value* without_round_trip(Value* k) {
  const Node* back = matrix_transpose(k, 4);
  const Node* split = back != nullptr ? produced_by(back->input(0), "Reshape") : nullptr;
  const Node* forth = split != nullptr ? matrix_transpose(split->input(0), 3) : nullptr;
  const Node* merge = forth != nullptr ? produced_by(forth->input(0), "Reshape") : nullptr;
  if (merge == nullptr || !merge->input(0)->type.shape) return k;
  const Dims& shape = merge->input(0)->type.shape.value();
  const bool is_undone = shape.size() == 4 && shape[1].is_at_least(1) && shape[3].is_at_least(1) &&
                         reshapes_to(*merge, 1, shape[2]) && reshapes_to(*merge, 2, shape[3]) &&
                         reshapes_to(*split, 0, shape[0]) && reshapes_to(*split, 1, shape[1]) &&
                         reshapes_to(*split, 2, shape[3]) && reshapes_to(*split, 3, shape[2]);
  return is_undone ? merge->input(0) : k;
}

/// Heads that are each repeated, as (batch, head, copy, position, feature), and then merged.
struct RepeatedHeads {
  const Node* repeat;
  const Node* reshape;
  std::int64_t heads;
};

std::optional<RepeatedHeads> match_repeated_heads(const Value* value) {
  const Node* reshape = produced_by(value, "Reshape");
  const Node* repeat = reshape != nullptr ? reshape->input(0)->producer : nullptr;
  if (repeat == nullptr || (repeat->op != "Expand" && repeat->op != "Tile")) return {};
  const std::optional<Dims>& single = repeat->input(0)->type.shape;
  const std::optional<Dims>& repeated = repeat->output()->type.shape;
  const std::optional<Dims>& merged = value->type.shape;
  if (!single || !repeated || !merged || single->size() != 5 || merged->size() != 4 ||
      repeat->input(1)->type.shape != Dims{5}) {
    return {};
  }
  const Dim& heads = (*repeated)[1];
  const Dim& all_heads = (*merged)[1];
  const bool fits = (*single)[2] == 1 && heads.is_constant() && all_heads.is_at_least(1) &&
                    heads * (*repeated)[2] == all_heads && merged->back() == repeated->back();
  return fits ? std::optional(RepeatedHeads{repeat, reshape, heads.value()}) : std::nullopt;
}

/// The same nodes with one copy of each head, or what they start from if they then change nothing.
Value* without_copies(Builder& builder, const RepeatedHeads& match) {
  constexpr std::int64_t kAny = std::numeric_limits<std::int64_t>::max();
  const Dims& merged = match.reshape->output()->type.shape.value();
  Dims shape = match.repeat->output()->type.shape.value();
  shape[2] = 1;
  Value* single = match.repeat->input(0);
  if (single->type.shape != shape) {
    Value* limits = builder.integers({kAny, kAny, 1, kAny, kAny});
    single = builder.add(match.repeat->op,
                         {single, builder.add("Min", {match.repeat->input(1), limits})});
  }
  shape.erase(shape.begin() + 2);
  if (merged[0] == shape[0]) {
    const Node* first = single->producer;
    const bool is_undone =
        first != nullptr && is_reshaping(*first) && first->input(0)->type.shape == shape;
    return is_undone ? first->input(0) : builder.add("Squeeze", {single, builder.integers({2})});
  }
  // The batch is named twice. The second Reshape fails if the first moved positions into it.
  Value* target = builder.add("Mul", {match.reshape->input(1), builder.integers({1, 0, 1, 1})});
  target = builder.add("Add", {target, builder.integers({0, match.heads, 0, 0})});
  Value* heads = builder.add("Reshape", {single, target}, match.reshape->attributes);
  target = builder.add("Concat",
                       {builder.extent(heads, 0), builder.integers({match.heads}),
                        builder.extent(single, 3), builder.extent(single, 4)},
                       {{"axis", 0}});
  return builder.add("Reshape", {heads, target}, {{"allowzero", 1}});
}

/// Heads before they were repeated.
struct SharedHeads {
  Value* heads;
  /// Unless it is null, the result must still be broadcast to this batch, a vector of one.
  Value* batch = nullptr;
};

/// PyTorch reads the batch and the length of every layer's cache from one of them, so its Expand
/// might also broadcast those. Attention does that for a batch itself. Copies of a lone key change
/// no result, and a mask that is wider than one key is then refused.
std::optional<SharedHeads> before_foreign_extents(const RepeatedHeads& match) {
  const Node* first = match.repeat->input(0)->producer;
  const Node* target = produced_by(match.reshape->input(1), "Concat");
  const std::optional<Dims> wanted = match.repeat->input(1)->type.elements();
  if (match.repeat->op != "Expand" || first == nullptr || !is_reshaping(*first) ||
      target == nullptr || !wanted) {
    return {};
  }
  const Dims& single = first->output()->type.shape.value();
  const Dims& merged = match.reshape->output()->type.shape.value();
  const bool fits =
      first->input(0)->type.shape == Dims{single[0], match.heads, single[3], merged[3]} &&
      !single[3].is_constant() && target->input(0)->type.shape == Dims{1} &&
      reshapes_to(*match.reshape, 0, (*wanted)[0]) && reshapes_to(*match.reshape, 2, (*wanted)[3]);
  if (!fits) return {};
  return SharedHeads{first->input(0), single[0] == (*wanted)[0] ? nullptr : target->input(0)};
}

SharedHeads shared_heads(Builder& builder, const RepeatedHeads& match) {
  const std::optional<SharedHeads> direct = before_foreign_extents(match);
  return direct ? *direct : SharedHeads{without_copies(builder, match)};
}

/// Changes the inputs and the settings of an attention. False if it leaves them as they are.
bool share_heads(Builder& builder, std::vector<Value*>& inputs, AttentionSettings& settings) {
  const std::optional<Dims> queries = inputs[0]->type.shape;
  const std::optional<RepeatedHeads> keys = match_repeated_heads(inputs[1]);
  const std::optional<RepeatedHeads> values = match_repeated_heads(inputs[2]);
  if (!queries || queries->size() != 4 || !keys || !values || keys->heads != values->heads) {
    return false;
  }
  const Dim all_heads = inputs[1]->type.shape.value()[1];
  if (all_heads != inputs[2]->type.shape.value()[1]) return false;
  // The queries now have to bring what they got by broadcasting. An Expand takes no step.
  if (!settings.is_grouped && (*queries)[1] != all_heads) {
    if (!all_heads.is_constant()) return false;
    inputs[0] = builder.add("Expand", {inputs[0], builder.integers({all_heads.value(), 1, 1})});
  }
  const SharedHeads k = shared_heads(builder, *keys);
  const SharedHeads v = shared_heads(builder, *values);
  for (Value* batch : {k.batch, v.batch != k.batch ? v.batch : nullptr}) {
    if (batch == nullptr) continue;
    Value* shape = builder.add("Concat", {batch, builder.integers({1, 1, 1})}, {{"axis", 0}});
    inputs[0] = builder.add("Expand", {inputs[0], shape});
  }
  inputs[1] = k.heads;
  inputs[2] = v.heads;
  settings.is_grouped = true;
  return true;
}

Outcome share_key_heads(Rewriter& rewriter, const Node& node) {
  std::vector<Value*> inputs = node.inputs;
  AttentionSettings settings = AttentionSettings::of(node.attributes);
  inputs[1] = without_round_trip(inputs[1]);
  if (!share_heads(rewriter, inputs, settings) && inputs[1] == node.input(1)) return {};
  return replace_with(rewriter.add(node.op, std::move(inputs), settings.attributes()));
}

}  // namespace

void add_head_rules(std::vector<Rule>& rules) {
  rules.push_back({"share-key-heads",
                   "Has groups of heads share the keys and values that a model repeats for them",
                   Phase::Specializing,
                   {kAttentionOp},
                   share_key_heads});
}

}  // namespace minirt
