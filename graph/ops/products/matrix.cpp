// Products and determinants of matrices.

#include "graph/ops/products/matrix.h"

#include <algorithm>

#include "graph/operator.h"
#include "graph/ops/products/joint.h"

namespace minirt {
namespace {

Dims transposed_if(bool transposed, Dims shape) {
  if (!transposed) return shape;
  require(shape.size() >= 2, "only a matrix can be transposed");
  std::iter_swap(shape.rbegin(), shape.rbegin() + 1);
  return shape;
}

Dims product_shape(const ShapeContext& context) {
  return matmul_shape(transposed_if(context.attributes().flag("transA"), context.shape(0)),
                      transposed_if(context.attributes().flag("transB"), context.shape(1)));
}

void matmul_rule(ShapeContext& context) {
  set_fused_shape(context, product_shape(context), 2);
}

void gemm_rule(ShapeContext& context) {
  // From opset 29 on, A may have any rank. A node that a rewrite made has no opset.
  if (const int opset = context.node().opset; opset != 0 && opset < 29) {
    context.set_shape(0, unknown_dims(2));
    require(context.rank(0) == 2, "before opset 29, both factors must be matrices");
  }
  require(context.rank(1) == 2, "the second factor must be a matrix");
  const Attributes& attributes = context.attributes();
  const Dims shape = matmul_shape(
      transposed_if(attributes.flag("transA") && context.rank(0) > 1, context.shape(0)),
      transposed_if(attributes.flag("transB"), context.shape(1)));
  require_broadcasts_to(context, 2, shape);
  context.set_shape(0, shape);
}

void determinant_rule(ShapeContext& context) {
  const Dims& shape = context.shape(0);
  require(shape.size() >= 2 && may_equal(shape.back(), shape[shape.size() - 2]),
          "the matrices must be square");
  context.set_shape(0, {shape.begin(), shape.end() - 2});
}

}  // namespace

void set_fused_shape(ShapeContext& context, Dims shape, std::size_t first_extra) {
  for (std::size_t index = first_extra; index < context.input_count(); ++index) {
    shape = broadcast_shapes(shape, context.shape(index));
  }
  context.set_shape(0, std::move(shape));
}

Dims matmul_shape(const Dims& left, const Dims& right) {
  require(!left.empty() && !right.empty(), "a factor is a scalar");
  if (!may_equal(left.back(), right[right.size() - std::min<std::size_t>(right.size(), 2)])) {
    fail(ErrorKind::InvalidModel, "cannot multiply {} by {}", dims_text(left), dims_text(right));
  }
  const auto batch = [](const Dims& shape) {
    return Dims(shape.begin(), shape.end() - std::min<std::ptrdiff_t>(std::ssize(shape), 2));
  };
  Dims shape = broadcast_shapes(batch(left), batch(right));
  if (left.size() > 1) shape.push_back(left[left.size() - 2]);
  if (right.size() > 1) shape.push_back(right.back());
  return shape;
}

void define_matrix_operators(OperatorTable& table) {
  table["MatMul"] = table[std::string(kFusedMatMulOp)] = {matmul_rule};
  table["Gemm"] = {gemm_rule};
  table["Det"] = {determinant_rule};
  define_joint_products(table);
}

}  // namespace minirt
