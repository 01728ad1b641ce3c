#include "api/overrides.h"

#include <algorithm>
#include <system_error>
#include <thread>

#include "api/model_impl.h"
#include "core/limits.h"
#include "core/log.h"
#include "graph/defaults.h"

namespace minirt {
namespace {

/// Lets one thread compile at a time, so that a burst of callers makes a variant only once.
class CompilerTurn {
 public:
  explicit CompilerTurn(std::atomic<int>& holder) : holder_(holder) {
    while (holder.exchange(os::fork_depth()) == os::fork_depth()) {
      check_interrupt();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  ~CompilerTurn() { holder_ = -1; }
  CompilerTurn(const CompilerTurn&) = delete;
  CompilerTurn& operator=(const CompilerTurn&) = delete;

 private:
  std::atomic<int>& holder_;
};

void add_constants(Graph& graph, std::set<Tensor*>& constants) {
  const auto add = [&](const std::vector<Value*>& values) {
    for (Value* value : values) {
      if (value != nullptr && value->is_constant()) constants.insert(&value->type.constant);
    }
  };
  add(graph.outputs());
  for (const Node& node : graph.all_nodes()) {
    add(node.inputs);
    for (Graph* subgraph : node.subgraphs()) add_constants(*subgraph, constants);
  }
}

}  // namespace

Overrides::Overrides(ModelGraph& model, LoadOptions options, OptimizerOptions rules)
    : source_(std::move(model.graph)),
      weight_bytes_(model.weight_bytes),
      options_(std::move(options)),
      rules_(std::move(rules)),
      inputs_(overridable_inputs(*source_)) {
  rules_.log = nullptr;
  options_.stop = {};  // It was for the load.
  model.graph = with_defaults_as_constants(*source_);
  spill_weights();
}

/// Folding and packing cannot be undone, and the model's files may be gone when a variant is
/// needed.
void Overrides::spill_weights() {
  constexpr std::size_t kMostKept = std::size_t{4} << 20;
  constexpr std::size_t kLeastSpilled = 1024;
  std::set<Tensor*> constants;
  add_constants(*source_, constants);
  for (auto& [name, tensor] : source_->defaults()) constants.insert(&tensor);
  std::vector<Tensor*> large;
  std::size_t bytes = 0;
  for (Tensor* tensor : constants) {
    if (tensor->dtype() == DType::String || tensor->byte_size() < kLeastSpilled) continue;
    large.push_back(tensor);
    bytes += tensor->byte_size();
  }
  if (bytes <= kMostKept) return;
  try {
    spilled_.emplace(large);
  } catch (const std::system_error& error) {
    log_message(LogLevel::Warning,
                "the model's original weights, which are needed if an input with a default is fed, "
                "stay in memory ({}); set TMPDIR to a folder with room for {}",
                error.what(), bytes_text(static_cast<double>(bytes)));
  }
}

bool Overrides::any_in(const TensorMap& inputs) const {
  return std::ranges::any_of(
      inputs, [&](const auto& entry) { return source_->defaults().contains(entry.name); });
}

Overrides::Variant Overrides::variant_for(const TensorMap& inputs, RunOptions& options,
                                          std::size_t resident_bytes) {
  Names fed;
  for (const auto& [name, tensor] : inputs) {
    if (source_->defaults().contains(name)) fed.insert(name);
  }
  if (Variant variant = find(fed)) return variant;

  Limits limits{.deadline = {}, .stop = options.stop, .memory = {}};
  limits.set_timeout(options.timeout);
  const LimitScope scope(&limits);
  const auto time_left = [&]() -> std::optional<Seconds> {
    if (!limits.deadline) return {};
    return std::max<Seconds>(*limits.deadline - std::chrono::steady_clock::now(), Seconds(0));
  };
  const CompilerTurn turn(compiler_);
  Variant variant = find(fed);
  if (!variant) variant = compile(fed, time_left(), resident_bytes);
  options.timeout = time_left();
  return variant;
}

Overrides::Variant Overrides::find(const Names& fed) {
  const std::scoped_lock lock(mutex_);
  const auto found =
      std::ranges::find_if(variants_, [&](const auto& entry) { return entry.first == fed; });
  if (found == variants_.end()) return nullptr;
  variants_.splice(variants_.begin(), variants_, found);
  return found->second;
}

Overrides::Variant Overrides::compile(const Names& fed, std::optional<Seconds> timeout,
                                      std::size_t resident_bytes) {
  // Each variant packs the weights for itself.
  constexpr std::int64_t kRoom = 256 << 20;
  const std::int64_t most_kept =
      options_.max_memory ? 1 : std::clamp<std::int64_t>(kRoom / (weight_bytes_ + 1), 2, 16);
  decltype(variants_) entry;
  {
    const std::scoped_lock lock(mutex_);
    if (std::ssize(variants_) >= most_kept)
      entry.splice(entry.end(), variants_, std::prev(variants_.end()));
  }
  entry.clear();
  variant_bytes_ = 0;

  LoadOptions options = options_;
  if (timeout) options.timeout = std::min(*timeout, options.timeout.value_or(*timeout));
  const auto import = [&] {
    ModelGraph model;
    model.graph = with_defaults_as_constants(*source_, fed);
    model.weight_bytes = weight_bytes_;
    return model;
  };
  log_message(LogLevel::Info, "compiling the model again, for runs that feed {}", join(fed));
  Variant variant = std::make_shared<const Model::Impl>(import, options, rules_, resident_bytes);
  if (spilled_) spilled_->release_pages();
  entry.emplace_back(fed, variant);
  if (options.max_memory) variant_bytes_ = variant->resident_bytes() - resident_bytes;
  const std::scoped_lock lock(mutex_);
  variants_.splice(variants_.begin(), entry);
  return variant;
}

}  // namespace minirt
