// Operators that ONNX once had on trial, and those of com.microsoft that have since become ONNX's.

#include <algorithm>
#include <array>

#include "graph/ops/require.h"
#include "graph/shape_context.h"
#include "optimizer/lowerings/microsoft/microsoft.h"

namespace minirt {
namespace {

using Values = std::vector<Value*>;

Value* times(const ContribCall& call, Value* x, float factor) {
  return call.add("Mul", {x, call.number(factor, call[0])});
}

Values lower_affine(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 1, 1, "alpha beta");
  return {call.plus(times(call, call[0], call.real("alpha", 1)),
                    call.number(call.real("beta", 0), call[0]))};
}

Values lower_scale(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 1, 1, "scale");
  return {times(call, call[0], call.real("scale", 1))};
}

/// alpha * f(beta * x).
Values lower_scaled_activation(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 1, 1, "alpha beta");
  Value* y = call.add(node.op == "ScaledTanh" ? "Tanh" : "Softplus",
                      {times(call, call[0], node.attributes.real("beta"))});
  return {times(call, y, node.attributes.real("alpha"))};
}

Values lower_image_scaler(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 1, 1, "bias scale");
  require(known_rank(call[0]) == 4, "its input must have 4 axes");
  Value* scaled = times(call, call[0], call.real("scale", 1));
  const auto bias = node.attributes.get_or<std::vector<float>>("bias", {});
  if (bias.empty()) return {scaled};
  const Tensor offsets = Tensor::copy_of(bias, {std::ssize(bias), 1, 1});
  return {call.plus(scaled, builder.constant(offsets.cast(call[0]->type.dtype)))};
}

/// The border is left, top, right and bottom. A `scale` is the height and the width to keep.
Values lower_crop(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 1, 1, "border scale");
  const Extents& border = node.attributes.integers("border");
  const auto size = node.attributes.get_or<Extents>("scale", {});
  const auto is_fair = [](std::int64_t extent) { return extent >= 0 && extent < INT32_MAX; };
  require(known_rank(call[0]) == 4 && border.size() == 4 && (size.empty() || size.size() == 2) &&
              std::ranges::all_of(border, is_fair) && std::ranges::all_of(size, is_fair),
          "it needs an input of 4 axes, 4 borders, and no scale or 2");
  Value* axes = builder.integers({2, 3});
  if (size.empty()) {
    Value* pads = builder.integers({-border[1], -border[0], -border[3], -border[2]});
    return {call.add("Pad", {call[0], pads, nullptr, axes})};
  }
  Value* ends = builder.integers({border[1] + size[0], border[0] + size[1]});
  Value* fits = call.add("LessOrEqual", {ends, call.add("Shape", {call[0]}, {{"start", 2}})});
  ends = required(builder, ends, fits, "its scale reaches beyond the image");
  return {call.add("Slice", {call[0], builder.integers({border[1], border[0]}), ends, axes})};
}

/// One that differs from ONNX's in nothing but its name and its defaults.
struct Namesake {
  std::string_view name;
  std::string_view op;
  std::size_t least_inputs;
  std::size_t most_inputs;
  std::string_view attributes = {};
};

constexpr auto kNamesakes = std::to_array<Namesake>({
    {"DynamicSlice", "Slice", 3, 4},
    {"com.microsoft::GatherND", "GatherND", 2, 2},
    {"com.microsoft::GridSample", "GridSample", 2, 2, "align_corners mode padding_mode"},
    {"com.microsoft::Range", "Range", 2, 3},
    {"com.microsoft::Trilu", "Trilu", 1, 2, "upper"},
});

Values lower_namesake(Builder& builder, const Node& node) {
  const auto [name, op, least, most, names] =
      *std::ranges::find(kNamesakes, node.op, &Namesake::name);
  const ContribCall call(builder, node, most, 1, names);
  Values inputs;
  while (inputs.size() < std::max(least, node.inputs.size())) inputs.push_back(call[inputs.size()]);
  Attributes attributes = node.attributes;
  if (op == "GatherND") inputs[1] = builder.cast(inputs[1], DType::Int64);
  if (op == "Range" && inputs.size() == 2) inputs.push_back(call.number(1, call[0]));
  if (attributes.has("mode") && attributes.text("mode").starts_with("bi"))
    attributes.set("mode", attributes.text("mode").substr(2));
  return {call.add(std::string(op), inputs, attributes)};
}

}  // namespace

void add_retired_lowerings(LoweringTable& table) {
  table["Affine"] = lower_affine;
  table["Crop"] = lower_crop;
  table["ImageScaler"] = lower_image_scaler;
  table["ParametricSoftplus"] = table["ScaledTanh"] = lower_scaled_activation;
  table["Scale"] = lower_scale;
  for (const Namesake& namesake : kNamesakes) table[std::string(namesake.name)] = lower_namesake;
}

}  // namespace minirt
