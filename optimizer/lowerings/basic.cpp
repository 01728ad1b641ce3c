#include <cmath>

#include "core/dtype.h"
#include "graph/ops/products/matrix.h"
#include "optimizer/lowering.h"
#include "optimizer/rounding.h"

namespace minirt {
namespace {

bool is_whole(float number) {
  return number == std::trunc(number);
}

/// An operator rounds only its result, so its parts are spelled in float32.
Value* in_compute_type(Builder& builder, Value* value) {
  return is_half(value) ? builder.cast(value, DType::Float32) : value;
}

std::vector<Value*> lower_gemm(Builder& builder, const Node& node) {
  Attributes attributes = node.attributes;
  const float alpha = attributes.real("alpha");
  const float beta = attributes.real("beta");
  attributes.erase("beta");
  const std::optional<Dims>& shape = node.input(0)->type.shape;
  if (shape && shape->size() == 1) attributes.erase("transA");  // It has no effect on a vector.
  const DType dtype = node.output()->type.dtype;
  if (is_integer(dtype) && node.input(2) != nullptr && !(is_whole(alpha) && is_whole(beta))) {
    // The terms have fractions, and only their sum is truncated.
    attributes.erase("alpha");
    const auto scaled = [&](Value* term, float factor) {
      return builder.add(
          "Mul", {builder.cast(term, DType::Float64), builder.scalar(factor, DType::Float64)});
    };
    Value* sums =
        builder.add(std::string(kFusedMatMulOp), {node.input(0), node.input(1)}, attributes);
    return {builder.cast(builder.add("Add", {scaled(sums, alpha), scaled(node.input(2), beta)}),
                         dtype)};
  }
  const std::string op(kFusedMatMulOp);
  if (node.input(2) == nullptr || beta == 0)
    return {builder.add(op, {node.input(0), node.input(1)}, attributes)};
  Value* product =
      builder.add(op, {in_compute_type(builder, node.input(0)), node.input(1)}, attributes);
  Value* addend = in_compute_type(builder, node.input(2));
  if (beta != 1) addend = builder.add("Mul", {addend, builder.scalar(beta, addend->type.dtype)});
  return {round_result(builder, builder.add("Add", {product, addend}), node.output()->type.dtype)};
}

std::vector<Value*> lower_mean(Builder& builder, const Node& node) {
  std::vector<Value*> terms;
  for (Value* input : node.inputs) terms.push_back(in_compute_type(builder, input));
  Value* sum = builder.add("Sum", terms);
  const auto count = static_cast<double>(terms.size());
  Value* mean = builder.add("Div", {sum, builder.scalar(count, sum->type.dtype)});
  return {round_result(builder, mean, node.output()->type.dtype)};
}

/// Before opset 29, ONNX's body takes the variance as a difference, which a large mean wipes out.
std::vector<Value*> lower_mean_variance_normalization(Builder& builder, const Node& node) {
  const DType dtype = node.input(0)->type.dtype;
  if (dtype == DType::Undefined) throw NotKnown{};
  Value* axes = builder.integers(node.attributes.integers("axes"));
  Value* x = builder.cast(node.input(0), compute_type(dtype));
  Value* centred = builder.add("Sub", {x, builder.add("ReduceMean", {x, axes})});
  Value* variance = builder.add("ReduceMean", {builder.add("Mul", {centred, centred}), axes});
  Value* epsilon = builder.scalar(node.attributes.real("epsilon"), compute_type(dtype));
  Value* deviation = builder.add("Add", {builder.add("Sqrt", {variance}), epsilon});
  return {builder.cast(builder.add("Div", {centred, deviation}), dtype)};
}

std::vector<Value*> lower_cast_like(Builder& builder, const Node& node) {
  const DType target = node.input(1)->type.dtype;
  if (target == DType::Undefined) throw NotKnown{};
  Attributes attributes = node.attributes;
  attributes.set("to", static_cast<std::int64_t>(target));
  return {builder.add("Cast", {node.input(0)}, attributes)};
}

}  // namespace

void add_basic_lowerings(LoweringTable& table) {
  table["Gemm"] = lower_gemm;
  table["Mean"] = lower_mean;
  table["MeanVarianceNormalization"] = lower_mean_variance_normalization;
  table["CastLike"] = lower_cast_like;
}

}  // namespace minirt
