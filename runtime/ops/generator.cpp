#include "core/dtype.h"
#include "graph/operator.h"
#include "runtime/bind/binder.h"
#include "runtime/ops/table.h"

namespace minirt {
namespace {

/// Shape and Size, whose contents rules say all.
void bind_shape(Binder& binder) {
  const Extents numbers =
      to_extents(binder.node().definition->contents_rule(binder.shapes())).value();
  binder.set_output(0, binder.constant(Tensor::copy_of(numbers, binder.output_shape())));
}

void bind_constant_of_shape(Binder& binder) {
  const Tensor value = binder.attributes().get_or("value", Tensor::scalar(0.0F));
  binder.set_output(0, binder.constant(value).broadcast_to(binder.output_shape()));
}

void bind_range(Binder& binder) {
  const View steps =
      binder.converted(binder.iota(binder.output_shape()[0]), compute_type(binder.output_type()));
  binder.set_output(
      0, binder.chain(steps, {{MapOp::Mul, binder.input(2)}, {MapOp::Add, binder.input(0)}}));
}

}  // namespace

void implement_generator_operators(ImplementationTable& table) {
  table["Shape"] = table["Size"] = {bind_shape};
  table["ConstantOfShape"] = {bind_constant_of_shape};
  table["Range"] = {bind_range};
}

}  // namespace minirt
