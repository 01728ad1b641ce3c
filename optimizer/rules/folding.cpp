// Rules that compute at load what does not depend on the inputs' elements.

#include <algorithm>

#include "graph/inference.h"
#include "optimizer/match.h"
#include "optimizer/rewriter.h"
#include "optimizer/stored_weights.h"

namespace minirt {
namespace {

/// How much one fold, and all of a model's together, may add to the constants.
constexpr double kMostGrowth = 256 << 10;
constexpr std::size_t kMostTotalGrowth = 64 << 20;

Outcome fold_shapes(Rewriter& rewriter, const Node& node) {
  const ValueType& type = node.output()->type;
  if (!type.contents) return {};
  if (const std::optional<Extents> numbers = to_extents(*type.contents)) {
    const Tensor tensor = Tensor::copy_of(*numbers, to_extents(*type.shape).value());
    return replace_with(rewriter.constant(tensor.cast(type.dtype)));
  }
  const std::string key =
      type.text() + join(*type.contents, ",", [](const Dim& dim) { return dim.key(); });
  const Node& first = rewriter.first_with_key(key, node);
  if (&first == &node) return decline("it depends on the inputs' shapes");
  return replace_with(first.output(), rewriter.is_logging() ? dims_text(*type.contents) : "");
}

/// The node's share of the bytes that would be freed with it and its like. Exporters cut a weight
/// into Slices to reorder it, and none of those would free anything alone.
double bytes_freed_with(const Node& node) {
  constexpr std::size_t kMostReaders = 64;
  const auto folds_too = [&](const Use& use) {
    return use.node != nullptr && use.node->op == node.op && are_constant(*use.node);
  };
  double bytes = 0;
  for (const Value* input : node.inputs) {
    if (input == nullptr) continue;
    const bool is_freed =
        is_read_only_by(input, node) ||
        (input->uses.size() <= kMostReaders && std::ranges::all_of(input->uses, folds_too));
    if (!is_freed) continue;
    bytes += static_cast<double>(input->constant().byte_size()) /
             static_cast<double>(input->uses.size());
  }
  return bytes;
}

/// Nothing if only running the node would tell.
std::optional<double> result_bytes(const Node& node) {
  double total = 0;
  for (const Value* output : node.outputs) {
    const std::optional<Extents> shape =
        output->type.shape ? to_extents(*output->type.shape) : std::nullopt;
    if (!shape || !output->type.is_tensor()) return {};
    auto bytes = static_cast<double>(dtype_size(output->type.dtype));
    for (const std::int64_t extent : *shape) bytes *= static_cast<double>(extent);
    total += bytes;
  }
  return total;
}

Outcome fold_constants(Rewriter& rewriter, const Node& node) {
  if (!are_constant(node) || !is_deterministic(node)) return {};
  if (!rewriter.backend().can_run(node)) return decline("it has no kernel of its own");
  if (rewriter.is_portable() ? node.op == "DequantizeLinear" : decodes_weights(node)) {
    return decline("a product may be able to use the weights as they are stored");
  }
  const std::optional<double> bytes = result_bytes(node);
  if (!bytes) return decline("the size of its result is not known");
  const double growth = std::max(*bytes - bytes_freed_with(node), 0.0);
  if (growth > kMostGrowth || (growth > 0 && rewriter.folded_bytes() > kMostTotalGrowth)) {
    return decline("its result would be much larger than the constants that it frees");
  }
  std::vector<Tensor> results;
  try {
    results = rewriter.backend().evaluate(node);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::RunFailed && error.kind() != ErrorKind::Unsupported) throw;
    return decline("it fails on its inputs, which is an error only if it runs");
  }
  rewriter.folded_bytes() += static_cast<std::size_t>(growth);
  std::vector<Value*> constants;
  for (std::size_t index = 0; index < results.size(); ++index) {
    const bool is_read = !node.outputs[index]->uses.empty();
    constants.push_back(is_read ? rewriter.constant(std::move(results[index])) : nullptr);
  }
  return replace_with(std::move(constants));
}

}  // namespace

void add_folding_rules(std::vector<Rule>& rules) {
  rules.push_back({"fold-shapes",
                   "Replaces arithmetic on shapes by its result, or by an earlier node that has it",
                   Phase::Portable,
                   {},
                   fold_shapes});
  rules.push_back({"fold-constants",
                   "Computes a node whose inputs are all constants, within a size budget",
                   Phase::Portable,
                   {},
                   fold_constants});
}

}  // namespace minirt
