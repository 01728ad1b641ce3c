#include "kernels/cpu/indexing/indexing.h"

#include <algorithm>
#include <cstring>

#include "core/dtype.h"
#include "core/limits.h"
#include "core/memory.h"
#include "kernels/cpu/common/parallel.h"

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
  for (const std::int64_t offset : offsets) {
    copy_bytes(rows, table + offset, row * sizeof(T));
    rows += row;
  }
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
      if ((index + 1) % kTaskElements == 0) check_interrupt();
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

/// Adds where some indices, which lie `step` apart, lead along an axis.
void add_offsets(std::span<std::int64_t> offsets, const std::int64_t* indices, std::int64_t step,
                 Addressing::Axis axis, bool counts_from_end) {
  const std::int64_t wrap = counts_from_end ? axis.length : 0;
  for (std::int64_t place = 0; place < std::ssize(offsets); ++place) {
    const std::int64_t index = indices[place * step];
    const std::int64_t position = index < 0 ? index + wrap : index;
    if (position < 0 || position >= axis.length) {
      fail(ErrorKind::RunFailed, "the index {} is out of range for an axis of length {}",
           indices[place * step], std::int64_t{axis.length});
    }
    offsets[place] += position * axis.stride;
  }
}

/// Calls `visit(position, offsets)` for one block after another of the positions in a range.
void for_each_block(const Addressing& addressing, const std::int64_t* indices, std::int64_t first,
                    std::int64_t end,
                    FunctionRef<void(std::int64_t, std::span<const std::int64_t>)> visit) {
  std::array<std::int64_t, 256> block;
  const Loop line = addressing.positions.back();
  Odometer lines(std::span(addressing.positions).first(addressing.positions.size() - 1),
                 first / line.extent);
  for (std::int64_t step = first % line.extent; first < end;) {
    const std::int64_t count = std::min({end - first, line.extent - step, std::ssize(block)});
    const std::span offsets(block.data(), count);
    const std::int64_t start = lines.source();
    const std::int64_t* tuples = indices + lines.target() + step * line.target;
    for (std::int64_t& offset : offsets) offset = start + step++ * line.source;
    for (const Addressing::Axis& axis : addressing.axes) {
      add_offsets(offsets, tuples++, line.target, axis, addressing.counts_from_end);
    }
    visit(first, offsets);
    first += count;
    if (step == line.extent) {
      lines.advance();
      step = 0;
    }
  }
}

/// Drops the loops that do nothing, but leaves one. Returns the number of positions.
std::int64_t simplify(Addressing& addressing) {
  std::erase_if(addressing.positions, [](const Loop& loop) { return loop.extent == 1; });
  if (addressing.positions.empty()) addressing.positions.emplace_back();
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

Kernel prepare_indexed_scatter(DType type, Addressing addressing, ScatterReduction reduction,
                               bool checks_first) {
  const std::int64_t count = simplify(addressing);
  const std::int64_t row_bytes = addressing.row * static_cast<std::int64_t>(dtype_size(type));
  const std::int64_t per_check = divide_up(kTaskElements, addressing.row);
  const RowMover move = choose_scatter(type, reduction);
  // One thread, since rows may meet in the table.
  const auto run = [=, addressing = std::move(addressing)](const Operands& operands) {
    const auto scatter = [&](std::int64_t position, std::span<const std::int64_t> offsets) {
      move(offsets, addressing.row, operands.input<std::byte>(0) + position * row_bytes,
           operands.outputs[0]);
    };
    if (checks_first) {
      Pace pace;
      for_each_block(addressing, operands.input<std::int64_t>(1), 0, count,
                     [&](std::int64_t, std::span<const std::int64_t> offsets) {
                       pace.add(std::ssize(offsets));
                     });
    }
    for (std::int64_t first = 0; first < count; first += per_check) {
      if (first > 0) check_interrupt();
      for_each_block(addressing, operands.input<std::int64_t>(1), first,
                     std::min(count, first + per_check), scatter);
    }
  };
  return {
      .name = "indexed-scatter", .run = run, .bytes = 2 * static_cast<double>(count * row_bytes)};
}

Kernel prepare_reversal_indices(std::int64_t sequences, std::int64_t steps) {
  const auto run = [=](const Operands& operands) {
    auto* index = operands.output<std::int64_t>(0);
    Pace pace;
    for (const std::int64_t length : std::span(operands.input<std::int64_t>(0), sequences)) {
      if (length < 0 || length > steps) {
        fail(ErrorKind::RunFailed, "a sequence of {} steps cannot have the length {}", steps,
             length);
      }
      for (std::int64_t step = 0; step < steps; ++step) {
        pace.add();
        *index++ = step < length ? length - 1 - step : step;
      }
    }
  };
  return {.name = "reversal-indices", .run = run};
}

}  // namespace minirt::cpu
