#include "kernels/cpu/product/matmul/experts.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "core/format.h"
#include "core/limits.h"
#include "kernels/cpu/product/driver.h"

namespace minirt::cpu {
namespace {

/// The workspace has an expert's rows of x and of y, and then the numbers of all rows, by expert.
class Experts {
 public:
  explicit Experts(ExpertProducts problem)
      : problem_(std::move(problem)), most_rows_(std::min<std::int64_t>(problem_.rows, 256)) {}

  std::size_t workspace_bytes() const {
    return gathered_floats() * sizeof(float) + problem_.rows * sizeof(std::int64_t);
  }

  void operator()(const Operands& operands) const {
    const auto* choices = operands.input<std::int64_t>(2);
    float* after_rows = static_cast<float*>(operands.workspace) + gathered_floats();
    std::span<std::int64_t> rows(reinterpret_cast<std::int64_t*>(after_rows), problem_.rows);
    std::iota(rows.begin(), rows.end(), 0);
    std::ranges::sort(rows, {}, [&](std::int64_t row) { return std::pair(choices[row], row); });
    while (!rows.empty()) {
      check_interrupt();
      const std::int64_t expert = choices[rows.front()];
      if (expert < 0 || expert >= problem_.experts) {
        fail(ErrorKind::RunFailed, "there is no expert {} among {}", expert, problem_.experts);
      }
      std::int64_t count = 1;
      while (count < std::min(most_rows_, std::ssize(rows)) && choices[rows[count]] == expert)
        ++count;
      multiply_rows(operands, expert, rows.first(count));
      rows = rows.subspan(count);
    }
  }

 private:
  std::int64_t gathered_floats() const {
    return round_up(most_rows_ * (problem_.k + problem_.n), kFloatsPerLine);
  }

  void multiply_rows(const Operands& operands, std::int64_t expert,
                     std::span<const std::int64_t> rows) const {
    const std::int64_t k = problem_.k;
    const std::int64_t n = problem_.n;
    const auto source = [&](std::int64_t row) {
      return operands.input<float>(0) + row / problem_.repeats * k;
    };
    float* y = operands.output<float>(0);
    if (rows.size() == 1) return multiply(operands, expert, 1, source(rows[0]), y + rows[0] * n);
    auto* inputs = static_cast<float*>(operands.workspace);
    float* results = inputs + most_rows_ * k;
    const auto count = std::ssize(rows);
    for (std::int64_t index = 0; index < count; ++index) {
      std::copy_n(source(rows[index]), k, inputs + index * k);
    }
    multiply(operands, expert, count, inputs, results);
    for (std::int64_t index = 0; index < count; ++index) {
      std::copy_n(results + index * n, n, y + rows[index] * n);
    }
  }

  void multiply(const Operands& operands, std::int64_t expert, std::int64_t rows, const float* x,
                float* y) const {
    using Method = ProductDriver::Method;
    const ProductShape shape = {1, rows, problem_.n, problem_.k};
    const bool is_packed = !problem_.packed.empty();
    const ProductDriver driver =
        is_packed
            ? ProductDriver(shape, std::static_pointer_cast<const Panels>(problem_.packed[expert]))
            : ProductDriver(shape, tile_kernels(), rows <= 3 ? Method::Dots : Method::Packing);
    Factors factors = {x, shape.k};
    factors.b = {is_packed ? driver.panels()->floats(0)
                           : operands.input<float>(1) + expert * shape.n * shape.k,
                 1, shape.k};
    const ProductResult result = {y, shape.n, &epilogue_, nullptr,
                                  epilogue_.tile_output(nullptr, y, shape.n)};
    driver.tiling().for_each_block(
        [&](std::int64_t, const Block& block) { driver.multiply(factors, block, result, 0, 0); });
  }

  ExpertProducts problem_;
  /// That go into one product.
  std::int64_t most_rows_;
  SplitEpilogue epilogue_ = {{}, SplitEpilogue::Tiles::Floats};
};

}  // namespace

Kernel prepare_expert_products(ExpertProducts problem) {
  const auto weights = static_cast<double>(problem.n) * static_cast<double>(problem.k);
  const auto* first =
      problem.packed.empty() ? nullptr : static_cast<const Panels*>(problem.packed[0].get());
  const double bytes = first != nullptr ? static_cast<double>(first->group_bytes) : 4 * weights;
  Kernel kernel = {.name = "gemm-experts",
                   .run = {},
                   .flops = 2 * static_cast<double>(problem.rows) * weights,
                   .bytes = static_cast<double>(std::min(problem.rows, problem.experts)) * bytes,
                   .tasks = divide_up(problem.n, kMostPanelWidth)};
  Experts experts(std::move(problem));
  kernel.workspace_bytes = experts.workspace_bytes();
  kernel.run = std::move(experts);
  return kernel;
}

}  // namespace minirt::cpu
