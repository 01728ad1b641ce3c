#include "kernels/cpu/math/determinant.h"

#include <algorithm>
#include <cmath>

#include "core/limits.h"
#include "core/memory.h"

namespace minirt::cpu {
namespace {

/// Gaussian elimination with partial pivoting, in place.
double eliminate(double* matrix, std::int64_t size, Pace& pace) {
  const auto row_at = [&](std::int64_t row) { return matrix + row * size; };
  double determinant = 1;
  for (std::int64_t step = 0; step < size; ++step) {
    pace.add(size);
    double* pivot = row_at(step);
    double* best = pivot;
    for (std::int64_t row = step + 1; row < size; ++row) {
      const double candidate = row_at(row)[step];
      if (std::abs(candidate) > std::abs(best[step]) || std::isnan(candidate)) best = row_at(row);
    }
    if (best != pivot) {
      std::swap_ranges(pivot, pivot + size, best);
      determinant = -determinant;
    }
    determinant *= pivot[step];
    for (std::int64_t row = step + 1; row < size && pivot[step] != 0; ++row) {
      pace.add(size - step);
      double* other = row_at(row);
      const double factor = other[step] / pivot[step];
      for (std::int64_t column = step + 1; column < size; ++column) {
        other[column] -= factor * pivot[column];
      }
    }
  }
  return determinant;
}

}  // namespace

Kernel prepare_determinant(std::int64_t matrices, std::int64_t size) {
  const auto run = [=](const Operands& operands) {
    auto* copy = static_cast<double*>(operands.workspace);
    Pace pace;
    for (std::int64_t matrix = 0; matrix < matrices; ++matrix) {
      copy_bytes(copy, operands.input<double>(0) + matrix * size * size,
                 size * size * sizeof(double));
      operands.output<double>(0)[matrix] = eliminate(copy, size, pace);
    }
  };
  return {.name = "determinant",
          .run = run,
          .workspace_bytes = size * size * sizeof(double),
          .flops = 2.0 / 3 * static_cast<double>(matrices) * std::pow(size, 3)};
}

}  // namespace minirt::cpu
