#include "kernels/cpu/product/gemm_blocks.h"

#include <algorithm>

#include "core/limits.h"
#include "core/memory.h"
#include "core/os.h"
#include "kernels/cpu/common/parallel.h"

namespace minirt::cpu {
namespace {

constexpr std::int64_t kMostDepth = 1024;
/// A large b that is read in place is walked along this many rows at once, which is about as many
/// streams as the hardware prefetches.
constexpr std::int64_t kStreamedDepth = 16;
/// Multiply-adds of whole vectors: a few microseconds, and a few milliseconds.
constexpr double kLeastTaskWork = 1 << 13;
constexpr double kMostTaskWork = 1 << 24;
constexpr std::int64_t kTasksPerThread = 4;
/// With this many rows, a block hides the time that its weights take to come from memory.
constexpr std::int64_t kAmpleRows = 48;

std::int64_t cache_floats(int level) {
  return static_cast<std::int64_t>(os::cache_size(level) / sizeof(float));
}

/// The time of a product, in multiply-adds of vectors. With few rows, reading b sets the pace.
double work_of(const BlockedProduct::Shape& shape, std::int64_t lanes) {
  constexpr std::int64_t kStoreCost = 8;
  return static_cast<double>(shape.count) * static_cast<double>(shape.m + 4) *
         static_cast<double>(divide_up(shape.n, lanes)) * static_cast<double>(shape.k + kStoreCost);
}

}  // namespace

std::int64_t part_start(std::int64_t total, std::int64_t unit, std::int64_t parts,
                        std::int64_t part) {
  return std::min(total, divide_up(total, unit) * part / parts * unit);
}

std::int64_t row_groups_of(std::int64_t rows) {
  return rows >= team_size() * kAmpleRows ? team_size() : 1;
}

PackedFloats::PackedFloats(std::int64_t count) : memory(allocate(count * sizeof(float))) {}

MatrixView PackedFloats::column(std::int64_t index, std::int64_t k, std::int64_t n) const {
  const std::int64_t first = index / kernels->panel_width * kernels->panel_width;
  const std::int64_t width = std::min(kernels->panel_width, round_up(n - first, kernels->lanes));
  return {data() + first * k + (index - first), width};
}

void pack_panels(const TileKernels& kernels, MatrixView b, std::int64_t k, std::int64_t n,
                 float* target) {
  // Where rows are contiguous, a few at a time go to all panels, so that b is read in order.
  const std::int64_t band = b.column_stride == 1 ? kStreamedDepth : k;
  for (std::int64_t step = 0; step < k; step += band) {
    for (std::int64_t column = 0; column < n; column += kernels.panel_width) {
      const std::int64_t columns = std::min(kernels.panel_width, n - column);
      const std::int64_t width = (columns + kernels.lanes - 1) & -kernels.lanes;
      kernels.copy(b.from(step, column), std::min(band, k - step), columns,
                   target + column * k + step * width, width);
    }
  }
}

BlockedProduct::BlockedProduct(const TileKernels& kernels, const Shape& shape, Method method)
    : kernels_(&kernels), shape_(shape), method_(method) {
  const std::int64_t k = std::max<std::int64_t>(shape.k, 1);
  const bool is_streamed = method == Method::InPlace && k * shape.n > cache_floats(1);
  // The second-level cache holds a slice of a, the panel in use and the one being fetched.
  const std::int64_t room = cache_floats(2);
  std::int64_t most_depth =
      std::clamp<std::int64_t>(room / 8 / kernels.panel_width, 64, kMostDepth);
  if (is_streamed) most_depth = kStreamedDepth;
  if (method == Method::Packed && shape.m <= 2) most_depth = k;
  slice_depth_ = std::min(k, round_up(divide_up(k, divide_up(k, most_depth)), kFloatsPerLine));
  const std::int64_t panels = cache_floats(1) / 2 / (slice_depth_ * kernels.panel_width);
  strip_width_ = std::max<std::int64_t>(panels, 1) * kernels.panel_width;
  most_rows_ = std::clamp(room * 5 / 8 / slice_depth_, 4 * kTileRows, 64 * kTileRows);
  const double tasks = std::min(work_of(shape, kernels.lanes) / kLeastTaskWork, 1e6);
  most_tasks_ = std::max<std::int64_t>(1, static_cast<std::int64_t>(tasks));
}

double BlockedProduct::flops() const {
  return 2 * static_cast<double>(shape_.count * shape_.m * shape_.n) *
         static_cast<double>(shape_.k);
}

void BlockedProduct::for_each_block(FunctionRef<void(std::int64_t, const Block&)> body) const {
  const auto [count, m, n, k] = shape_;
  if (most_tasks_ == 1 && m <= most_rows_) {
    for (std::int64_t product = 0; product < count; ++product) body(product, {0, m, 0, n});
    return;
  }
  // The threads steer only where the result is cut, which changes no sum.
  const std::int64_t threads = team_size();
  const auto for_deadline =
      static_cast<std::int64_t>(std::min(work_of(shape_, kernels_->lanes) / kMostTaskWork, 1e6));
  const std::int64_t wanted =
      std::min(most_tasks_, std::max(for_deadline, threads == 1 ? 1 : threads * kTasksPerThread));
  const std::int64_t width = kernels_->panel_width;
  const std::int64_t most_row_parts = std::max<std::int64_t>(1, m / (2 * kTileRows));
  const std::int64_t most_column_parts = divide_up(n, width);
  const std::int64_t row_step = count == 1 ? row_groups_of(m) : 1;
  std::int64_t row_parts = round_up(divide_up(m, most_rows_), row_step);
  if (count == 1 && row_step == 1)
    row_parts = std::max(row_parts, std::min(threads, m / kAmpleRows));
  // A block of results must still be in cache for the rest of its epilogue.
  std::int64_t column_parts =
      std::min(most_column_parts, divide_up(divide_up(m, row_parts) * n, cache_floats(2) / 2));
  const auto is_enough = [&] {
    const std::int64_t blocks = count * row_parts * column_parts;
    return blocks >= 4 * wanted ||
           (blocks >= wanted && (blocks % threads == 0 || wanted < threads));
  };
  while (!is_enough()) {
    // Square blocks read the least.
    const bool is_tall =
        m * column_parts > n * row_parts && m / (row_parts + row_step) >= kAmpleRows;
    if (row_parts + row_step <= most_row_parts && (is_tall || column_parts == most_column_parts)) {
      row_parts += row_step;
    } else if (column_parts < most_column_parts) {
      ++column_parts;
    } else {
      break;
    }
  }
  const std::int64_t count_parts = std::min(count, divide_up(4 * wanted, row_parts * column_parts));
  parallel_for(row_parts * count_parts * column_parts, [&](std::int64_t task) {
    const std::int64_t column_part = task % column_parts;
    const std::int64_t count_part = task / column_parts % count_parts;
    const std::int64_t row_part = task / column_parts / count_parts;
    Block block = {};
    block.row = part_start(m, 1, row_parts, row_part);
    block.rows = part_start(m, 1, row_parts, row_part + 1) - block.row;
    block.column = part_start(n, width, column_parts, column_part);
    block.columns = part_start(n, width, column_parts, column_part + 1) - block.column;
    const std::int64_t end = part_start(count, 1, count_parts, count_part + 1);
    for (std::int64_t product = part_start(count, 1, count_parts, count_part); product < end;
         ++product) {
      body(product, block);
    }
  });
}

void BlockedProduct::multiply(const ProductOperands& operands, const Block& block) const {
  const std::int64_t k = shape_.k;
  if (method_ == Method::Dots) {
    return kernels_->multiply_by_dots(operands.a.from(block.row, 0),
                                      operands.b.from(0, block.column), block.rows, block.columns,
                                      k, operands.output.from(block.row, block.column));
  }
  const std::int64_t gathered_stride = spread_stride(slice_depth_);
  const std::int64_t a_room = operands.gather_a != nullptr ? block.rows * gathered_stride : 0;
  const std::int64_t b_room = method_ != Method::Packed ? slice_depth_ * strip_width_ : 0;
  float* scratch = nullptr;
  if (a_room + b_room != 0) {
    scratch = reinterpret_cast<float*>(thread_scratch((a_room + b_room) * sizeof(float)));
  }
  Pace pace;
  for (std::int64_t step = 0; step == 0 || step < k; step += slice_depth_) {
    pace.add((block.rows + 4) * (block.columns + 16) * slice_depth_ / 64);
    TileProduct product = {.rows = block.rows,
                           .columns = 0,
                           .depth = std::min(slice_depth_, k - step),
                           .a = {scratch, gathered_stride, 1},
                           .b = nullptr,
                           .prefetches_output = block.rows > kTileRows};
    if (operands.gather_a != nullptr) {
      (*operands.gather_a)({block.row, block.rows, step, product.depth}, scratch, gathered_stride);
    } else {
      product.a = operands.a.from(block.row, step);
    }
    multiply_slice(operands, block, step, product, scratch + a_room);
  }
}

void BlockedProduct::multiply_slice(const ProductOperands& operands, const Block& block,
                                    std::int64_t first_step, TileProduct& product,
                                    float* packing_room) const {
  const std::int64_t k = shape_.k;
  const std::int64_t next_step = first_step + product.depth;
  TileOutput output = operands.output;
  output.accumulate = first_step != 0;
  if (next_step < k) {
    output.addends = {};
    output.activation = Activation::None;
  }
  const std::int64_t end = block.column + block.columns;
  for (std::int64_t column = block.column; column < end; column += strip_width_) {
    product.columns = std::min(strip_width_, end - column);
    product.output = output.from(block.row, column);
    if (method_ == Method::Packed) {
      product.b = operands.b.data + column * k;
      product.panel_depth = k;
      product.first_step = first_step;
      // After its last strip comes the block's next slice, or most likely the block to its right.
      std::int64_t next_column = column + product.columns;
      std::int64_t step = first_step;
      if (next_column == end) {
        step = next_step < k ? next_step : 0;
        next_column = next_step < k ? block.column : end % shape_.n;
      }
      const std::int64_t columns = std::min(strip_width_, shape_.n - next_column);
      product.upcoming =
          operands.b.data + next_column * k + step * std::min(kernels_->panel_width, columns);
      product.upcoming_count = std::min(slice_depth_, k - step) * columns;
    } else if (method_ == Method::InPlace && (product.columns & (kernels_->lanes - 1)) == 0) {
      product.b = operands.b.from(first_step, column).data;
      product.b_row_stride = operands.b.row_stride;
      product.panel_depth = 0;
    } else {
      pack_panels(*kernels_, operands.b.from(first_step, column), product.depth, product.columns,
                  packing_room);
      product.b = packing_room;
      product.panel_depth = product.depth;
    }
    kernels_->multiply(product);
  }
}

}  // namespace minirt::cpu
