#include "graph/ops/elementwise.h"

#include "runtime/bind/binder.h"
#include "runtime/ops/table.h"

namespace minirt {
namespace {

View apply_node(Binder& binder, std::vector<View> inputs) {
  std::vector<DType> types;
  for (const View& input : inputs) types.push_back(input.dtype);
  const std::optional<MapProgram> program = elementwise_program(binder.node(), types);
  if (!program) fail(ErrorKind::Unsupported, "inputs of {} are not supported", join(types));
  return binder.map(*program, std::move(inputs));
}

void bind_elementwise(Binder& binder) {
  // A Sum, Min or Max of more inputs than a program takes goes in parts.
  std::vector<View> part;
  for (View& input : binder.inputs()) {
    if (part.size() == MapProgram::kMaxInputs) part = {apply_node(binder, std::move(part))};
    part.push_back(std::move(input));
  }
  binder.set_output(0, apply_node(binder, std::move(part)));
}

void bind_cast(Binder& binder) {
  const View& x = binder.input(0);
  if (x.dtype == binder.output_type()) return binder.set_output(0, x);
  if (x.dtype == DType::String || binder.output_type() == DType::String) {
    fail(ErrorKind::Unsupported, "a Cast between strings and numbers is not supported");
  }
  // A result ends up row-major, so any transposing may as well happen in the same pass.
  const View y = binder.makes_result()
                     ? binder.allocate(binder.output_type(), x.shape)
                     : binder.allocate(binder.output_type(), x.shape, x.memory_order());
  binder.copy(x, y, cast_mode(binder.attributes()));
  binder.set_output(0, y);
}

void bind_bit_cast(Binder& binder) {
  View bits = binder.input(0);
  bits.dtype = binder.output_type() == DType::Bool ? DType::UInt8 : binder.output_type();
  binder.set_output(0, bits);
}

}  // namespace

void implement_elementwise_operators(ImplementationTable& table) {
  for (const std::string_view op : elementwise_operators())
    table[std::string(op)] = {bind_elementwise};
  table["Cast"] = {bind_cast};
  table["BitCast"] = {bind_bit_cast};
}

}  // namespace minirt
