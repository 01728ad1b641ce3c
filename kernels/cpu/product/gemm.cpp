#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "core/axes.h"
#include "core/dtype.h"
#include "core/limits.h"
#include "core/os.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/prepare.h"
#include "kernels/cpu/product/gemm_blocks.h"

namespace minirt::cpu {
namespace {

using Method = BlockedProduct::Method;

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

  BlockedProduct::Shape shape;
  Strides a;
  Strides b;
  StridedLoops batch;
};

Method choose_method(const Matrices& matrices, const TileKernels& kernels) {
  const auto [count, m, n, k] = matrices.shape;
  const bool has_long_dots = matrices.a.column == 1 && matrices.b.row == 1 && k >= kernels.lanes;
  if (has_long_dots && std::min(m, n) <= 3) return Method::Dots;
  const bool fits_in_cache = std::cmp_less_equal(k * matrices.b.row * 8, os::cache_size(1));
  if (matrices.b.column == 1 && (m <= kTileRows || fits_in_cache)) return Method::InPlace;
  return Method::Packing;
}

std::string_view name_of(Method method) {
  switch (method) {
    case Method::Packed: return "gemm-packed";
    case Method::Packing: return "gemm-packing";
    case Method::InPlace: return "gemm-in-place";
    default: return "gemm-dots";
  }
}

struct FloatGemm {
  void operator()(const Operands& operands) const {
    const std::int64_t m = matrices.shape.m;
    const void* const* epilogue_operands = operands.inputs + 2;
    TileOutput output =
        epilogue.tile_output(epilogue_operands, operands.output<float>(0), matrices.shape.n);
    output.alpha = alpha;
    const float* b = packed ? packed->data() : operands.input<float>(1);
    plan.for_each_block([&](std::int64_t product, const Block& block) {
      const auto [a_offset, b_offset] = matrices.offsets(product);
      const MatrixView a = {operands.input<float>(0) + a_offset, matrices.a.row, matrices.a.column};
      const auto copy_a = [&](const Block& part, float* target, std::int64_t stride) {
        kernels->copy(a.from(part.row, part.column), part.rows, part.columns, target, stride);
      };
      const GatherBlock gather = copy_a;
      plan.multiply({.a = a,
                     .gather_a = copies_a ? &gather : nullptr,
                     .b = {b + b_offset, matrices.b.row, matrices.b.column},
                     .output = output.from(product * m, 0)},
                    block);
      epilogue.finish(epilogue_operands, output,
                      {product * m + block.row, block.rows, block.column, block.columns});
    });
  }

  const TileKernels* kernels;
  Matrices matrices;
  BlockedProduct plan;
  SplitEpilogue epilogue;
  std::shared_ptr<const PackedFloats> packed;
  float alpha;
  bool copies_a;
};

/// For the types that models rarely multiply. `Sum` is unsigned for integers, which wrap around.
template <typename T, typename Sum>
struct PlainGemm {
  static constexpr std::int64_t kWidth = 64;

  void operator()(const Operands& operands) const {
    plan.for_each_block([&](std::int64_t product, const Block& block) {
      const auto [a_offset, b_offset] = matrices.offsets(product);
      const std::int64_t end = block.column + block.columns;
      Pace pace;
      for (std::int64_t column = block.column; column < end; column += kWidth) {
        for (std::int64_t row = block.row; row < block.row + block.rows; ++row) {
          multiply_row(pace, operands.input<T>(0) + a_offset + row * matrices.a.row,
                       operands.input<T>(1) + b_offset + column * matrices.b.column,
                       std::min(kWidth, end - column),
                       operands.output<T>(0) +
                           (product * matrices.shape.m + row) * matrices.shape.n + column);
        }
      }
    });
  }

  void multiply_row(Pace& pace, const T* a, const T* b, std::int64_t columns, T* c) const {
    std::array<Sum, kWidth> sums = {};
    for (std::int64_t step = 0; step < matrices.shape.k; ++step) {
      pace.add(columns);
      const auto factor = static_cast<Sum>(a[step * matrices.a.column]);
      const T* b_row = b + step * matrices.b.row;
      if (columns == kWidth && matrices.b.column == 1) {  // The compiler vectorizes this one.
        for (std::int64_t index = 0; index < kWidth; ++index) sums[index] += factor * b_row[index];
      } else {
        for (std::int64_t index = 0; index < columns; ++index) {
          sums[index] += factor * b_row[index * matrices.b.column];
        }
      }
    }
    std::copy_n(sums.begin(), columns, c);
    if (alpha == 1) return;
    std::array<double, kWidth> scaled = {};
    for (std::int64_t index = 0; index < columns; ++index) {
      scaled[index] = static_cast<double>(c[index]) * alpha;
    }
    convert_elements(DType::Float64, scaled.data(), dtype_of<T>(), c, columns);
  }

  Matrices matrices;
  BlockedProduct plan;
  float alpha;
};

}  // namespace

Kernel prepare(const GemmProblem& problem) {
  auto packed = std::static_pointer_cast<const PackedFloats>(problem.packed_b);
  const TileKernels& kernels = packed ? *packed->kernels : tile_kernels();
  Matrices matrices(problem);
  const auto [count, m, n, k] = matrices.shape;
  const Method method = packed ? Method::Packed : choose_method(matrices, kernels);
  const BlockedProduct plan(kernels, matrices.shape, method);
  const std::int64_t elements = count * m * (k + n) + (packed ? 1 : count) * k * n;
  Kernel kernel = {.name = "gemm-plain",
                   .run = {},
                   .flops = plan.flops(),
                   .bytes = static_cast<double>(elements * dtype_size(problem.type)),
                   .tasks = plan.most_tasks()};
  const float alpha = problem.alpha;
  switch (problem.type) {
    case DType::Float32: {
      // Tiles read a with any strides, but a transposed one is worth a copy if it is read often.
      const bool copies_a = matrices.a.column != 1 && n > 2 * kernels.panel_width;
      kernel.name = name_of(method);
      kernel.run = FloatGemm{
          &kernels, std::move(matrices), plan, {problem.epilogue, false}, std::move(packed), alpha,
          copies_a};
      break;
    }
    case DType::Float64: kernel.run = PlainGemm<double, double>{matrices, plan, alpha}; break;
    case DType::Int32:
      kernel.run = PlainGemm<std::int32_t, std::uint32_t>{matrices, plan, alpha};
      break;
    case DType::UInt32:
      kernel.run = PlainGemm<std::uint32_t, std::uint32_t>{matrices, plan, alpha};
      break;
    case DType::Int64:
      kernel.run = PlainGemm<std::int64_t, std::uint64_t>{matrices, plan, alpha};
      break;
    case DType::UInt64:
      kernel.run = PlainGemm<std::uint64_t, std::uint64_t>{matrices, plan, alpha};
      break;
    default: fail(ErrorKind::Unsupported, "matrices of {} cannot be multiplied", problem.type);
  }
  return kernel;
}

std::shared_ptr<const PackedWeights> pack(const GemmWeights& weights) {
  const TileKernels& kernels = tile_kernels();
  auto packed = std::make_shared<PackedFloats>(weights.k * round_up(weights.n, kernels.lanes));
  const MatrixView b = {weights.data, weights.row_stride, weights.column_stride};
  constexpr std::int64_t kTaskColumns = 256;
  parallel_for(divide_up(weights.n, kTaskColumns), [&](std::int64_t task) {
    const std::int64_t column = task * kTaskColumns;
    pack_panels(kernels, b.from(0, column), weights.k, std::min(kTaskColumns, weights.n - column),
                packed->data() + column * weights.k);
  });
  return packed;
}

}  // namespace minirt::cpu
