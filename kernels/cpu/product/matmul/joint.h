#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace minirt::cpu {

/// Products of one dense matrix a with several packed ones, in one parallel loop.
///
/// Inputs: a; its zero point, if it is bytes; the scale and the bias of the normalization; the
/// other inputs of the prologue; and those of each epilogue in turn. Outputs: each product's.
struct JointProblem {
  struct Part {
    /// It has no batch.
    GemmProblem product;
    /// Its epilogue reads the result of the part before, which has the same shape. The same thread
    /// then computes each block of both.
    bool reads_previous = false;
  };

  /// Normalizing so few elements again in each task takes less time than a step of its own.
  static bool can_normalize(std::int64_t rows, std::int64_t length) {
    return rows <= 16 && length <= (32 << 10) / rows;
  }

  std::vector<Part> parts;
  /// These two are applied to a first, in this order.
  std::optional<NormalizeProblem> normalization = {};
  std::optional<Epilogue> prologue = {};
};

Kernel prepare(const JointProblem& problem);

}  // namespace minirt::cpu
