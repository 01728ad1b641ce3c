#include "runtime/run/node_setup.h"

#include "core/format.h"
#include "runtime/run/program.h"

namespace minirt {

std::shared_ptr<const PackedWeights> NodeSetup::pack(std::size_t input, const std::string& layout,
                                                     const Packer& packer) {
  auto result = packed(node_->input(input)->constant(), layout, packer);
  release(input);
  return result;
}

std::shared_ptr<const PackedWeights> NodeSetup::packed(const Tensor& weights,
                                                       const std::string& layout,
                                                       const Packer& packer) {
  const std::string key = format("{}{} {}", weights.dtype(), shape_text(weights.shape()), layout);
  std::shared_ptr<const PackedWeights>& result = compilation_->packed[{weights.raw_data(), key}];
  if (!result) result = packer(weights);
  return result;
}

void NodeSetup::release(std::size_t input) {
  const Value& value = *node_->input(input);
  Value* placeholder = graph_->add_value(ValueType::of_shape(value.constant()), value.name);
  placeholder->is_packed = true;
  graph_->set_input(*node_, input, placeholder);
}

std::shared_ptr<const Program> NodeSetup::compile(Graph& subgraph) {
  return std::make_shared<const Program>(subgraph, *compilation_);
}

}  // namespace minirt
