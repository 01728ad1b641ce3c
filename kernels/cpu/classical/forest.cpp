#include "kernels/cpu/classical/forest.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/extents.h"
#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"

namespace minirt::cpu {
namespace {

constexpr std::int64_t kLanes = Forest::kLanes;

template <typename Body>
[[gnu::always_inline]] inline void for_each_lane(Body body) {
#pragma GCC unroll 16
  for (std::int64_t lane = 0; lane < kLanes; ++lane) body(lane);
}

/// A task takes a block of rows through a share of the trees, one tree after another, so that the
/// tree stays in the cache. Its lanes are rows, or trees if there are too few rows.
template <typename Real>
class ForestWalk {
 public:
  ForestWalk(Forest forest, std::int64_t rows, std::int64_t width, DType output)
      : forest_(std::move(forest)),
        nodes_(Forest::read<Node>(forest_.nodes)),
        trees_(Forest::read<Forest::Tree>(forest_.trees)),
        columns_(Forest::read<Forest::Column>(forest_.columns)),
        votes_(Forest::read<Forest::Vote>(forest_.votes)),
        base_(forest_.base.data<double>()),
        rows_(rows),
        width_(width),
        output_(output) {
    for (const Forest::Tree& tree : trees_) row_steps_ += tree.depth + 1;
    // A large tree repays being fetched only over many rows, whose keys then lie further out.
    const bool has_large_trees = nodes_.size_bytes() > trees_.size() * (8 << 10);
    const std::int64_t key_bytes = has_large_trees ? 128 << 10 : 24 << 10;
    const std::int64_t most_rows =
        std::max(key_bytes / std::ssize(columns_) / std::int64_t{sizeof(Key)}, 4 * kLanes);
    const std::int64_t least_rows = std::max(divide_up(kTaskSteps, row_steps_), 4 * kLanes);
    blocks_ = std::max(divide_up(rows, most_rows), std::min(rows / least_rows, kAmpleTasks));
    block_rows_ = round_up(divide_up(rows, blocks_), kLanes);
    blocks_ = divide_up(rows, block_rows_);
    const std::int64_t shares = std::min(kAmpleTasks / blocks_, rows * row_steps_ / kTaskSteps);
    share_trees_ =
        round_up(divide_up(std::ssize(trees_), std::max<std::int64_t>(shares, 1)), kLanes);
    shares_ = divide_up(std::ssize(trees_), share_trees_);
    stages_keys_ = std::ssize(columns_) < std::min(row_steps_ / shares_, kMostStagedColumns);
  }

  Kernel kernel() const {
    const auto rows = static_cast<double>(rows_);
    return {.name = "forest",
            .run = *this,
            .workspace_bytes = byte_count(DType::Float64, Extents{shares_, rows_, forest_.targets}),
            // For the scheduler: a step takes as long as this much vector arithmetic.
            .flops = 32 * rows * static_cast<double>(row_steps_),
            .bytes = rows * static_cast<double>(width_ + forest_.targets) * sizeof(Real),
            .tasks = blocks_ * shares_};
  }

  void operator()(const Operands& operands) const {
    auto* sums = static_cast<double*>(operands.workspace);
    parallel_for(blocks_ * shares_, [&](std::int64_t task) {
      const std::int64_t share = task / blocks_;
      const std::int64_t row = task % blocks_ * block_rows_;
      const std::int64_t rows = std::min(block_rows_, rows_ - row);
      const Trees rest = trees_.subspan(share * share_trees_);
      score(rest.first(std::min(share_trees_, std::ssize(rest))),
            operands.input<Real>(0) + row * width_, rows,
            sums + (share * rows_ + row) * forest_.targets);
      if (shares_ == 1) finish(operands, row, rows);
    });
    if (shares_ > 1) finish(operands, 0, rows_);
  }

 private:
  using Node = ForestNode<Real>;
  using Key = typename Node::Key;
  using Walks = std::array<const Node*, kLanes>;
  using Trees = std::span<const Forest::Tree>;

  static constexpr std::int64_t kTaskSteps = 4096;
  static constexpr std::int64_t kAmpleTasks = 16;
  static constexpr std::int64_t kMostStagedColumns = 1 << 13;

  bool takes_extreme() const { return forest_.aggregate > Forest::Aggregate::Sum; }

  double combined(double sum, double weight) const {
    if (!takes_extreme()) return sum + weight;
    return forest_.aggregate == Forest::Aggregate::Min ? std::fmin(sum, weight)
                                                       : std::fmax(sum, weight);
  }

  static Key key_in(const Real* row, Forest::Column column) {
    return Node::key_of(row[column.feature], static_cast<Key>(column.nan_key));
  }

  /// Where the trees read each column several times, its keys are made beforehand.
  void score(Trees trees, const Real* x, std::int64_t rows, double* sums) const {
    std::fill_n(sums, rows * forest_.targets, takes_extreme() ? NAN : 0);
    if (!stages_keys_) {
      return walk_block(trees, rows, sums, [=, this](std::int64_t first) {
        return [row = x + first * width_, width = width_, columns = columns_.data()](
                   std::int64_t lane, std::size_t column) {
          return key_in(row + lane * width, columns[column / kLanes]) & -Key{column != 0};
        };
      });
    }
    const std::int64_t count = std::ssize(columns_);
    Key* keys =
        reinterpret_cast<Key*>(thread_scratch(round_up(rows, kLanes) * count * sizeof(Key)));
    const auto keys_of = [=](std::int64_t row) {
      return keys + row / kLanes * kLanes * count + row % kLanes;
    };
    for (std::int64_t row = 0; row < rows; ++row) {
      Key* own = keys_of(row);
      const Real* features = x + row * width_;
      const Forest::Column* columns = columns_.data();
      own[0] = 0;
      for (std::int64_t column = 1; column < count; ++column)
        own[column * kLanes] = key_in(features, columns[column]);
    }
    walk_block(trees, rows, sums, [=](std::int64_t first) {
      return [own = keys_of(first)](std::int64_t lane, std::size_t column) {
        return own[column + lane];
      };
    });
  }

  /// `keys_from(row)` gives a function of a later row's distance, and of a node's column.
  template <typename KeysFrom>
  void walk_block(Trees trees, std::int64_t rows, double* sums, KeysFrom keys_from) const {
    const std::int64_t targets = forest_.targets;
    const std::int64_t full_rows = rows / kLanes * kLanes;
    Pace pace;
    Walks walks;
    for (const Forest::Tree tree : trees.first(full_rows > 0 ? trees.size() : 0)) {
      for (std::int64_t row = 0; row < full_rows; row += kLanes) {
        pace.add(kLanes * (tree.depth + 1));
        for_each_lane([&](std::int64_t lane) { walks[lane] = &nodes_[tree.root]; });
        descend(walks, tree.depth, keys_from(row));
        if (votes_.empty()) {
          double* own = sums + row * targets + tree.target;
          for_each_lane([&](std::int64_t lane) { own[lane * targets] += weight_of(*walks[lane]); });
        } else {
          for_each_lane(
              [&](std::int64_t lane) { add_votes(*walks[lane], sums + (row + lane) * targets); });
        }
      }
    }
    for (std::int64_t row = full_rows; row < rows; ++row) {
      const auto key = [own = keys_from(row)](std::int64_t, std::size_t column) {
        return own(0, column);
      };
      double* own = sums + row * targets;
      for (std::int64_t first = 0; first < std::ssize(trees); first += kLanes) {
        const std::int64_t count = std::min(kLanes, std::ssize(trees) - first);
        std::int32_t depth = 0;
        for_each_lane([&](std::int64_t lane) {
          const Forest::Tree& tree = trees[first + std::min(lane, count - 1)];
          walks[lane] = &nodes_[tree.root];
          depth = std::max(depth, tree.depth);
        });
        pace.add(kLanes * (depth + 1));
        descend(walks, depth, key);
        for_each_lane([&](std::int64_t lane) {
          if (lane >= count) return;
          if (!votes_.empty()) return add_votes(*walks[lane], own);
          own[trees[first + lane].target] += weight_of(*walks[lane]);
        });
      }
    }
  }

  template <typename Keys>
  [[gnu::always_inline]] static void descend(Walks& walks, std::int32_t depth, Keys key) {
    const auto step = [&]() __attribute__((always_inline)) {
      for_each_lane([&](std::int64_t lane) {
        const Node* node = walks[lane];
        const std::ptrdiff_t ahead =
            std::ptrdiff_t{node->next} + std::ptrdiff_t{node->threshold < key(lane, node->column)};
        walks[lane] = node + ahead;
      });
    };
    // Leaving early takes a branch that is hard to predict, which only a deep tree repays.
    constexpr std::int32_t kSureSteps = 8;
    for (std::int32_t level = std::min(depth, kSureSteps); level > 0; --level) step();
    for (std::int32_t level = kSureSteps; level < depth; level += 2) {
      typename Node::Offset any_next = 0;
      for_each_lane([&](std::int64_t lane) { any_next |= walks[lane]->next; });
      if (any_next == 0) return;
      step();
      step();
    }
  }

  static double weight_of(const Node& leaf) { return std::bit_cast<Real>(leaf.threshold); }

  [[gnu::always_inline]] void add_votes(const Node& leaf, double* sums) const {
    for (const Forest::Vote* vote = &votes_[leaf.threshold];; ++vote) {
      sums[vote->target] = combined(sums[vote->target], vote->weight);
      if (vote->is_last != 0) return;
    }
  }

  void finish(const Operands& operands, std::int64_t first_row, std::int64_t rows) const {
    const auto* sums = static_cast<const double*>(operands.workspace);
    const std::int64_t targets = forest_.targets;
    const bool averages = forest_.aggregate == Forest::Aggregate::Average;
    for (std::int64_t row = first_row; row < first_row + rows; ++row) {
      for (std::int64_t target = 0; target < targets; ++target) {
        const std::int64_t at = row * targets + target;
        double sum = sums[at];
        for (std::int64_t share = 1; share < shares_; ++share)
          sum = combined(sum, sums[share * rows_ * targets + at]);
        if (takes_extreme() && std::isnan(sum)) sum = 0;  // No tree voted for it.
        if (averages) sum /= static_cast<double>(trees_.size());
        sum += base_[base_.size() > 1 ? target : 0];
        if (output_ == DType::Float32) {
          operands.output<float>(0)[at] = static_cast<float>(sum);
        } else {
          operands.output<double>(0)[at] = sum;
        }
      }
    }
  }

  Forest forest_;
  std::span<const Node> nodes_;
  Trees trees_;
  std::span<const Forest::Column> columns_;
  std::span<const Forest::Vote> votes_;
  std::span<const double> base_;
  std::int64_t rows_;
  std::int64_t width_;
  DType output_;
  /// The most steps that one row takes through all trees.
  std::int64_t row_steps_ = 0;
  std::int64_t block_rows_;
  std::int64_t blocks_;
  std::int64_t share_trees_;
  std::int64_t shares_;
  bool stages_keys_;
};

}  // namespace

Kernel prepare_forest(const Forest& forest, std::int64_t rows, std::int64_t width, DType input,
                      DType output) {
  if (input == DType::Float32) return ForestWalk<float>(forest, rows, width, output).kernel();
  return ForestWalk<double>(forest, rows, width, output).kernel();
}

}  // namespace minirt::cpu
