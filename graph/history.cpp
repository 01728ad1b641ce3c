#include "graph/history.h"

#include <set>

namespace minirt {

NodeId History::add_node() {
  records_.emplace_back();
  return records_.size() - 1;
}

void History::set_original(NodeId node, std::string name) {
  records_[node].name = std::move(name);
}

void History::record_replacement(std::vector<NodeId> removed, std::span<const NodeId> added) {
  if (added.empty()) return;
  for (const NodeId node : added) records_[node].replacement = replacements_.size();
  replacements_.push_back(std::move(removed));
}

std::vector<std::string> History::original_names(NodeId node) const {
  std::set<NodeId> ancestors = {node};
  std::vector<NodeId> pending = {node};
  while (!pending.empty()) {
    const std::size_t replacement = records_[pending.back()].replacement;
    pending.pop_back();
    if (replacement == kOriginal) continue;
    for (const NodeId source : replacements_[replacement]) {
      if (ancestors.insert(source).second) pending.push_back(source);
    }
  }
  std::vector<std::string> names;
  for (const NodeId ancestor : ancestors) {
    const std::string& name = records_[ancestor].name;
    if (!name.empty() && (names.empty() || names.back() != name)) names.push_back(name);
  }
  return names;
}

}  // namespace minirt
