#include "graph/ops/classical/lookup.h"

#include <algorithm>

namespace minirt {
namespace {

void lookup_rule(ShapeContext& context) {
  context.set_dtype(0, context.dtype(1));
  same_shape(context);
}

void one_hot_lookup_rule(ShapeContext& context) {
  context.set_dtype(0, DType::Float32);
  Dims shape = context.shape(0);
  shape.emplace_back(context.attributes().get<Tensor>("keys").size());
  context.set_shape(0, std::move(shape));
}

void tf_idf_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  const Extents& columns = context.attributes().integers("ngram_indexes");
  require(!shape.empty() && !columns.empty(), "it needs a row of tokens, and n-grams to count");
  shape.back() = Dim(std::ranges::max(columns)) + 1;
  context.set_shape(0, std::move(shape));
}

}  // namespace

Tensor attribute_vector(const Attributes& attributes,
                        std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (!attributes.has(name)) continue;
    const Tensor tensor = attribute_tensor(*attributes.find(name));
    return tensor.has_value() ? tensor.reshaped({tensor.size()}) : tensor;
  }
  return {};
}

void define_lookup_operators(OperatorTable& table) {
  table[std::string(kLookupOp)] = {lookup_rule};
  table[std::string(kOneHotLookupOp)] = {one_hot_lookup_rule};
  table["TfIdfVectorizer"] = {tf_idf_rule};
}

}  // namespace minirt
