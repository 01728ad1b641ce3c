#include "graph/ops/append.h"

#include "graph/operator.h"

namespace minirt {
namespace {

void append_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  const Dims& entries = context.shape(1);
  const auto refuse = [&] {
    fail(ErrorKind::InvalidModel, "a cache of {} cannot take entries of {}",
         dims_text(context.shape(0)), dims_text(entries));
  };
  if (shape.size() != 4 || entries.size() != 4) refuse();
  require(context.dtype(0) == context.dtype(1), "a cache of {} cannot take entries of {}",
          context.dtype(0), context.dtype(1));
  for (const std::size_t axis : {0, 1, 3}) {
    if (!may_equal(shape[axis], entries[axis])) refuse();
    // They are equal if it runs, and the entries have the symbols that the rest of the graph has.
    if (!shape[axis].is_constant()) shape[axis] = entries[axis];
  }
  for (const std::size_t index : {2, 3}) {
    require(may_equal(context.shape(index), Dims{shape[0]}),
            "there must be one length for each batch");
  }
  shape[2] = max(shape[2], context.extents_from(4).at(0));
  context.set_shape(0, std::move(shape));
}

}  // namespace

void define_append_operator(OperatorTable& table) {
  table[std::string(kAppendOp)] = {append_rule, {4}};
}

}  // namespace minirt
