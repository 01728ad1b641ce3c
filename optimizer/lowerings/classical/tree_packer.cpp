// Lays trees out as the kernel walks them.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <ranges>
#include <unordered_map>

#include "core/limits.h"
#include "graph/shape_context.h"
#include "optimizer/lowerings/classical/trees.h"

namespace minirt {
namespace {

template <typename T>
Tensor bytes_of(const std::vector<T>& items) {
  const std::span bytes(reinterpret_cast<const std::uint8_t*>(items.data()),
                        items.size() * sizeof(T));
  return Tensor::copy_of(bytes, {std::ssize(bytes)});
}

class TreePacker {
 public:
  explicit TreePacker(Trees trees) : trees_(std::move(trees)), subtrees_(trees_.nodes.size()) {
    index_votes();
    const std::vector<std::int32_t> order = parents_first();
    for (const std::int32_t node : std::views::reverse(order)) describe(node);
  }

  /// Nothing if a column or an offset does not fit the nodes.
  template <typename Real>
  std::optional<Forest> pack() const {
    using Node = ForestNode<Real>;
    const bool lists_votes = !can_hold_weights<Real>();
    Forest forest;
    forest.targets = trees_.targets;
    forest.aggregate = trees_.aggregate;
    std::vector<Forest::Tree> trees;
    std::vector<Forest::Column> columns(1);
    std::unordered_map<std::int64_t, std::int64_t> column_places;
    std::vector<Forest::Vote> votes;
    // By node: where its children or its votes are, since several parents may have a copy of it.
    std::vector<std::int32_t> contents(trees_.nodes.size(), -1);
    // Level by level, which keeps the nodes that every walk visits together.
    std::vector<std::int32_t> sources;
    std::vector<Node> nodes;
    sources.reserve(trees_.nodes.size());
    nodes.reserve(trees_.nodes.size());
    Pace pace;
    for (const std::int32_t root : trees_.roots) {
      trees.push_back({static_cast<std::int32_t>(nodes.size()), subtrees_[root].depth,
                       std::max(subtrees_[root].target, 0)});
      for (sources.push_back(root); nodes.size() < sources.size();) {
        pace.add();
        if (sources.size() > INT32_MAX - 2) return {};
        const std::int32_t source = sources[nodes.size()];
        const Trees::Node& node = trees_.nodes[source];
        std::int32_t& content = contents[source];
        if (node.feature == Trees::kLeaf) {
          if (lists_votes && content < 0) content = list_votes(source, votes);
          nodes.push_back({lists_votes ? content : weight_bits<Real>(source), 0, 0});
          continue;
        }
        if (content < 0) {
          content = static_cast<std::int32_t>(sources.size());
          sources.push_back(node.left);
          sources.push_back(node.right);
        }
        const std::int64_t name = node.nan_goes_left ? node.feature : ~node.feature;
        const auto [place, is_new] = column_places.try_emplace(name, columns.size());
        if (is_new) columns.push_back({node.feature, node.nan_goes_left ? 0 : -1});
        forest.features = std::max<std::int64_t>(forest.features, node.feature + 1);
        const std::int64_t column = place->second * Forest::kLanes;
        const std::int64_t next = content - std::ssize(nodes);
        nodes.push_back({highest_key_to_left<Real>(node),
                         static_cast<decltype(Node::column)>(column),
                         static_cast<decltype(Node::next)>(next)});
        if (nodes.back().column != column || nodes.back().next != next) return {};
      }
    }
    forest.nodes = bytes_of(nodes);
    forest.trees = bytes_of(trees);
    forest.columns = bytes_of(columns);
    forest.votes = bytes_of(votes);
    return forest;
  }

 private:
  static constexpr std::int32_t kNoTarget = -1;
  static constexpr std::int32_t kManyTargets = -2;

  struct Subtree {
    std::int32_t depth = 0;
    /// The one for which each of its leaves has at most one vote.
    std::int32_t target = kNoTarget;
  };

  bool adds() const { return trees_.aggregate <= Forest::Aggregate::Sum; }

  void index_votes() {
    // scikit-learn lists every class at every leaf.
    if (adds())
      std::erase_if(trees_.votes, [](const Trees::Vote& vote) { return vote.weight == 0; });
    require(trees_.votes.size() + trees_.nodes.size() < INT32_MAX, "its trees are too large");
    if (!std::ranges::is_sorted(trees_.votes, {}, &Trees::Vote::leaf))
      std::ranges::stable_sort(trees_.votes, {}, &Trees::Vote::leaf);
    first_votes_.resize(trees_.nodes.size() + 1);
    for (const Trees::Vote& vote : trees_.votes) ++first_votes_[vote.leaf + 1];
    std::partial_sum(first_votes_.begin(), first_votes_.end(), first_votes_.begin());
  }

  std::span<const Trees::Vote> votes_of(std::int32_t leaf) const {
    return std::span(trees_.votes).first(first_votes_[leaf + 1]).subspan(first_votes_[leaf]);
  }

  /// Takes away the nodes that nothing leads to, which leaves only those on or below a cycle.
  std::vector<std::int32_t> parents_first() const {
    std::vector<std::uint32_t> parents(trees_.nodes.size());
    for (const Trees::Node& node : trees_.nodes) {
      if (node.feature == Trees::kLeaf) continue;
      ++parents[node.left];
      ++parents[node.right];
    }
    std::vector<std::int32_t> order;
    order.reserve(parents.size());
    for (std::int32_t start = 0; start < std::ssize(parents); ++start) {
      if (parents[start] != 0) continue;
      order.push_back(start);
      for (std::size_t next = order.size() - 1; next < order.size(); ++next) {
        const Trees::Node& node = trees_.nodes[order[next]];
        parents[order[next]] = UINT32_MAX;  // It is taken.
        if (node.feature == Trees::kLeaf) continue;
        for (const std::int32_t child : {node.left, node.right}) {
          if (--parents[child] == 0) order.push_back(child);
        }
      }
    }
    require(order.size() == parents.size(), "its trees have a cycle");
    return order;
  }

  void describe(std::int32_t index) {
    const Trees::Node& node = trees_.nodes[index];
    Subtree& subtree = subtrees_[index];
    if (node.feature == Trees::kLeaf) {
      const std::span votes = votes_of(index);
      if (!votes.empty()) subtree.target = votes.size() == 1 ? votes[0].target : kManyTargets;
      return;
    }
    const Subtree left = subtrees_[node.left];
    const Subtree right = subtrees_[node.right];
    subtree.depth = std::max(left.depth, right.depth) + 1;
    subtree.target = left.target == kNoTarget ? right.target : left.target;
    if (right.target != kNoTarget && right.target != subtree.target) subtree.target = kManyTargets;
  }

  template <typename Real>
  bool can_hold_weights() const {
    const auto has_many = [&](std::int32_t root) { return subtrees_[root].target == kManyTargets; };
    const auto fits = [](const Trees::Vote& vote) {
      return static_cast<Real>(vote.weight) == vote.weight;
    };
    return adds() && std::ranges::none_of(trees_.roots, has_many) &&
           std::ranges::all_of(trees_.votes, fits);
  }

  template <typename Real>
  typename ForestNode<Real>::Key weight_bits(std::int32_t leaf) const {
    const std::span votes = votes_of(leaf);
    return std::bit_cast<typename ForestNode<Real>::Key>(
        static_cast<Real>(votes.empty() ? 0 : votes[0].weight));
  }

  /// Returns the place of the first. A leaf with none gets one that changes nothing.
  std::int32_t list_votes(std::int32_t leaf, std::vector<Forest::Vote>& list) const {
    const auto first = static_cast<std::int32_t>(list.size());
    for (const Trees::Vote& vote : votes_of(leaf)) list.push_back({vote.weight, vote.target, 0});
    if (std::ssize(list) == first) list.push_back({adds() ? 0 : NAN, 0, 0});
    list.back().is_last = 1;
    return first;
  }

  template <typename Real>
  static typename ForestNode<Real>::Key highest_key_to_left(const Trees::Node& node) {
    const auto nearest = static_cast<Real>(node.threshold);
    const bool goes_right = node.is_strict ? nearest >= node.threshold : nearest > node.threshold;
    return ForestNode<Real>::key_of(nearest, 0) - (goes_right ? 1 : 0);
  }

  Trees trees_;
  std::vector<Subtree> subtrees_;
  /// For each node, and for the end: where its votes begin.
  std::vector<std::int32_t> first_votes_;
};

}  // namespace

Forest pack_trees(Trees trees, DType& dtype) {
  const TreePacker packer(std::move(trees));
  std::optional<Forest> forest = dtype == DType::Float32 ? packer.pack<float>() : std::nullopt;
  if (!forest) {
    dtype = DType::Float64;
    forest = packer.pack<double>();
  }
  if (!forest) fail(ErrorKind::Unsupported, "its trees are too large");
  return std::move(*forest);
}

}  // namespace minirt
