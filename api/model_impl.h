#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "api/interface.h"
#include "core/function_ref.h"
#include "graph/model_graph.h"
#include "minirt/model.h"
#include "optimizer/optimizer.h"
#include "runtime/run/program.h"

namespace minirt {

struct DeviceCall;

/// What only the library's own callers ask of a run.
struct RunExtras {
  std::vector<PlannedSegment>* described_plans = nullptr;
  const DeviceCall* device_call = nullptr;
  CacheRooms rooms = {};
};

class Model::Impl {
 public:
  /// `rules` has the settings that LoadOptions does not offer.
  Impl(FunctionRef<ModelGraph()> import, const LoadOptions& options, OptimizerOptions rules);

  /// As Model::run_into.
  void run(const TensorMap& inputs, TensorMap& outputs, const RunOptions& options,
           const RunExtras& extras = {}) const;

  const Interface& interface() const { return interface_; }
  const std::map<std::string, std::string>& metadata() const { return model_.metadata; }
  const ModelDescription& description() const { return model_.description; }
  int threads() const { return threads_; }
  /// Null for the CPU.
  DeviceContext* device() const { return device_.get(); }
  const Program& program() const { return *program_; }

 private:
  class Lease;

  int threads_;
  int team_threads_;
  std::optional<std::size_t> max_memory_;
  /// What the weights took when loading ended.
  std::size_t resident_bytes_ = 0;
  std::shared_ptr<DeviceContext> device_;
  ModelGraph model_;
  Interface interface_;
  std::unique_ptr<const Program> program_;

  mutable std::mutex mutex_;
  mutable std::size_t state_count_ = 0;
  mutable int runs_with_surplus_ = 0;
  mutable std::vector<std::unique_ptr<RunState>> idle_states_;
};

/// The optimizer's settings for these options.
OptimizerOptions optimizer_options(const LoadOptions& options);

/// Calls `work` under the options' limits and on their threads. Every exception becomes an Error.
void while_loading(const LoadOptions& options, FunctionRef<void()> work);

}  // namespace minirt
