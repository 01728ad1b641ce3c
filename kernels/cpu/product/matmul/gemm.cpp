#include <utility>

#include "kernels/cpu/prepare.h"
#include "kernels/cpu/product/matmul/direct.h"
#include "kernels/cpu/product/matmul/tiled.h"

namespace minirt::cpu {
namespace {

Kernel prepare_tiled(const GemmProblem& problem, const Matrices& matrices) {
  TiledGemm gemm(problem, matrices);
  Kernel kernel = {.name = gemm.name(), .run = {}, .tasks = gemm.tiling().most_tasks()};
  if (problem.packed_b) {
    kernel.first_reads = first_reads(gemm.tiling(), [&](std::int64_t column, std::int64_t columns) {
      return gemm.weights_of(column, columns);
    });
  }
  kernel.run = [gemm = std::move(gemm)](const Operands& operands) {
    gemm.tiling().for_each_block([&](std::int64_t product, const Block& block) {
      gemm.multiply(operands.inputs, operands.outputs[0], product, block);
    });
  };
  return kernel;
}

}  // namespace

Kernel prepare(const GemmProblem& problem) {
  const Matrices matrices(problem);
  std::optional<Kernel> direct = prepare_direct(problem, matrices);
  Kernel kernel = direct ? std::move(*direct) : prepare_tiled(problem, matrices);
  count_work(problem, matrices.shape, kernel);
  return kernel;
}

}  // namespace minirt::cpu
