// Convolution and pooling.

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>

#include "core/format.h"
#include "core/weights/weights.h"
#include "kernels/cpu/conv/conv.h"
#include "kernels/cpu/prepare.h"
#include "tests/kernels/epilogue_cases.h"
#include "tests/kernels/harness.h"

namespace minirt::testing {
namespace {

using Axes = std::vector<WindowAxis>;

WindowAxis make_axis(std::int64_t input, std::int64_t kernel, std::int64_t stride = 1,
                     std::int64_t dilation = 1, std::int64_t pad_begin = 0,
                     std::int64_t pad_end = 0) {
  const std::int64_t room = input + pad_begin + pad_end - (kernel - 1) * dilation;
  return {input, divide_up(room, stride), kernel, stride, dilation, pad_begin, pad_end};
}

Axes random_axes(std::mt19937& random) {
  Axes axes;
  const std::int64_t rank = pick(random, 1, 3);
  while (std::ssize(axes) < rank) {
    const std::int64_t input =
        pick(random, 1, std::ssize(axes) + 1 == rank ? 48 / rank / rank + 8 : 5);
    const std::int64_t kernel = pick(random, 1, 4);
    const std::int64_t stride = pick(random, 1, 4) / 2 + pick(random, 0, 4) / 4;
    const WindowAxis axis =
        make_axis(input, kernel, std::max<std::int64_t>(stride, 1), pick(random, 2, 4) / 2,
                  pick(random, 0, kernel), pick(random, 0, kernel));
    if (axis.output >= 1) axes.push_back(axis);
  }
  return axes;
}

std::int64_t product(const Axes& axes, std::int64_t WindowAxis::* field) {
  std::int64_t total = 1;
  for (const WindowAxis& axis : axes) total *= axis.*field;
  return total;
}

std::string describe(const Axes& axes) {
  return join(axes, "; ", [](const WindowAxis& axis) {
    return format("input {} kernel {} stride {} dilation {} pads {} {}", axis.input, axis.kernel,
                  axis.stride, axis.dilation, axis.pad_begin, axis.pad_end);
  });
}

/// Where one tap of one output pixel falls.
struct Tap {
  std::int64_t image = 0;
  std::int64_t position = 0;
  std::int64_t column_major_position = 0;
  bool in_input = true;
  bool in_padded_input = true;
};

Tap locate(const Axes& axes, std::int64_t pixel, std::int64_t tap) {
  Tap place;
  std::int64_t stride = 1;
  for (std::size_t index = axes.size(); index-- > 0;) {
    const WindowAxis& axis = axes[index];
    const std::int64_t at =
        pixel % axis.output * axis.stride + tap % axis.kernel * axis.dilation - axis.pad_begin;
    place.in_input &= at >= 0 && at < axis.input;
    place.in_padded_input &= at < axis.input + axis.pad_end;
    place.position += at * stride;
    place.column_major_position = place.column_major_position * axis.input + at;
    stride *= axis.input;
    pixel /= axis.output;
    tap /= axis.kernel;
  }
  place.image = pixel;
  return place;
}

std::vector<double> reference(const ConvProblem& problem, const std::vector<Tensor>& operands) {
  const std::vector<double> x = as_doubles(operands[0]);
  const std::vector<double> filters = as_doubles(operands[1]);
  const std::vector<double> bias = operands[2].has_value()
                                       ? as_doubles(operands[2])
                                       : std::vector<double>(problem.output_channels);
  const std::int64_t inputs = problem.input_channels / problem.groups;
  const std::int64_t outputs = problem.output_channels / problem.groups;
  const std::int64_t taps = product(problem.window, &WindowAxis::kernel);
  const std::int64_t image_size = product(problem.window, &WindowAxis::input);
  const std::int64_t pixels = problem.batch * product(problem.window, &WindowAxis::output);
  std::vector<double> y;
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
    y.insert(y.end(), bias.begin(), bias.end());
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const Tap place = locate(problem.window, pixel, tap);
      if (!place.in_input) continue;
      const std::int64_t start =
          (place.image * image_size + place.position) * problem.input_channels;
      for (std::int64_t channel = 0; channel < problem.output_channels; ++channel) {
        const double* values = &x[start + channel / outputs * inputs];
        const double* filter = &filters[channel * inputs * taps + tap];
        double& sum = y[pixel * problem.output_channels + channel];
        for (std::int64_t input = 0; input < inputs; ++input) {
          sum += values[input] * filter[input * taps];
        }
      }
    }
  }
  return y;
}

/// Swaps the axes of each of some matrices.
std::vector<double> transposed(const std::vector<double>& values, std::int64_t count,
                               std::int64_t columns) {
  const std::int64_t rows = std::ssize(values) / count / columns;
  std::vector<double> result(values.size());
  for (std::int64_t index = 0; index < std::ssize(values); ++index) {
    const std::int64_t row = index / columns;
    result[(row / rows * columns + index % columns) * rows + row % rows] = values[index];
  }
  return result;
}

/// Returns the name of the variant that ran.
std::string_view check_conv(std::mt19937& random, ConvProblem problem, int nan_count = 0) {
  SCOPED_TRACE(format("{} to {} in {} groups; {}", problem.input_channels, problem.output_channels,
                      problem.groups, describe(problem.window)));
  Extents shape = {problem.output_channels, problem.input_channels / problem.groups};
  for (const WindowAxis& axis : problem.window) shape.push_back(axis.kernel);
  const std::int64_t pixels = problem.batch * product(problem.window, &WindowAxis::input);
  const Tensor filters = random_tensor(problem.type, shape, random);
  std::vector<Tensor> inputs = {
      random_tensor(problem.type, {pixels, problem.input_channels}, random), filters, Tensor()};
  for (; nan_count > 0; --nan_count) {
    inputs[0].mutable_data<float>()[pick(random, 0, inputs[0].size() - 1)] = NAN;
  }
  if (pick(random, 0, 1) == 0) {
    inputs[2] = random_tensor(problem.type, {problem.output_channels}, random);
  }
  std::vector<double> expected = reference(problem, inputs);
  const bool is_float = problem.type == DType::Float32;
  if (problem.input_layout == ImageLayout::Planes) {
    std::ranges::copy(transposed(as_doubles(inputs[0]), problem.batch, problem.input_channels),
                      inputs[0].mutable_data<float>().begin());
  }
  std::int64_t columns = problem.output_channels;
  if (problem.output_layout == ImageLayout::Planes) {
    expected = transposed(expected, problem.batch, columns);
    columns = product(problem.window, &WindowAxis::output);
  }
  if (is_float) {
    problem.epilogue = random_epilogue(random, columns, inputs, expected);
    if (pick(random, 0, 2) != 0 && filters.size() > 0) inputs[1] = Tensor();
  }
  const auto depth = static_cast<double>(element_count(std::span(shape).subspan(1)));
  std::string_view name;
  for_each_simd_target([&] {
    if (!inputs[1].has_value())
      problem.packed_filters = cpu::pack(Weights::of(filters), {.groups = problem.groups});
    const Tensor y = Tensor::uninitialized(problem.type, {std::ssize(expected)});
    const Kernel kernel = cpu::prepare(problem);
    run_kernel(kernel, inputs, {y});
    // Winograd's transforms multiply the rounding errors by about five.
    const double unit = kernel.name == "conv-winograd" ? 1.5e-6 : 3e-7;
    expect_close(y, expected, is_float ? unit * (depth + 8) : 1e-12);
    name = kernel.name;
  });
  return name;
}

TEST(Conv, AnyWindowAndGroups) {
  std::mt19937 random(1);
  for (int round = 0; round < 150; ++round) {
    const std::int64_t groups = round % 2 == 0 ? 1 : pick(random, 2, 3);
    check_conv(random, {round % 5 == 0 ? DType::Float64 : DType::Float32, pick(random, 1, 2),
                        groups * pick(random, 1, 10), groups * pick(random, 1, 20), groups,
                        random_axes(random)});
  }
}

TEST(Conv, Depthwise) {
  std::mt19937 random(2);
  for (int round = 0; round < 80; ++round) {
    const std::int64_t channels = pick(random, 2, round % 4 == 0 ? 300 : 40);
    EXPECT_EQ(check_conv(random, {DType::Float32, pick(random, 1, 2), channels, channels, channels,
                                  random_axes(random)}),
              "conv-depthwise");
  }
}

TEST(Conv, DepthwiseWithTheUsualFilters) {
  std::mt19937 random(7);
  for (int round = 0; round < 60; ++round) {
    const std::int64_t kernel = 3 + 2 * (round % 3);
    const std::int64_t stride = 1 + round % 2;
    const auto axis = [&](std::int64_t input) {
      return make_axis(input, kernel, stride, 1, pick(random, 0, kernel), pick(random, 0, kernel));
    };
    Axes axes = {axis(pick(random, 7, 34))};
    if (round % 5 != 0) axes.insert(axes.begin(), axis(pick(random, 7, 10)));
    const std::int64_t channels = pick(random, 8, round < 6 ? 280 : 36);
    check_conv(random, {DType::Float32, pick(random, 1, 2), channels, channels, channels, axes});
  }
}

TEST(Conv, NarrowGroups) {
  std::mt19937 random(6);
  for (int round = 0; round < 40; ++round) {
    const std::int64_t groups = pick(random, 2, round < 4 ? 70 : 9);
    const std::int64_t channels = groups << (1 + round % 4);
    check_conv(random, {DType::Float32, 1, channels, channels, groups, random_axes(random)});
  }
}

TEST(Conv, Planes) {
  std::mt19937 random(8);
  const auto check = [&](auto groups, auto inputs, auto outputs, const Axes& axes) {
    ConvProblem problem = {
        DType::Float32, pick(random, 1, 2), groups * inputs, groups * outputs, groups, axes};
    problem.input_layout = problem.output_layout = ImageLayout::Planes;
    EXPECT_EQ(check_conv(random, problem, pick(random, 0, 1)), "conv-planes");
  };
  for (int round = 0; round < 120; ++round) {
    const std::int64_t inputs = pick(random, 1, 4);
    check(pick(random, 1, 3), inputs, round % 3 == 0 ? inputs : pick(random, 1, round % 8 * 10 + 7),
          random_axes(random));
  }
  // Several blocks along each axis, and lines that are joined.
  check(2, 1, 2, {make_axis(90, 3, 1, 1, 1, 1), make_axis(150, 5, 2, 1, 2, 2)});
  check(1, 2, 1, {make_axis(9000, 9, 3, 2, 7, 0)});
  check(1, 9, 3, {make_axis(14, 2, 2), make_axis(9, 3, 1, 1, 1, 1), make_axis(140, 2)});
  check(3, 1, 1, {make_axis(700, 5, 1, 2, 4, 3), make_axis(9, 1)});
}

TEST(Conv, FirstLayersReadPlanes) {
  std::mt19937 random(9);
  for (int round = 0; round < 24; ++round) {
    const std::int64_t kernel = pick(random, 2, 5);
    const std::int64_t stride = pick(random, 1, 3);
    const auto axis = [&](std::int64_t input) {
      return make_axis(input, kernel, stride, 1, pick(random, 0, 2), pick(random, 0, 2));
    };
    ConvProblem problem = {DType::Float32,
                           pick(random, 1, 2),
                           pick(random, 1, 4),
                           pick(random, 8, 80),
                           1,
                           {axis(round < 2 ? 60 : 6), axis(stride * pick(random, 30, 40))}};
    cpu::choose_layouts(problem, true, false);
    EXPECT_EQ(check_conv(random, problem), "conv-from-planes");
  }
}

TEST(Conv, LayersOfManyBlocks) {
  std::mt19937 random(3);
  const auto square = [](const WindowAxis& axis) { return Axes{axis, axis}; };
  const auto check = [&](auto inputs, auto outputs, auto groups, const Axes& axes) {
    return check_conv(random, {DType::Float32, 1, inputs, outputs, groups, axes});
  };
  EXPECT_EQ(check(3, 24, 1, square(make_axis(50, 7, 2, 1, 3, 3))), "conv-gemm");
  EXPECT_EQ(check(130, 70, 1, square(make_axis(13, 3, 2, 1, 1, 1))), "conv-gemm");
  EXPECT_EQ(check(90, 20, 1, {make_axis(300, 7, 1, 3, 9, 9)}), "conv-gemm");
  EXPECT_EQ(check(40, 72, 1, square(make_axis(28, 1))), "conv-pointwise");
  EXPECT_EQ(check(48, 96, 4, square(make_axis(20, 1))), "conv-pointwise");
  EXPECT_EQ(check(24, 24, 24, square(make_axis(60, 5, 1, 1, 2, 2))), "conv-depthwise");
}

TEST(Conv, Winograd) {
  std::mt19937 random(5);
  const auto axis = [&](std::int64_t input) {
    return make_axis(input, 3, 1, 1, pick(random, 1, 2), pick(random, 1, 2));
  };
  std::size_t count = 0;
  const auto check = [&](auto batch, auto inputs, auto outputs, const Axes& axes) {
    ConvProblem problem = {DType::Float32, batch, inputs, outputs, 1, axes};
    EXPECT_EQ(cpu::prepare(problem).name, "conv-gemm");
    problem.may_use_winograd = true;
    // Each NaN sends its tiles the direct way: none, a few, or nearly all.
    const std::array nan_counts = {0, 0, 3, 40};
    EXPECT_EQ(check_conv(random, problem, nan_counts[count++ % 4]), "conv-winograd");
  };
  for (int round = 0; round < 12; ++round) {
    check(pick(random, 1, 2), 16 * pick(random, 1, 3), pick(random, 30, 80),
          {axis(pick(random, 14, 20)), axis(pick(random, 18, 24))});
  }
  check(1, 272, 40, {axis(12), axis(14)});
  for (int round = 0; round < 2; ++round)
    check(3, 80, 12, {axis(26), axis(30)});  // Several blocks.
}

struct Pooled {
  std::vector<double> values;
  std::vector<double> indices;
};

Pooled reference(const PoolProblem& problem, const std::vector<double>& x) {
  const std::int64_t image_size = product(problem.window, &WindowAxis::input);
  const std::int64_t pixels = problem.batch * product(problem.window, &WindowAxis::output);
  Pooled result;
  for (std::int64_t element = 0; element < pixels * problem.channels; ++element) {
    const std::int64_t channel = element % problem.channels;
    double largest = -std::numeric_limits<double>::infinity();
    std::int64_t index = -1;
    double sum = 0;
    double count = 0;
    for (std::int64_t tap = 0; tap < product(problem.window, &WindowAxis::kernel); ++tap) {
      const Tap place = locate(problem.window, element / problem.channels, tap);
      if (problem.op == PoolOp::AverageWithPadding ? place.in_padded_input : place.in_input)
        ++count;
      if (!place.in_input) continue;
      const double value =
          x[(place.image * image_size + place.position) * problem.channels + channel];
      sum += problem.op == PoolOp::Lp ? std::pow(std::abs(value), problem.p) : value;
      if (value > largest || std::isnan(value)) {
        largest = value;
        index = (place.image * problem.channels + channel) * image_size +
                (problem.column_major_indices ? place.column_major_position : place.position);
      }
    }
    const double mean = problem.op == PoolOp::Lp ? std::pow(sum, 1 / static_cast<double>(problem.p))
                                                 : sum / std::max(count, 1.0);
    result.values.push_back(problem.op == PoolOp::Max ? largest : mean);
    result.indices.push_back(static_cast<double>(index));
  }
  return result;
}

/// Returns the name of the variant that ran.
std::string_view check_pool(std::mt19937& random, PoolProblem problem) {
  for (WindowAxis& axis : problem.window) {
    if (axis.stride > 1) axis.output += pick(random, 0, 1);  // As ceil_mode does.
  }
  SCOPED_TRACE(describe(problem.window));
  const std::int64_t pixels = problem.batch * product(problem.window, &WindowAxis::input);
  Tensor x = random_tensor(DType::Float32, {pixels, problem.channels}, random);
  x.mutable_data<float>()[pick(random, 0, pixels - 1)] = std::nanf("");
  const Pooled expected = reference(problem, as_doubles(x));
  std::string_view name;
  for_each_simd_target([&] {
    const Tensor y = Tensor::uninitialized(problem.type, {std::ssize(expected.values)});
    const Tensor indices = Tensor::uninitialized(DType::Int64, y.shape());
    const Kernel kernel = cpu::prepare(problem);
    run_kernel(kernel, {x.cast(problem.type)}, {y, problem.with_indices ? indices : Tensor()});
    expect_close(y, expected.values, 1e-6);
    if (problem.with_indices) expect_close(indices, expected.indices, 0);
    name = kernel.name;
  });
  return name;
}

TEST(Pool, AnyWindow) {
  std::mt19937 random(4);
  for (int round = 0; round < 160; ++round) {
    check_pool(random,
               {static_cast<PoolOp>(round % 4), round % 7 == 0 ? DType::Float64 : DType::Float32,
                pick(random, 1, 2), pick(random, 1, round % 3 == 0 ? 90 : 9), random_axes(random),
                pick(random, 1, 3), round % 8 == 0, round % 16 == 0});
  }
}

TEST(Pool, Planes) {
  std::mt19937 random(10);
  const std::array<Axes, 4> large = {{{make_axis(90, 3, 2, 1, 1, 1), make_axis(170, 3, 2, 1, 1, 1)},
                                      {make_axis(12000, 7, 1, 2, 6, 6)},
                                      {make_axis(40, 5, 1, 1, 2, 2), make_axis(11, 1)},
                                      {make_axis(9, 2, 4), make_axis(1500, 4, 5, 1, 3, 0)}}};
  for (int round = 0; round < 150; ++round) {
    EXPECT_EQ(check_pool(random,
                         {static_cast<PoolOp>(round % 3), DType::Float32, pick(random, 1, 5), 1,
                          round < 24 ? large[round / 6] : random_axes(random), 2, round % 6 == 0}),
              "pool-planes");
  }
}

}  // namespace
}  // namespace minirt::testing
