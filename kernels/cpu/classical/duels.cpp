#include "kernels/cpu/classical/duels.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "core/extents.h"
#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"

namespace minirt::cpu {
namespace {

/// Finds the probabilities p that minimize p'Qp, one coordinate at a time: the second method of Wu,
/// Lin and Weng (2004). It stops as early as LIBSVM does, which decides the third digit.
void couple(std::span<const float> q, std::span<float> qp, std::span<float> p, Pace& pace) {
  const std::size_t classes = p.size();
  std::ranges::fill(p, 1 / static_cast<float>(classes));
  const auto dot_with_p = [&](const float* x) {
    return std::inner_product(p.begin(), p.end(), x, 0.0F);
  };
  for (int round = 0; round < 100; ++round) {
    pace.add(std::ssize(q));
    for (std::size_t one = 0; one < classes; ++one) qp[one] = dot_with_p(&q[one * classes]);
    float pqp = dot_with_p(qp.data());
    const float tolerance = 0.005F / static_cast<float>(classes);
    if (std::ranges::none_of(qp, [&](float x) { return std::abs(x - pqp) >= tolerance; })) return;
    for (std::size_t one = 0; one < classes; ++one) {
      const float* row = &q[one * classes];
      const float step = (pqp - qp[one]) / row[one];
      const float shrink = 1 / (1 + step);
      pqp = (pqp + step * (step * row[one] + 2 * qp[one])) * shrink * shrink;
      p[one] += step;
      for (std::size_t two = 0; two < classes; ++two) {
        qp[two] = (qp[two] + step * row[two]) * shrink;
        p[two] *= shrink;
      }
    }
  }
}

/// `scratch` has room for the wins, and for probabilities also for Q.
void settle_row(const Operands& operands, std::int64_t row, std::int64_t classes,
                bool gives_probabilities, std::span<float> scratch, Pace& pace) {
  const float* parts = operands.input<float>(0) + row * classes * (classes - 1);
  const std::int64_t width = gives_probabilities ? classes : classes * (classes - 1) / 2;
  float* results = operands.output<float>(1) + row * width;
  const std::span wins = scratch.first(classes);
  const std::span q = scratch.subspan(classes);
  std::ranges::fill(scratch, 0.0F);
  pace.add(classes * classes);
  for (std::int64_t one = 0, duel = 0; one < classes; ++one) {
    for (std::int64_t two = one + 1; two < classes; ++two, ++duel) {
      const float score = parts[one * (classes - 1) + two - 1] + parts[two * (classes - 1) + one] +
                          operands.input<float>(1)[duel];
      wins[score > 0 ? one : two] += 1;
      if (!gives_probabilities) {
        results[duel] = score;
        continue;
      }
      const float odds =
          std::exp(score * operands.input<float>(2)[duel] + operands.input<float>(3)[duel]);
      const float first = std::clamp(1 / (1 + odds), 1e-7F, 1 - 1e-7F);
      const float second = 1 - first;
      q[one * classes + one] += second * second;
      q[two * classes + two] += first * first;
      q[one * classes + two] = q[two * classes + one] = -first * second;
    }
  }
  operands.output<std::int64_t>(0)[row] = std::ranges::max_element(wins) - wins.begin();
  if (gives_probabilities) couple(q, wins, std::span(results, classes), pace);
}

}  // namespace

Kernel prepare_duels(std::int64_t rows, std::int64_t classes, bool gives_probabilities) {
  const std::int64_t row_work = classes * classes * (gives_probabilities ? 16 : 1);
  const std::int64_t task_rows = std::max(divide_up(rows, 32), divide_up(8192, row_work));
  const std::int64_t tasks = divide_up(rows, task_rows);
  const std::int64_t used = classes + (gives_probabilities ? classes * classes : 0);
  const std::int64_t pitch = round_up(used, 32);  // No two tasks share a cache line.
  const auto run = [=](const Operands& operands) {
    parallel_for(tasks, [&](std::int64_t task) {
      const std::span scratch(static_cast<float*>(operands.workspace) + task * pitch, used);
      Pace pace;
      for (std::int64_t row = task * task_rows; row < std::min(rows, (task + 1) * task_rows); ++row)
        settle_row(operands, row, classes, gives_probabilities, scratch, pace);
    });
  };
  return {.name = "duels",
          .run = run,
          .workspace_bytes = tasks * pitch * sizeof(float),
          .flops = 32 * static_cast<double>(rows) * static_cast<double>(row_work),
          .bytes = static_cast<double>(rows * classes * classes) * sizeof(float),
          .tasks = tasks};
}

}  // namespace minirt::cpu
