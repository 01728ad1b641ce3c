#include "graph/ops/products/attention.h"

#include <algorithm>
#include <cmath>

#include "graph/operator.h"
#include "graph/ops/products/matrix.h"

namespace minirt {
namespace {

/// Gives k and v as many heads as q has.
void spread_key_heads(const Dims& q, Dims& k, Dims& v) {
  require(std::min({q.size(), k.size(), v.size()}) >= 3, "an operand has no axis of heads");
  const Dim& heads = q.end()[-3];
  const Dim& key_heads = k.end()[-3];
  require(may_equal(key_heads, v.end()[-3]), "there are {} heads of keys, but {} of values",
          key_heads.text(), v.end()[-3].text());
  if (heads.is_constant() && key_heads.is_constant()) {
    require(key_heads.value() > 0 && heads.value() % key_heads.value() == 0,
            "{} heads of queries cannot share {} heads of keys", heads.value(), key_heads.value());
  }
  k.end()[-3] = v.end()[-3] = heads;
}

void attention_rule(ShapeContext& context) {
  const Dims& q = context.shape(0);
  Dims k = context.shape(1);
  Dims v = context.shape(2);
  require(std::min({q.size(), k.size(), v.size()}) >= 2, "an operand is not a matrix");
  const AttentionSettings settings = AttentionSettings::of(context.attributes());
  if (settings.is_grouped) spread_key_heads(q, k, v);
  if (settings.cut == Cut::Keys) {
    require(may_equal(k.end()[-2], v.end()[-2]), "there are {} keys, but {} values",
            k.end()[-2].text(), v.end()[-2].text());
    const Dims& mask = context.shape(context.has_input(3) ? 3 : 4);
    k.end()[-2] = v.end()[-2] = min(k.end()[-2], mask.empty() ? k.end()[-2] : mask.back());
  }
  std::iter_swap(k.rbegin(), k.rbegin() + 1);
  Dims scores = matmul_shape(q, k);
  for (std::size_t index = 3; index < context.input_count(); ++index) {
    if (!context.has_input(index)) continue;
    Dims shape = context.shape(index);
    if (settings.cut == Cut::Masks && index < 5 && !shape.empty()) {
      shape.back() = min(shape.back(), k.back());
    }
    require(index < 5 || shape.empty() || may_equal(shape.back(), 1),
            "neither a sink nor the ends of a span can depend on the key");
    scores = broadcast_shapes(scores, shape);
  }
  context.set_shape(0, matmul_shape(scores, v));
}

}  // namespace

AttentionSettings AttentionSettings::of(const Attributes& attributes) {
  AttentionSettings settings;
  if (attributes.has("scale")) settings.scale = attributes.real("scale");
  settings.softcap = attributes.get_or("softcap", 0.0F);
  settings.is_grouped = attributes.flag("grouped");
  settings.hidden = {attributes.get_or("hidden_score", settings.hidden.value),
                     attributes.flag("hidden_adds_product"), attributes.flag("hidden_adds_bias")};
  if (attributes.has("zero_weights")) {
    const bool if_empty = attributes.choice("zero_weights", {"if_empty", "if_nan"}) == 0;
    settings.undefined_weights =
        if_empty ? UndefinedWeights::ZerosIfEmpty : UndefinedWeights::Zeros;
  }
  if (attributes.has("cut")) {
    settings.cut = attributes.choice("cut", {"masks", "keys"}) == 0 ? Cut::Masks : Cut::Keys;
  }
  return settings;
}

Attributes AttentionSettings::attributes() const {
  Attributes result;
  if (scale) result.set("scale", *scale);
  if (softcap > 0) result.set("softcap", softcap);
  if (is_grouped) result.set("grouped", std::int64_t{1});
  if (std::isfinite(hidden.value)) {
    result.set("hidden_score", hidden.value);
    if (hidden.adds_product) result.set("hidden_adds_product", std::int64_t{1});
    if (hidden.adds_bias) result.set("hidden_adds_bias", std::int64_t{1});
  }
  if (undefined_weights != UndefinedWeights::Nan) {
    const bool if_empty = undefined_weights == UndefinedWeights::ZerosIfEmpty;
    result.set("zero_weights", std::string(if_empty ? "if_empty" : "if_nan"));
  }
  if (cut != Cut::Nothing) result.set("cut", std::string(cut == Cut::Masks ? "masks" : "keys"));
  return result;
}

Value* add_attention(Builder& builder, const AttentionCall& call) {
  const auto& [keep, starts, ends] = call.visible;
  // Kernels take it in float32. As a node, the conversion is shared by all layers.
  const bool is_computed = call.bias != nullptr && !call.bias->is_constant() &&
                           call.bias->type.dtype != DType::Undefined;
  Value* bias = is_computed ? builder.cast(call.bias, DType::Float32) : call.bias;
  std::vector<Value*> inputs = {call.q, call.k, call.v, bias, keep, starts, ends, call.sinks};
  while (inputs.back() == nullptr) inputs.pop_back();
  return builder.add(std::string(kAttentionOp), std::move(inputs), call.settings.attributes());
}

void define_attention_operators(OperatorTable& table) {
  table[std::string(kAttentionOp)] = {attention_rule};
}

}  // namespace minirt
