#include "kernels/cpu/indexing.h"

#include <algorithm>
#include <cstring>

#include "core/dtype.h"
#include "core/limits.h"
#include "kernels/cpu/parallel.h"

namespace minirt::cpu {
namespace {

constexpr std::int64_t kTaskElements = 1 << 14;

/// Moves rows of `row` elements, which lie at the offsets in one array and are dense in the other.
using RowMover = void (*)(std::span<const std::int64_t> offsets, std::int64_t row,
                          const void* source, void* target);

template <typename T>
void gather_rows(std::span<const std::int64_t> offsets, std::int64_t row, const void* source,
                 void* target) {
  const auto* table = static_cast<const T*>(source);
  auto* rows = static_cast<T*>(target);
  if (row == 1) {
    for (const std::int64_t offset : offsets) *rows++ = table[offset];
    return;
  }
  for (const std::int64_t offset : offsets) rows = std::copy_n(table + offset, row, rows);
}

template <ScatterReduction reduction, typename T>
T combine(T old, T update) {
  // Integers wrap around.
  using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  const bool is_nan = !(update <= update);  // NOLINT(misc-redundant-expression)
  switch (reduction) {
    case ScatterReduction::Add: return static_cast<T>(static_cast<Wide>(old) + update);
    case ScatterReduction::Mul: return static_cast<T>(static_cast<Wide>(old) * update);
    case ScatterReduction::Max: return is_nan || update > old ? update : old;
    case ScatterReduction::Min: return is_nan || update < old ? update : old;
    default: return update;
  }
}

template <ScatterReduction reduction, typename T>
void scatter_rows(std::span<const std::int64_t> offsets, std::int64_t row, const void* source,
                  void* target) {
  const auto* rows = static_cast<const T*>(source);
  for (const std::int64_t offset : offsets) {
    T* place = static_cast<T*>(target) + offset;
    for (std::int64_t index = 0; index < row; ++index) {
      place[index] = combine<reduction>(place[index], rows[index]);
    }
    rows += row;
  }
}

RowMover choose_scatter(DType type, ScatterReduction reduction) {
  using enum ScatterReduction;
  if (reduction == None) {
    return visit_storage(type, []<typename T>(T) -> RowMover { return scatter_rows<None, T>; });
  }
  if (type == DType::Bool && reduction == Add) reduction = Max;
  return visit_arithmetic(type, [&]<typename T>(T) -> RowMover {
    switch (reduction) {
      case Add: return scatter_rows<Add, T>;
      case Mul: return scatter_rows<Mul, T>;
      case Max: return scatter_rows<Max, T>;
      default: return scatter_rows<Min, T>;
    }
  });
}

/// Calls `visit(position, offsets)` for one block after another of the positions in a range.
void for_each_block(const Addressing& addressing, const std::int64_t* indices, std::int64_t first,
                    std::int64_t end,
                    FunctionRef<void(std::int64_t, std::span<const std::int64_t>)> visit) {
  std::array<std::int64_t, 256> block;
  Odometer odometer(addressing.positions, first);
  for (; first < end; first += std::ssize(block)) {
    const std::span offsets(block.data(), std::min(end - first, std::ssize(block)));
    for (std::int64_t& offset : offsets) {
      offset = odometer.source();
      const std::int64_t* next = indices + odometer.target();
      for (const auto [length, stride] : addressing.axes) {
        const std::int64_t index = *next++;
        if (index >= length || index < (addressing.counts_from_end ? -length : 0)) {
          fail(ErrorKind::RunFailed, "the index {} is out of range for an axis of length {}", index,
               length);
        }
        offset += (index < 0 ? index + length : index) * stride;
      }
      odometer.advance();
    }
    visit(first, offsets);
  }
}

/// Drops the loops that do nothing, and returns the number of positions.
std::int64_t simplify(Addressing& addressing) {
  std::erase_if(addressing.positions, [](const Loop& loop) { return loop.extent == 1; });
  return step_count(addressing.positions);
}

}  // namespace

Kernel prepare_indexed_gather(DType type, Addressing addressing) {
  const std::int64_t count = simplify(addressing);
  const std::int64_t row_bytes = addressing.row * static_cast<std::int64_t>(dtype_size(type));
  const std::int64_t per_task = divide_up(kTaskElements, addressing.row);
  const std::int64_t tasks = divide_up(count, per_task);
  const RowMover move =
      visit_storage(type, []<typename T>(T) -> RowMover { return gather_rows<T>; });
  const auto run = [=, addressing = std::move(addressing)](const Operands& operands) {
    const auto gather = [&](std::int64_t position, std::span<const std::int64_t> offsets) {
      move(offsets, addressing.row, operands.inputs[0],
           operands.output<std::byte>(0) + position * row_bytes);
    };
    parallel_for(tasks, [&](std::int64_t task) {
      for_each_block(addressing, operands.input<std::int64_t>(1), task * per_task,
                     std::min(count, (task + 1) * per_task), gather);
    });
  };
  return {.name = "indexed-gather",
          .run = run,
          .bytes = 2 * static_cast<double>(count * row_bytes),
          .tasks = tasks};
}

Kernel prepare_indexed_scatter(DType type, Addressing addressing, ScatterReduction reduction) {
  const std::int64_t count = simplify(addressing);
  const std::int64_t row_bytes = addressing.row * static_cast<std::int64_t>(dtype_size(type));
  const RowMover move = choose_scatter(type, reduction);
  // One thread, since rows may meet in the table.
  const auto run = [=, addressing = std::move(addressing)](const Operands& operands) {
    const auto scatter = [&](std::int64_t position, std::span<const std::int64_t> offsets) {
      if (position > 0) check_interrupt();
      move(offsets, addressing.row, operands.input<std::byte>(0) + position * row_bytes,
           operands.outputs[0]);
    };
    for_each_block(addressing, operands.input<std::int64_t>(1), 0, count, scatter);
  };
  return {
      .name = "indexed-scatter", .run = run, .bytes = 2 * static_cast<double>(count * row_bytes)};
}

Kernel prepare_reversal_indices(std::int64_t sequences, std::int64_t steps) {
  const auto run = [=](const Operands& operands) {
    auto* index = operands.output<std::int64_t>(0);
    for (const std::int64_t length : std::span(operands.input<std::int64_t>(0), sequences)) {
      if (length < 0 || length > steps) {
        fail(ErrorKind::RunFailed, "a sequence of {} steps cannot have the length {}", steps,
             length);
      }
      for (std::int64_t step = 0; step < steps; ++step) {
        *index++ = step < length ? length - 1 - step : step;
      }
    }
  };
  return {.name = "reversal-indices", .run = run};
}

}  // namespace minirt::cpu
