// The domain ai.onnx.ml.

#include "optimizer/lowerings/classical/classical.h"

#include <algorithm>
#include <cmath>

#include "core/dtype.h"
#include "graph/ops/classical/forest.h"
#include "graph/ops/classical/lookup.h"
#include "optimizer/lowerings/classical/trees.h"

namespace minirt {
namespace {

using Values = std::vector<Value*>;
using Names = std::initializer_list<std::string_view>;

DType input_type(const Node& node) {
  if (node.input(0)->type.dtype == DType::Undefined) throw NotKnown{};
  return node.input(0)->type.dtype;
}

/// Combines x with an attribute that has a number for all columns or for each, if it is there.
Value* apply(Builder& builder, std::string op, Value* x, const Tensor& numbers) {
  if (numbers.size() == 0) return x;
  return builder.add(std::move(op), {x, builder.constant(numbers.cast(x->type.dtype))});
}

/// Numbered as in TreeEnsemble.
enum class Transform : std::int64_t { None, Softmax, Logistic, SoftmaxZero, Probit };

Transform transform_of(const Node& node) {
  const auto* number = std::get_if<std::int64_t>(node.attributes.find("post_transform"));
  if (number != nullptr) return static_cast<Transform>(*number);
  return static_cast<Transform>(node.attributes.choice(
      "post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}));
}

Value* forest_scores(Builder& builder, const Node& node, Trees trees, Tensor base,
                     DType scores = DType::Float32) {
  DType dtype =
      converts_exactly(input_type(node), DType::Float32) ? DType::Float32 : DType::Float64;
  Forest forest = pack_trees(std::move(trees), dtype);
  forest.base = std::move(base);
  return add_forest(builder, input_rows(builder, node, dtype), forest, scores);
}

Tensor base_values(const Node& node, std::int64_t targets) {
  Tensor values = attribute_vector(node.attributes, {"base_values", "base_values_as_tensor"});
  require(values.size() <= 1 || values.size() == targets, "it has {} base values for {} targets",
          values.size(), targets);
  return values.size() > 0 ? values.cast(DType::Float64) : Tensor::zeros(DType::Float64, {1});
}

/// Only TreeEnsemble's scores have the type of its input.
Values lower_tree_regressor(Builder& builder, const Node& node) {
  const DType dtype = node.op.ends_with("Regressor") ? DType::Float32 : input_type(node);
  const std::int64_t targets = node.attributes.integer("n_targets");
  Value* scores = forest_scores(builder, node, read_trees(node.attributes, targets),
                                base_values(node, targets), compute_type(dtype));
  return {transformed(builder, node, scores, dtype)};
}

Values lower_tree_classifier(Builder& builder, const Node& node) {
  const std::int64_t classes = class_labels(node).size();
  const Tensor base = base_values(node, classes);
  Trees trees = read_trees(node.attributes, classes);
  const auto change =
      std::ranges::adjacent_find(trees.votes, std::not_equal_to(), &Trees::Vote::target);
  if (classes != 2 || change != trees.votes.end())
    return classify(builder, node, forest_scores(builder, node, std::move(trees), base));
  // With two classes, exporters write only the second one's score, under either's number. It is a
  // probability if no weight is negative and nothing transforms it, and otherwise a margin.
  bool is_probability = transform_of(node) == Transform::None;
  trees.targets = 1;
  for (Trees::Vote& vote : trees.votes) {
    vote.target = 0;
    is_probability &= vote.weight >= 0;
  }
  Value* score =
      forest_scores(builder, node, std::move(trees), Tensor::scalar(base.data<double>().back()));
  return classify(builder, node, both_classes(builder, score, is_probability ? 1 : 0));
}

Value* linear_scores(Builder& builder, const Node& node, std::int64_t targets) {
  const Tensor weights = required_vector(node, {"coefficients"});
  const Tensor intercepts = attribute_vector(node.attributes, {"intercepts"});
  require(targets > 0 && weights.size() % targets == 0 &&
              (intercepts.size() == 0 || intercepts.size() == targets),
          "its coefficients and intercepts do not fit {} targets", targets);
  Value* matrix = builder.constant(weights.reshaped({targets, weights.size() / targets}));
  Value* product = builder.add(
      "MatMul", {input_rows(builder, node, DType::Float32), builder.transpose(matrix, {1, 0})});
  return apply(builder, "Add", product, intercepts);
}

Values lower_linear_regressor(Builder& builder, const Node& node) {
  return {
      transformed(builder, node, linear_scores(builder, node, node.attributes.integer("targets")))};
}

Values lower_linear_classifier(Builder& builder, const Node& node) {
  const std::int64_t classes = class_labels(node).size();
  const bool has_one_margin =
      classes == 2 && attribute_vector(node.attributes, {"intercepts"}).size() == 1;
  Value* scores = linear_scores(builder, node, has_one_margin ? 1 : classes);
  return classify(builder, node, has_one_margin ? both_classes(builder, scores, 0) : scores);
}

Values lower_scaler(Builder& builder, const Node& node) {
  Value* x = node.input(0);
  if (input_type(node) != DType::Float64) x = builder.cast(x, DType::Float32);
  x = apply(builder, "Sub", x, attribute_vector(node.attributes, {"offset"}));
  x = apply(builder, "Mul", x, attribute_vector(node.attributes, {"scale"}));
  return {builder.cast(x, DType::Float32)};
}

Values lower_normalizer(Builder& builder, const Node& node) {
  constexpr std::array kReductions = {"ReduceMax", "ReduceL1", "ReduceL2"};
  Value* x = builder.cast(node.input(0), DType::Float32);
  Value* norm = builder.add(kReductions[node.attributes.choice("norm", {"MAX", "L1", "L2"})],
                            {x, builder.integers({-1})});
  Value* is_zero = apply(builder, "Equal", norm, Tensor::scalar(0.0F));
  Value* divisor = builder.add("Where", {is_zero, builder.scalar(1, DType::Float32), norm});
  return {builder.add("Div", {x, divisor})};
}

Values lower_binarizer(Builder& builder, const Node& node) {
  const DType dtype = input_type(node);
  Value* x = builder.cast(node.input(0), DType::Float64);
  return {builder.cast(apply(builder, "Greater", x, required_vector(node, {"threshold"})), dtype)};
}

Values lower_imputer(Builder& builder, const Node& node) {
  Value* x = node.input(0);
  const bool is_real = is_floating(input_type(node));
  const Tensor missing =
      required_vector(node, {is_real ? "replaced_value_float" : "replaced_value_int64"});
  const Tensor fills =
      required_vector(node, {is_real ? "imputed_value_floats" : "imputed_value_int64s"});
  Value* is_missing = is_real && std::isnan(missing.data<float>().front())
                          ? builder.add("IsNaN", {x})
                          : apply(builder, "Equal", x, missing);
  return {builder.add("Where", {is_missing, builder.constant(fills.cast(x->type.dtype)), x})};
}

/// The keys, in the type in which the input is compared with them.
Tensor comparable_keys(const Node& node, const Tensor& keys) {
  require((input_type(node) == DType::String) == (keys.dtype() == DType::String),
          "its input is {}, but its keys are {}", input_type(node), keys.dtype());
  return keys.cast(compute_type(keys.dtype()));
}

Values translate(Builder& builder, const Node& node, const Tensor& keys, const Tensor& values) {
  require(keys.size() == values.size(), "it has {} keys for {} values", keys.size(), values.size());
  const char* usual = is_floating(values.dtype()) ? "default_float" : "default_int64";
  const Tensor fallback = required_vector(
      node, {"default_tensor", values.dtype() == DType::String ? "default_string" : usual});
  require(fallback.size() == 1, "its default must be one value");
  Value* table = builder.add(
      "Concat", {builder.constant(values), builder.constant(fallback.cast(values.dtype()))},
      {{"axis", 0}});
  return {builder.add(std::string(kLookupOp), {node.input(0), table},
                      {{"keys", comparable_keys(node, keys)}})};
}

Values lower_label_encoder(Builder& builder, const Node& node) {
  if (node.opset == 1) fail(ErrorKind::Unsupported, "it needs opset 2 or later of ai.onnx.ml");
  return translate(
      builder, node,
      required_vector(node, {"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"}),
      required_vector(node, {"values_tensor", "values_strings", "values_int64s", "values_floats"}));
}

Values lower_category_mapper(Builder& builder, const Node& node) {
  Tensor keys = required_vector(node, {"cats_strings"});
  Tensor values = required_vector(node, {"cats_int64s"});
  if (input_type(node) != DType::String) std::swap(keys, values);
  return translate(builder, node, keys, values);
}

Values lower_one_hot_encoder(Builder& builder, const Node& node) {
  const Tensor keys = required_vector(node, {"cats_strings", "cats_int64s"});
  return {builder.add(std::string(kOneHotLookupOp), {node.input(0)},
                      {{"keys", comparable_keys(node, keys)},
                       {"is_strict", node.attributes.flag("zeros") ? 0 : 1}})};
}

Values lower_array_feature_extractor(Builder& builder, const Node& node) {
  // Broadcasting makes a vector one row, and leaves anything larger as it is.
  Value* x = builder.add("Expand", {node.input(0), builder.integers({1, 1})});
  return {builder.add("Gather", {x, builder.reshape(node.input(1), {-1})}, {{"axis", -1}})};
}

/// The scores stay a tensor. Import has put their labels in the model's metadata.
Values lower_zip_map(Builder& builder, const Node& node) {
  return {input_rows(builder, node, DType::Float32)};
}

}  // namespace

Tensor required_vector(const Node& node, Names names) {
  Tensor vector = attribute_vector(node.attributes, names);
  require(vector.size() > 0, "it needs the attribute {}", join(names, " or "));
  return vector;
}

Value* input_rows(Builder& builder, const Node& node, DType dtype) {
  return builder.add("Flatten", {builder.cast(node.input(0), dtype)}, {{"axis", -1}});
}

Value* transformed(Builder& builder, const Node& node, Value* scores, DType dtype) {
  scores = builder.cast(scores, dtype);
  switch (transform_of(node)) {
    case Transform::None: return scores;
    case Transform::Logistic: return builder.add("Sigmoid", {scores});
    case Transform::Softmax: return builder.add("Softmax", {scores});
    case Transform::SoftmaxZero: {
      Value* is_zero = builder.add("Equal", {scores, builder.scalar(0, dtype)});
      return builder.add(
          "Softmax", {builder.add("Where", {is_zero, builder.scalar(-INFINITY, dtype), scores})});
    }
    default: fail(ErrorKind::Unsupported, "this post_transform is not supported");
  }
}

Tensor class_labels(const Node& node) {
  return required_vector(node, {"classlabels_strings", "classlabels_int64s", "classlabels_ints"});
}

Values classify(Builder& builder, const Node& node, Value* scores) {
  Value* best =
      builder.add("ArgMax", {builder.cast(scores, DType::Float32)}, {{"axis", 1}, {"keepdims", 0}});
  return {builder.add("Gather", {builder.constant(class_labels(node)), best}),
          transformed(builder, node, scores)};
}

Value* both_classes(Builder& builder, Value* score, double total) {
  Value* rest = builder.add("Sub", {builder.scalar(total, score->type.dtype), score});
  return builder.add("Concat", {rest, score}, {{"axis", 1}});
}

void add_classical_lowerings(LoweringTable& table) {
  table["ai.onnx.ml::ArrayFeatureExtractor"] = lower_array_feature_extractor;
  table["ai.onnx.ml::Binarizer"] = lower_binarizer;
  table["ai.onnx.ml::CategoryMapper"] = lower_category_mapper;
  table["ai.onnx.ml::Imputer"] = lower_imputer;
  table["ai.onnx.ml::LabelEncoder"] = lower_label_encoder;
  table["ai.onnx.ml::LinearClassifier"] = lower_linear_classifier;
  table["ai.onnx.ml::LinearRegressor"] = lower_linear_regressor;
  table["ai.onnx.ml::Normalizer"] = lower_normalizer;
  table["ai.onnx.ml::OneHotEncoder"] = lower_one_hot_encoder;
  table["ai.onnx.ml::Scaler"] = lower_scaler;
  table["ai.onnx.ml::TreeEnsemble"] = lower_tree_regressor;
  table["ai.onnx.ml::TreeEnsembleClassifier"] = lower_tree_classifier;
  table["ai.onnx.ml::TreeEnsembleRegressor"] = lower_tree_regressor;
  table["ai.onnx.ml::ZipMap"] = lower_zip_map;
  add_feature_lowerings(table);
  add_support_vector_lowerings(table);
}

}  // namespace minirt
