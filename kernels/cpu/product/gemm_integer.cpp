#include "kernels/cpu/product/gemm_integer.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/format.h"
#include "core/memory.h"
#include "core/os.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/common/window.h"
#include "kernels/cpu/product/gemm_blocks.h"
#include "kernels/cpu/product/gemm_integer_epilogue.h"

namespace minirt::cpu {
namespace {

constexpr std::int64_t kCacheLine = 64;
/// Multiply-adds that take some ten microseconds, and a few milliseconds.
constexpr double kLeastTaskWork = 1 << 20;
constexpr double kMostTaskWork = 1 << 28;

std::int64_t cache_bytes(int level) {
  return static_cast<std::int64_t>(os::cache_size(level));
}

/// Each group's panels, as IntegerProduct describes them. The depth runs over taps and then inputs.
struct Panels final : PackedWeights {
  explicit Panels(const IntegerWeights& weights)
      : groups(weights.groups),
        outputs(weights.outputs),
        inputs(weights.inputs),
        depth(weights.taps * inputs),
        steps(round_up(divide_up(depth, kStepBytes), 2)),
        per_group(divide_up(outputs, kernels->panel_width)),
        panel_bytes((steps + 2) * kernels->panel_width * kStepBytes),
        memory(allocate(groups * per_group * panel_bytes)) {}

  std::uint8_t* at(std::int64_t group, std::int64_t panel) const {
    return reinterpret_cast<std::uint8_t*>(memory.get()) +
           (group * per_group + panel) * panel_bytes;
  }

  const IntegerKernels* kernels = &integer_kernels();
  std::int64_t groups;
  std::int64_t outputs;
  std::int64_t inputs;
  std::int64_t depth;
  std::int64_t steps;
  std::int64_t per_group;
  std::int64_t panel_bytes;
  std::shared_ptr<std::byte> memory;
  bool are_narrow = false;
};

/// Returns by how much the weights of a column differ at most.
int pack_panel(const IntegerWeights& weights, const Panels& panels, std::int64_t group,
               std::int64_t panel) {
  const std::int64_t width = panels.kernels->panel_width;
  std::uint8_t* target = panels.at(group, panel);
  std::memset(target, 0, panels.panel_bytes);
  std::vector<std::int16_t> line(panels.steps * kStepBytes);
  int spread = 0;
  for (std::int64_t column = 0; column < std::min(width, weights.outputs - panel * width);
       ++column) {
    const std::int16_t* source =
        weights.data + (group * weights.outputs + panel * width + column) * weights.output_stride;
    std::int16_t* next = line.data();
    int least = *source;
    int most = least;
    std::uint32_t sum = 0;  // As every sum here, it may wrap around.
    for (std::int64_t tap = 0; tap < weights.taps; ++tap) {
      for (std::int64_t input = 0; input < weights.inputs; ++input) {
        const int weight = *next++ = source[input * weights.input_stride + tap];
        least = std::min(least, weight);
        most = std::max(most, weight);
        sum += weight;
      }
    }
    std::fill(next, line.data() + line.size(), least);
    spread = std::max(spread, most - least);
    const auto put = [&](std::int64_t row, const auto& word) {
      std::memcpy(target + (row * width + column) * kStepBytes, &word, kStepBytes);
    };
    put(0, least);
    put(1, sum);
    for (std::int64_t step = 0; step < panels.steps; ++step) {
      std::array<std::uint8_t, kStepBytes> quad = {};
      for (int at = 0; at < kStepBytes; ++at) quad[at] = line[step * kStepBytes + at] - least;
      put(2 + step, quad);
    }
  }
  return spread;
}

/// A matrix product per group, whose left-hand side has a row for each output pixel.
class IntegerConv {
 public:
  IntegerConv(const ConvProblem& problem, DType result)
      : b_(std::static_pointer_cast<const Panels>(problem.packed_filters)),
        window_(problem.batch, problem.window),
        epilogue_(problem.epilogue, result),
        result_(result),
        is_signed_(problem.type == DType::Int8),
        is_pointwise_(std::ranges::all_of(problem.window,
                                          [](const WindowAxis& axis) {
                                            return axis.kernel == 1 && axis.stride == 1 &&
                                                   axis.pad_begin == 0 && axis.output == axis.input;
                                          })),
        // An odd number of cache lines spreads the rows over all sets of the cache.
        row_bytes_((divide_up(b_->depth, kCacheLine) | 1) * kCacheLine),
        strip_panels_(std::max<std::int64_t>(cache_bytes(1) / 2 / b_->panel_bytes, 1)) {}

  double work() const {
    return static_cast<double>(window_.output_pixels()) * static_cast<double>(b_->depth) *
           static_cast<double>(b_->groups * b_->outputs);
  }

  /// With few rows, reading the weights sets the pace.
  std::int64_t tasks_of(double size) const {
    const double slowdown = 1 + 4.0 / static_cast<double>(window_.output_pixels());
    return static_cast<std::int64_t>(std::clamp(work() * slowdown / size, 1.0, 1e6));
  }

  void operator()(const Operands& operands) const {
    const std::int64_t rows = window_.output_pixels();
    const std::int64_t height = b_->kernels->tile_rows;
    const std::int64_t threads = std::min<std::int64_t>(team_size(), tasks_of(kLeastTaskWork));
    const std::int64_t wanted =
        std::max(tasks_of(kMostTaskWork),
                 std::min(tasks_of(kLeastTaskWork), threads == 1 ? 1 : 4 * threads));
    // Each part of the columns prepares the rows again, so rows are cut first, for as long as a
    // part has enough of them to hide the time that its weights take to come.
    const std::int64_t tiles = divide_up(rows, height);
    const std::int64_t most_tiles =
        std::clamp<std::int64_t>(cache_bytes(2) / 4 / row_bytes_ / height, 2, 32);
    std::int64_t row_parts =
        std::max(divide_up(tiles, most_tiles), std::min(divide_up(wanted, b_->groups), tiles / 5));
    if (row_parts > threads) row_parts = std::min(tiles, round_up(row_parts, threads));
    const std::int64_t blocks = row_parts * b_->groups;
    const std::int64_t column_parts = std::min(b_->per_group, divide_up(wanted, blocks));
    parallel_for(blocks * column_parts, [&](std::int64_t task) {
      const std::int64_t column_part = task % column_parts;
      const std::int64_t row_part = task / column_parts / b_->groups;
      multiply(operands, task / column_parts % b_->groups,
               {part_start(rows, height, row_parts, row_part),
                part_start(rows, height, row_parts, row_part + 1)},
               {part_start(b_->per_group, 1, column_parts, column_part),
                part_start(b_->per_group, 1, column_parts, column_part + 1)});
    });
  }

 private:
  void multiply(const Operands& operands, std::int64_t group, IndexRange pixels,
                IndexRange panels) const {
    const std::int64_t rows = pixels.size();
    const std::int64_t width = b_->kernels->panel_width;
    const std::int64_t strip_width = strip_panels_ * width;
    const std::int64_t words = rows * (strip_width + 2) + 1;
    // The list of excess is written up to one entry beyond its end.
    std::byte* scratch = thread_scratch(rows * row_bytes_ + words * sizeof(std::int32_t) +
                                        (2 * rows * b_->steps + 1) * sizeof(Excess));
    auto* sums = reinterpret_cast<std::int32_t*>(scratch + rows * row_bytes_);
    const CenteredRows a = {.data = reinterpret_cast<std::uint8_t*>(scratch),
                            .stride = row_bytes_,
                            .sums = sums + rows * strip_width,
                            .excess = reinterpret_cast<Excess*>(sums + words),
                            .excess_starts = sums + rows * (strip_width + 1)};
    const std::int32_t shift =
        b_->kernels->center(rows_of(operands, group, pixels, a.data), a, b_->are_narrow);

    const void* const* epilogue_operands = operands.inputs + 2;
    IntegerEpilogue::Steps room;
    const auto steps = epilogue_.tile_steps(epilogue_operands, room);
    const std::int64_t channels = b_->groups * b_->outputs;
    // Tiles finish only whole panels. The sums of the others wait in memory for the interpreter.
    const std::int64_t whole = steps ? b_->outputs / width : 0;
    for (std::int64_t panel = panels.first; panel < panels.end;) {
      const std::int64_t end = panel < whole ? std::min(whole, panels.end) : panels.end;
      const std::int64_t count = std::min(strip_panels_, end - panel);
      const Block block = {pixels.first, rows, group * b_->outputs + panel * width,
                           std::min(count * width, b_->outputs - panel * width)};
      std::byte* y = operands.output<std::byte>(0) +
                     (block.row * channels + block.column) * dtype_size(result_);
      const bool is_finished = panel < whole;
      b_->kernels->multiply({.a = a,
                             .rows = rows,
                             .shift = shift,
                             .b = b_->at(group, panel),
                             .steps = b_->steps,
                             .panels = count,
                             .epilogue = is_finished ? *steps : std::span<const TileStep>(),
                             .row = block.row,
                             .column = block.column,
                             .type = is_finished ? result_ : epilogue_.sum_type(),
                             .output = is_finished ? static_cast<void*>(y) : sums,
                             .output_stride = is_finished ? channels : count * width});
      if (!is_finished) {
        epilogue_.interpret(epilogue_operands, block, {sums, count * width, 1}, y, channels);
      }
      panel += count;
    }
  }

  /// What lies under the pixels' windows: in place if it can be, or else gathered into `room`.
  ByteRows rows_of(const Operands& operands, std::int64_t group, IndexRange pixels,
                   std::uint8_t* room) const {
    const std::uint8_t* x = operands.input<std::uint8_t>(0);
    const std::uint8_t zero = *operands.input<std::uint8_t>(1);
    const std::int64_t channels = b_->groups * b_->inputs;
    ByteRows rows = {room, row_bytes_, pixels.size(), b_->depth, is_signed_, zero};
    if (is_pointwise_) {
      rows.data = x + pixels.first * channels + group * b_->inputs;
      rows.stride = channels;
      return rows;
    }
    const std::int64_t line_bytes = window_.last().kernel * b_->inputs;
    const std::int64_t line_size = window_.last().input * channels;
    window_.for_each_line(pixels, [&](std::int64_t output_line, IndexRange outputs) {
      for (std::int64_t kernel_line = 0; kernel_line * line_bytes < b_->depth; ++kernel_line) {
        const std::int64_t line = window_.input_line(output_line, kernel_line);
        gather_line(line >= 0 ? x + line * line_size + group * b_->inputs : nullptr, zero, outputs,
                    room + kernel_line * line_bytes);
      }
      room += outputs.size() * row_bytes_;
    });
    return rows;
  }

  /// Copies what the windows of some outputs cover of one line, which is null in the padding.
  void gather_line(const std::uint8_t* line, std::uint8_t zero, IndexRange outputs,
                   std::uint8_t* target) const {
    const WindowAxis axis = window_.last();
    const std::int64_t inputs = b_->inputs;
    const std::int64_t channels = b_->groups * inputs;
    const bool taps_adjoin = b_->groups == 1 && axis.dilation == 1;
    for (std::int64_t output = outputs.first; output < outputs.end;
         ++output, target += row_bytes_) {
      const std::int64_t start = window_start(axis, output);
      if (line != nullptr && taps_adjoin && start >= 0 && start + axis.kernel <= axis.input) {
        std::memcpy(target, line + start * channels, axis.kernel * inputs);
        continue;
      }
      for (std::int64_t tap = 0; tap < axis.kernel; ++tap) {
        const std::int64_t pixel = start + tap * axis.dilation;
        if (line != nullptr && pixel >= 0 && pixel < axis.input) {
          std::memcpy(target + tap * inputs, line + pixel * channels, inputs);
        } else {
          std::memset(target + tap * inputs, zero, inputs);
        }
      }
    }
  }

  std::shared_ptr<const Panels> b_;
  Window window_;
  IntegerEpilogue epilogue_;
  DType result_;
  bool is_signed_;
  bool is_pointwise_;
  std::int64_t row_bytes_;
  /// The panels that every tile of rows meets before the next ones are touched.
  std::int64_t strip_panels_;
};

}  // namespace

std::shared_ptr<const PackedWeights> pack_integers(const IntegerWeights& weights) {
  auto panels = std::make_shared<Panels>(weights);
  std::vector<int> spreads(panels->groups * panels->per_group);
  parallel_for(std::ssize(spreads), [&](std::int64_t task) {
    spreads[task] =
        pack_panel(weights, *panels, task / panels->per_group, task % panels->per_group);
  });
  const int spread = std::ranges::max(spreads);
  if (spread > 255) fail(ErrorKind::InvalidModel, "the weights' zero point varies within a sum");
  panels->are_narrow = spread <= 128;
  return panels;
}

Kernel prepare_integers(const ConvProblem& problem, DType result) {
  const IntegerConv conv(problem, result);
  const Window window(problem.batch, problem.window);
  const auto& panels = static_cast<const Panels&>(*problem.packed_filters);
  const std::size_t bytes = window.input_pixels() * problem.input_channels +
                            problem.output_channels * panels.depth +
                            window.output_pixels() * problem.output_channels * dtype_size(result);
  return {.name = problem.window.empty() ? "gemm-bytes" : "conv-bytes",
          .run = conv,
          .flops = 2 * conv.work(),
          .bytes = static_cast<double>(bytes),
          .tasks = conv.tasks_of(kLeastTaskWork)};
}

}  // namespace minirt::cpu
