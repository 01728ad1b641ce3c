#include "kernels/cpu/product/matmul/direct.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "core/convert.h"
#include "core/dtype.h"
#include "core/format.h"
#include "core/os.h"
#include "kernels/cpu/product/epilogue.h"
#include "kernels/cpu/product/matmul/direct_tile.h"
#include "kernels/cpu/product/panels.h"

namespace minirt::cpu {
namespace {

constexpr std::int64_t kDirectRows = DirectKernels::kTileRows;
/// A b of so many elements stays in the first-level cache.
constexpr std::int64_t kSmallFactor = 4096;
/// So many rows make up for packing b.
constexpr std::int64_t kAmplePackedRows = 128;

bool prefers_dots(const Matrices& matrices, std::int64_t lanes) {
  const auto [count, m, n, k] = matrices.shape;
  if (matrices.a.column != 1 || k < lanes) return false;
  // Each sum ends with a sum across lanes, which only a long one makes up for.
  const bool is_long = k >= 8 * lanes;
  if (matrices.b.row == 1) return std::min(m, n) <= (is_long ? 24 : 3);
  return n < lanes / 2 && is_long && m >= 64 && k <= kSmallFactor;
}

/// Into how many parts each sum is cut, because the results are too few to share among threads.
/// Only the shape decides that, so the bits do not depend on the threads.
std::int64_t count_chunks(const Matrices& matrices) {
  constexpr std::int64_t kAmpleBlocks = 32;
  constexpr double kLeastChunkElements = 1 << 15;
  const auto [count, m, n, k] = matrices.shape;
  // With few rows, memory sets the pace, and it delivers whole rows of b fastest.
  const bool streams_rows = m <= kDirectRows && matrices.b.column == 1;
  const std::int64_t blocks = count * divide_up(m, 32) * divide_up(n, streams_rows ? 2048 : 32);
  if (blocks > kAmpleBlocks / 4) return 1;
  const double elements = static_cast<double>(k) * static_cast<double>(m + n);
  const auto worthwhile = static_cast<std::int64_t>(elements / kLeastChunkElements);
  const std::int64_t least_depth = 16 * std::min(m, n) + 48;
  return std::max<std::int64_t>(1, std::min({kAmpleBlocks / blocks, worthwhile, k / least_depth}));
}

void scale(DType type, std::byte* values, std::int64_t count, float factor) {
  if (type == DType::Float32) {
    for (float& value : std::span(reinterpret_cast<float*>(values), count)) value *= factor;
    return;
  }
  std::array<double, 64> wide = {};
  for (std::int64_t done = 0; done < count; done += std::ssize(wide)) {
    const std::int64_t length = std::min<std::int64_t>(std::ssize(wide), count - done);
    std::byte* piece = values + done * dtype_size(type);
    convert_elements(type, piece, DType::Float64, wide.data(), length);
    for (double& value : wide) value *= factor;
    convert_elements(DType::Float64, wide.data(), type, piece, length);
  }
}

class DirectGemm {
 public:
  DirectGemm(const GemmProblem& problem, Matrices matrices, const DirectKernels& kernels)
      : matrices_(std::move(matrices)),
        panels_(std::static_pointer_cast<const Panels>(problem.packed_b)),
        kernels_(&kernels),
        epilogue_(problem.epilogue, SplitEpilogue::Tiles::None),
        factor_size_(static_cast<std::int64_t>(dtype_size(problem.type))),
        sum_type_(problem.type == DType::Int16 ? DType::Int32 : problem.type),
        sum_size_(static_cast<std::int64_t>(dtype_size(sum_type_))),
        alpha_(problem.alpha) {
    auto& [shape, a, b, batch] = matrices_;
    if (panels_) b = {round_up(shape.n, panels_->kernels->lanes), 1};
    is_transposed_ = shape.n == 1 && shape.m > 1 && a.row == 1 && a.column != 1;
    if (is_transposed_) {
      std::swap(shape.m, shape.n);
      b = {std::exchange(a, {0, b.row}).column, 1};
    }
    uses_dots_ = prefers_dots(matrices_, kernels.lanes);
    const std::int64_t depth = std::max<std::int64_t>(shape.k, 1);
    chunk_depth_ = round_up(divide_up(depth, count_chunks(matrices_)), 32);
    chunks_ = divide_up(depth, chunk_depth_);
    const auto cached = static_cast<std::int64_t>(os::cache_size(2)) / 2 / factor_size_;
    tiling_ = {{shape.count * chunks_, shape.m, shape.n, std::min(depth, chunk_depth_)},
               kernels.lanes,
               kDirectRows,
               kernels.panel_width,
               std::clamp<std::int64_t>(cached / std::min<std::int64_t>(depth, 256), 48, 4096),
               kAmplePackedRows};
  }

  /// Whether it beats the driver on float32.
  bool suits_floats() const {
    const auto [count, m, n, k] = matrices_.shape;
    if (chunks_ > 1 || is_transposed_) return true;
    // The driver's panel is as good, but for many rows that fill no vector.
    if (panels_) return m >= 64 && n % kernels_->lanes != 0 && (uses_dots_ || k <= 128);
    return uses_dots_ || k * n <= kSmallFactor || (m <= kDirectRows && matrices_.b.column == 1);
  }

  Kernel kernel() && {
    const auto [count, m, n, k] = tiling_.shape;
    Kernel result = {
        .name = chunks_ > 1  ? "gemm-deep"
                : uses_dots_ ? "gemm-dots"
                             : "gemm-direct",
        .run = {},
        .workspace_bytes = chunks_ > 1 ? static_cast<std::size_t>(count * m * n * sum_size_) : 0,
        .tasks = tiling_.most_tasks()};
    result.run = std::move(*this);
    return result;
  }

  void operator()(const Operands& operands) const {
    const ProductShape& shape = matrices_.shape;
    auto* sums = static_cast<std::byte*>(chunks_ > 1 ? operands.workspace : operands.outputs[0]);
    tiling_.for_each_block([&](std::int64_t part, const Block& block) {
      multiply(operands, part, block,
               sums + ((part * shape.m + block.row) * shape.n + block.column) * sum_size_);
      if (chunks_ == 1) finish(operands, part, block);
    });
    if (chunks_ > 1) add_chunks(operands);
  }

 private:
  /// `part` counts the chunks of all products, and `c` is the block's corner.
  void multiply(const Operands& operands, std::int64_t part, const Block& block,
                std::byte* c) const {
    const auto& [shape, a, b, batch] = matrices_;
    if (shape.k == 0) {
      for (std::int64_t row = 0; row < block.rows; ++row) {
        std::fill_n(c + row * shape.n * sum_size_, block.columns * sum_size_, std::byte{});
      }
      return;
    }
    const std::int64_t first = chunks_ > 1 ? part % chunks_ * chunk_depth_ : 0;
    const auto [a_offset, b_offset] = matrices_.offsets(chunks_ > 1 ? part / chunks_ : part);
    const std::byte* left = operands.input<std::byte>(0) + a_offset * factor_size_;
    const std::byte* right =
        panels_ ? panels_->at(0, 0) : operands.input<std::byte>(1) + b_offset * factor_size_;
    if (is_transposed_) std::swap(left, right);
    left += (block.row * a.row + first * a.column) * factor_size_;
    right += (first * b.row + block.column * b.column) * factor_size_;
    (uses_dots_ ? kernels_->multiply_by_dots
                : kernels_->multiply)({{left, a.row, a.column},
                                       {right, b.row, b.column},
                                       c,
                                       shape.n,
                                       block.rows,
                                       block.columns,
                                       std::min(chunk_depth_, shape.k - first)});
  }

  /// That is a product too, of a row of ones with the chunks' results.
  void add_chunks(const Operands& operands) const {
    const auto [count, m, n, k] = matrices_.shape;
    const double one = 1;
    std::uint64_t ones = 0;
    convert_elements(DType::Float64, &one, sum_type_, &ones, 1);
    for (std::int64_t product = 0; product < count; ++product) {
      const std::int64_t offset = product * m * n * sum_size_;
      adder_->multiply({{&ones, 0, 0},
                        {static_cast<std::byte*>(operands.workspace) + offset * chunks_, m * n, 1},
                        operands.output<std::byte>(0) + offset,
                        m * n,
                        1,
                        m * n,
                        chunks_});
      finish(operands, product, {0, m, 0, n});
    }
  }

  void finish(const Operands& operands, std::int64_t product, const Block& block) const {
    if (alpha_ == 1 && !epilogue_.has_rest()) return;
    const auto [count, m, n, k] = matrices_.shape;
    const Block place =
        is_transposed_ ? Block{product * n + block.column, block.columns, 0, 1}
                       : Block{product * m + block.row, block.rows, block.column, block.columns};
    const std::int64_t stride = is_transposed_ ? 1 : n;
    std::byte* corner =
        operands.output<std::byte>(0) + (place.row * stride + place.column) * sum_size_;
    for (std::int64_t row = 0; alpha_ != 1 && row < place.rows; ++row) {
      scale(sum_type_, corner + row * stride * sum_size_, place.columns, alpha_);
    }
    if (epilogue_.has_rest()) {
      epilogue_.interpret(operands.inputs + 2, place, {corner, stride, 1}, corner, stride);
    }
  }

  Matrices matrices_;
  /// One panel of floats, which is a matrix like any other.
  std::shared_ptr<const Panels> panels_;
  const DirectKernels* kernels_;
  SplitEpilogue epilogue_;
  std::int64_t factor_size_;
  DType sum_type_;
  std::int64_t sum_size_;
  const DirectKernels* adder_ = direct_kernels(sum_type_);
  float alpha_;
  /// The product of a transposed matrix with a column is done as that of a row with the matrix.
  bool is_transposed_ = false;
  bool uses_dots_ = false;
  std::int64_t chunks_ = 1;
  std::int64_t chunk_depth_ = 0;
  Tiling tiling_ = {};
};

}  // namespace

std::optional<Kernel> prepare_direct(const GemmProblem& problem, const Matrices& matrices) {
  const auto* panels = static_cast<const Panels*>(problem.packed_b.get());
  if (panels != nullptr && (!panels->holds_floats() || panels->per_group() > 1)) return {};
  const DirectKernels* kernels = direct_kernels(problem.type);
  if (kernels == nullptr) {
    fail(ErrorKind::Unsupported, "matrices of {} cannot be multiplied", problem.type);
  }
  DirectGemm gemm(problem, matrices, *kernels);
  if (problem.type == DType::Float32 && !gemm.suits_floats()) return {};
  return std::move(gemm).kernel();
}

}  // namespace minirt::cpu
