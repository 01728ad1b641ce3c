#include <hwy/cache_control.h>

#include <algorithm>
#include <cstring>

#include "core/dtype.h"
#include "core/memory.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/common/stream.h"
#include "kernels/cpu/prepare.h"
#include "kernels/cpu/product/panels.h"

namespace minirt::cpu {
namespace {

constexpr std::int64_t kTaskBytes = 128 << 10;

/// How many rows ahead the next ones are asked for. No hardware predicts them.
constexpr std::int64_t kLookahead = 8;

struct Rows {
  /// To choose from, and chosen, for each outer index.
  std::int64_t length;
  std::int64_t count;
  std::int64_t bytes;
};

std::int64_t checked_row(std::int64_t index, std::int64_t length) {
  if (index < -length || index >= length) {
    fail(ErrorKind::RunFailed, "the index {} is out of range for an axis of length {}", index,
         length);
  }
  return index < 0 ? index + length : index;
}

/// Fills the output's rows from `first` to `end`. A constant kBytes saves a call for each.
template <typename Index, std::int64_t kBytes>
void gather_rows(const Operands& operands, Rows rows, std::int64_t first, std::int64_t end) {
  const std::int64_t bytes = kBytes != 0 ? kBytes : rows.bytes;
  const auto* indices = operands.input<Index>(1);
  const std::byte* source = operands.input<std::byte>(0) + first / rows.count * rows.length * bytes;
  std::byte* target = operands.output<std::byte>(0) + first * bytes;
  const auto row_at = [&](std::int64_t position) {
    return source + checked_row(indices[position], rows.length) * bytes;
  };
  std::int64_t position = first % rows.count;
  for (std::int64_t left = end - first; left > 0; position = 0) {
    const std::int64_t stop = std::min(rows.count, position + left);
    left -= stop - position;
    for (; position < stop; ++position, target += bytes) {
      if (kBytes == 0 && position + kLookahead < stop) hwy::Prefetch(row_at(position + kLookahead));
      if (bytes > kTaskBytes) {
        copy_bytes(target, row_at(position), bytes);
      } else {
        std::memcpy(target, row_at(position), bytes);
      }
    }
    source += rows.length * bytes;
  }
}

template <typename Index>
auto choose_loop(std::int64_t row_bytes) {
  switch (row_bytes) {
    case 1: return gather_rows<Index, 1>;
    case 2: return gather_rows<Index, 2>;
    case 4: return gather_rows<Index, 4>;
    case 8: return gather_rows<Index, 8>;
    case 12: return gather_rows<Index, 12>;
    case 16: return gather_rows<Index, 16>;
    default: return gather_rows<Index, 0>;
  }
}

Kernel gather_packed(const GatherProblem& problem) {
  const bool is_stored = problem.packed_x->kind == WeightUse::Kind::Lookup;
  const std::int64_t per_task = divide_up(1 << 13, problem.shape.inner);
  const std::int64_t tasks = divide_up(problem.index_count, per_task);
  const auto run = [=](const Operands& operands) {
    parallel_for(tasks, [&](std::int64_t task) {
      const std::int64_t end = std::min(problem.index_count, (task + 1) * per_task);
      for (std::int64_t position = task * per_task; position < end; ++position) {
        const std::int64_t index = problem.index_type == DType::Int32
                                       ? operands.input<std::int32_t>(1)[position]
                                       : operands.input<std::int64_t>(1)[position];
        const std::int64_t row = checked_row(index, problem.shape.length);
        float* target = operands.output<float>(0) + position * problem.shape.inner;
        if (is_stored) {
          static_cast<const StoredRows&>(*problem.packed_x).weights.decode(row, target);
        } else {
          static_cast<const Panels&>(*problem.packed_x).read_column(row, target);
        }
      }
    });
  };
  return {.name = is_stored ? "gather-decoding" : "gather-packed",
          .run = run,
          .bytes = 8 * static_cast<double>(problem.index_count * problem.shape.inner),
          .tasks = tasks};
}

}  // namespace

Kernel prepare(const GatherProblem& problem) {
  if (problem.packed_x) return gather_packed(problem);
  const Rows rows{problem.shape.length, problem.index_count,
                  problem.shape.inner * static_cast<std::int64_t>(dtype_size(problem.type))};
  const auto loop = problem.index_type == DType::Int32 ? choose_loop<std::int32_t>(rows.bytes)
                                                       : choose_loop<std::int64_t>(rows.bytes);
  const std::int64_t total = problem.shape.outer * rows.count;
  // A short row costs about as much as a part of a cache line.
  const std::int64_t per_task = divide_up(kTaskBytes, std::max(rows.bytes, kCacheLine / 4));
  const std::int64_t tasks = divide_up(total, per_task);
  const auto run = [=](const Operands& operands) {
    parallel_for(tasks, [&](std::int64_t task) {
      loop(operands, rows, task * per_task, std::min(total, (task + 1) * per_task));
    });
  };
  return {.name = "gather-rows",
          .run = run,
          .bytes = 2 * static_cast<double>(total * rows.bytes),
          .tasks = tasks};
}

}  // namespace minirt::cpu
