#include "graph/ops/require.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "graph/operator.h"

namespace minirt {
namespace {

void require_rule(ShapeContext& context) {
  require(is_integer(context.dtype(0)) && context.dtype(1) == DType::Bool,
          "it takes integers and a condition");
  same_shape(context);
}

}  // namespace

Value* required(Builder& builder, Value* value, Value* condition, std::string message) {
  const std::optional<Dims> truths = condition->type.elements();
  if (truths && std::ranges::all_of(*truths, [](const Dim& truth) { return truth == 1; })) {
    return value;
  }
  return builder.add(std::string(kRequireOp), {value, condition},
                     {{"message", std::move(message)}});
}

void define_require_operator(OperatorTable& table) {
  table[std::string(kRequireOp)] = {require_rule};
}

}  // namespace minirt
