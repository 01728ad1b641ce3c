#include "kernels/cpu/conv/conv.h"

#include <algorithm>
#include <utility>

#include "core/format.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/conv/window_rows.h"
#include "kernels/cpu/prepare.h"
#include "kernels/cpu/product/driver.h"

namespace minirt::cpu {
namespace {

using Method = ProductDriver::Method;

/// A matrix product for each group.
struct ConvAsGemm {
  /// `filters` are those that are panels of floats.
  template <typename T>
  void run(const T* x, T zero, const float* filters, const ProductResult& result) const {
    driver.tiling().for_each_block([&](std::int64_t group, const Block& block) {
      const WindowRows<T> rows = {&window, kernels, x, zero, shape.groups, group, shape.inputs};
      const GatherBlock gather = rows;
      Factors factors = {.a = x + group * shape.inputs,
                         .a_row_stride = shape.groups * shape.inputs,
                         .gather_a = is_pointwise ? nullptr : &gather,
                         .is_signed = is_signed,
                         .zero = static_cast<std::uint8_t>(zero),
                         .group = group};
      if (filters != nullptr) factors.b.data = filters + group * shape.group_floats(*kernels);
      driver.multiply(factors, block, result, 0, group * shape.outputs);
    });
  }

  const TileKernels* kernels;
  Window window;
  FilterShape shape;
  ProductDriver driver;
  bool is_pointwise;
  bool is_signed;
};

struct TiledConv {
  void operator()(const Operands& operands) const {
    ProductResult result = {operands.outputs[0], columns, &epilogue, operands.inputs + 3};
    if (gemm.driver.method() == Method::Bytes) {
      return gemm.run(operands.input<std::uint8_t>(0), *operands.input<std::uint8_t>(1), nullptr,
                      result);
    }
    result.tiles =
        epilogue.tile_output(result.epilogue_operands, operands.output<float>(0), result.columns);
    result.tiles.addends[0] = {operands.input<float>(2), 0};
    const float* x = operands.input<float>(0);
    const float* filters = float_filters(operands);
    if (!variant) return gemm.run(x, 0.0F, filters, result);
    variant->run({x, filters, result.tiles, &epilogue, result.epilogue_operands});
  }

  /// Whether the filters are made anew for each call, as floats.
  bool uses_workspace() const {
    const Panels* panels = gemm.driver.panels();
    return panels == nullptr || (panels->codec != nullptr && variant);
  }

  /// Null if the driver reads them in another form.
  const float* float_filters(const Operands& operands) const {
    const Panels* panels = gemm.driver.panels();
    if (!uses_workspace()) return panels->holds_floats() ? panels->floats(0) : nullptr;
    const FilterShape& shape = gemm.shape;
    auto* filters = static_cast<float*>(operands.workspace);
    if (panels == nullptr) {
      pack_floats(*gemm.kernels, shape, {operands.input<float>(1), shape.depth(), shape.taps},
                  filters);
      return filters;
    }
    for (std::int64_t group = 0; group < shape.groups; ++group) {
      panels->decode(group, 0, shape.outputs, 0, shape.depth(),
                     filters + group * shape.group_floats(*gemm.kernels));
    }
    return filters;
  }

  ConvAsGemm gemm;
  /// If set, it takes the place of the products.
  std::optional<ConvVariant> variant;
  SplitEpilogue epilogue;
  /// Of y, as a matrix.
  std::int64_t columns;
};

std::optional<ConvVariant> choose_variant(const ConvProblem& problem, const FilterShape& shape,
                                          const TileKernels& kernels) {
  if (holds_bfloat16(problem.packed_filters.get())) return {};
  if (problem.input_layout == ImageLayout::Planes) return planar_conv(problem, shape, kernels);
  if (shape.has_narrow_groups(kernels)) return depthwise_conv(problem, kernels);
  return winograd_conv(problem, kernels);
}

TiledConv plan_tiled(const ConvProblem& problem, Window window, const FilterShape& shape) {
  const auto packed = std::static_pointer_cast<const Panels>(problem.packed_filters);
  const TileKernels& kernels = packed ? *packed->kernels : tile_kernels();
  const ProductShape products = {shape.groups, window.output_pixels(), shape.outputs,
                                 shape.depth()};
  const bool is_pointwise = std::ranges::all_of(problem.window, [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.output == axis.input;
  });
  const std::int64_t columns = problem.output_layout == ImageLayout::Planes
                                   ? window.output_pixels() / problem.batch
                                   : problem.output_channels;
  ConvAsGemm gemm = {
      &kernels,
      std::move(window),
      shape,
      packed ? ProductDriver(products, packed) : ProductDriver(products, kernels, Method::Packed),
      is_pointwise,
      problem.type == DType::Int8};
  if (gemm.driver.method() == Method::Bytes) {
    return {std::move(gemm),
            {},
            {problem.epilogue, SplitEpilogue::Tiles::Integers, problem.result},
            columns};
  }
  if (problem.type != DType::Float32) {
    fail(ErrorKind::Unsupported, "tensors of {} cannot be convolved", problem.type);
  }
  return {std::move(gemm),
          choose_variant(problem, shape, kernels),
          {problem.epilogue, SplitEpilogue::Tiles::FloatsWithBias},
          columns};
}

std::string_view name_of(const TiledConv& conv) {
  if (conv.variant) return conv.variant->name;
  if (conv.gemm.driver.method() == Method::Bytes) return "conv-bytes";
  if (conv.gemm.driver.method() == Method::Bfloat16) return "conv-bfloat16";
  if (conv.gemm.driver.method() != Method::Packed) return "conv-decoding";
  return conv.gemm.is_pointwise ? "conv-pointwise" : "conv-gemm";
}

/// Completes the kernel for bytes whose filters were packed as floats.
void plan_depthwise_bytes(const ConvProblem& problem, Kernel& kernel) {
  const auto panels = std::static_pointer_cast<const Panels>(problem.packed_filters);
  const ByteConvVariant variant = depthwise_conv_of_bytes(problem, *panels->kernels);
  const SplitEpilogue epilogue(problem.epilogue, SplitEpilogue::Tiles::Integers, problem.result);
  kernel.name = "conv-depthwise-bytes";
  kernel.tasks = variant.tasks;
  kernel.run = [panels, variant, epilogue](const Operands& operands) {
    variant.run({operands.input<std::uint8_t>(0),
                 *operands.input<std::uint8_t>(1),
                 panels->floats(0),
                 {operands.outputs[0], panels->shape.groups, &epilogue, operands.inputs + 3}});
  };
}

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
  const FilterShape shape = filter_shape(problem, window);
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
  if (dtype_size(problem.type) == 1 && problem.packed_filters &&
      problem.packed_filters->kind == WeightUse::Kind::Product) {
    plan_depthwise_bytes(problem, kernel);
    return kernel;
  }
  TiledConv conv = plan_tiled(problem, std::move(window), shape);
  kernel.name = name_of(conv);
  kernel.tasks = conv.variant ? conv.variant->tasks : conv.gemm.driver.tiling().most_tasks();
  if (conv.uses_workspace()) {
    kernel.workspace_bytes =
        (shape.floats(*conv.gemm.kernels) + Panels::kDecodeSlack) * sizeof(float);
  }
  kernel.run = std::move(conv);
  return kernel;
}

}  // namespace minirt::cpu
