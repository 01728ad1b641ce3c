#include <gtest/gtest.h>

#include "core/format.h"
#include "core/weights/weights.h"
#include "kernels/cpu/prepare.h"
#include "kernels/cpu/product/epilogue.h"
#include "tests/kernels/epilogue_cases.h"
#include "tests/kernels/harness.h"

namespace minirt::testing {
namespace {

/// Half of them are at the ends of the range, where sums in 16 bits would saturate.
std::int64_t pick_boldly(std::mt19937& random, std::int64_t low, std::int64_t high) {
  return std::clamp(pick(random, low - (high - low) / 2, high + (high - low) / 2), low, high);
}

/// A convolution along one axis, with its operands and its exact sums.
struct IntegerCase {
  IntegerCase(std::mt19937& random, const WindowAxis& axis, std::int64_t groups,
              std::int64_t group_inputs, std::int64_t group_outputs,
              WeightUse::Kind use = WeightUse::Kind::ByteProduct) {
    const DType type = pick(random, 0, 1) == 0 ? DType::UInt8 : DType::Int8;
    const std::int64_t lowest = type == DType::Int8 ? -128 : 0;
    problem = {type, 1, groups * group_inputs, groups * group_outputs, groups, {axis}};
    const std::int64_t zero = pick_boldly(random, lowest, lowest + 255);
    const std::int64_t outliers = pick(random, 0, 1) == 0 ? 1 : 100;
    Extents x(axis.input * problem.input_channels);
    for (std::int64_t& value : x) {
      const bool is_outlier = pick(random, 1, outliers) == 1;
      value = is_outlier ? pick_boldly(random, lowest, lowest + 255)
                         : std::clamp(zero + pick(random, -70, 70), lowest, lowest + 255);
    }
    inputs = {Tensor::copy_of(x, {std::ssize(x)}).cast(type), Tensor::scalar(zero).cast(type),
              Tensor()};

    const std::int64_t depth = group_inputs * axis.kernel;
    const std::int64_t spread = Extents{128, 129, 255, 255}[pick(random, 0, 3)];
    const DType code_type = pick(random, 0, 1) == 0 ? DType::UInt8 : DType::Int8;
    const std::int64_t lowest_code = code_type == DType::Int8 ? -128 : 0;
    Extents codes;
    Extents zeros;
    Extents weights;
    for (std::int64_t output = 0; output < problem.output_channels; ++output) {
      zeros.push_back(pick_boldly(random, lowest_code, lowest_code + 255));
      const std::int64_t least = pick(random, lowest_code, lowest_code + 255 - spread);
      for (std::int64_t index = 0; index < depth; ++index) {
        codes.push_back(pick_boldly(random, least, least + spread));
        weights.push_back(codes.back() - zeros.back());
      }
    }
    Weights filters =
        Weights::of(Tensor::copy_of(codes, {problem.output_channels, group_inputs, axis.kernel})
                        .cast(code_type));
    filters.zeros = {Tensor::copy_of(zeros, {std::ssize(zeros)}).cast(code_type), code_type, 1};
    problem.packed_filters = cpu::pack(filters, {use, groups});

    for (std::int64_t pixel = 0; pixel < axis.output; ++pixel) {
      for (std::int64_t output = 0; output < problem.output_channels; ++output) {
        std::int64_t sum = 0;
        for (std::int64_t tap = 0; tap < axis.kernel; ++tap) {
          const std::int64_t at = pixel * axis.stride + tap * axis.dilation - axis.pad_begin;
          if (at < 0 || at >= axis.input) continue;
          const std::int64_t* values = &x[(at * groups + output / group_outputs) * group_inputs];
          for (std::int64_t input = 0; input < group_inputs; ++input) {
            sum += (values[input] - zero) * weights[output * depth + input * axis.kernel + tap];
          }
        }
        sums.push_back(static_cast<double>(sum));
      }
    }
  }

  void check(DType result, const std::vector<double>& expected) const {
    ConvProblem typed = problem;
    typed.result = result;
    const Tensor y = Tensor::zeros(result, {std::ssize(sums)});
    run_kernel(cpu::prepare(typed), inputs, {y});
    expect_close(y, expected, 0);
  }

  ConvProblem problem;
  std::vector<Tensor> inputs;
  std::vector<double> sums;
};

TEST(IntegerGemm, IsExactForEveryTileAndEveryByte) {
  for_each_byte_target([] {
    std::mt19937 random(1);
    const auto check = [&](std::int64_t m, std::int64_t n, std::int64_t k) {
      SCOPED_TRACE(format("{} x {} x {}", m, n, k));
      const IntegerCase one(random, {m, m, 1}, 1, k, n);
      one.check(DType::Int32, one.sums);
    };
    for (std::int64_t index = 0; index < 60; ++index) {
      check(index % 20 + 1, pick(random, 1, 70), pick(random, 1, 140));
    }
    check(11, 71, 4200);
    check(270, 300, 33);
    for (const std::int64_t n : {127, 290, 4200}) check(1, n, 131);
  });
}

TEST(IntegerGemm, PadsWindowsWithTheZeroPoint) {
  for_each_byte_target([] {
    std::mt19937 random(2);
    for (int index = 0; index < 60; ++index) {
      SCOPED_TRACE(index);
      const WindowAxis axis = {pick(random, 1, 20), pick(random, 1, 20), pick(random, 1, 4),
                               pick(random, 1, 2),  pick(random, 1, 2),  pick(random, 0, 4)};
      const std::int64_t groups = pick(random, 1, 2);
      const std::int64_t inputs = pick(random, 1, 20);
      const IntegerCase one(random, axis, groups, inputs, pick(random, 1, 40));
      one.check(DType::Float32, one.sums);
    }
  });
}

TEST(IntegerGemm, DepthwiseFiltersAreExact) {
  for_each_simd_target([] {
    std::mt19937 random(4);
    for (int index = 0; index < 80; ++index) {
      SCOPED_TRACE(index);
      const std::int64_t length = index % 10 == 0 ? 300 : 20;
      const WindowAxis axis = {pick(random, 1, length), pick(random, 1, length),
                               pick(random, 1, 7),      pick(random, 1, 3),
                               pick(random, 1, 3),      pick(random, 0, 4)};
      const std::int64_t channels = pick(random, 2, index % 10 == 1 ? 300 : 40);
      const IntegerCase one(random, axis, channels, 1, 1, WeightUse::Kind::Product);
      one.check(index % 2 == 0 ? DType::Int32 : DType::Float32, one.sums);
    }
  });
}

enum Register : std::uint8_t {
  kSums,
  kRow,
  kMatrix,
  kBytes,
  kFirst,
  kSecond,
  kColumn,
  kLow,
  kHigh,
  kInputs
};

/// Random operations in a chain. Those that tiles cannot do are among them only if `is_odd`.
MapProgram random_chain(std::mt19937& random, DType bytes, DType result, bool is_odd) {
  MapProgram program = {std::vector(kInputs, DType::Float32), {}};
  program.input_types[kBytes] = bytes;
  const auto emit = [&](MapOp op, std::uint8_t x, std::uint8_t y = 0, std::uint8_t z = 0) {
    program.instructions.push_back({op, DType::Float32, {x, y, z}});
    return static_cast<std::uint8_t>(kInputs + program.instructions.size() - 1);
  };
  std::uint8_t x = emit(MapOp::Mul, kSums, kRow);
  for (int count = 0; count < 4; ++count) {
    const auto operand = static_cast<std::uint8_t>(
        Extents{kRow, kMatrix, kFirst}[static_cast<std::size_t>(pick(random, 0, 2))]);
    switch (pick(random, 0, 10)) {
      case 0: x = emit(MapOp::Add, operand, x); break;
      case 1: x = emit(MapOp::Mul, x, operand); break;
      case 2: x = emit(MapOp::Sub, x, kFirst); break;
      case 3: x = emit(MapOp::Div, x, kSecond); break;
      case 4: x = emit(MapOp::Relu, x); break;
      case 5: x = emit(MapOp::Round, x); break;
      case 6: x = emit(MapOp::Clip, x, kFirst, kSecond); break;
      case 7: x = emit(MapOp::Add, x, emit(MapOp::Mul, emit(MapOp::Cast, kBytes), kSecond)); break;
      case 8: x = emit(MapOp::HardSwish, x); break;
      case 9: {
        const std::uint8_t is_nan = emit(MapOp::IsNaN, x);
        program.instructions.back().type = DType::Bool;
        x = emit(MapOp::Where, is_nan, kFirst, x);
        break;
      }
      default:
        const std::uint8_t centered = emit(MapOp::Sub, emit(MapOp::Cast, kBytes), kFirst);
        x = emit(MapOp::Add, emit(MapOp::Mul, centered, kSecond), x);
    }
  }
  if (result != DType::Float32) x = emit(MapOp::Clip, x, kLow, kHigh);
  if (is_odd) {
    switch (pick(random, 0, 2)) {
      case 0: x = emit(MapOp::Sub, kFirst, x); break;
      case 1: x = emit(MapOp::Add, x, kColumn); break;
      default: x = emit(MapOp::Add, x, x);
    }
  }
  program.instructions.push_back({MapOp::Cast, result, {x}});
  return program;
}

TEST(IntegerGemm, EpiloguesInRegistersGiveTheInterpretersBits) {
  for_each_byte_target([] {
    std::mt19937 random(3);
    for (int index = 0; index < 90; ++index) {
      SCOPED_TRACE(index);
      const std::int64_t m = pick(random, 1, 15);
      const std::int64_t n = pick(random, 32, 70);
      IntegerCase one(random, {m, m, 1}, 1, 3, n);
      const DType result = std::array{DType::Float32, DType::UInt8, DType::Int8}[index % 3];
      const bool is_odd = index % 5 == 0;
      const Epilogue epilogue = {random_chain(random, one.problem.type, result, is_odd),
                                 {{0, 1}, {n, 1}, {n, 1}, {0, 0}, {0, 0}, {1, 0}, {0, 0}, {0, 0}}};

      for (const auto [row, column] : epilogue.strides) {
        const DType type = epilogue.program.input_types[one.inputs.size() - 2];
        one.inputs.push_back(random_tensor(type, {(m - 1) * row + (n - 1) * column + 1}, random));
      }
      const auto floats = [&](Register input) {
        return one.inputs[2 + input].mutable_data<float>();
      };
      floats(kRow)[0] = std::numeric_limits<float>::quiet_NaN();
      floats(kRow)[1] = 1e20F;
      if (index % 4 == 0) floats(kFirst)[0] = 0;
      if (index % 4 == 1) floats(kSecond)[0] = 1;
      const bool overflows = index % 7 == 0 && result != DType::Float32;
      floats(kLow)[0] = -300;
      floats(kHigh)[0] = overflows ? 1e10F : 300;

      const std::vector<float> sums(one.sums.begin(), one.sums.end());
      std::vector<cpu::MapEvaluator::Input> inputs = {{sums.data(), n, 1}};
      std::vector<const void*> operands;
      for (const auto [row, column] : epilogue.strides) {
        operands.push_back(one.inputs[2 + inputs.size()].raw_data());
        inputs.push_back({operands.back(), row, column});
      }
      cpu::SplitEpilogue::Steps room;
      const cpu::SplitEpilogue split(epilogue, cpu::SplitEpilogue::Tiles::Integers, result);
      EXPECT_EQ(split.tile_steps(operands.data(), room).has_value(), !is_odd && !overflows);
      Tensor expected = Tensor::zeros(result, {m, n});
      cpu::MapEvaluator(epilogue.program).run(inputs.data(), expected.mutable_raw_data(), n, m, n);
      one.problem.epilogue = epilogue;
      one.check(result, as_doubles(expected));
    }
  });
}

}  // namespace
}  // namespace minirt::testing
