#include "kernels/cpu/product/tiling.h"

#include <algorithm>

#include "core/extents.h"
#include "core/os.h"
#include "kernels/cpu/common/parallel.h"

namespace minirt::cpu {
namespace {

/// In instructions: a few microseconds, and a few milliseconds.
constexpr double kLeastTaskWork = 1 << 13;
constexpr double kMostTaskWork = 1 << 24;
/// Some 20 microseconds, beside which the start of a task costs nothing.
constexpr double kAmpleTaskWork = 1 << 17;

/// How many tasks of that much work the products make. With few rows, reading b sets the pace.
std::int64_t count_tasks(const Tiling& tiling, double task_work) {
  constexpr std::int64_t kStoreCost = 8;
  const auto [count, m, n, k] = tiling.shape;
  const double work = static_cast<double>(count) * static_cast<double>(m + 4) *
                      static_cast<double>(divide_up(n, tiling.lanes)) *
                      static_cast<double>(k + kStoreCost);
  return static_cast<std::int64_t>(std::clamp(work / task_work, 1.0, 1e6));
}

struct Cut {
  std::int64_t row_parts;
  std::int64_t column_parts;
};

Cut choose_cut(const Tiling& tiling, std::int64_t threads, std::int64_t wanted) {
  const auto [count, m, n, k] = tiling.shape;
  const std::int64_t ample_rows = tiling.ample_rows;
  const std::int64_t most_row_parts = std::max<std::int64_t>(1, m / (2 * tiling.tile_rows));
  const std::int64_t most_column_parts = divide_up(n, tiling.panel_width);
  const std::int64_t row_step = count == 1 ? row_groups_of(m, ample_rows) : 1;
  std::int64_t row_parts = round_up(divide_up(m, tiling.most_rows), row_step);
  if (count == 1 && row_step == 1)
    row_parts = std::max(row_parts, std::min(threads, m / ample_rows));
  // A block of floats must still be in cache for the rest of its epilogue.
  const auto most_results = static_cast<std::int64_t>(os::cache_size(2) / 2 / sizeof(float));
  std::int64_t column_parts =
      tiling.converts_rows
          ? 1
          : std::min(most_column_parts, divide_up(divide_up(m, row_parts) * n, most_results));
  while (true) {
    const std::int64_t blocks = count * row_parts * column_parts;
    const bool is_even = blocks % threads == 0 || wanted < threads;
    if (blocks >= 4 * wanted || (blocks >= wanted && is_even)) break;
    // Square blocks read the least.
    const bool is_tall = (tiling.converts_rows || m * column_parts > n * row_parts) &&
                         m / (row_parts + row_step) >= ample_rows;
    if (row_parts + row_step <= most_row_parts && (is_tall || column_parts == most_column_parts)) {
      row_parts += row_step;
    } else if (column_parts < most_column_parts) {
      ++column_parts;
    } else {
      break;
    }
  }
  return {row_parts, column_parts};
}

}  // namespace

std::int64_t part_start(std::int64_t total, std::int64_t unit, std::int64_t parts,
                        std::int64_t part) {
  return std::min(total, divide_up(total, unit) * part / parts * unit);
}

std::int64_t row_groups_of(std::int64_t rows, std::int64_t ample_rows) {
  return rows >= team_size() * ample_rows ? team_size() : 1;
}

std::int64_t Tiling::most_tasks() const {
  return count_tasks(*this, kLeastTaskWork);
}

void Tiling::for_each_block(FunctionRef<void(std::int64_t, const Block&)> body) const {
  const auto [count, m, n, k] = shape;
  const std::int64_t most = most_tasks();
  if (most == 1 && m <= most_rows) {
    for (std::int64_t product = 0; product < count; ++product) body(product, {0, m, 0, n});
    return;
  }
  const std::int64_t threads = team_size();
  const std::int64_t for_deadline = count_tasks(*this, kMostTaskWork);
  const std::int64_t each =
      std::max(tasks_per_thread,
               std::min(count_tasks(*this, kAmpleTaskWork) / threads, most_tasks_per_thread));
  const std::int64_t wanted =
      std::min(most, std::max(for_deadline, threads == 1 ? 1 : threads * each));
  const auto [row_parts, column_parts] = choose_cut(*this, threads, wanted);
  const std::int64_t count_parts = std::min(count, divide_up(4 * wanted, row_parts * column_parts));
  const std::int64_t row_unit = converts_rows ? tile_rows : 1;
  parallel_for(row_parts * count_parts * column_parts, [&](std::int64_t task) {
    const std::int64_t column_part = task % column_parts;
    const std::int64_t count_part = task / column_parts % count_parts;
    const std::int64_t row_part = task / column_parts / count_parts;
    Block block = {};
    block.row = part_start(m, row_unit, row_parts, row_part);
    block.rows = part_start(m, row_unit, row_parts, row_part + 1) - block.row;
    block.column = part_start(n, panel_width, column_parts, column_part);
    block.columns = part_start(n, panel_width, column_parts, column_part + 1) - block.column;
    const std::int64_t end = part_start(count, 1, count_parts, count_part + 1);
    for (std::int64_t product = part_start(count, 1, count_parts, count_part); product < end;
         ++product) {
      body(product, block);
    }
  });
}

}  // namespace minirt::cpu
