#include "kernels/cpu/forest/forest.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "core/extents.h"
#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"

namespace minirt::cpu {
namespace {

/// These rows go through one tree after another, so that the tree stays in the cache.
constexpr std::int64_t kTaskRows = 64;
/// Walks that advance in step and without branches, so that their loads overlap.
constexpr std::size_t kLanes = 8;

struct Walk {
  const double* features;
  double* scores;
  std::int32_t node;
};

void add_votes(const Forest& forest, const Walk& walk) {
  const std::int32_t end = forest.first_votes[walk.node + 1];
  for (std::int32_t vote = forest.first_votes[walk.node]; vote < end; ++vote) {
    const auto [target, weight] = forest.votes[vote];
    double& score = walk.scores[target];
    switch (forest.aggregate) {
      case Forest::Aggregate::Min: score = std::fmin(score, weight); break;
      case Forest::Aggregate::Max: score = std::fmax(score, weight); break;
      default: score += weight;
    }
  }
}

void finish_walks(const Forest& forest, std::span<Walk> walks, Pace& pace) {
  for (std::int32_t moves = 1; moves != 0;) {
    pace.add(kLanes);
    moves = 0;
    for (Walk& walk : walks) {
      const Forest::Node& node = forest.nodes[walk.node];
      const double x = walk.features[node.feature];
      const int is_inside =
          (static_cast<int>(x >= node.low) & static_cast<int>(x <= node.high)) |
          (static_cast<int>(std::isnan(x)) & static_cast<int>(node.nan_is_inside));
      moves |= walk.node ^ node.next[is_inside];
      walk.node = node.next[is_inside];
    }
  }
  for (const Walk& walk : walks) add_votes(forest, walk);
}

void score_rows(const Forest& forest, const double* x, std::int64_t rows, std::int64_t columns,
                double* y) {
  const std::span scores(y, rows * forest.targets);
  const bool takes_extreme = forest.aggregate > Forest::Aggregate::Sum;
  std::ranges::fill(scores, takes_extreme ? NAN : 0);
  std::array<Walk, kLanes> walks;
  std::size_t count = 0;
  Pace pace;
  for (const std::int32_t root : forest.roots) {
    for (std::int64_t row = 0; row < rows; ++row) {
      walks[count++] = {x + row * columns, y + row * forest.targets, root};
      if (count == kLanes)
        finish_walks(forest, std::span(walks).first(std::exchange(count, 0)), pace);
    }
  }
  finish_walks(forest, std::span(walks).first(count), pace);
  for (double& score : scores) {
    if (takes_extreme && std::isnan(score)) score = 0;  // No tree voted for it.
    if (forest.aggregate == Forest::Aggregate::Average) {
      score /= static_cast<double>(forest.roots.size());
    }
  }
}

}  // namespace

Kernel prepare(std::shared_ptr<const Forest> forest, std::int64_t rows, std::int64_t columns) {
  const std::int64_t tasks = divide_up(rows, kTaskRows);
  // A rough figure, for the scheduler to weigh: some ten comparisons a tree.
  const double flops = 10 * static_cast<double>(rows) * static_cast<double>(forest->roots.size());
  const auto bytes = static_cast<double>(rows * (columns + forest->targets)) * sizeof(double);
  auto run = [=, forest = std::move(forest)](const Operands& operands) {
    parallel_for(tasks, [&](std::int64_t task) {
      const std::int64_t row = task * kTaskRows;
      score_rows(*forest, operands.input<double>(0) + row * columns,
                 std::min(kTaskRows, rows - row), columns,
                 operands.output<double>(0) + row * forest->targets);
    });
  };
  return {.name = "forest", .run = std::move(run), .flops = flops, .bytes = bytes, .tasks = tasks};
}

}  // namespace minirt::cpu
