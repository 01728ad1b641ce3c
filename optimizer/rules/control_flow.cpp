#include "graph/ops/control_flow.h"
#include "optimizer/rewriter.h"
#include "optimizer/rule.h"

namespace minirt {
namespace {

Outcome inline_branch(Rewriter& rewriter, const Node& node) {
  if (!node.input(0)->is_constant()) return decline("its condition is not known at load");
  const Graph& branch =
      node.attributes.graph(ShapeContext(node).integer(0) != 0 ? "then_branch" : "else_branch");
  require_arity(node, branch, 0);

  std::vector<Value*> copies(branch.value_count());
  std::size_t capture = node.first_capture(branch);
  for (const Value* input : branch.inputs()) copies[input->index] = node.input(capture++);
  const auto copy_all = [&](const std::vector<Value*>& values) {
    std::vector<Value*> results;
    for (const Value* value : values) {
      if (value != nullptr && copies[value->index] == nullptr) {
        copies[value->index] = rewriter.graph().add_value(value->type, value->name);  // A constant.
      }
      results.push_back(value != nullptr ? copies[value->index] : nullptr);
    }
    return results;
  };
  for (const Node* inner : branch.sorted_nodes()) {
    Node& copy = *rewriter.graph().add_node(inner->op, copy_all(inner->inputs), inner->attributes,
                                            inner->outputs.size(), inner->name);
    copy.opset = inner->opset;
    copy.definition = inner->definition;
    copy.signature = inner->signature;
    copy.custom = inner->custom;
    rewriter.graph().history()->set_original(copy.id, inner->name);
    for (std::size_t index = 0; index < copy.outputs.size(); ++index) {
      const Value& original = *inner->outputs[index];
      Value& output = *(copies[original.index] = copy.outputs[index]);
      output.name = original.name;
      output.type = original.type;
      output.is_omitted = original.is_omitted;
    }
  }
  return replace_with(copy_all(branch.outputs()));
}

}  // namespace

void add_control_flow_rules(std::vector<Rule>& rules) {
  rules.push_back({"inline-branch",
                   "Replaces an If whose condition is constant by the branch that it takes",
                   Phase::Portable,
                   {"If"},
                   inline_branch});
}

}  // namespace minirt
