#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/kernel.h"
#include "kernels/product_problems.h"

namespace minirt::cpu {

/// y[row] = x[row / repeats] * transpose(matrices[choices[row]]), for float32. Each matrix that is
/// chosen is multiplied by all its rows at once, and no other is read.
/// Inputs: x, matrices of n x k (null if packed), choices (int64). Outputs: y.
struct ExpertProducts {
  std::int64_t rows;
  std::int64_t repeats;
  std::int64_t experts;
  std::int64_t n;
  std::int64_t k;
  /// One for each expert, or none.
  std::vector<std::shared_ptr<const PackedWeights>> packed;
};

Kernel prepare_expert_products(ExpertProducts problem);

}  // namespace minirt::cpu
