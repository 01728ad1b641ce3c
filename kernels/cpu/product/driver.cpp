#include "kernels/cpu/product/driver.h"

#include <algorithm>
#include <utility>

#include "core/limits.h"
#include "core/os.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/common/stream.h"

namespace minirt::cpu {
namespace {

using Method = ProductDriver::Method;

constexpr std::int64_t kMostDepth = 1024;
/// A b that is packed as it is used comes in strips this shallow, and so wide enough for the
/// hardware to prefetch their rows.
constexpr std::int64_t kPackingDepth = 256;
/// With this many rows, decoding or packing takes a few percent of a block's time.
constexpr std::int64_t kAmpleDecodedRows = 128;
/// With few rows, weights of fewer bytes are not worth a further task for each thread.
constexpr std::int64_t kLongStream = 2 << 20;

std::int64_t cache_bytes(int level) {
  return static_cast<std::int64_t>(os::cache_size(level));
}

std::int64_t cache_floats(int level) {
  return cache_bytes(level) / 4;
}

/// An odd number of cache lines spreads the rows over all sets of the cache.
std::int64_t byte_row_stride(std::int64_t depth) {
  return (divide_up(depth, kCacheLine) | 1) * kCacheLine;
}

std::int64_t rounded_bytes(const CodeLayout& layout, std::int64_t rows) {
  return rows * groups_in_row(layout) * std::int64_t{sizeof(RoundedGroup)};
}

Method method_for(const Panels& panels, std::int64_t rows) {
  if (panels.integer_kernels != nullptr) return Method::Bytes;
  if (panels.bfloat16_kernels != nullptr) return Method::Bfloat16;
  if (panels.codec == nullptr) return Method::Packed;
  if (panels.rounded_kernels != nullptr) return Method::Rounding;
  return rows <= kFewRows ? Method::FewRows : Method::Decoding;
}

}  // namespace

ProductDriver::ProductDriver(const ProductShape& shape, const TileKernels& kernels, Method method)
    : kernels_(&kernels),
      method_(method),
      tiling_{shape, kernels.lanes, kTileRows, kernels.panel_width, 0} {
  plan_floats();
}

ProductDriver::ProductDriver(const ProductShape& shape, std::shared_ptr<const Panels> panels)
    : ProductDriver(shape, *panels->kernels, method_for(*panels, shape.m)) {
  panels_ = std::move(panels);
  if (method_ == Method::Bytes) plan_bytes();
  if (method_ == Method::Rounding) plan_rounding();
  if (shape.m <= kFewRows) {
    tiling_.tasks_per_thread = std::clamp<std::int64_t>(panels_->group_bytes / kLongStream, 1, 4);
  }
}

void ProductDriver::plan_floats() {
  const std::int64_t width = kernels_->panel_width;
  const std::int64_t k = std::max<std::int64_t>(tiling_.shape.k, 1);
  // The second-level cache holds a slice of a, the panel in use and the one being fetched.
  const std::int64_t room = cache_floats(2);
  std::int64_t most_depth = std::clamp<std::int64_t>(room / 8 / width, 64, kMostDepth);
  if (method_ == Method::Packing) {
    most_depth = std::min(most_depth, kPackingDepth);
    tiling_.ample_rows = kAmpleDecodedRows;
  }
  if ((method_ == Method::Packed && tiling_.shape.m <= 2) || reads_whole_rows()) most_depth = k;
  if (method_ == Method::Decoding) {
    // What is decoded should not leave the first-level cache before it is used.
    most_depth = std::clamp<std::int64_t>(cache_floats(1) / 2 / width, 64, most_depth);
    tiling_.ample_rows = kAmpleDecodedRows;
  }
  slice_depth_ = std::min(k, round_up(divide_up(k, divide_up(k, most_depth)), kFloatsPerLine));
  const std::int64_t strip_room = method_ == Method::Packing ? room / 4 : cache_floats(1) / 2;
  strip_width_ = std::max<std::int64_t>(strip_room / (slice_depth_ * width), 1) * width;
  tiling_.most_rows = std::clamp(room * 5 / 8 / slice_depth_, 4 * kTileRows, 64 * kTileRows);
  if (method_ == Method::Packed && tiling_.shape.m > kFewRows) {
    // With one slice, the rows of a stay in the cache from one block to the next.
    tiling_.most_tasks_per_thread = slice_depth_ == k ? 16 : 8;
  }
}

void ProductDriver::plan_bytes() {
  const std::int64_t height = panels_->integer_kernels->tile_rows;
  const std::int64_t tile_bytes = height * byte_row_stride(tiling_.shape.k);
  strip_width_ =
      std::max<std::int64_t>(cache_bytes(1) / 2 / panels_->panel_bytes, 1) * panels_->width;
  // A lone row reads each panel once, and distant ones side by side.
  if (tiling_.shape.m == 1) strip_width_ = 128 * panels_->width;
  tiling_ = {.shape = tiling_.shape,
             .lanes = kStepBytes * kernels_->lanes,
             .tile_rows = height,
             .panel_width = panels_->width,
             .most_rows = height * std::clamp<std::int64_t>(cache_bytes(2) / 4 / tile_bytes, 2, 32),
             .ample_rows = 4 * height,
             .converts_rows = true};
}

void ProductDriver::plan_rounding() {
  const std::int64_t tile_bytes = rounded_bytes(panels_->layout, kRoundedTileRows);
  const std::int64_t tiles = std::clamp<std::int64_t>(cache_bytes(2) / 2 / tile_bytes, 8, 16);
  tiling_ = {.shape = tiling_.shape,
             .lanes = 2 * kernels_->lanes,
             .tile_rows = kRoundedTileRows,
             .panel_width = panels_->width,
             .most_rows = tiles * kRoundedTileRows,
             .ample_rows = 4 * kRoundedTileRows,
             .converts_rows = true};
}

void ProductDriver::multiply(const Factors& factors, const Block& block,
                             const ProductResult& result, std::int64_t row,
                             std::int64_t column) const {
  const Block place = {row + block.row, block.rows, column + block.column, block.columns};
  if (method_ == Method::Bytes) return multiply_bytes(factors, block, result, place);
  if (reads_whole_rows()) {
    multiply_codes(factors, block, result.tiles.from(place.row, place.column));
  } else {
    multiply_floats(factors, block, result.tiles.from(row, column));
  }
  result.epilogue->finish(result.epilogue_operands, result.tiles, place);
}

/// `output` begins at the block's own corner.
void ProductDriver::multiply_codes(const Factors& factors, const Block& block,
                                   const TileOutput& output) const {
  const std::int64_t k = tiling_.shape.k;
  const CodeLayout& layout = panels_->layout;
  const RoundedKernels* rounded = panels_->rounded_kernels;
  const std::int64_t stride = spread_stride(k);
  const std::int64_t height = rounded != nullptr ? kRoundedTileRows : block.rows;
  const std::int64_t a_room = factors.gather_a != nullptr ? height * stride : 0;
  auto* scratch = reinterpret_cast<float*>(thread_scratch(
      a_room * sizeof(float) + (rounded != nullptr ? rounded_bytes(layout, block.rows) : 0)));
  const auto float_rows = [&](std::int64_t top, std::int64_t rows) {
    if (factors.gather_a == nullptr) {
      return MatrixView{static_cast<const float*>(factors.a), factors.a_row_stride}.from(top, 0);
    }
    (*factors.gather_a)({top, rows, 0, k}, scratch, stride);
    return MatrixView{scratch, stride};
  };
  const std::byte* b = panels_->at(factors.group, block.column / panels_->width);
  if (rounded == nullptr) {
    return panels_->codec->multiply_rows(layout, float_rows(block.row, block.rows), block.rows, b,
                                         block.columns, output);
  }
  auto* tiles = reinterpret_cast<RoundedGroup*>(scratch + a_room);
  for (std::int64_t done = 0; done < block.rows; done += height) {
    const std::int64_t rows = std::min(height, block.rows - done);
    rounded->round(layout, float_rows(block.row + done, rows), rows,
                   tiles + done * groups_in_row(layout));
  }
  rounded->multiply(layout, tiles, block.rows, b, block.columns, output);
}

void ProductDriver::multiply_floats(const Factors& factors, const Block& block,
                                    const TileOutput& output) const {
  const std::int64_t k = tiling_.shape.k;
  const MatrixView a = {static_cast<const float*>(factors.a), factors.a_row_stride,
                        factors.a_column_stride};
  if (method_ == Method::Dots) {
    return kernels_->multiply_by_dots(a.from(block.row, 0), factors.b.from(0, block.column),
                                      block.rows, block.columns, k,
                                      output.from(block.row, block.column));
  }
  const std::int64_t gathered_stride = spread_stride(slice_depth_);
  const bool rounds_a = method_ == Method::Bfloat16;
  const std::int64_t a_room =
      factors.gather_a != nullptr || rounds_a ? block.rows * gathered_stride : 0;
  const bool reads_panels = method_ == Method::Packed || rounds_a;
  const std::int64_t b_room = reads_panels ? 0 : slice_depth_ * strip_width_ + Panels::kDecodeSlack;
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
    if (factors.gather_a != nullptr) {
      (*factors.gather_a)({block.row, block.rows, step, product.depth}, scratch, gathered_stride);
    } else {
      product.a = a.from(block.row, step);
    }
    if (rounds_a) {
      panels_->bfloat16_kernels->round_rows(product.a, block.rows, product.depth, scratch,
                                            gathered_stride);
      product.a = {scratch, gathered_stride, 1};
    }
    multiply_slice(factors, block, output, step, product, scratch + a_room);
  }
}

void ProductDriver::multiply_slice(const Factors& factors, const Block& block, TileOutput output,
                                   std::int64_t first_step, TileProduct& product,
                                   float* packing_room) const {
  const std::int64_t k = tiling_.shape.k;
  output.accumulate = first_step != 0;
  if (first_step + product.depth < k) {
    output.addends = {};
    output.activation = Activation::None;
  }
  const std::int64_t end = block.column + block.columns;
  for (std::int64_t column = block.column; column < end; column += strip_width_) {
    product.columns = std::min(strip_width_, end - column);
    product.output = output.from(block.row, column);
    product.b = packing_room;
    product.panel_depth = product.depth;
    if (method_ == Method::Packed) {
      product.b = factors.b.data + column * k;
      product.panel_depth = k;
      product.first_step = first_step;
      foresee(factors, block, column, first_step, product);
    } else if (method_ == Method::Decoding) {
      panels_->decode(factors.group, column, product.columns, first_step, product.depth,
                      packing_room);
      foresee(factors, block, column, first_step, product);
    } else if (method_ == Method::Bfloat16) {
      product.b =
          reinterpret_cast<const float*>(panels_->at(factors.group, column / panels_->width));
      product.panel_depth = k;
      product.first_step = first_step;
      foresee(factors, block, column, first_step, product);
      panels_->bfloat16_kernels->multiply(product);
      continue;
    } else {
      pack_panels(*kernels_, factors.b.from(first_step, column), product.depth, product.columns,
                  packing_room);
    }
    kernels_->multiply(product);
  }
}

/// Has a strip's product fetch the weights of the one after it. After the last comes the block's
/// next slice, or most likely the block to its right.
void ProductDriver::foresee(const Factors& factors, const Block& block, std::int64_t column,
                            std::int64_t first_step, TileProduct& product) const {
  const auto [count, m, n, k] = tiling_.shape;
  const std::int64_t end = block.column + block.columns;
  const std::int64_t next_step = first_step + product.depth;
  std::int64_t next_column = column + product.columns;
  std::int64_t step = first_step;
  if (next_column == end) {
    step = next_step < k ? next_step : 0;
    next_column = next_step < k ? block.column : end % n;
  }
  const std::int64_t columns = std::min(strip_width_, n - next_column);
  const std::int64_t steps = std::min(slice_depth_, k - step);
  const std::int64_t width = kernels_->panel_width;
  if (method_ == Method::Packed) {
    product.upcoming = factors.b.data + next_column * k + step * std::min(width, columns);
    product.upcoming_count = steps * columns;
    return;
  }
  const std::int64_t panel_floats = panels_->panel_bytes / 4;
  product.upcoming =
      reinterpret_cast<const float*>(panels_->at(factors.group, next_column / width)) +
      panel_floats * step / k;
  product.upcoming_count = panel_floats * steps / k * divide_up(columns, width);
}

/// `place` is the block's own in the result.
void ProductDriver::multiply_bytes(const Factors& factors, const Block& block,
                                   const ProductResult& result, const Block& place) const {
  const Panels& b = *panels_;
  const std::int64_t rows = block.rows;
  const std::int64_t stride = byte_row_stride(tiling_.shape.k);
  const std::int64_t words = rows * (strip_width_ + 2) + 1;
  // The list of excess is written up to one entry beyond its end.
  std::byte* scratch = thread_scratch(2 * rows * stride + words * sizeof(std::int32_t) +
                                      (2 * rows * b.integer_steps + 1) * sizeof(Excess));
  auto* sums = reinterpret_cast<std::int32_t*>(scratch + 2 * rows * stride);
  const CenteredRows a = {.data = reinterpret_cast<std::uint8_t*>(scratch),
                          .stride = stride,
                          .sums = sums + rows * strip_width_,
                          .excess = reinterpret_cast<Excess*>(sums + words),
                          .excess_starts = sums + rows * (strip_width_ + 1),
                          .odd_data = reinterpret_cast<std::uint8_t*>(scratch) + rows * stride};
  ByteRows source = {a.data, stride, rows, tiling_.shape.k, factors.is_signed, factors.zero};
  if (factors.gather_a != nullptr) {
    (*factors.gather_a)({block.row, rows, 0, tiling_.shape.k}, a.data, stride);
  } else {
    source.data = static_cast<const std::uint8_t*>(factors.a) + block.row * factors.a_row_stride;
    source.stride = factors.a_row_stride;
  }
  const Centering centering = b.integer_kernels->center(source, a, b.are_narrow);

  const SplitEpilogue& epilogue = *result.epilogue;
  SplitEpilogue::Steps room;
  const auto steps = epilogue.tile_steps(result.epilogue_operands, room);
  for (std::int64_t done = 0; done < block.columns; done += strip_width_) {
    const Block strip = {place.row, rows, place.column + done,
                         std::min(strip_width_, block.columns - done)};
    const std::int64_t panels = divide_up(strip.columns, b.width);
    void* y = static_cast<std::byte*>(result.data) +
              (strip.row * result.columns + strip.column) * dtype_size(epilogue.result_type());
    // Without steps, the sums wait in memory for the interpreter.
    const std::int64_t width = panels * b.width;
    const IntegerOutput output =
        steps ? IntegerOutput{*steps,
                              strip.row,
                              strip.column,
                              strip.columns,
                              epilogue.result_type(),
                              y,
                              result.columns}
              : IntegerOutput{{}, 0, 0, width, epilogue.sum_type(), sums, width};
    b.integer_kernels->multiply({.a = a,
                                 .rows = rows,
                                 .centering = centering,
                                 .b = reinterpret_cast<const std::uint8_t*>(
                                     b.at(factors.group, (block.column + done) / b.width)),
                                 .steps = b.integer_steps,
                                 .panels = panels,
                                 .output = output});
    if (!steps)
      epilogue.interpret(result.epilogue_operands, strip, {sums, width, 1}, y, result.columns);
  }
}

}  // namespace minirt::cpu
