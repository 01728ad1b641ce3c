// Operators that make features of maps, of texts and of several tensors.

#include <algorithm>
#include <numeric>

#include "graph/ops/classical/lookup.h"
#include "graph/ops/classical/maps.h"
#include "graph/ops/classical/strings.h"
#include "graph/ops/classical/support_vectors.h"
#include "optimizer/lowerings/classical/classical.h"
#include "optimizer/lowerings/microsoft/microsoft.h"

namespace minirt {
namespace {

Value* map_values(Builder& builder, const Node& node, const Tensor& keys, std::string no_text) {
  const ValueType& map = node.input(0)->type;
  if (!map.is_map()) throw NotKnown{};
  require(map.key_dtype == (keys.has_value() ? keys.dtype() : DType::Int64),
          "the map's keys cannot be {}", map.key_dtype);
  Attributes attributes;
  if (keys.has_value()) {
    attributes = {{"keys", keys},
                  {"filler", map.dtype == DType::String ? Tensor::strings({std::move(no_text)}, {})
                                                        : Tensor::zeros(map.dtype, {})}};
  }
  return builder.add(std::string(kReadMapOp), {node.input(0)}, attributes);
}

std::vector<Value*> lower_dict_vectorizer(Builder& builder, const Node& node) {
  const bool has_names = node.input(0)->type.key_dtype == DType::String;
  const Tensor keys = required_vector(node, {has_names ? "string_vocabulary" : "int64_vocabulary"});
  return {map_values(builder, node, keys, "")};
}

std::vector<Value*> lower_cast_map(Builder& builder, const Node& node) {
  constexpr std::array kTypes = {DType::Float32, DType::String, DType::Int64};
  Tensor keys;
  if (node.attributes.choice("map_form", {"DENSE", "SPARSE"}) != 0) {
    keys = Tensor::uninitialized(DType::Int64, {node.attributes.integer("max_map")});
    const std::span numbers = keys.mutable_data<std::int64_t>();
    std::iota(numbers.begin(), numbers.end(), 0);
  }
  return {builder.cast(
      map_values(builder, node, keys, "0"),
      kTypes[node.attributes.choice("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"})])};
}

/// Each input's rows are cut or padded to their stated width.
std::vector<Value*> lower_feature_vectorizer(Builder& builder, const Node& node) {
  const Extents& widths = node.attributes.integers("inputdimensions");
  require(widths.size() == node.inputs.size() && std::ranges::min(widths) >= 0,
          "inputdimensions needs a width for each of its {} inputs", node.inputs.size());
  std::vector<Value*> parts;
  for (Value* input : node.inputs) {
    // Broadcasting makes a vector one row.
    Value* x = builder.add("Expand", {input, builder.integers({1, 1})});
    x = builder.add("Flatten", {builder.cast(x, DType::Float32)}, {{"axis", 1}});
    Value* lack =
        builder.add("Sub", {builder.integers({widths[parts.size()]}), builder.extent(x, 1)});
    Value* pads = builder.add("Concat", {builder.integers({0, 0, 0}), lack}, {{"axis", 0}});
    parts.push_back(builder.add("Pad", {x, pads}));
  }
  return {builder.add("Concat", parts, {{"axis", 1}})};
}

std::vector<Value*> lower_tokenizer(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 1, 1, "mark mincharnum pad_value separators tokenexp");
  require(call[0]->type.dtype == DType::String, "its input must be strings");
  node.attributes.text("pad_value");
  return {call.add(std::string(kTokenizeOp), {call[0]}, node.attributes)};
}

std::vector<Value*> lower_murmur_hash(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 1, 1, "positive seed");
  require(dtype_size(call[0]->type.dtype) >= 4, "its input cannot be {}", call[0]->type.dtype);
  return {call.add(std::string(kMurmurHashOp), {call[0]},
                   {{"positive", call.integer("positive", 1)}, {"seed", call.integer("seed", 0)}})};
}

std::vector<Value*> lower_distances(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 2, 1, "metric");
  Value* squares =
      call.add(std::string(kSquaredDistancesOp), {call[0], builder.transpose(call[1], {1, 0})});
  const bool takes_root = node.attributes.has("metric") &&
                          node.attributes.choice("metric", {"sqeuclidean", "euclidean"}) != 0;
  return {takes_root ? call.add("Sqrt", {squares}) : squares};
}

}  // namespace

void add_feature_lowerings(LoweringTable& table) {
  table["ai.onnx.ml::CastMap"] = lower_cast_map;
  table["ai.onnx.ml::DictVectorizer"] = lower_dict_vectorizer;
  table["ai.onnx.ml::FeatureVectorizer"] = lower_feature_vectorizer;
  table["com.microsoft::CDist"] = lower_distances;
  table["com.microsoft::MurmurHash3"] = lower_murmur_hash;
  table["com.microsoft::Tokenizer"] = lower_tokenizer;
}

}  // namespace minirt
