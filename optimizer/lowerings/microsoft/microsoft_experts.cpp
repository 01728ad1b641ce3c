// ONNX Runtime's mixtures of experts. Routing and activations are ordinary operators around
// minirt::ExpertMatMul, all in float32.

#include <limits>
#include <optional>

#include "core/dtype.h"
#include "graph/ops/decoders/decoders.h"
#include "graph/ops/products/weights.h"
#include "graph/ops/require.h"
#include "optimizer/lowerings/microsoft/microsoft.h"
#include "optimizer/lowerings/microsoft/microsoft_blocks.h"
#include "optimizer/rounding.h"

namespace minirt {
namespace {

constexpr std::string_view kMixtureAttributes =
    "k activation_type activation_alpha activation_beta normalize_routing_weights swiglu_fusion "
    "swiglu_limit swiglu_limit_after_activation use_sparse_mixer";

/// One projection of all experts.
struct ExpertLayer {
  /// As minirt::ExpertMatMul takes them.
  Value* matrices;
  std::int64_t experts;
  std::int64_t outputs;
  Value* bias;
};

/// The first projection, the last, and any that gates the first.
struct ExpertLayers {
  ExpertLayer up;
  ExpertLayer down;
  std::optional<ExpertLayer> linear;
};

Extents expert_shape(const Value* weights) {
  require(known_rank(weights) == 3, "the experts' weights must have three axes");
  const std::optional<Extents> shape = to_extents(weights->type.shape.value());
  if (!shape) throw NotKnown{};
  require(element_count(*shape) > 0, "the experts' weights are empty");
  return *shape;
}

Value* in_float32(const ContribCall& call, Value* value) {
  return call.builder().cast(value, DType::Float32);
}

/// For each token, with the axes (token, choice).
struct Routes {
  Value* experts;
  Value* shares;
};

/// `given_shares` may take the place of the softmax of the logits.
Routes route(const ContribCall& call, std::int64_t experts, Value* given_shares, bool normalizes) {
  Builder& builder = call.builder();
  const std::int64_t count = call.integer("k", 1);
  require(count > 0 && count <= experts, "{} of {} experts cannot be chosen", count, experts);
  require(known_rank(call[1]) == 2, "the router's logits must be a matrix");
  Value* logits = in_float32(call, call[1]);
  // Of equal logits, ONNX Runtime takes the last, and TopK the first.
  Value* back = builder.integers({-1});
  Value* reversed = call.add("Slice", {logits, back, builder.integers({-experts - 1}), back, back});
  const std::vector<Value*> top =
      builder.add_with_outputs("TopK", {reversed, builder.integers({count})}, {}, 2);
  Value* chosen = call.add("Sub", {builder.integers({experts - 1}), top[1]});
  chosen = required(builder, chosen,
                    call.add("Equal", {call.extent(logits, 1), builder.integers({experts})}),
                    format("in {}, there must be a logit for each expert", call.node().op));
  if (given_shares == nullptr && normalizes) return {chosen, call.add("Softmax", {top[0]})};
  Value* all =
      given_shares != nullptr ? in_float32(call, given_shares) : call.add("Softmax", {logits});
  Value* shares = call.add("GatherElements", {all, chosen}, {{"axis", 1}});
  if (!normalizes) return {chosen, shares};
  Value* sum = call.add("ReduceSum", {shares, back});
  Value* zero = call.number(0, sum);
  return {chosen, call.add("Where",
                           {call.add("Equal", {sum, zero}), zero, call.add("Div", {shares, sum})})};
}

Value* project(const ContribCall& call, const ExpertLayer& layer, Value* x, const Routes& routes) {
  Value* y = call.add(std::string(kExpertMatMulOp), {x, layer.matrices, routes.experts},
                      {{"experts", layer.experts}});
  if (layer.bias == nullptr) return y;
  Value* biases = call.builder().reshape(layer.bias, {layer.experts, layer.outputs});
  return call.plus(y, in_float32(call, call.add("Gather", {biases, routes.experts})));
}

Value* swiglu(const ContribCall& call, Value* gate, Value* linear) {
  const float limit = call.real("swiglu_limit", std::numeric_limits<float>::infinity());
  const bool limits_result = call.integer("swiglu_limit_after_activation", 0) == 1;
  Value* high = call.number(limit, gate);
  if (!limits_result) gate = call.add("Min", {gate, high});
  gate = call.add("Swish", {gate}, {{"alpha", call.real("activation_alpha", 1)}});
  if (limits_result) gate = call.add("Min", {gate, high});
  linear = call.add("Clip", {linear, call.number(-limit, gate), high});
  return call.add("Mul",
                  {gate, call.plus(linear, call.number(call.real("activation_beta", 0), gate))});
}

/// All of an expert but its last projection.
Value* hidden_features(const ContribCall& call, const ExpertLayers& layers, Value* x,
                       const Routes& routes) {
  Builder& builder = call.builder();
  const auto kind = call.node().attributes.get_or<std::string>("activation_type", "relu");
  Value* y = project(call, layers.up, x, routes);
  Value* linear = layers.linear ? project(call, *layers.linear, x, routes) : nullptr;
  if (kind == "swiglu" || kind == "geglu") {
    const std::int64_t fusion = call.integer("swiglu_fusion", 0);
    const std::int64_t width = layers.up.outputs;
    require(linear != nullptr ? fusion == 0 : (fusion == 1 || fusion == 2) && width % 2 == 0,
            "{} needs either a third projection, or a first that is fused with it", kind);
    const auto part = [&](std::int64_t first, std::int64_t end, std::int64_t step) {
      return call.add("Slice", {y, builder.integers({first}), builder.integers({end}),
                                builder.integers({2}), builder.integers({step})});
    };
    if (fusion != 0) {
      linear = fusion == 1 ? part(1, width, 2) : part(width / 2, width, 1);
      y = fusion == 1 ? part(0, width, 2) : part(0, width / 2, 1);
    }
  }
  if (kind == "swiglu") return swiglu(call, y, linear);
  if (kind == "gelu" || kind == "geglu") {
    y = call.add("Gelu", {y}, {{"approximate", "tanh"}});
  } else if (kind == "silu") {
    y = call.add("Swish", {y});
  } else if (kind == "relu" || kind == "relu2") {
    y = call.add("Relu", {y});
    if (kind == "relu2") y = call.add("Mul", {y, y});
  } else if (kind != "identity") {
    fail(ErrorKind::Unsupported, "the activation '{}' is not supported", kind);
  }
  return linear != nullptr ? call.add("Mul", {y, linear}) : y;
}

/// `layer(index)` gives ONNX Runtime's projections, from 0 to 2.
template <typename MakeLayer>
std::vector<Value*> mix_experts(const ContribCall& call, const MakeLayer& layer, bool has_third,
                                Value* given_shares, bool normalizes) {
  call.require_default("use_sparse_mixer", 0);
  Builder& builder = call.builder();
  const DType dtype = call[0]->type.dtype;
  if (dtype == DType::Undefined) throw NotKnown{};
  require(is_floating(dtype) && dtype != DType::Float64, "its input cannot be {}", dtype);
  const ExpertLayers layers = {layer(0), layer(1),
                               has_third ? std::optional(layer(2)) : std::nullopt};
  const std::int64_t experts = layers.up.experts;
  require(layers.down.experts == experts && layers.linear.value_or(layers.up).experts == experts,
          "the projections have different numbers of experts");
  const Routes routes = route(call, experts, given_shares, normalizes);
  Value* x = builder.reshape(in_float32(call, call[0]), {-1, 1, layers.down.outputs});
  Value* y = project(call, layers.down, hidden_features(call, layers, x, routes), routes);
  y = call.add("Mul", {y, builder.unsqueeze(routes.shares, {2})});
  y = call.add("ReduceSum", {y, builder.integers({1})}, {{"keepdims", 0}});
  y = call.add("Reshape", {y, call.add("Shape", {call[0]})}, {{"allowzero", 1}});
  return {round_result(builder, y, dtype)};
}

std::vector<Value*> lower_mixture(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 8, 1, kMixtureAttributes);
  const auto layer = [&](std::size_t index) {
    Value* weights = call[2 + 2 * index];
    const Extents shape = expert_shape(weights);
    require(weights->type.dtype == call[0]->type.dtype, "the input is {}, but the weights are {}",
            call[0]->type.dtype, weights->type.dtype);
    const Extents stacked = {shape[0] * shape[1], shape[2]};
    Value* matrices = weights->is_constant()
                          ? builder.constant(weights->constant().reshaped(stacked))
                          : builder.reshape(weights, stacked);
    return ExpertLayer{matrices, shape[0], shape[1], call.optional(3 + 2 * index)};
  };
  return mix_experts(call, layer, call.optional(6) != nullptr, nullptr,
                     call.integer("normalize_routing_weights", 0) == 1);
}

/// Zero points of whole rows are packed across each expert's rows. This has a byte for each.
StoredArray zeros_of_rows(const Tensor& packed, const Extents& shape, std::int64_t bits) {
  const std::int64_t per_byte = 8 / bits;
  require(packed.dtype() == DType::UInt8 &&
              packed.shape() == Shape{shape[0], divide_up(shape[1], per_byte)},
          "zero points of {} do not fit weights of {}", shape_text(packed.shape()),
          shape_text(shape));
  Tensor zeros = Tensor::uninitialized(DType::UInt8, {shape[0] * shape[1]});
  for (std::int64_t index = 0; index < zeros.size(); ++index) {
    const std::int64_t row = index % shape[1];
    const int byte =
        packed.data<std::uint8_t>()[index / shape[1] * packed.shape()[1] + row / per_byte];
    zeros.mutable_data<std::uint8_t>()[index] = (byte >> (row % per_byte * bits)) % (1 << bits);
  }
  return {zeros, DType::UInt8, 1, 0};
}

ExpertLayer quantized_layer(const ContribCall& call, std::size_t index) {
  const Value* codes = call[2 + 3 * index];
  const Value* scales = call[3 + 3 * index];
  const Value* zeros = call.optional(11 + index);
  if (!are_constants({codes, scales, zeros})) {
    fail(ErrorKind::Unsupported, "the experts' codes, scales and zero points must be constants");
  }
  const std::int64_t bits = call.integer(format("fc{}_expert_weight_bits", index + 1),
                                         call.integer("expert_weight_bits", 4));
  if (bits != 2 && bits != 4 && bits != 8) {
    fail(ErrorKind::Unsupported, "{} bits are not supported", bits);
  }
  const Extents shape = expert_shape(codes);
  const std::int64_t inputs = shape[2] * 8 / bits;
  const bool has_blocks = known_rank(scales) == 3 && call.integer("block_size", 0) > 0;
  const bool has_row_zeros = zeros != nullptr && known_rank(zeros) == 2;
  require(!has_blocks || !has_row_zeros, "blocks need a zero point each");
  Weights weights =
      unsigned_blocks(codes, scales, has_row_zeros ? nullptr : zeros, {shape[0] * shape[1], inputs},
                      bits, has_blocks ? call.count("block_size") : inputs);
  if (has_row_zeros) weights.zeros = zeros_of_rows(zeros->constant(), shape, bits);
  weights.allows_rounded_input = call.integer("accuracy_level", 0) == kInt8Level;
  return {add_weights(call.builder(), weights, DType::Float32), shape[0], shape[1],
          call.optional(4 + 3 * index)};
}

std::vector<Value*> lower_quantized_mixture(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 15, 1,
                         format("{} accuracy_level block_size quant_type weights_prepacked "
                                "expert_weight_bits fc1_expert_weight_bits fc2_expert_weight_bits "
                                "fc3_expert_weight_bits",
                                kMixtureAttributes));
  call.require_default("quant_type", std::string("int"));
  if (call.integer("weights_prepacked", -1) == 1) call.require_default("weights_prepacked", -1);
  // Whatever the attribute says, ONNX Runtime's CPU kernel normalizes the shares that it computes.
  Value* given_shares = call.optional(14);
  const bool normalizes =
      given_shares == nullptr || call.integer("normalize_routing_weights", 0) == 1;
  return mix_experts(
      call, [&](std::size_t index) { return quantized_layer(call, index); },
      call.optional(8) != nullptr, given_shares, normalizes);
}

}  // namespace

void add_microsoft_expert_lowerings(LoweringTable& table) {
  table["com.microsoft::MoE"] = lower_mixture;
  table["com.microsoft::QMoE"] = lower_quantized_mixture;
}

}  // namespace minirt
