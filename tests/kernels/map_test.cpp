#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/dtype.h"
#include "kernels/cpu/map/map_evaluator.h"
#include "kernels/cpu/prepare.h"
#include "kernels/map_functions.h"
#include "tests/kernels/harness.h"

namespace minirt::testing {
namespace {

using enum MapOp;
constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

Tensor tensor_of(DType type, const std::vector<double>& values) {
  Tensor tensor = Tensor::uninitialized(DType::Float64, {std::ssize(values)});
  std::ranges::copy(values, tensor.mutable_data<double>().begin());
  return tensor.cast(type);
}

/// The inputs have the rank of `extents`, and broadcast along their axes of length 1.
Tensor run_map(const std::vector<MapInstruction>& instructions, const std::vector<Tensor>& inputs,
               const Extents& extents) {
  MapProblem problem{{{}, instructions}, extents, {}};
  for (const Tensor& input : inputs) {
    Extents strides = dense_strides(input.shape());
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      if (input.shape()[axis] == 1) strides[axis] = 0;
    }
    problem.program.input_types.push_back(input.dtype());
    problem.input_strides.push_back(strides);
  }
  const Tensor output = Tensor::uninitialized(instructions.back().type, extents);
  run_kernel(cpu::prepare(problem), inputs, {output});
  return output;
}

Tensor run_op(MapOp op, DType type, const std::vector<Tensor>& inputs, float alpha = 0,
              float beta = 0) {
  return run_map({{op, type, {0, 1, 2}, alpha, beta}}, inputs, inputs[0].shape());
}

/// Every combination of the values, as three operands.
std::vector<Tensor> all_triples(DType type, const std::vector<double>& values) {
  std::array<std::vector<double>, 3> operands;
  const std::size_t count = values.size();
  for (std::size_t index = 0; index < count * count * count; ++index) {
    operands[0].push_back(values[index % count]);
    operands[1].push_back(values[index / count % count]);
    operands[2].push_back(values[index / count / count]);
  }
  return {tensor_of(type, operands[0]), tensor_of(type, operands[1]), tensor_of(type, operands[2])};
}

bool is_for_bits(MapOp op) {
  return op == Not || op == BitwiseNot || (op >= And && op <= ShiftRight);
}

std::vector<double> reference(const MapOpInfo& info, const std::vector<Tensor>& inputs) {
  const auto x = as_doubles(inputs[0]);
  const auto y = as_doubles(inputs[1]);
  const auto z = as_doubles(inputs[2]);
  std::vector<double> results;
  for (std::size_t at = 0; at < x.size(); ++at) {
    results.push_back(info.returns_bool ? scalar::test(info.op, x[at], y[at], 0.75F, 1.5F)
                                        : scalar::map(info.op, x[at], y[at], z[at], 0.75F, 1.5F));
  }
  return results;
}

TEST(Map, FloatOperatorsMatchTheirScalarDefinitions) {
  const std::vector<double> values = {0,   -0.0, 0.3,   -0.7, 1,     -2.5, 3,     -5,  9,
                                      -30, 88.5, -1000, 1e30, -1e30, kInf, -kInf, kNaN};
  for (const DType type : {DType::Float32, DType::Float64, DType::Float16}) {
    const std::vector<Tensor> inputs = all_triples(type, values);
    for (const MapOpInfo& info : map_ops()) {
      if (is_for_bits(info.op) || info.op == Cast || info.op == Where) continue;
      SCOPED_TRACE(format("{} {}", info.name, type));
      const auto expected = as_doubles(tensor_of(type, reference(info, inputs)));
      const double tolerance = type == DType::Float16 ? 1e-3 : 4e-7;
      for_each_simd_target([&] {
        const DType result_type = info.returns_bool ? DType::Bool : type;
        expect_close(run_op(info.op, result_type, inputs, 0.75F, 1.5F), expected,
                     type == DType::Float64 ? 1e-15 : tolerance);
      });
    }
  }
}

TEST(Map, VectorFunctionsKeepTheirRelativeAccuracy) {
  std::vector<double> values;
  for (double x = 1e-30; x < 86; x *= x < 1e-3 ? 1.5 : 1.001) values.insert(values.end(), {x, -x});
  const Tensor input = tensor_of(DType::Float32, values);
  for (const MapOp op :
       {Exp, Expm1, Log, Log1p, Erf, Tanh, Elu, Sigmoid, Softplus, Mish, Gelu, Sin, Cos}) {
    const auto expected = reference(map_op_info(op), {input, input, input});
    const double absolute = op == Gelu || op == Sin || op == Cos ? 1e-7 : 0;
    for_each_simd_target([&] {
      const auto found = as_doubles(run_op(op, DType::Float32, {input}, 0.75F));
      for (std::size_t at = 0; at < values.size(); ++at) {
        if (std::isnan(expected[at])) continue;
        ASSERT_NEAR(found[at], expected[at], 4e-7 * std::abs(expected[at]) + absolute)
            << map_op_info(op).name << " of " << values[at];
      }
    });
  }
}

/// Also expects NaN, infinities and zeros to match, with their signs.
void expect_within_units(const Tensor& result, const std::vector<double>& expected, double units,
                         const std::vector<double>& x) {
  const bool is_wide = result.dtype() == DType::Float64;
  const std::vector<double> found = as_doubles(result);
  for (std::size_t at = 0; at < found.size(); ++at) {
    const double rounded = is_wide ? expected[at] : static_cast<float>(expected[at]);
    if (std::isnan(rounded)) {
      ASSERT_TRUE(std::isnan(found[at])) << "of " << x[at];
      continue;
    }
    ASSERT_EQ(std::signbit(found[at]), std::signbit(rounded)) << "of " << x[at];
    if (found[at] == rounded) continue;
    const int exponent = std::max(std::ilogb(rounded), is_wide ? -1022 : -126);
    ASSERT_LE(std::abs(found[at] - expected[at]), std::ldexp(units, exponent - (is_wide ? 52 : 23)))
        << "of " << x[at] << ": " << found[at] << ", not " << rounded;
  }
}

/// Numbers of every size, most of them moderate, and those at which functions change their ways.
std::vector<double> numbers_of_all_sizes(DType type) {
  std::vector<double> values = {0, 0.5, 1, 2, 1 - 0x1p-24, 1 + 0x1p-23, 88.5, 710, kInf, kNaN};
  for (double x = 1e-320; x < 1e308; x *= x > 1e-3 && x < 1e5 ? 1.002 : 3) values.push_back(x);
  for (int turns = 1; turns < 2000; turns += 7) values.push_back(turns * std::numbers::pi / 2);
  for (std::size_t at = 0, end = values.size(); at < end; ++at) values.push_back(-values[at]);
  return as_doubles(tensor_of(type, values));
}

TEST(Map, FunctionsAreAccurateAtEverySize) {
  for (const DType type : {DType::Float32, DType::Float64}) {
    const std::vector<double> x = numbers_of_all_sizes(type);
    const Tensor input = tensor_of(type, x);
    std::vector ops = {Sign, Exp,  Expm1, Log,  Log1p, Tan,   Asin,  Acos,
                       Atan, Sinh, Cosh,  Tanh, Asinh, Acosh, Atanh, Softsign};
    if (type == DType::Float64) ops.insert(ops.end(), {Erf, Sigmoid, Softplus, Mish, Gelu});
    for (const MapOp op : ops) {
      SCOPED_TRACE(format("{} {}", map_op_info(op).name, type));
      const auto expected = reference(map_op_info(op), {input, input, input});
      // The reference has errors of its own in float64, most of all where it takes several steps.
      const double units = op > Sigmoid && op != Softsign ? 6 : 4;
      for_each_simd_target(
          [&] { expect_within_units(run_op(op, type, {input}), expected, units, x); });
    }
  }
}

TEST(Map, PowersRoundWellAndRemaindersAreExact) {
  std::mt19937 random(2);
  for (const DType type : {DType::Float32, DType::Float64}) {
    std::vector<double> x = numbers_of_all_sizes(type);
    std::vector<double> y = x;
    std::ranges::shuffle(y, random);
    const std::vector<double> special = {0, -0.0, 1, -1, 2, -3, 10, 0.5, 7, 1e9, kInf, -kInf, kNaN};
    for (const double first : special) {
      x.insert(x.end(), special.size(), first);
      y.insert(y.end(), special.begin(), special.end());
    }
    const std::vector inputs = {tensor_of(type, x), tensor_of(type, y), tensor_of(type, y)};
    for (const MapOp op : {Pow, Mod, FMod}) {
      SCOPED_TRACE(format("{} {}", map_op_info(op).name, type));
      const auto expected = reference(map_op_info(op), inputs);
      for_each_simd_target([&] {
        expect_within_units(run_op(op, type, inputs), expected, op == Pow ? 0.51 : 0, x);
      });
    }
  }
}

TEST(Map, IntegersOfEverySizeDivideExactly) {
  std::mt19937_64 random(3);
  for (const DType type :
       {DType::Int16, DType::Int32, DType::UInt32, DType::Int64, DType::UInt64}) {
    const auto draw = [&] {
      Tensor wide = Tensor::uninitialized(DType::Int64, {4000});
      for (std::int64_t& value : wide.mutable_data<std::int64_t>()) {
        value = static_cast<std::int64_t>(random()) >> random() % 64 | 1;
      }
      return wide.cast(type);
    };
    const std::vector inputs = {draw(), draw()};
    visit_arithmetic(type, [&]<typename T>(T) {
      for (const MapOp op : {Div, Mod, FMod}) {
        for_each_simd_target([&] {
          const Tensor found = run_op(op, type, inputs);
          for (std::int64_t at = 0; at < found.size(); ++at) {
            const T expected =
                scalar::map<T>(op, inputs[0].data<T>()[at], inputs[1].data<T>()[at], 0, 0, 0);
            ASSERT_TRUE(found.data<T>()[at] == expected) << format("{} {}", type, at);
          }
        });
      }
    });
  }
}

TEST(Map, QuantizesInOneStepAsInFive) {
  constexpr DType kFloat = DType::Float32;
  const std::vector<double> x = {0, 0.25, 0.75, -1.25, 3, 70, -70, 1e30, kInf, -kInf, kNaN};
  const auto number = [](double value) { return tensor_of(kFloat, {value}); };
  for (const DType type : {DType::Int8, DType::UInt8, DType::Int16}) {
    for (const Tensor& high : {number(127), number(300), number(kInf), tensor_of(kFloat, x)}) {
      for (const std::uint8_t clipped : {6, 7}) {
        const std::vector inputs = {tensor_of(kFloat, x), number(0.5), number(3), number(-128),
                                    high};
        std::vector<MapInstruction> program = {{Div, kFloat, {0, 1}}, {Round, kFloat, {5}}};
        if (clipped == 7) program.push_back({Add, kFloat, {6, 2}});
        program.push_back({Clip, kFloat, {clipped, 3, 4}});
        const auto expected = as_doubles(run_map(program, inputs, {std::ssize(x)}).cast(type));
        program.push_back({Cast, type, {static_cast<std::uint8_t>(clipped + 1)}});
        for_each_simd_target(
            [&] { expect_close(run_map(program, inputs, {std::ssize(x)}), expected, 0); });
      }
    }
  }
}

TEST(Map, DequantizesInOneStepUnlessAPartIsReadAgain) {
  constexpr DType kFloat = DType::Float32;
  std::mt19937 random(4);
  for (const DType type : {DType::Int8, DType::UInt8, DType::Int16, DType::UInt16}) {
    for (const std::uint8_t other : {1, 3, 4, 5}) {
      const std::vector inputs = {random_tensor(type, {3, 77}, random),
                                  tensor_of(kFloat, {9}).reshaped({1, 1}),
                                  tensor_of(kFloat, {0.5, 2, -4}).reshaped({3, 1})};
      std::vector<double> expected = as_doubles(inputs[0]);
      for (std::size_t at = 0; at < expected.size(); ++at) {
        const double x = expected[at];
        const double scale = inputs[2].data<float>()[at / 77];
        const std::array<double, 6> registers = {x, 9, scale, x, x - 9, (x - 9) * scale};
        expected[at] = registers[5] + registers[other];
      }
      const std::vector<MapInstruction> program = {{Cast, kFloat, {0}},
                                                   {Sub, kFloat, {3, 1}},
                                                   {Mul, kFloat, {4, 2}},
                                                   {Add, kFloat, {5, other}}};
      for_each_simd_target([&] { expect_close(run_map(program, inputs, {3, 77}), expected, 0); });
    }
  }
}

TEST(Map, ExpAndLogReachSubnormals) {
  for_each_simd_target([] {
    const Tensor powers = run_op(Exp, DType::Float32, {tensor_of(DType::Float32, {-100, 88.7})});
    EXPECT_EQ(powers.data<float>()[0], std::exp(-100.0F));
    expect_close(run_op(Log, DType::Float32, {powers}), {std::log(powers.data<float>()[0]), 88.7},
                 2e-7);
  });
}

TEST(Map, KnownValues) {
  struct Case {
    MapOp op;
    DType type;
    std::vector<std::vector<double>> inputs;
    std::vector<double> expected;
  };
  constexpr DType kFloat = DType::Float32;
  constexpr double kLeast = -2147483648.0;
  const std::vector<Case> cases = {
      {Relu, kFloat, {{kNaN, -1, 2}}, {kNaN, 0, 2}},
      {Max, kFloat, {{kNaN, 1, 1}, {1, kNaN, 2}}, {kNaN, kNaN, 2}},
      {Min, kFloat, {{kNaN, 1, 1}, {1, kNaN, 2}}, {kNaN, kNaN, 1}},
      {Clip, kFloat, {{kNaN, 5, 0}, {0, 0, 3}, {1, 1, 2}}, {kNaN, 1, 2}},
      {Round, kFloat, {{0.5, 1.5, -2.5}}, {0, 2, -2}},
      {Gelu, kFloat, {{1, -kInf, kInf}}, {0.8413447461, kNaN, kInf}},
      {GeluTanh, kFloat, {{1, -2}}, {0.8411919906, -0.0454023059}},
      {Mish, kFloat, {{1, -1}}, {0.8650983883, -0.3034014614}},
      {Softplus, kFloat, {{0, 200}}, {0.6931471806, 200}},
      {HardSwish, kFloat, {{-4, 1, 4}}, {0, 2.0 / 3, 4}},
      {Mod, kFloat, {{-7, 7}, {3, -3}}, {2, -2}},
      {Div, DType::Int32, {{-7, kLeast}, {2, -1}}, {-3, kLeast}},
      {Mod, DType::Int32, {{-7, 7, kLeast}, {3, -3, -1}}, {2, -2, 0}},
      {FMod, DType::Int32, {{-7, 7}, {3, -3}}, {-1, 1}},
      {Pow, DType::Int32, {{3, 2, -1, 2}, {4, -1, -3, 32}}, {81, 0, -1, 0}},
      {Add, DType::Int8, {{127}, {1}}, {-128}},
      {Mul, DType::UInt16, {{65535}, {65535}}, {1}},
      {ShiftLeft, DType::UInt8, {{3, 1}, {7, 8}}, {128, 0}},
      {ShiftLeft, DType::Int8, {{-3, 64, 1}, {1, 1, -1}}, {-6, -128, 0}},
      {ShiftRight, DType::Int16, {{-7, -7, -7, 7}, {1, 16, -1, -1}}, {-4, -1, -1, 0}},
      {ShiftRight, DType::UInt32, {{16, 16}, {2, 32}}, {4, 0}},
      {Sign, DType::Int64, {{-5, 0, 9}}, {-1, 0, 1}},
      {Erf, DType::Int32, {{0, 100}}, {0, 1}},
      {Not, DType::Bool, {{0, 1}}, {1, 0}},
      {And, DType::Bool, {{0, 1, 1}, {1, 0, 1}}, {0, 0, 1}},
      {Or, DType::Bool, {{0, 1, 0}, {1, 0, 0}}, {1, 1, 0}},
      {Xor, DType::Bool, {{0, 1, 1}, {1, 0, 1}}, {1, 1, 0}},
  };
  for (const Case& test : cases) {
    SCOPED_TRACE(map_op_info(test.op).name);
    std::vector<Tensor> inputs;
    for (const auto& values : test.inputs) inputs.push_back(tensor_of(test.type, values));
    for_each_simd_target(
        [&] { expect_close(run_op(test.op, test.type, inputs), test.expected, 2e-7); });
  }
}

template <typename T>
void check_integer_operators(DType type) {
  for (const MapOpInfo& info : map_ops()) {
    const bool is_tested = info.op >= Add || info.op <= Sign || info.op == BitwiseNot;
    if (!is_tested || info.op == Where || (info.op >= And && info.op <= Xor)) continue;
    std::vector<Tensor> inputs = all_triples(type, {0, 1, -1, 3, -7, 100, 3e9, -3e9, 1e19});
    const auto x = inputs[0].data<T>();
    const auto y = inputs[1].mutable_data<T>();
    const auto z = inputs[2].data<T>();
    for (std::size_t at = 0; at < x.size(); ++at) {
      if (scalar::divides_by_zero(info.op, x[at], y[at])) y[at] = 2;
    }
    for_each_simd_target([&] {
      const Tensor found =
          run_op(info.op, info.returns_bool ? DType::Bool : type, inputs).cast(type);
      for (std::size_t at = 0; at < x.size(); ++at) {
        const T expected = info.returns_bool ? scalar::test(info.op, x[at], y[at], 0, 0)
                                             : scalar::map_integer(info.op, x[at], y[at], z[at]);
        ASSERT_TRUE(found.data<T>()[at] == expected) << format("{} {} {}", info.name, type, at);
      }
    });
  }
}

TEST(Map, IntegerOperatorsMatchTheirScalarDefinitions) {
  for (const DType type : {DType::Int8, DType::UInt8, DType::Int16, DType::UInt16, DType::Int32,
                           DType::UInt32, DType::Int64, DType::UInt64}) {
    visit_arithmetic(type, [&]<typename T>(T) {
      if constexpr (std::is_integral_v<T>) check_integer_operators<T>(type);
    });
  }
}

TEST(Map, RefusesToDivideAnIntegerByZero) {
  for (const DType type : {DType::Int8, DType::UInt16, DType::Int32, DType::UInt64}) {
    for (const MapOp op : {Div, Mod, FMod}) {
      EXPECT_THROW(run_op(op, type, {tensor_of(type, {4, 4}), tensor_of(type, {2, 0})}), Error);
    }
  }
  constexpr DType kLong = DType::Int64;
  EXPECT_THROW(run_op(Pow, kLong, {tensor_of(kLong, {0}), tensor_of(kLong, {-1})}), Error);
}

TEST(Map, PowTakesBroadcastAndMixedExponents) {
  const Tensor base = tensor_of(DType::Float32, {0, -0.0, 1.7, -3, kInf, -kInf, kNaN, 9, 2});
  for_each_simd_target([&] {
    for (const double exponent : {2.0, 3.0, 0.5, -1.5}) {
      std::vector<double> expected = as_doubles(base);
      for (double& value : expected) value = std::pow(value, exponent);
      expect_close(run_op(Pow, DType::Float32, {base, tensor_of(DType::Float64, {exponent})}),
                   expected, 2e-7);
    }
    const Tensor three = tensor_of(DType::Int64, {3});
    EXPECT_EQ(run_op(Pow, DType::Int64, {three, tensor_of(DType::UInt8, {39})}).data<int64_t>()[0],
              4052555153018976267);
    expect_close(run_op(Pow, DType::Int64, {three, tensor_of(DType::Float32, {1.5})}), {5}, 0);
  });
}

TEST(Map, EachResultIsRoundedToItsOwnType) {
  constexpr DType kHalf = DType::Float16;
  const std::vector<Tensor> inputs = {tensor_of(kHalf, {2048}), tensor_of(kHalf, {1})};
  expect_close(run_map({{Add, kHalf, {0, 1}}, {Sub, kHalf, {2, 0}}}, inputs, {1}), {0}, 0);
  expect_close(run_map({{Add, DType::Float32, {0, 1}}, {Sub, kHalf, {2, 0}}}, inputs, {1}), {1}, 0);
}

TEST(Map, ComparesStringsByTheirText) {
  const Tensor equal = run_op(Equal, DType::Bool,
                              {Tensor::strings({"a", "b"}, {2}), Tensor::strings({"a", "c"}, {2})});
  expect_close(equal, {1, 0}, 0);
}

TEST(Map, RefusesAnOperatorOnTheWrongType) {
  EXPECT_THROW(run_op(BitwiseNot, DType::Float32, {tensor_of(DType::Float32, {1})}), Error);
}

double broadcast_at(const std::vector<double>& values, const Shape& shape, const Extents& extents,
                    std::int64_t index) {
  std::int64_t offset = 0;
  std::int64_t stride = 1;
  for (std::size_t axis = extents.size(); axis-- > 0; index /= extents[axis]) {
    offset += index % extents[axis] % shape[axis] * stride;
    stride *= shape[axis];
  }
  return values[offset];
}

TEST(Map, ProgramsBroadcastInEveryWay) {
  std::mt19937 random(1);
  const std::vector<Extents> shapes = {{},          {1},       {3},          {17001},
                                       {6000, 3},   {70, 15},  {33, 70},     {2, 17000},
                                       {900, 2, 3}, {5, 7, 9}, {3, 4, 5, 2}, {2, 40, 300}};
  const std::array types = {DType::Float32, DType::Float64, DType::Int16, DType::Int8};
  for (std::size_t round = 0; round < 8 * shapes.size(); ++round) {
    const Extents& extents = shapes[round % shapes.size()];
    const DType type = types[random() % types.size()];
    std::vector<Tensor> inputs;
    std::vector<std::vector<double>> values;
    for (int input = 0; input < 3; ++input) {
      Shape shape = extents;
      for (std::int64_t& extent : shape) extent = random() % 3 == 0 ? 1 : extent;
      inputs.push_back(random_tensor(type, shape, random));
      values.push_back(as_doubles(inputs.back()));
    }
    std::vector<double> maxima;
    std::vector<double> chosen;
    for (std::int64_t index = 0; index < element_count(extents); ++index) {
      const auto at = [&](int i) {
        return broadcast_at(values[i], inputs[i].shape(), extents, index);
      };
      maxima.push_back(std::max(at(0), at(1)));
      chosen.push_back(at(0) < at(1) ? -at(2) : maxima.back());
    }
    for_each_simd_target([&] {
      expect_close(run_map({{Max, type, {0, 1}}}, inputs, extents), maxima, 0);
      const std::vector<MapInstruction> program = {{Greater, DType::Bool, {1, 0}},
                                                   {Neg, type, {2}},
                                                   {Max, type, {0, 1}},
                                                   {Where, type, {3, 4, 5}},
                                                   {Cast, DType::Float64, {6}}};
      expect_close(run_map(program, inputs, extents), chosen, 0);
    });
  }
}

TEST(MapEvaluator, WorksInPlaceOnATileAndLeavesTheRest) {
  constexpr DType kFloat = DType::Float32;
  for_each_simd_target([] {
    const cpu::MapEvaluator evaluator(
        {{kFloat, kFloat}, {{Add, kFloat, {0, 1}}, {Relu, kFloat, {2}}}});
    std::vector<float> matrix(6 * 50, -10);
    std::vector<float> bias(37);
    for (std::size_t column = 0; column < bias.size(); ++column) bias[column] = column;
    const std::array<cpu::MapEvaluator::Input, 2> inputs = {
        {{matrix.data(), 50, 1}, {bias.data(), 0, 1}}};
    evaluator.run(inputs.data(), matrix.data(), 50, 6, 37);
    for (int at = 0; at < std::ssize(matrix); ++at) {
      ASSERT_EQ(matrix[at], at % 50 < 37 ? std::max(at % 50 - 10, 0) : -10);
    }
  });
}

}  // namespace
}  // namespace minirt::testing
