#pragma once

#include <cstdint>
#include <utility>

#include "core/axes.h"
#include "kernels/cpu/product/tiling.h"
#include "kernels/product_problems.h"

namespace minirt::cpu {

/// The matrices of a problem, with as few batch axes as can be. Batches that share b and continue
/// a's rows become more rows.
struct Matrices {
  struct Strides {
    std::int64_t row;
    std::int64_t column;
  };

  explicit Matrices(const GemmProblem& problem)
      : shape{1, problem.m, problem.n, problem.k},
        a{problem.a.row, problem.k == 1 ? 1 : problem.a.column},
        b{problem.b.row, problem.n == 1 ? 1 : problem.b.column} {
    if (element_count(problem.batch) == 1) return;
    const Extents b_batch = problem.packed_b ? Extents(problem.batch.size()) : problem.b.batch;
    batch = merge_loops({problem.batch, {problem.a.batch, b_batch}});
    const std::int64_t a_stride = batch.strides[0].back();
    if (batch.strides[1].back() == 0 && (shape.m == 1 || a_stride == shape.m * a.row)) {
      if (shape.m == 1) a.row = a_stride;
      shape.m *= batch.extents.back();
      batch.extents.pop_back();
    }
    shape.count = element_count(batch.extents);
  }

  /// Where a and b start for one product.
  std::pair<std::int64_t, std::int64_t> offsets(std::int64_t product) const {
    std::pair<std::int64_t, std::int64_t> result = {0, 0};
    for (std::size_t axis = batch.extents.size(); axis-- > 0;) {
      const std::int64_t index = axis == 0 ? product : product % batch.extents[axis];
      result.first += index * batch.strides[0][axis];
      result.second += index * batch.strides[1][axis];
      if (axis != 0) product /= batch.extents[axis];
    }
    return result;
  }

  ProductShape shape;
  Strides a;
  Strides b;
  StridedLoops batch;
};

}  // namespace minirt::cpu
