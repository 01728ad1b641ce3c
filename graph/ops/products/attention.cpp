#include "graph/ops/products/attention.h"
#include "graph/operator.h"
#include "graph/ops/products/matrix.h"

namespace minirt {
namespace {

void attention_rule(ShapeContext& context) {
  Dims scores = matmul_shape(context.shape(0), context.shape(1));
  if (context.has_input(3)) scores = broadcast_shapes(scores, context.shape(3));
  context.set_shape(0, matmul_shape(scores, context.shape(2)));
}

}  // namespace

void define_attention_operators(OperatorTable& table) {
  table[std::string(kFusedAttentionOp)] = {attention_rule};
}

}  // namespace minirt
