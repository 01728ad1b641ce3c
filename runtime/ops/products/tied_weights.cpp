// A language model's table of embeddings is often the weights of its output layer too. Then Gather
// reads the packed weights, and the table, which may be a third of the model, is freed.

#include <algorithm>
#include <cstring>

#include "core/limits.h"
#include "graph/ops/products/matrix.h"
#include "kernels/cpu/prepare.h"
#include "runtime/ops/products/matrix.h"
#include "runtime/run/program.h"

namespace minirt {
namespace {

/// Whether the rows of the table are the columns of the weights, bit for bit.
bool is_transpose_of(const Tensor& table, const Tensor& weights) {
  constexpr std::int64_t kBandElements = 1 << 16;
  const std::int64_t rows = table.shape()[0];
  const std::int64_t columns = table.shape()[1];
  if (weights.shape() != Shape{columns, rows}) return false;
  const std::int64_t band = std::min(rows, round_up(divide_up(kBandElements, columns), 16));
  Tensor transposed = Tensor::uninitialized(DType::Float32, {band, columns});
  const Kernel transpose = cpu::prepare(
      CopyProblem{DType::Float32, DType::Float32, {band, columns}, {1, rows}, {columns, 1}});
  for (std::int64_t next = 0; next < rows; next += band) {
    check_interrupt();
    const std::int64_t row = std::min(next, rows - band);
    const void* source = &weights.data<float>()[row];
    void* target = transposed.mutable_raw_data();
    transpose.run({&source, &target});
    if (std::memcmp(target, &table.data<float>()[row * columns], transposed.byte_size()) != 0) {
      return false;
    }
  }
  return true;
}

bool multiplies_by_table(const Node& node, const Tensor& table) {
  if (node.is_removed || (node.op != "MatMul" && node.op != kFusedMatMulOp)) return false;
  const Tensor& weights = node.input(1)->constant();
  if (weights.dtype() != DType::Float32) return false;
  if (!node.attributes.flag("transB")) return is_transpose_of(table, weights);
  return weights.shape() == table.shape() &&
         std::memcmp(weights.raw_data(), table.raw_data(), table.byte_size()) == 0;
}

}  // namespace

std::any pack_tied_table(NodeSetup& setup) {
  constexpr std::size_t kLeastBytes = 1 << 20;  // Below that, the search is not worth its time.
  const Tensor& table = setup.node().input(0)->constant();
  const bool is_large_table = table.dtype() == DType::Float32 && table.shape().size() == 2 &&
                              table.byte_size() >= kLeastBytes;
  if (!is_large_table || setup.node().attributes.integer("axis") % 2 != 0) return {};
  for (const Node& product : setup.graph().all_nodes()) {
    if (!multiplies_by_table(product, table)) continue;
    setup.release(0);  // First, so that no third copy ever exists.
    return packed_weights(setup, product);
  }
  return {};
}

}  // namespace minirt
