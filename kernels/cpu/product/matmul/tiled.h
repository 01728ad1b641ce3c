#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/function_ref.h"
#include "kernels/cpu/product/driver.h"
#include "kernels/cpu/product/matmul/matrices.h"
#include "kernels/kernel.h"

namespace minirt::cpu {

/// A matrix product of float32 or of bytes, on the driver.
class TiledGemm {
 public:
  TiledGemm(const GemmProblem& problem, Matrices matrices);

  std::string_view name() const;
  const Tiling& tiling() const { return driver_.tiling(); }
  /// The packed weights of some columns, from a panel's first on. Empty if they are not packed.
  std::span<const std::byte> weights_of(std::int64_t column, std::int64_t columns) const;

  /// Computes one block of one product. The inputs are those of a GemmProblem.
  void multiply(const void* const* inputs, void* output, std::int64_t product,
                const Block& block) const;

 private:
  Matrices matrices_;
  const TileKernels* kernels_;
  ProductDriver driver_;
  SplitEpilogue epilogue_;
  DType type_;
  float alpha_;
  bool copies_a_;
};

/// Adds a product's operations, and the bytes that it reads and writes, to a kernel's.
void count_work(const GemmProblem& problem, const ProductShape& shape, Kernel& kernel);

/// As Kernel::first_reads, given the weights of the columns from which a thread's share starts.
std::vector<std::span<const std::byte>> first_reads(
    const Tiling& tiling,
    FunctionRef<std::span<const std::byte>(std::int64_t column, std::int64_t columns)> weights_of);

}  // namespace minirt::cpu
