// Chooses a way to compute attention, and shares it among tasks. Where a sum is cut depends on the
// shapes and the spans alone.

#include <algorithm>
#include <bit>
#include <utility>

#include "core/dtype.h"
#include "kernels/cpu/attention/head.h"
#include "kernels/cpu/attention/rows.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/prepare.h"

namespace minirt::cpu {
namespace {

using attention::Call;

/// More queries fill enough lanes of a tile to pay for each head's copy of the keys and values.
bool goes_by_rows(const AttentionProblem& problem) {
  return problem.queries < (problem.heads > problem.key_heads ? 16 : 8);
}

class AttentionByTiles {
 public:
  static constexpr std::string_view kName = "attention-tiles";

  explicit AttentionByTiles(const AttentionProblem& problem)
      : problem_(problem),
        panel_width_(tile_kernels().panel_width),
        most_parts_(divide_up(problem.queries, kLeastTaskQueries)) {
    const auto vectors = divide_up(problem.queries / most_parts_, tile_kernels().lanes);
    const double work = static_cast<double>(problem.keys + 16) *
                        static_cast<double>(problem.depth + problem.value_depth + 16) *
                        static_cast<double>(vectors);
    heads_per_task_ = 1 + static_cast<std::int64_t>((1 << 15) / work);
  }

  std::int64_t tasks() const { return head_groups() * most_parts_; }
  static std::size_t workspace_bytes() { return 0; }

  void operator()(const Operands& operands) const {
    const Call call(problem_, operands);
    const std::int64_t parts =
        std::clamp(divide_up(kTasksPerThread * team_size(), head_groups()),
                   divide_up(problem_.queries, attention::kMostTileQueries), most_parts_);
    parallel_for(head_groups() * parts, [&](std::int64_t task) {
      // In causal attention the last queries take longest, so they go first.
      const std::int64_t part = parts - 1 - task % parts;
      const std::int64_t panels = divide_up(problem_.queries, panel_width_);
      const IndexRange queries = {
          panels * part / parts * panel_width_,
          std::min(problem_.queries, panels * (part + 1) / parts * panel_width_)};
      const std::int64_t first = task / parts * heads_per_task_;
      const std::int64_t end = std::min(head_count(), first + heads_per_task_);
      for (std::int64_t index = first; index < end; ++index) {
        attend_by_tiles(call.head(index / problem_.heads, index % problem_.heads), queries);
      }
    });
  }

 private:
  static constexpr std::int64_t kLeastTaskQueries = 64;
  static constexpr std::int64_t kTasksPerThread = 6;

  std::int64_t head_count() const { return problem_.batch * problem_.heads; }
  std::int64_t head_groups() const { return divide_up(head_count(), heads_per_task_); }

  AttentionProblem problem_;
  std::int64_t panel_width_;
  /// How many tasks may share the queries of a head.
  std::int64_t most_parts_;
  std::int64_t heads_per_task_;
};

/// A task is a chunk of one bundle's keys, or else some whole bundles.
class AttentionByRows {
 public:
  static constexpr std::string_view kName = "attention-rows";

  explicit AttentionByRows(const AttentionProblem& problem)
      : problem_(problem),
        group_rows_(problem.heads / problem.key_heads * problem.queries),
        group_bundles_(divide_up(group_rows_, kMostBundleRows)),
        bundles_(problem.batch * problem.key_heads * group_bundles_),
        bundle_rows_(divide_up(group_rows_, group_bundles_)) {}

  std::int64_t tasks() const {
    return divide_up(bundles_, bundles_per_task(problem_.keys)) * chunks_for(problem_.keys);
  }

  std::size_t workspace_bytes() const {
    const std::int64_t chunks = chunks_for(problem_.keys);
    return chunks == 1 ? 0 : bundles_ * bundle_room(chunks) * sizeof(float);
  }

  void operator()(const Operands& operands) const {
    const Call call(problem_, operands);
    const std::int64_t keys = longest_span(call);
    const std::int64_t chunks = chunks_for(keys);
    if (chunks > 1) return attend_in_chunks(call, chunks, static_cast<float*>(operands.workspace));
    const std::int64_t share = bundles_per_task(keys);
    parallel_for(divide_up(bundles_, share), [&](std::int64_t task) {
      const std::int64_t end = std::min(bundles_, (task + 1) * share);
      for (std::int64_t index = task * share; index < end; ++index) {
        attend_by_rows(call, bundle(index), {});
      }
    });
  }

 private:
  static constexpr std::int64_t kMostBundleRows = 48;
  /// Keys are cut until there are this many tasks, or a task has this little work.
  static constexpr std::int64_t kWantedTasks = 24;
  static constexpr double kLeastTaskWork = 50000;

  /// In multiply-adds, of which reading a number costs about four.
  double work_of_bundle(std::int64_t keys) const {
    return static_cast<double>(keys) * static_cast<double>(bundle_rows_ + 4) *
           static_cast<double>(problem_.depth + problem_.value_depth + 16);
  }

  /// A power of two, so that an odd number of bundles divides evenly among threads.
  std::int64_t chunks_for(std::int64_t keys) const {
    static_assert(std::bit_ceil(std::uint64_t{kWantedTasks}) <= attention::kMostChunks);
    // Each chunk has a state for each row, which must be small beside its keys. The first cut is
    // worth more than the others.
    constexpr std::int64_t kLeastKeys = 256;
    const auto wanted = static_cast<std::int64_t>(
        std::bit_ceil(static_cast<std::uint64_t>(divide_up(kWantedTasks, bundles_))));
    std::int64_t chunks = 1;
    while (chunks < wanted && keys / (2 * chunks) >= (chunks == 1 ? 32 : kLeastKeys) &&
           work_of_bundle(keys / (2 * chunks)) >= kLeastTaskWork) {
      chunks *= 2;
    }
    return chunks;
  }

  std::int64_t bundles_per_task(std::int64_t keys) const {
    return 1 + static_cast<std::int64_t>(kLeastTaskWork / work_of_bundle(keys + 16));
  }

  /// A cache may be mostly empty. Each sequence's last query stands for the others.
  std::int64_t longest_span(const Call& call) const {
    std::int64_t longest = 0;
    for (std::int64_t batch = 0; batch < problem_.batch; ++batch) {
      const attention::Head head = call.head(batch, 0);
      const attention::Query query(head, problem_.queries - 1);
      longest = std::max(longest, query.reach(kFaintAddend).size());
    }
    return longest;
  }

  attention::Bundle bundle(std::int64_t index) const {
    const std::int64_t group = index / group_bundles_;
    const std::int64_t part = index % group_bundles_;
    const std::int64_t first = group % problem_.key_heads * group_rows_;
    return {group / problem_.key_heads,
            {first + group_rows_ * part / group_bundles_,
             first + group_rows_ * (part + 1) / group_bundles_}};
  }

  /// A cache line for the count of complete chunks, and then their states.
  std::int64_t bundle_room(std::int64_t chunks) const {
    return kFloatsPerLine + chunks * bundle_rows_ * attention::state_size(problem_);
  }

  void attend_in_chunks(const Call& call, std::int64_t chunks, float* workspace) const {
    const std::int64_t room = bundle_room(chunks);
    const auto completed = [&](std::int64_t index) {
      return reinterpret_cast<std::int32_t*>(workspace + index * room);
    };
    for (std::int64_t index = 0; index < bundles_; ++index) *completed(index) = 0;
    parallel_for(bundles_ * chunks, [&](std::int64_t task) {
      const std::int64_t index = task / chunks;
      float* states = workspace + index * room + kFloatsPerLine;
      attend_by_rows(call, bundle(index), {task % chunks, chunks, states, completed(index)});
    });
  }

  AttentionProblem problem_;
  /// The rows that share one head of keys.
  std::int64_t group_rows_;
  std::int64_t group_bundles_;
  std::int64_t bundles_;
  /// The most that a bundle has.
  std::int64_t bundle_rows_;
};

template <typename Way>
Kernel prepare_as(const AttentionProblem& problem) {
  Way way(problem);
  const auto features = static_cast<double>(problem.batch * (problem.depth + problem.value_depth));
  const auto rows = static_cast<double>(problem.heads * problem.queries);
  const auto keys = static_cast<double>(problem.keys);
  const auto key_bytes = static_cast<double>(problem.key_heads * dtype_size(problem.cache_type));
  Kernel kernel = {.name = Way::kName,
                   .run = {},
                   .workspace_bytes = way.workspace_bytes(),
                   .flops = 2 * features * rows * keys,
                   .bytes = features * (4 * rows + key_bytes * keys),
                   .tasks = way.tasks()};
  kernel.run = std::move(way);
  return kernel;
}

}  // namespace

Kernel prepare(const AttentionProblem& problem) {
  return goes_by_rows(problem) ? prepare_as<AttentionByRows>(problem)
                               : prepare_as<AttentionByTiles>(problem);
}

}  // namespace minirt::cpu
