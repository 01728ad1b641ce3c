#include "kernels/cpu/product/conv.h"

#include <algorithm>
#include <utility>

#include "core/format.h"
#include "core/memory.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/prepare.h"
#include "kernels/cpu/product/gemm_blocks.h"

namespace minirt::cpu {
namespace {

struct FilterShape {
  std::int64_t groups;
  /// Per group.
  std::int64_t outputs;
  std::int64_t inputs;
  std::int64_t taps;

  /// Whether whole groups fill a vector, as depthwise ones do.
  bool has_narrow_groups(const TileKernels& kernels) const {
    return groups > 1 && outputs == inputs && kernels.lanes % inputs == 0;
  }
  std::int64_t depth() const { return taps * inputs; }
  std::int64_t packed_group_size(const TileKernels& kernels) const {
    return depth() * round_up(outputs, kernels.lanes);
  }
  std::int64_t packed_size(const TileKernels& kernels) const {
    return has_narrow_groups(kernels) ? depth() * round_up(groups * inputs, kernels.lanes)
                                      : groups * packed_group_size(kernels);
  }
};

void pack_narrow_groups(const TileKernels& kernels, const FilterShape& shape, const float* filters,
                        float* target) {
  const std::int64_t size = shape.inputs;
  const std::int64_t channels = shape.groups * size;
  const std::int64_t padded = round_up(channels, kernels.lanes);
  for (std::int64_t tap = 0; tap < shape.taps; ++tap) {
    for (std::int64_t distance = 0; distance < size; ++distance, target += padded) {
      for (std::int64_t input = 0; input < channels; ++input) {
        target[input] =
            filters[((input ^ distance) * size + (input & (size - 1))) * shape.taps + tap];
      }
      std::fill(target + channels, target + padded, 0.0F);
    }
  }
}

void pack_filters(const TileKernels& kernels, const FilterShape& shape, const float* filters,
                  float* target) {
  if (shape.has_narrow_groups(kernels)) return pack_narrow_groups(kernels, shape, filters, target);
  const std::int64_t depth = shape.depth();
  const std::int64_t panels = divide_up(shape.outputs, kernels.panel_width);
  const auto pack_panel = [&](std::int64_t group, std::int64_t column) {
    const std::int64_t columns = std::min(kernels.panel_width, shape.outputs - column);
    const std::int64_t width = round_up(columns, kernels.lanes);
    const MatrixView source = {filters + (group * shape.outputs + column) * depth, 1, depth};
    float* panel = target + group * shape.packed_group_size(kernels) + column * depth;
    if (shape.taps == 1) return kernels.copy(source, depth, columns, panel, width);
    for (std::int64_t input = 0; input < shape.inputs; ++input) {
      kernels.copy(source.from(input * shape.taps, 0), shape.taps, columns, panel + input * width,
                   shape.inputs * width);
    }
  };
  const std::int64_t count = shape.groups * panels;
  const std::int64_t per_task = divide_up(1 << 15, (depth + 1) * kernels.panel_width);
  parallel_for(divide_up(count, per_task), [&](std::int64_t task) {
    for (std::int64_t at = task * per_task; at < std::min(count, (task + 1) * per_task); ++at) {
      pack_panel(at / panels, at % panels * kernels.panel_width);
    }
  });
}

/// A matrix product per group, whose left-hand side has a row for each output pixel with all that
/// lies under its window. Only the block in use exists, in the thread's cache.
struct ConvAsGemm {
  void operator()(const ConvArrays& arrays) const {
    plan.for_each_block([&](std::int64_t group, const Block& block) {
      const auto gather_windows = [&](const Block& part, float* target, std::int64_t stride) {
        window.for_each_line({part.row, part.row + part.rows}, [&](auto line, IndexRange outputs) {
          gather_line(arrays.x, group, line, outputs, {part.column, part.column + part.columns},
                      target, stride);
          target += outputs.size() * stride;
        });
      };
      const GatherBlock gather = gather_windows;
      plan.multiply({.a = {arrays.x + group * shape.inputs, shape.groups * shape.inputs, 1},
                     .gather_a = is_pointwise ? nullptr : &gather,
                     .b = {arrays.filters + group * shape.packed_group_size(*kernels)},
                     .output = arrays.y.from(0, group * shape.outputs)},
                    block);
      arrays.finish({block.row, block.rows, group * shape.outputs + block.column, block.columns});
    });
  }

  void gather_line(const float* x, std::int64_t group, std::int64_t output_line, IndexRange outputs,
                   IndexRange steps, float* target, std::int64_t stride) const {
    const WindowAxis& axis = window.last();
    const std::int64_t channels = shape.groups * shape.inputs;
    const std::int64_t line_size = axis.input * channels;
    const std::int64_t hop = axis.stride * channels;
    // A run is contiguous in x: one tap's channels, or where they adjoin, a whole line's taps.
    const std::int64_t run_taps = shape.groups == 1 && axis.dilation == 1 ? axis.kernel : 1;
    const std::int64_t run_size = run_taps * shape.inputs;
    for (std::int64_t step = steps.first; step < steps.end;) {
      const std::int64_t tap = step / run_size * run_taps;
      const std::int64_t skipped = step % run_size;
      const std::int64_t size = std::min(run_size - skipped, steps.end - step);
      const std::int64_t line = window.input_line(output_line, tap / axis.kernel);
      const std::int64_t position =
          window_start(axis, outputs.first) + tap % axis.kernel * axis.dilation;
      const std::int64_t start = position * channels + group * shape.inputs + skipped;
      IndexRange whole = {0, 0};
      if (line >= 0) whole = steps_inside(start, hop, outputs.size(), line_size - size + 1);
      if (whole.size() != 0) {
        // Whole vectors are much quicker to copy, and the next run overwrites the excess.
        const std::int64_t padded = (size + kernels->lanes - 1) & -kernels->lanes;
        const std::int64_t last_start = line * line_size + start + (whole.end - 1) * hop;
        const bool is_readable = last_start + padded <= window.input_pixels() * channels;
        kernels->copy({x + line * line_size + start + whole.first * hop, hop, 1}, whole.size(),
                      is_readable ? padded : size, target + whole.first * stride, stride);
      }
      for (const IndexRange border : {IndexRange{0, whole.first}, {whole.end, outputs.size()}}) {
        for (std::int64_t row = border.first; row < border.end; ++row) {
          std::fill_n(target + row * stride, size, 0.0F);
          const IndexRange inside = steps_inside(start + row * hop, 1, size, line_size);
          if (line < 0 || inside.size() == 0) continue;
          std::copy_n(x + line * line_size + start + row * hop + inside.first, inside.size(),
                      target + row * stride + inside.first);
        }
      }
      step += size;
      target += size;
    }
  }

  const TileKernels* kernels;
  Window window;
  FilterShape shape;
  BlockedProduct plan;
  bool is_pointwise;
};

ConvVariant choose_variant(const ConvProblem& problem, const TileKernels& kernels, Window window,
                           const FilterShape& shape) {
  if (shape.has_narrow_groups(kernels)) return depthwise_conv(problem, kernels);
  if (auto winograd = winograd_conv(problem, kernels)) return *std::move(winograd);
  const bool is_pointwise = std::ranges::all_of(problem.window, [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.output == axis.input;
  });
  const BlockedProduct plan(kernels,
                            {shape.groups, window.output_pixels(), shape.outputs, shape.depth()},
                            BlockedProduct::Method::Packed);
  return {is_pointwise ? "conv-pointwise" : "conv-gemm",
          ConvAsGemm{&kernels, std::move(window), shape, plan, is_pointwise}, plan.most_tasks()};
}

struct FloatConv {
  void operator()(const Operands& operands) const {
    const void* const* epilogue_operands = operands.inputs + 3;
    TileOutput y = epilogue.tile_output(epilogue_operands, operands.output<float>(0),
                                        shape.groups * shape.outputs);
    y.addends[0] = {operands.input<float>(2), 0};
    float* filters = nullptr;
    if (packed) {
      filters = packed->data();
    } else {
      filters = static_cast<float*>(operands.workspace);
      pack_filters(*kernels, shape, operands.input<float>(1), filters);
    }
    variant.run({operands.input<float>(0), filters, y, &epilogue, epilogue_operands});
  }

  const TileKernels* kernels;
  FilterShape shape;
  ConvVariant variant;
  SplitEpilogue epilogue;
  std::shared_ptr<const PackedFloats> packed;
};

struct DoubleConv {
  void operator()(const Operands& operands) const {
    const std::int64_t pixels = window.output_pixels();
    const std::int64_t channels = shape.groups * shape.outputs;
    const auto* bias = operands.input<double>(2);
    parallel_for(divide_up(pixels, task_pixels), [&](std::int64_t task) {
      double* y = operands.output<double>(0) + task * task_pixels * channels;
      const IndexRange range = {task * task_pixels, std::min(pixels, (task + 1) * task_pixels)};
      window.for_each_line(range, [&](std::int64_t line, IndexRange outputs) {
        const std::span<const Window::Line> lines = window.input_lines(line);
        for (std::int64_t output = outputs.first; output < outputs.end; ++output) {
          for (std::int64_t channel = 0; channel < channels; ++channel) {
            *y++ = sum(operands, lines, output, channel) + (bias != nullptr ? bias[channel] : 0);
          }
        }
      });
    });
  }

  double sum(const Operands& operands, std::span<const Window::Line> lines, std::int64_t output,
             std::int64_t channel) const {
    const WindowAxis& axis = window.last();
    const IndexRange taps = taps_inside(axis, output);
    const double* x = operands.input<double>(0) + channel / shape.outputs * shape.inputs;
    const double* filter = operands.input<double>(1) + channel * shape.depth();
    double total = 0;
    for (const Window::Line& line : lines) {
      for (std::int64_t tap = taps.first; tap < taps.end; ++tap) {
        const std::int64_t pixel =
            line.input * axis.input + window_start(axis, output) + tap * axis.dilation;
        for (std::int64_t input = 0; input < shape.inputs; ++input) {
          total += x[pixel * shape.groups * shape.inputs + input] *
                   filter[input * shape.taps + line.kernel * axis.kernel + tap];
        }
      }
    }
    return total;
  }

  Window window;
  FilterShape shape;
  std::int64_t task_pixels;
};

}  // namespace

Kernel prepare(const ConvProblem& problem) {
  Window window(problem.batch, problem.window);
  const FilterShape shape = {problem.groups, problem.output_channels / problem.groups,
                             problem.input_channels / problem.groups, window.taps()};
  const std::int64_t filter_size = problem.output_channels * shape.depth();
  const std::int64_t elements = window.input_pixels() * problem.input_channels + filter_size +
                                window.output_pixels() * problem.output_channels;
  Kernel kernel = {
      .name = "conv-plain",
      .run = {},
      .flops = 2 * static_cast<double>(window.output_pixels()) * static_cast<double>(filter_size),
      .bytes = static_cast<double>(elements * dtype_size(problem.type))};
  if (problem.type == DType::Float64) {
    const std::int64_t task_pixels = divide_up(1 << 16, filter_size + problem.output_channels);
    kernel.tasks = divide_up(window.output_pixels(), task_pixels);
    kernel.run = DoubleConv{std::move(window), shape, task_pixels};
    return kernel;
  }
  if (problem.type != DType::Float32) {
    fail(ErrorKind::Unsupported, "tensors of {} cannot be convolved", problem.type);
  }
  auto packed = std::static_pointer_cast<const PackedFloats>(problem.packed_filters);
  const TileKernels& kernels = packed ? *packed->kernels : tile_kernels();
  ConvVariant variant = choose_variant(problem, kernels, std::move(window), shape);
  kernel.name = variant.name;
  kernel.tasks = variant.tasks;
  kernel.workspace_bytes = packed ? 0 : shape.packed_size(kernels) * sizeof(float);
  kernel.run =
      FloatConv{&kernels, shape, std::move(variant), {problem.epilogue, true}, std::move(packed)};
  return kernel;
}

std::shared_ptr<const PackedWeights> pack(const ConvWeights& weights) {
  const TileKernels& kernels = tile_kernels();
  const FilterShape shape = {weights.groups, weights.shape[0] / weights.groups, weights.shape[1],
                             element_count(std::span(weights.shape).subspan(2))};
  auto packed = std::make_shared<PackedFloats>(shape.packed_size(kernels));
  pack_filters(kernels, shape, weights.data, packed->data());
  return packed;
}

}  // namespace minirt::cpu
