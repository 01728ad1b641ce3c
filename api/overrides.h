#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/fork.h"
#include "core/spill.h"
#include "graph/model_graph.h"
#include "minirt/model.h"
#include "optimizer/optimizer.h"

namespace minirt {

/// A model's own program takes the defaults of its inputs for constants. A run that feeds some of
/// them gets a variant of the model, which is compiled from the graph as it was imported.
class Overrides {
 public:
  using Variant = std::shared_ptr<const Model::Impl>;

  /// Keeps the model's graph, and leaves it a copy in which all defaults are constants.
  Overrides(ModelGraph& model, LoadOptions options, OptimizerOptions rules);

  const std::vector<ValueInfo>& inputs() const { return inputs_; }

  bool any_in(const TensorMap& inputs) const;

  /// The model for the overrides among these inputs. Compiling heeds the run's limits, and takes
  /// its time off their timeout. `resident_bytes` is what the model itself holds.
  Variant variant_for(const TensorMap& inputs, RunOptions& options, std::size_t resident_bytes);

  /// What the variants hold, if the model has a memory limit.
  std::size_t variant_bytes() const { return variant_bytes_; }

 private:
  using Names = std::set<std::string>;

  void spill_weights();
  Variant find(const Names& fed);
  Variant compile(const Names& fed, std::optional<Seconds> timeout, std::size_t resident_bytes);

  std::unique_ptr<Graph> source_;
  std::optional<os::SpillFile> spilled_;
  std::int64_t weight_bytes_;
  LoadOptions options_;
  OptimizerOptions rules_;
  std::vector<ValueInfo> inputs_;

  /// The fork depth of the thread that is compiling, or -1. A mutex would stay locked in a child.
  std::atomic<int> compiler_ = -1;
  std::atomic<std::size_t> variant_bytes_ = 0;
  os::ForkSafeMutex mutex_;
  /// The most recently used first.
  std::list<std::pair<Names, Variant>> variants_;
};

}  // namespace minirt
