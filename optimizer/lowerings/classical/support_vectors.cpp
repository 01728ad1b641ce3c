// Support vector machines, laid out as LIBSVM has them.

#include "graph/ops/classical/support_vectors.h"

#include <algorithm>

#include "graph/ops/classical/lookup.h"
#include "optimizer/lowerings/classical/classical.h"

namespace minirt {
namespace {

/// An attribute that has `rows` rows of one length, as a matrix with that many columns.
Value* transposed_attribute(Builder& builder, const Node& node, std::string_view name,
                            std::int64_t rows) {
  const Tensor numbers = required_vector(node, {name});
  require(numbers.size() % rows == 0, "the {} numbers of {} do not make {} rows", numbers.size(),
          name, rows);
  return builder.transpose(builder.constant(numbers.reshaped({rows, numbers.size() / rows})),
                           {1, 0});
}

Value* first_numbers(Builder& builder, const Node& node, std::string_view name,
                     std::int64_t count) {
  const Tensor numbers = required_vector(node, {name});
  require(numbers.size() >= count, "{} has {} entries, but needs {}", name, numbers.size(), count);
  return builder.constant(Tensor::copy_of(numbers.data<float>().first(count), {count}));
}

/// The kernel function of each row with each support vector.
class Similarities {
 public:
  Similarities(Builder& builder, const Node& node, std::int64_t count, std::int64_t sums)
      : builder_(builder),
        x_(input_rows(builder, node, DType::Float32)),
        columns_(transposed_attribute(builder, node, "support_vectors", count)),
        weights_(builder.transpose(
            builder.reshape(first_numbers(builder, node, "coefficients", count * sums),
                            {sums, count}),
            {1, 0})) {
    enum Kind : std::uint8_t { Linear, Polynomial, Radial, Sigmoid };
    const std::size_t kind =
        node.attributes.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
    if (kind == Linear) return;
    const auto parameters = node.attributes.get_or<std::vector<float>>("kernel_params", {0, 0, 0});
    require(parameters.size() >= 3, "kernel_params must be gamma, coef0 and the degree");
    const auto with = [&](const char* op, Value* x, float number) {
      return builder.add(op, {x, builder.scalar(number, DType::Float32)});
    };
    if (kind == Radial) {
      Value* distances = builder.add(std::string(kSquaredDistancesOp), {x_, columns_});
      columns_ = builder.add("Exp", {with("Mul", distances, -parameters[0])});
    } else {
      Value* products = builder.add("MatMul", {x_, columns_});
      products = with("Add", with("Mul", products, parameters[0]), parameters[1]);
      columns_ =
          kind == Sigmoid ? builder.add("Tanh", {products}) : with("Pow", products, parameters[2]);
    }
    x_ = nullptr;
  }

  /// Their sums over a range of the vectors, by each row of the coefficients.
  Value* weighed(std::int64_t first, std::int64_t end) const {
    const auto range = [&](Value* matrix, std::int64_t axis) {
      return builder_.add("Slice", {matrix, builder_.integers({first}), builder_.integers({end}),
                                    builder_.integers({axis})});
    };
    Value* sums = builder_.add("MatMul", {range(columns_, 1), range(weights_, 0)});
    return x_ != nullptr ? builder_.add("MatMul", {x_, sums}) : sums;
  }

 private:
  Builder& builder_;
  /// A linear kernel's input, which comes last so that all else folds. Otherwise null.
  Value* x_;
  /// One for each support vector.
  Value* columns_;
  Value* weights_;
};

/// With no support vectors, the coefficients are the weights of the features.
Value* plain_scores(Builder& builder, const Node& node, std::int64_t targets) {
  Value* weights = transposed_attribute(builder, node, "coefficients", targets);
  return builder.add("MatMul", {input_rows(builder, node, DType::Float32), weights});
}

std::vector<Value*> lower_svm_regressor(Builder& builder, const Node& node) {
  const std::int64_t count = node.attributes.integer("n_supports");
  Value* sum = count > 0 ? Similarities(builder, node, count, 1).weighed(0, count)
                         : plain_scores(builder, node, 1);
  Value* score = builder.add("Add", {sum, first_numbers(builder, node, "rho", 1)});
  if (!node.attributes.flag("one_class")) return {transformed(builder, node, score)};
  Value* is_inside = builder.add("Greater", {score, builder.scalar(0, DType::Float32)});
  return {builder.add(
      "Where", {is_inside, builder.scalar(1, DType::Float32), builder.scalar(-1, DType::Float32)})};
}

std::vector<Value*> lower_svm_classifier(Builder& builder, const Node& node) {
  const Tensor labels = class_labels(node);
  const std::int64_t classes = labels.size();
  Extents starts = {0};
  for (const std::int64_t count : node.attributes.get_or<Extents>("vectors_per_class", {})) {
    require(count >= 0 && count < INT32_MAX - starts.back(), "a class cannot have {} vectors",
            count);
    starts.push_back(starts.back() + count);
  }
  if (starts.back() == 0) {
    Value* sums = plain_scores(builder, node, classes);
    return classify(builder, node,
                    builder.add("Add", {sums, first_numbers(builder, node, "rho", 1)}));
  }
  require(classes > 1 && std::ssize(starts) == classes + 1,
          "it needs two or more classes, and a number of vectors for each");
  const std::int64_t duels = classes * (classes - 1) / 2;
  std::vector<Value*> inputs = {nullptr, first_numbers(builder, node, "rho", duels)};
  const bool has_sigmoids = attribute_vector(node.attributes, {"prob_a"}).size() > 0;
  if (has_sigmoids) {
    inputs.push_back(first_numbers(builder, node, "prob_a", duels));
    inputs.push_back(first_numbers(builder, node, "prob_b", duels));
  }
  const Similarities similarities(builder, node, starts.back(), classes - 1);
  std::vector<Value*> parts;
  parts.reserve(classes);
  for (std::int64_t index = 0; index < classes; ++index)
    parts.push_back(similarities.weighed(starts[index], starts[index + 1]));
  inputs[0] =
      builder.reshape(builder.add("Concat", parts, {{"axis", 1}}), {0, classes, classes - 1});
  const std::vector<Value*> results =
      builder.add_with_outputs(std::string(kDuelsOp), inputs, {}, 2);
  Value* label = builder.add("Gather", {builder.constant(labels), results[0]});
  Value* scores = has_sigmoids || classes > 2 ? results[1] : both_classes(builder, results[1], 0);
  return {label, transformed(builder, node, scores)};
}

}  // namespace

void add_support_vector_lowerings(LoweringTable& table) {
  table["ai.onnx.ml::SVMClassifier"] = lower_svm_classifier;
  table["ai.onnx.ml::SVMRegressor"] = lower_svm_regressor;
}

}  // namespace minirt
