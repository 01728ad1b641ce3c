#include "kernels/cpu/classical/distances.h"

#include <algorithm>

#include "core/extents.h"
#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/classical/distances.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// `count` is the columns of a tile of one vector, which need not be full.
template <int kRows, int kVectors, typename T>
HWY_INLINE void distance_tile(const T* x, const T* y, T* result, std::int64_t depth,
                              std::int64_t stride, std::size_t count = 0) {
  const hn::ScalableTag<T> d;
  constexpr std::size_t kLanes = hn::MaxLanes(d);
  hn::Vec<decltype(d)> sums[kRows * kVectors];
#pragma GCC unroll 8
  for (auto& sum : sums) sum = hn::Zero(d);
  for (std::int64_t k = 0; k < depth; ++k, y += stride) {
#pragma GCC unroll 8
    for (int at = 0; at < kRows * kVectors; ++at) {
      const auto column =
          kVectors == 1 ? hn::LoadN(d, y, count) : hn::LoadU(d, y + at % kVectors * kLanes);
      const auto difference = hn::Sub(hn::Set(d, x[at / kVectors * depth + k]), column);
      sums[at] = hn::MulAdd(difference, difference, sums[at]);
    }
  }
#pragma GCC unroll 8
  for (int at = 0; at < kRows * kVectors; ++at) {
    T* place = result + at / kVectors * stride + at % kVectors * kLanes;
    if constexpr (kVectors == 1) {
      hn::StoreN(sums[at], d, place, count);
    } else {
      hn::StoreU(sums[at], d, place);
    }
  }
}

template <int kRows, typename T>
void distance_rows(const T* x, const T* y, T* result, std::int64_t depth, std::int64_t stride,
                   std::int64_t columns) {
  constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(hn::ScalableTag<T>()));
  constexpr int kVectors = 8 / kRows;
  std::int64_t at = 0;
  for (; at + kVectors * kLanes <= columns; at += kVectors * kLanes)
    distance_tile<kRows, kVectors>(x, y + at, result + at, depth, stride);
  for (; at < columns; at += kLanes)
    distance_tile<kRows, 1>(x, y + at, result + at, depth, stride, std::min(kLanes, columns - at));
}

template <typename T>
void distance_block(const Operands& operands, std::int64_t depth, std::int64_t stride,
                    std::int64_t row, std::int64_t end_row, std::int64_t column,
                    std::int64_t end_column) {
  Pace pace;
  while (row < end_row) {
    const bool has_four = row + 4 <= end_row;
    pace.add(depth * (end_column - column) / 4);
    (has_four ? distance_rows<4, T>
              : distance_rows<1, T>)(operands.input<T>(0) + row * depth,
                                     operands.input<T>(1) + column,
                                     operands.output<T>(0) + row * stride + column, depth, stride,
                                     end_column - column);
    row += has_four ? 4 : 1;
  }
}

auto choose_distances(DType type) {
  return type == DType::Float64 ? distance_block<double> : distance_block<float>;
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(choose_distances);

Kernel prepare_squared_distances(DType type, std::int64_t rows, std::int64_t depth,
                                 std::int64_t columns) {
  // A task's columns stay in the second-level cache while its rows pass.
  constexpr std::int64_t kTaskRows = 32;
  const std::int64_t task_columns = round_up((32 << 10) / (depth + 1) + 1, 128);
  const std::int64_t row_blocks = divide_up(rows, kTaskRows);
  const std::int64_t tasks = row_blocks * divide_up(columns, task_columns);
  const auto function = HWY_DYNAMIC_DISPATCH(choose_distances)(type);
  const auto run = [=](const Operands& operands) {
    parallel_for(tasks, [&](std::int64_t task) {
      const std::int64_t row = task % row_blocks * kTaskRows;
      const std::int64_t column = task / row_blocks * task_columns;
      function(operands, depth, columns, row, std::min(rows, row + kTaskRows), column,
               std::min(columns, column + task_columns));
    });
  };
  const std::int64_t elements = rows * columns + (rows + columns) * depth;
  return {.name = "squared-distances",
          .run = run,
          .flops = 3 * static_cast<double>(rows * columns) * static_cast<double>(depth),
          .bytes = static_cast<double>(elements) * static_cast<double>(dtype_size(type)),
          .tasks = tasks};
}

}  // namespace minirt::cpu
#endif
