#include "graph/ops/classical/strings.h"

#include "graph/operator.h"

namespace minirt {
namespace {

void string_concat_rule(ShapeContext& context) {
  context.set_shape(0, broadcast_shapes(context.shape(0), context.shape(1)));
}

void string_split_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  context.set_shape(1, shape);
  shape.push_back(Dim::unknown());
  context.set_shape(0, std::move(shape));
}

void tokenize_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  shape.push_back(Dim::unknown());
  context.set_shape(0, std::move(shape));
}

void murmur_hash_rule(ShapeContext& context) {
  context.set_dtype(0, context.attributes().flag("positive") ? DType::UInt32 : DType::Int32);
  same_shape(context);
}

void string_normalizer_rule(ShapeContext& context) {
  context.set_shape(0, unknown_dims(context.rank(0)));
}

}  // namespace

void define_string_operators(OperatorTable& table) {
  table["StringConcat"] = {string_concat_rule};
  table["StringSplit"] = {string_split_rule};
  table["RegexFullMatch"] = {same_shape};
  table["StringNormalizer"] = {string_normalizer_rule};
  table[std::string(kTokenizeOp)] = {tokenize_rule};
  table[std::string(kMurmurHashOp)] = {murmur_hash_rule};
}

}  // namespace minirt
