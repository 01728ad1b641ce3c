#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "core/weights/weights.h"
#include "graph/builder.h"

namespace minirt {

/// Constant weights in their format. Its inputs are their codes, scales and zero points. It never
/// runs for a reader that packs it, and for any other it is decoded at load.
constexpr std::string_view kWeightsOp = "minirt::Weights";

/// The rows of a table of weights, as Gather picks them along its first axis. With "tied", a
/// product has the same weights, and the rows are read from what was packed for that.
constexpr std::string_view kEmbeddingOp = "minirt::Embedding";

/// A value of that type with the weights' shape, or for a transposed matrix the reverse of it.
Value* add_weights(Builder& builder, const Weights& weights, DType dtype,
                   bool is_transposed = false);

/// The weights that a constant is, or that a minirt::Weights node gives.
std::optional<Weights> held_weights(const Value* value, bool is_transposed);

/// The elements that such a node stands for.
Tensor decoded_weights(const Node& node);
/// Puts them in its place, as a constant.
void replace_by_decoded(Graph& graph, Node& node);

/// Where and how a product or an embedding reads its weights.
struct WeightInput {
  std::size_t index;
  bool is_transposed;
};

/// Nothing for any other node, and for a product with a batch of matrices.
std::optional<WeightInput> weight_input(const Node& node);

/// The weights that such a node holds in that input.
std::optional<Weights> weights_read_by(const Node& node);

}  // namespace minirt
