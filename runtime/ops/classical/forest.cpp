// Reads both of ONNX's spellings of a tree ensemble.

#include "kernels/cpu/forest/forest.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "graph/ops/classical/forest.h"
#include "graph/ops/classical/lookup.h"
#include "runtime/bind/binder.h"
#include "runtime/ops/eager.h"
#include "runtime/run/program.h"

namespace minirt {
namespace {

using cpu::Forest;

/// Numbered as in TreeEnsemble.
enum class Test : std::uint8_t { AtMost, Below, AtLeast, Above, Equal, Unequal, Member };

/// Puts a forest together from a node's attributes, and checks it.
class ForestReader {
 public:
  explicit ForestReader(const Attributes& attributes) : attributes_(attributes) {
    forest_.targets = attributes.integer("n_targets");
  }

  Forest read() && {
    attributes_.has("tree_roots") ? read_indexed() : read_identified();
    require(!forest_.roots.empty(), "it has no trees");
    require_no_cycles();
    for (const std::vector<Forest::Vote>& votes : votes_) {
      forest_.first_votes.push_back(static_cast<std::int32_t>(forest_.votes.size()));
      forest_.votes.insert(forest_.votes.end(), votes.begin(), votes.end());
    }
    forest_.first_votes.push_back(static_cast<std::int32_t>(forest_.votes.size()));
    return std::move(forest_);
  }

 private:
  /// One of several lists that run side by side. An absent one is all zeros if that is allowed.
  template <typename T = std::int64_t>
  std::vector<T> column(const std::string& name, std::size_t length,
                        bool is_optional = false) const {
    const Tensor given = attribute_vector(attributes_, {name, name + "_as_tensor"});
    if (given.size() == 0 && (is_optional || length == 0)) return std::vector<T>(length);
    require(std::cmp_equal(given.size(), length), "{} has {} entries, not {}", name, given.size(),
            length);
    const Tensor values = given.cast(dtype_of<T>());
    return {values.data<T>().begin(), values.data<T>().end()};
  }

  static std::int32_t checked(std::int64_t index, std::int64_t count, std::string_view what) {
    require(index >= 0 && index < std::min<std::int64_t>(count, INT32_MAX), "{} {} is out of range",
            what, index);
    return static_cast<std::int32_t>(index);
  }

  /// Every node begins as a leaf.
  std::int32_t add_node() {
    const std::int32_t index = checked(std::ssize(votes_), INT32_MAX, "node");
    forest_.nodes.push_back({.next = {index, index}});
    votes_.emplace_back();
    return index;
  }

  void add_vote(std::int64_t leaf, std::int64_t target, double weight) {
    votes_[leaf].push_back({checked(target, forest_.targets, "target"), weight});
  }

  void set_branch(std::int64_t index, Test test, std::int64_t feature, double value,
                  bool nan_is_true, std::int32_t if_true, std::int32_t if_false) {
    require(if_true != index && if_false != index, "its trees have a cycle");
    Forest::Node node{
        value, value, checked(feature, INT32_MAX, "feature"), nan_is_true, {if_false, if_true}};
    if (test == Test::AtMost || test == Test::Above) node.low = -INFINITY;
    if (test == Test::AtLeast || test == Test::Below) node.high = INFINITY;
    if (test == Test::Above || test == Test::Below || test == Test::Unequal) {
      std::swap(node.next[0], node.next[1]);
      node.nan_is_inside = !nan_is_true && test != Test::Unequal;
    }
    forest_.features = std::max(forest_.features, feature + 1);
    forest_.nodes[index] = node;
  }

  /// TreeEnsembleRegressor's, in which a node goes by the numbers of its tree and of itself.
  void read_identified() {
    const Extents& ids = attributes_.integers("nodes_nodeids");
    const Extents trees = column("nodes_treeids", ids.size());
    std::map<std::int64_t, std::map<std::int64_t, std::int32_t>> indices;
    for (std::size_t node = 0; node < ids.size(); ++node) {
      const std::int32_t index = add_node();
      if (indices[trees[node]].empty()) forest_.roots.push_back(index);
      require(indices[trees[node]].emplace(ids[node], index).second, "tree {} has two nodes {}",
              trees[node], ids[node]);
    }
    const auto find = [&](std::int64_t tree, std::int64_t id) {
      require(indices[tree].contains(id), "tree {} has no node {}", tree, id);
      return indices[tree][id];
    };

    const auto& modes = attributes_.get<std::vector<std::string>>("nodes_modes");
    require(modes.size() == ids.size(), "nodes_modes has {} entries, not {}", modes.size(),
            ids.size());
    const Extents features = column("nodes_featureids", ids.size());
    const std::vector<double> values = column<double>("nodes_values", ids.size());
    const Extents nan_is_true = column("nodes_missing_value_tracks_true", ids.size(), true);
    const Extents if_true = column("nodes_truenodeids", ids.size());
    const Extents if_false = column("nodes_falsenodeids", ids.size());
    for (std::int64_t node = 0; node < std::ssize(ids); ++node) {
      if (modes[node] == "LEAF") continue;
      const std::size_t test = Attributes{{"mode", modes[node]}}.choice(
          "mode",
          {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"});
      set_branch(node, static_cast<Test>(test), features[node], values[node],
                 nan_is_true[node] != 0, find(trees[node], if_true[node]),
                 find(trees[node], if_false[node]));
    }

    const std::string prefix = attributes_.has("class_ids") ? "class_" : "target_";
    const Extents& targets = attributes_.integers(prefix + "ids");
    const Extents leaf_trees = column(prefix + "treeids", targets.size());
    const Extents leaves = column(prefix + "nodeids", targets.size());
    const std::vector<double> weights = column<double>(prefix + "weights", targets.size());
    for (std::size_t vote = 0; vote < targets.size(); ++vote) {
      add_vote(find(leaf_trees[vote], leaves[vote]), targets[vote], weights[vote]);
    }
    if (!attributes_.has("aggregate_function")) return;
    forest_.aggregate = static_cast<Forest::Aggregate>(
        attributes_.choice("aggregate_function", {"AVERAGE", "SUM", "MIN", "MAX"}));
  }

  /// TreeEnsemble's, in which branches and leaves each go by their place in a list.
  void read_indexed() {
    const Extents& features = attributes_.integers("nodes_featureids");
    const Extents& targets = attributes_.integers("leaf_targetids");
    const std::int64_t branches = std::ssize(features);
    while (votes_.size() < branches + targets.size()) add_node();
    const std::vector<double> weights = column<double>("leaf_weights", targets.size());
    for (std::int64_t leaf = 0; leaf < std::ssize(targets); ++leaf) {
      add_vote(branches + leaf, targets[leaf], weights[leaf]);
    }
    const auto children = [&](const std::string& side) {
      const Extents ids = column("nodes_" + side + "nodeids", branches);
      std::vector<std::int32_t> indices;
      for (const std::int64_t is_leaf : column("nodes_" + side + "leafs", branches)) {
        const std::int64_t id = ids[indices.size()];
        indices.push_back(is_leaf != 0 ? static_cast<std::int32_t>(branches) +
                                             checked(id, std::ssize(targets), "leaf")
                                       : checked(id, branches, "node"));
      }
      return indices;
    };
    const std::vector<std::int32_t> if_true = children("true");
    const std::vector<std::int32_t> if_false = children("false");
    const Extents modes = column("nodes_modes", branches);
    const std::vector<double> values = column<double>("nodes_splits", branches);
    const Extents nan_is_true = column("nodes_missing_value_tracks_true", branches, true);
    const std::vector<double> members = column<double>(
        "membership_values", attribute_vector(attributes_, {"membership_values"}).size());
    auto member = members.begin();
    for (std::int64_t node = 0; node < branches; ++node) {
      const auto test =
          static_cast<Test>(checked(modes[node], static_cast<int>(Test::Member) + 1, "mode"));
      const auto set = [&](std::int64_t index, double value, std::int32_t otherwise) {
        set_branch(index, test, features[node], value, nan_is_true[node] != 0, if_true[node],
                   otherwise);
        return static_cast<std::int32_t>(index);
      };
      // A set, which ends with NaN, becomes a chain of tests for equality.
      std::int32_t otherwise = if_false[node];
      for (; test == Test::Member && member != members.end() && !std::isnan(*member); ++member) {
        otherwise = set(add_node(), *member, otherwise);
      }
      if (test == Test::Member && member != members.end()) ++member;
      set(node, test == Test::Member ? NAN : values[node], otherwise);
    }
    for (const std::int64_t root : attributes_.integers("tree_roots")) {
      forest_.roots.push_back(checked(root, branches, "root"));
    }
    forest_.aggregate = static_cast<Forest::Aggregate>(
        checked(attributes_.integer("aggregate_function"), 4, "aggregate_function"));
  }

  /// Takes away the nodes that nothing leads to, which leaves only those on or below a cycle.
  void require_no_cycles() const {
    std::vector<std::int64_t> parents(forest_.nodes.size());
    std::vector<std::int32_t> freed;
    for (std::int32_t node = 0; node < std::ssize(parents); ++node) {
      for (const std::int32_t child : forest_.nodes[node].next)
        parents[child] += child != node ? 1 : 0;
    }
    for (std::int32_t node = 0; node < std::ssize(parents); ++node) {
      if (parents[node] == 0) freed.push_back(node);
    }
    for (std::size_t next = 0; next < freed.size(); ++next) {
      for (const std::int32_t child : forest_.nodes[freed[next]].next) {
        if (--parents[child] == 0) freed.push_back(child);
      }
    }
    require(freed.size() == parents.size(), "its trees have a cycle");
  }

  const Attributes& attributes_;
  Forest forest_;
  std::vector<std::vector<Forest::Vote>> votes_;
};

std::any read_forest(NodeSetup& setup) {
  return std::make_shared<const Forest>(ForestReader(setup.node().attributes).read());
}

void bind_forest(Binder& binder) {
  const auto& forest = *binder.state<std::shared_ptr<const Forest>>();
  const View x = binder.dense(binder.input(0));
  require(x.shape[1] >= forest->features, "its trees need {} features, but a row has {}",
          forest->features, x.shape[1]);
  const View scores = binder.allocate(DType::Float64, binder.output_shape());
  binder.launch(cpu::prepare(forest, x.shape[0], x.shape[1]), {x}, {scores});
  binder.set_output(0, scores);
}

}  // namespace

void implement_forest_operators(ImplementationTable& table) {
  table[std::string(kForestOp)] = {.bind = bind_forest, .setup = read_forest};
}

}  // namespace minirt
