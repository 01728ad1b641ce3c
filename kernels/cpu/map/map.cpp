// The map engine: cuts a problem into rectangles for MapEvaluator.

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/axes.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/map/map_evaluator.h"
#include "kernels/cpu/prepare.h"

namespace minirt::cpu {
namespace {

constexpr std::int64_t kTaskElements = 16 << 10;

/// An axis, with a stride for each input and then the output.
struct Loop {
  std::int64_t extent = 1;
  /// The indices that go into one rectangle.
  std::int64_t chunk = 1;
  std::array<std::int64_t, MapProgram::kMaxInputs + 1> strides = {};
};

/// At least two loops, of which the last has strides of 0 and 1 only.
std::vector<Loop> merged_loops(const MapProblem& problem) {
  const auto adjacent = [&](std::size_t outer, std::size_t inner) {
    return std::ranges::all_of(problem.input_strides, [&](const Extents& strides) {
      return strides[outer] == strides[inner] * problem.extents[inner];
    });
  };
  const auto runs = merge_axes(problem.extents, adjacent);
  const std::size_t input_count = problem.input_strides.size();
  std::vector<Loop> loops(std::max<std::size_t>(2, runs.size()));
  auto loop = loops.rbegin();
  std::int64_t output_stride = 1;
  for (auto run = runs.rbegin(); run != runs.rend(); ++run, ++loop) {
    loop->extent = run->extent;
    for (std::size_t input = 0; input < input_count; ++input) {
      loop->strides[input] = problem.input_strides[input][run->last];
    }
    loop->strides[input_count] = output_stride;
    output_stride *= run->extent;
  }
  return loops;
}

class MapKernel {
 public:
  explicit MapKernel(const MapProblem& problem)
      : evaluator_(problem.program),
        loops_(merged_loops(problem)),
        input_count_(problem.input_strides.size()),
        row_axis_(loops_.size() - 2) {
    for (std::size_t input = 0; input < input_count_; ++input) {
      sizes_[input] = static_cast<std::int64_t>(dtype_size(problem.program.input_types[input]));
    }
    sizes_[input_count_] = static_cast<std::int64_t>(dtype_size(problem.program.result_type()));
    Loop& columns = loops_.back();
    // Where the last two axes make a tiny rectangle, a longer axis gives the rows.
    for (std::size_t axis = row_axis_; axis-- > 0;) {
      const std::int64_t rows = loops_[row_axis_].extent;
      if (rows * columns.extent < 64 && loops_[axis].extent > rows) row_axis_ = axis;
    }
    Loop& rows = loops_[row_axis_];
    columns.chunk = std::min(columns.extent, kTaskElements);
    const std::int64_t row_span = std::max<std::int64_t>(1, rows.strides[input_count_]);
    rows.chunk = std::clamp<std::int64_t>(kTaskElements / row_span, 1, rows.extent);
    for (const Loop& loop : loops_) rectangles_ *= divide_up(loop.extent, loop.chunk);
    rectangles_per_task_ = std::max<std::int64_t>(1, kTaskElements / (rows.chunk * columns.chunk));
  }

  std::int64_t tasks() const { return divide_up(rectangles_, rectangles_per_task_); }

  double bytes() const {
    double total = 0;
    for (std::size_t array = 0; array <= input_count_; ++array) {
      std::int64_t bytes = sizes_[array];
      for (const Loop& loop : loops_) bytes *= loop.strides[array] != 0 ? loop.extent : 1;
      total += static_cast<double>(bytes);
    }
    return total;
  }

  void operator()(const Operands& operands) const {
    if (rectangles_ == 1) return run_rectangle(operands, {}, rows().extent, columns().extent);
    parallel_for(tasks(), [&](std::int64_t task) {
      const std::int64_t first = task * rectangles_per_task_;
      const std::int64_t end = std::min(rectangles_, first + rectangles_per_task_);
      for (std::int64_t index = first; index < end; ++index) run_numbered(operands, index);
    });
  }

 private:
  using Offsets = std::array<std::int64_t, MapProgram::kMaxInputs + 1>;

  const Loop& rows() const { return loops_[row_axis_]; }
  const Loop& columns() const { return loops_.back(); }

  void run_numbered(const Operands& operands, std::int64_t index) const {
    Offsets offsets = {};
    std::int64_t height = 0;
    std::int64_t width = 0;
    for (std::size_t axis = loops_.size(); axis-- > 0;) {
      const Loop& loop = loops_[axis];
      const std::int64_t chunks = divide_up(loop.extent, loop.chunk);
      const std::int64_t start = index % chunks * loop.chunk;
      index /= chunks;
      for (std::size_t array = 0; array <= input_count_; ++array) {
        offsets[array] += start * loop.strides[array] * sizes_[array];
      }
      if (axis == row_axis_) height = std::min(loop.chunk, loop.extent - start);
      if (axis + 1 == loops_.size()) width = std::min(loop.chunk, loop.extent - start);
    }
    run_rectangle(operands, offsets, height, width);
  }

  void run_rectangle(const Operands& operands, const Offsets& offsets, std::int64_t height,
                     std::int64_t width) const {
    std::array<MapEvaluator::Input, MapProgram::kMaxInputs> inputs;
    for (std::size_t input = 0; input < input_count_; ++input) {
      inputs[input] = {operands.input<std::byte>(input) + offsets[input], rows().strides[input],
                       columns().strides[input]};
    }
    evaluator_.run(inputs.data(), operands.output<std::byte>(0) + offsets[input_count_],
                   rows().strides[input_count_], height, width);
  }

  MapEvaluator evaluator_;
  std::vector<Loop> loops_;
  std::size_t input_count_;
  std::size_t row_axis_;
  Offsets sizes_ = {};
  std::int64_t rectangles_ = 1;
  std::int64_t rectangles_per_task_ = 1;
};

/// The input of bytes on which alone a result of bytes depends, if a table is quicker than the
/// program, as for a quantized activation. No step may fail for a byte that the input lacks.
std::optional<std::size_t> tabulated_input(const MapProblem& problem) {
  constexpr std::array kDear = {MapOp::Exp,  MapOp::Log,     MapOp::Erf,      MapOp::Tanh,
                                MapOp::Elu,  MapOp::Sigmoid, MapOp::Softplus, MapOp::Swish,
                                MapOp::Mish, MapOp::Gelu,    MapOp::GeluTanh, MapOp::Pow};
  const auto is_dear = [&](const MapInstruction& step) {
    return std::ranges::count(kDear, step.op) > 0;
  };
  const MapProgram& program = problem.program;
  const auto may_fail = [](const MapInstruction& step) {
    return is_integer(step.type) && step.op != MapOp::Cast;
  };
  if (std::ranges::none_of(program.instructions, is_dear) ||
      dtype_size(program.result_type()) != 1 || element_count(problem.extents) < kTaskElements ||
      std::ranges::any_of(program.instructions, may_fail)) {
    return {};
  }
  const std::vector<Loop> loops = merged_loops(problem);
  const auto strides = std::span(loops.back().strides).first(program.input_types.size());
  const std::size_t input = std::ranges::find(strides, 1) - strides.begin();
  const bool is_alone =
      loops.size() == 2 && loops.front().extent == 1 && std::ranges::count(strides, 1) == 1;
  if (!is_alone) return {};
  const DType dtype = program.input_types[input];
  return dtype == DType::UInt8 || dtype == DType::Int8 ? std::optional(input) : std::nullopt;
}

Kernel prepare_table(const MapProblem& problem, std::size_t varying) {
  const std::int64_t count = element_count(problem.extents);
  const auto run = [evaluator = MapEvaluator(problem.program), varying, count,
                    input_count = problem.input_strides.size()](const Operands& operands) {
    std::array<std::uint8_t, 256> bytes;
    std::iota(bytes.begin(), bytes.end(), 0);
    std::array<MapEvaluator::Input, MapProgram::kMaxInputs> inputs;
    for (std::size_t index = 0; index < input_count; ++index) {
      inputs[index] = {operands.inputs[index], 0, 0};
    }
    inputs[varying] = {bytes.data(), 0, 1};
    std::array<std::uint8_t, 256> table;
    evaluator.run(inputs.data(), table.data(), 0, 1, std::ssize(table));
    parallel_for(divide_up(count, kTaskElements), [&](std::int64_t task) {
      const auto* x = operands.input<std::uint8_t>(varying);
      auto* y = operands.output<std::uint8_t>(0);
      const std::uint8_t* results = table.data();
      const std::int64_t end = std::min(count, (task + 1) * kTaskElements);
#pragma GCC unroll 8
      for (std::int64_t at = task * kTaskElements; at < end; ++at) y[at] = results[x[at]];
    });
  };
  return {.name = "map-table",
          .run = run,
          .bytes = 2 * static_cast<double>(count),
          .tasks = divide_up(count, kTaskElements)};
}

}  // namespace

Kernel prepare(const MapProblem& problem) {
  if (const auto input = tabulated_input(problem)) return prepare_table(problem, *input);
  MapKernel kernel(problem);
  const double flops = static_cast<double>(element_count(problem.extents)) *
                       static_cast<double>(problem.program.instructions.size());
  const double bytes = kernel.bytes();
  const std::int64_t tasks = kernel.tasks();
  return {.name = "map", .run = std::move(kernel), .flops = flops, .bytes = bytes, .tasks = tasks};
}

}  // namespace minirt::cpu
