#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "core/axes.h"
#include "core/dtype.h"
#include "core/limits.h"
#include "core/os.h"
#include "kernels/cpu/prepare.h"
#include "kernels/cpu/product/driver.h"

namespace minirt::cpu {
namespace {

using Method = ProductDriver::Method;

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
    case Method::Dots: return "gemm-dots";
    case Method::Decoding: return "gemm-decoding";
    case Method::FewRows: return "gemm-few-rows";
    case Method::Rounding: return "gemm-rounding";
    default: return "gemm-bytes";
  }
}

struct TiledGemm {
  void operator()(const Operands& operands) const {
    const bool is_in_bytes = driver.method() == Method::Bytes;
    ProductResult result = {operands.outputs[0], matrices.shape.n, &epilogue, operands.inputs + 2};
    Factors shared = {operands.inputs[0], matrices.a.row, matrices.a.column};
    if (is_in_bytes) {
      shared.is_signed = type == DType::Int8;
      shared.zero = *operands.input<std::uint8_t>(1);
    } else {
      result.tiles =
          epilogue.tile_output(result.epilogue_operands, operands.output<float>(0), result.columns);
      result.tiles.alpha = alpha;
      const Panels* panels = driver.panels();
      shared.b = {panels != nullptr ? panels->floats(0) : operands.input<float>(1), matrices.b.row,
                  matrices.b.column};
    }
    driver.tiling().for_each_block([&](std::int64_t product, const Block& block) {
      const auto [a_offset, b_offset] = matrices.offsets(product);
      Factors factors = shared;
      factors.a = operands.input<std::byte>(0) + a_offset * (is_in_bytes ? 1 : 4);
      factors.b.data += b_offset;
      const auto copy_a = [&](const Block& part, void* target, std::int64_t stride) {
        const MatrixView a = {static_cast<const float*>(factors.a), matrices.a.row,
                              matrices.a.column};
        kernels->copy(a.from(part.row, part.column), part.rows, part.columns,
                      static_cast<float*>(target), stride);
      };
      const GatherBlock gather = copy_a;
      if (copies_a) factors.gather_a = &gather;
      driver.multiply(factors, block, result, product * matrices.shape.m, 0);
    });
  }

  const TileKernels* kernels;
  Matrices matrices;
  ProductDriver driver;
  SplitEpilogue epilogue;
  DType type;
  float alpha;
  bool copies_a;
};

/// For the types that models rarely multiply. `Sum` is unsigned for integers, which wrap around.
template <typename T, typename Sum>
struct PlainGemm {
  static constexpr std::int64_t kWidth = 64;

  void operator()(const Operands& operands) const {
    tiling.for_each_block([&](std::int64_t product, const Block& block) {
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
  Tiling tiling;
  float alpha;
};

}  // namespace

Kernel prepare(const GemmProblem& problem) {
  const auto packed = std::static_pointer_cast<const Panels>(problem.packed_b);
  const TileKernels& kernels = packed ? *packed->kernels : tile_kernels();
  Matrices matrices(problem);
  const auto [count, m, n, k] = matrices.shape;
  const ProductDriver driver =
      packed ? ProductDriver(matrices.shape, packed)
             : ProductDriver(matrices.shape, kernels, choose_method(matrices, kernels));
  const Tiling& plan = driver.tiling();
  const bool is_in_bytes = driver.method() == Method::Bytes;
  const DType result = is_in_bytes ? problem.result : problem.type;
  const std::size_t bytes =
      count * m * (k * dtype_size(problem.type) + n * dtype_size(result)) +
      (packed ? packed->group_bytes : count * k * n * dtype_size(problem.type));
  Kernel kernel = {.name = "gemm-plain",
                   .run = {},
                   .flops = 2 * static_cast<double>(count * m * n) * static_cast<double>(k),
                   .bytes = static_cast<double>(bytes),
                   .tasks = plan.most_tasks()};
  const float alpha = problem.alpha;
  if (is_in_bytes || problem.type == DType::Float32) {
    // Tiles read a with any strides, but a transposed one is worth a copy if it is read often.
    const bool copies_a =
        matrices.a.column != 1 && (n > 2 * kernels.panel_width || driver.reads_whole_rows());
    const auto tiles = is_in_bytes ? SplitEpilogue::Tiles::Integers : SplitEpilogue::Tiles::Floats;
    kernel.name = name_of(driver.method());
    kernel.run = TiledGemm{&kernels,     std::move(matrices),
                           driver,       {problem.epilogue, tiles, result},
                           problem.type, alpha,
                           copies_a};
    return kernel;
  }
  switch (problem.type) {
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

}  // namespace minirt::cpu
