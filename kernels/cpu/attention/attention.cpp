// Chooses a way to compute attention, and shares the heads and their queries among tasks. No way
// of sharing changes a result.

#include <algorithm>
#include <utility>

#include "kernels/cpu/attention/head.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/prepare.h"

namespace minirt::cpu {
namespace {

constexpr std::int64_t kLeastTaskQueries = 64;
constexpr std::int64_t kTasksPerThread = 6;

class Attention {
 public:
  Attention(const AttentionProblem& problem, const TileKernels& kernels)
      : problem_(problem),
        panel_width_(kernels.panel_width),
        goes_by_rows_(problem.queries * 4 <= kernels.lanes &&
                      problem.value_depth % kernels.lanes == 0),
        most_parts_(divide_up(problem.queries, kLeastTaskQueries)) {
    const auto vectors = divide_up(problem.queries / most_parts_, kernels.lanes);
    const double work = static_cast<double>(problem.keys + 16) *
                        static_cast<double>(problem.depth + problem.value_depth + 16) *
                        static_cast<double>(vectors);
    heads_per_task_ = 1 + static_cast<std::int64_t>((1 << 15) / work);
  }

  std::int64_t tasks() const { return head_groups() * most_parts_; }
  bool goes_by_rows() const { return goes_by_rows_; }
  std::int64_t row_room() const { return goes_by_rows_ ? round_up(problem_.keys, 16) : 0; }

  void operator()(const Operands& operands) const {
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
        const attention::Head head = attention::Head::find(problem_, operands, index);
        if (goes_by_rows_) {
          attend_by_rows(head, static_cast<float*>(operands.workspace) + task * row_room());
        } else {
          attend_by_tiles(head, queries);
        }
      }
    });
  }

 private:
  std::int64_t head_count() const { return problem_.batch * problem_.heads; }
  std::int64_t head_groups() const { return divide_up(head_count(), heads_per_task_); }

  AttentionProblem problem_;
  std::int64_t panel_width_;
  bool goes_by_rows_;
  /// How many tasks may share the queries of a head.
  std::int64_t most_parts_;
  std::int64_t heads_per_task_;
};

}  // namespace

Kernel prepare(const AttentionProblem& problem) {
  Attention attention(problem, tile_kernels());
  const std::int64_t features = problem.batch * (problem.depth + problem.value_depth);
  const std::int64_t positions = problem.heads * problem.queries + problem.key_heads * problem.keys;
  Kernel kernel = {.name = attention.goes_by_rows() ? "attention-rows" : "attention-tiles",
                   .run = {},
                   .workspace_bytes = attention.tasks() * attention.row_room() * sizeof(float),
                   .flops = 2 * static_cast<double>(features * problem.heads) *
                            static_cast<double>(problem.queries) *
                            static_cast<double>(problem.keys),
                   .bytes = 4 * static_cast<double>(features * positions),
                   .tasks = attention.tasks()};
  kernel.run = std::move(attention);
  return kernel;
}

}  // namespace minirt::cpu
