#include "optimizer/lowering.h"

#include "graph/onnx/import.h"
#include "optimizer/rewriter.h"

namespace minirt {
namespace {

LoweringTable make_table() {
  LoweringTable table;
  add_attention_lowerings(table);
  add_basic_lowerings(table);
  add_classical_lowerings(table);
  add_recurrent_lowerings(table);
  add_microsoft_lowerings(table);
  add_quantization_lowerings(table);
  return table;
}

LowerFunction find_lowering(const Node& node) {
  const LoweringTable& table = all_lowerings();
  const auto found = table.find(node.op);
  return found != table.end() ? found->second : nullptr;
}

Outcome lower(Rewriter& rewriter, const Node& node) {
  if (rewriter.backend().can_run(node)) return {};
  if (const LowerFunction lowering = find_lowering(node))
    return replace_with(lowering(rewriter, node));
  if (!has_function_body(node)) return decline("minirt does not support this operator");
  std::vector<Value*> outputs = expand_function_body(rewriter.graph(), node);
  if (outputs.empty()) return decline("ONNX defines no function body for these inputs");
  return replace_with(std::move(outputs));
}

}  // namespace

const LoweringTable& all_lowerings() {
  static const LoweringTable table = make_table();
  return table;
}

bool can_lower(const Node& node) {
  return find_lowering(node) != nullptr || has_function_body(node);
}

void add_lowering_rules(std::vector<Rule>& rules) {
  rules.push_back({"lower",
                   "Writes an operator that has no kernel in terms of those that do",
                   Phase::Lowering,
                   {},
                   lower});
}

}  // namespace minirt
