// Reads both of ONNX's spellings of a tree ensemble.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>

#include "core/limits.h"
#include "graph/shape_context.h"
#include "optimizer/lowerings/classical/trees.h"

namespace minirt {
namespace {

/// Numbered as in TreeEnsemble.
enum class Test : std::uint8_t { AtMost, Below, AtLeast, Above, Equal, Unequal, Member };

std::int32_t checked(std::int64_t index, std::int64_t count, std::string_view what) {
  require(index >= 0 && index < std::min<std::int64_t>(count, INT32_MAX), "{} {} is out of range",
          what, index);
  return static_cast<std::int32_t>(index);
}

/// Finds a node by the numbers of its tree and of itself.
class NodeIndex {
 public:
  NodeIndex(std::span<const std::int64_t> trees, std::span<const std::int64_t> ids)
      : trees_(trees), ids_(ids), sorted_(ids.size()) {
    std::iota(sorted_.begin(), sorted_.end(), 0);
    const auto by_name = [&](std::int32_t one, std::int32_t two) { return name(one) < name(two); };
    // Exporters keep a tree's nodes together, and it is far cheaper to sort each tree.
    for (auto first = sorted_.begin(), end = first; first != sorted_.end(); first = end) {
      while (end != sorted_.end() && trees[*end] == trees[*first]) ++end;
      if (!std::is_sorted(first, end, by_name)) std::sort(first, end, by_name);
    }
    if (!std::ranges::is_sorted(sorted_, by_name)) std::ranges::sort(sorted_, by_name);
    for (std::size_t at = 0; at < sorted_.size(); ++at) {
      const std::int32_t node = sorted_[at];
      if (at == 0 || trees[sorted_[at - 1]] != trees[node]) roots_.push_back(node);
      require(at == 0 || name(sorted_[at - 1]) != name(node), "tree {} has two nodes {}",
              trees[node], ids[node]);
      roots_.back() = std::min(roots_.back(), node);
    }
  }

  /// Of each tree, the node that is listed first.
  const std::vector<std::int32_t>& roots() const { return roots_; }

  std::int32_t find(std::int64_t tree, std::int64_t id) {
    const std::pair wanted(tree, id);
    // A tree's nodes are mostly numbered from 0, and asked for together.
    std::size_t at = offset_ + static_cast<std::size_t>(id);
    if (at >= sorted_.size() || name(sorted_[at]) != wanted) {
      const auto name_of = [&](std::int32_t node) { return name(node); };
      at = std::ranges::lower_bound(sorted_, wanted, {}, name_of) - sorted_.begin();
      require(at < sorted_.size() && name(sorted_[at]) == wanted, "tree {} has no node {}", tree,
              id);
      offset_ = at - static_cast<std::size_t>(id);
    }
    return sorted_[at];
  }

 private:
  std::pair<std::int64_t, std::int64_t> name(std::int32_t node) const {
    return {trees_[node], ids_[node]};
  }

  std::span<const std::int64_t> trees_;
  std::span<const std::int64_t> ids_;
  std::vector<std::int32_t> sorted_;
  std::vector<std::int32_t> roots_;
  std::size_t offset_ = 0;
};

class TreeReader {
 public:
  TreeReader(const Attributes& attributes, std::int64_t targets) : attributes_(attributes) {
    trees_.targets = targets;
  }

  Trees read() && {
    attributes_.has("tree_roots") ? read_indexed() : read_identified();
    require(!trees_.roots.empty(), "it has no trees");
    return std::move(trees_);
  }

 private:
  struct Branch {
    std::int64_t feature;
    bool nan_is_true;
    std::int32_t if_true;
    std::int32_t if_false;
  };

  /// One of several lists that run side by side. They are large, so none is copied without need.
  template <typename T = std::int64_t>
  std::span<const T> column(const std::string& name, std::optional<std::size_t> length,
                            bool may_be_empty = false) {
    std::span<const T> values;
    for (const AttributeValue* given :
         {attributes_.find(name), attributes_.find(name + "_as_tensor")}) {
      if (given == nullptr || !values.empty()) continue;
      const auto* list = std::get_if<Extents>(given);
      const Tensor tensor = list != nullptr && !list->empty()
                                ? Tensor::view(*list, {std::ssize(*list)})
                                : attribute_tensor(*given);
      values = columns_.emplace_back(tensor.cast(dtype_of<T>())).template data<T>();
    }
    require(!length || values.size() == length || (values.empty() && may_be_empty),
            "{} has {} entries, not {}", name, values.size(), length.value_or(0));
    return values;
  }

  std::int32_t add_node(Trees::Node node) {
    trees_.nodes.push_back(node);
    return checked(std::ssize(trees_.nodes) - 1, INT32_MAX, "node");
  }

  void add_vote(std::int64_t leaf, std::int64_t target, double weight) {
    pace_.add();
    trees_.votes.push_back(
        {static_cast<std::int32_t>(leaf), checked(target, trees_.targets, "target"), weight});
  }

  /// A binary search among sorted numbers.
  Trees::Node membership(std::span<const double> members, const Branch& branch) {
    pace_.add();
    const std::int32_t feature = checked(branch.feature, INT32_MAX, "feature");
    const std::int32_t if_nan = branch.nan_is_true ? branch.if_true : branch.if_false;
    if (members.empty()) return {NAN, feature, if_nan, branch.if_false, false, true};
    const auto among = [&](std::span<const double> part) {
      return part.empty() ? branch.if_false : add_node(membership(part, branch));
    };
    const std::size_t middle = members.size() / 2;
    const std::int32_t below = among(members.first(middle));
    const std::int32_t above = among(members.subspan(middle + 1));
    const std::int32_t not_below =
        add_node({members[middle], feature, branch.if_true, above, false, branch.nan_is_true});
    return {members[middle], feature, below, not_below, true, false};
  }

  Trees::Node comparison(Test test, double value, Branch branch) {
    const std::span<const double> members(&value, std::isnan(value) ? 0 : 1);
    if (test == Test::Unequal)
      return membership(members, {branch.feature, false, branch.if_false, branch.if_true});
    if (test == Test::Equal || members.empty()) return membership(members, branch);
    pace_.add();
    if (test == Test::AtLeast || test == Test::Above)
      branch = {branch.feature, !branch.nan_is_true, branch.if_false, branch.if_true};
    return {value,           checked(branch.feature, INT32_MAX, "feature"), branch.if_true,
            branch.if_false, test == Test::Below || test == Test::AtLeast,  branch.nan_is_true};
  }

  /// TreeEnsembleRegressor's, in which a node goes by the numbers of its tree and of itself.
  void read_identified() {
    const Extents& ids = attributes_.integers("nodes_nodeids");
    const std::size_t count = checked(std::ssize(ids), INT32_MAX, "node");
    const auto trees = column("nodes_treeids", count);
    NodeIndex index(trees, ids);
    trees_.roots = index.roots();
    trees_.nodes.resize(count);

    const auto& modes = attributes_.get<std::vector<std::string>>("nodes_modes");
    require(modes.size() == count, "nodes_modes has {} entries, not {}", modes.size(), count);
    const auto features = column("nodes_featureids", count);
    const auto values = column<double>("nodes_values", count);
    const auto nan_is_true = column("nodes_missing_value_tracks_true", count, true);
    const auto if_true = column("nodes_truenodeids", count);
    const auto if_false = column("nodes_falsenodeids", count);
    constexpr std::array<std::string_view, 6> kModes = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                        "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
    for (std::size_t node = 0; node < count; ++node) {
      const std::string_view mode = modes[node];
      if (mode == "LEAF") continue;
      const std::size_t test = std::ranges::find(kModes, mode) - kModes.begin();
      if (test == kModes.size())
        fail(ErrorKind::InvalidModel, "the mode '{}' is not LEAF or one of: {}", mode,
             join(kModes));
      const Trees::Node branch = comparison(
          static_cast<Test>(test), values[node],
          {features[node], !nan_is_true.empty() && nan_is_true[node] != 0,
           index.find(trees[node], if_true[node]), index.find(trees[node], if_false[node])});
      trees_.nodes[node] = branch;
    }

    const std::string prefix = attributes_.has("class_ids") ? "class_" : "target_";
    const Extents& targets = attributes_.integers(prefix + "ids");
    const auto leaf_trees = column(prefix + "treeids", targets.size());
    const auto leaves = column(prefix + "nodeids", targets.size());
    const auto weights = column<double>(prefix + "weights", targets.size());
    trees_.votes.reserve(targets.size());
    for (std::size_t vote = 0; vote < targets.size(); ++vote)
      add_vote(index.find(leaf_trees[vote], leaves[vote]), targets[vote], weights[vote]);
    if (!attributes_.has("aggregate_function")) return;
    trees_.aggregate = static_cast<Forest::Aggregate>(
        attributes_.choice("aggregate_function", {"AVERAGE", "SUM", "MIN", "MAX"}));
  }

  /// TreeEnsemble's, in which branches and leaves each go by their place in a list.
  void read_indexed() {
    const Extents& features = attributes_.integers("nodes_featureids");
    const Extents& targets = attributes_.integers("leaf_targetids");
    const std::int64_t branches = std::ssize(features);
    const std::int64_t leaves = std::ssize(targets);
    trees_.nodes.resize(checked(branches + leaves, INT32_MAX, "node"));
    const auto weights = column<double>("leaf_weights", leaves);
    for (std::int64_t leaf = 0; leaf < leaves; ++leaf)
      add_vote(branches + leaf, targets[leaf], weights[leaf]);
    const auto children = [&](const std::string& side) {
      return [=, ids = column("nodes_" + side + "nodeids", branches),
              is_leaf = column("nodes_" + side + "leafs", branches)](std::int64_t node) {
        if (is_leaf[node] == 0) return checked(ids[node], branches, "node");
        return static_cast<std::int32_t>(branches) + checked(ids[node], leaves, "leaf");
      };
    };
    const auto if_true = children("true");
    const auto if_false = children("false");
    const auto modes = column("nodes_modes", branches);
    const auto values = column<double>("nodes_splits", branches);
    const auto nan_is_true = column("nodes_missing_value_tracks_true", branches, true);
    // Each set ends with NaN.
    const auto members = column<double>("membership_values", {});
    auto member = members.begin();
    const auto next_set = [&] {
      std::vector<double> set;
      while (member != members.end() && !std::isnan(*member++)) set.push_back(member[-1]);
      std::ranges::sort(set);
      return set;
    };
    for (std::int64_t node = 0; node < branches; ++node) {
      const auto test =
          static_cast<Test>(checked(modes[node], static_cast<int>(Test::Member) + 1, "mode"));
      const Branch branch = {features[node], !nan_is_true.empty() && nan_is_true[node] != 0,
                             if_true(node), if_false(node)};
      const Trees::Node made = test == Test::Member ? membership(next_set(), branch)
                                                    : comparison(test, values[node], branch);
      trees_.nodes[node] = made;
    }
    for (const std::int64_t root : attributes_.integers("tree_roots"))
      trees_.roots.push_back(checked(root, branches, "root"));
    trees_.aggregate = static_cast<Forest::Aggregate>(
        checked(attributes_.integer("aggregate_function"), 4, "aggregate_function"));
  }

  const Attributes& attributes_;
  /// What the spans of `column` refer to.
  std::vector<Tensor> columns_;
  Trees trees_;
  Pace pace_;
};

}  // namespace

Trees read_trees(const Attributes& attributes, std::int64_t targets) {
  return TreeReader(attributes, targets).read();
}

}  // namespace minirt
