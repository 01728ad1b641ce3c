#include "graph/ops/products/weights.h"

#include <utility>

#include "graph/operator.h"
#include "graph/ops/products/convolution.h"
#include "graph/ops/products/matrix.h"
#include "graph/ops/quantization.h"

namespace minirt {
namespace {

void weights_rule(ShapeContext& context) {
  Extents shape = context.attributes().integers("shape");
  if (context.attributes().flag("transposed")) std::swap(shape[0], shape[1]);
  context.set_dtype(0, context.attributes().dtype("to"));
  context.set_shape(0, to_dims(shape));
}

void embedding_rule(ShapeContext& context) {
  Dims shape = context.shape(1);
  shape.push_back(context.shape(0).back());
  context.set_shape(0, std::move(shape));
}

Weights weights_in(const Node& node) {
  const Attributes& attributes = node.attributes;
  const Extents& strides = attributes.integers("strides");
  const auto array = [&](std::size_t input, DType type) {
    if (node.input(input) == nullptr) return StoredArray();
    return StoredArray{node.input(input)->constant(), type, strides[2 * input],
                       strides[2 * input + 1]};
  };
  const auto type_of = [&](std::string_view name) {
    return attributes.has(name) ? attributes.dtype(name) : DType::Undefined;
  };
  const WeightFormat* format = find_weight_format(attributes.text("format"));
  return {format,
          attributes.integers("shape"),
          array(0, format->code_type),
          array(1, type_of("scale_type")),
          array(2, type_of("zero_type")),
          attributes.integer("block"),
          attributes.flag("rounded_input")};
}

}  // namespace

Value* add_weights(Builder& builder, const Weights& weights, DType dtype, bool is_transposed) {
  Attributes attributes = {{"format", std::string(weights.format->name)},
                           {"shape", weights.shape},
                           {"block", weights.block},
                           {"transposed", std::int64_t{is_transposed}},
                           {"to", static_cast<std::int64_t>(dtype)}};
  std::vector<Value*> inputs;
  Extents strides;
  for (const auto& [array, type_name] :
       {std::pair(&weights.codes, ""), std::pair(&weights.scales, "scale_type"),
        std::pair(&weights.zeros, "zero_type")}) {
    inputs.push_back(array->has_value() ? builder.constant(array->memory) : nullptr);
    strides.insert(strides.end(), {array->output_stride, array->input_stride});
    if (array->has_value() && array != &weights.codes) {
      attributes.set(type_name, static_cast<std::int64_t>(array->type));
    }
  }
  if (weights.allows_rounded_input) attributes.set("rounded_input", std::int64_t{1});
  attributes.set("strides", std::move(strides));
  while (inputs.back() == nullptr) inputs.pop_back();
  return builder.add(std::string(kWeightsOp), std::move(inputs), std::move(attributes));
}

std::optional<Weights> held_weights(const Value* value, bool is_transposed) {
  const Node* producer = value->producer;
  if (producer != nullptr && producer->op == kWeightsOp) {
    Weights weights = weights_in(*producer);
    if (producer->attributes.flag("transposed") == is_transposed) return weights;
    if (!weights.is_plain() || weights.shape.size() != 2) return {};
    std::swap(weights.shape[0], weights.shape[1]);
    std::swap(weights.codes.output_stride, weights.codes.input_stride);
    weights.block = weights.inputs();
    return weights;
  }
  const Tensor& tensor = value->constant();
  const std::size_t rank = tensor.shape().size();
  if (tensor.size() == 0 || rank < 2 || (is_transposed && rank > 2)) return {};
  if (find_weight_format(dtype_name(tensor.dtype())) == nullptr) return {};
  return Weights::of(tensor, is_transposed);
}

Tensor decoded_weights(const Node& node) {
  return weights_in(node).decoded(node.attributes.dtype("to"), node.attributes.flag("transposed"));
}

void replace_by_decoded(Graph& graph, Node& node) {
  Value* value = node.output();
  graph.replace_uses(value,
                     graph.add_value(ValueType::of_constant(decoded_weights(node)), value->name));
  graph.remove(node);
}

std::optional<WeightInput> weight_input(const Node& node) {
  const std::string& op = node.op;
  if (op == kEmbeddingOp) return WeightInput{0, false};
  if (op == "Conv" || op == kFusedConvOp || op == kIntegerConvOp) return WeightInput{1, false};
  if (op != "MatMul" && op != kFusedMatMulOp && op != kIntegerMatMulOp) return {};
  const std::optional<Dims>& shape = node.input(1)->type.shape;
  if (!shape || shape->size() != 2) return {};
  return WeightInput{1, !node.attributes.flag("transB")};
}

std::optional<Weights> weights_read_by(const Node& node) {
  const std::optional<WeightInput> input = weight_input(node);
  return input ? held_weights(node.input(input->index), input->is_transposed) : std::nullopt;
}

void define_weight_operators(OperatorTable& table) {
  table[std::string(kWeightsOp)] = {weights_rule};
  table[std::string(kEmbeddingOp)] = {embedding_rule};
}

}  // namespace minirt
