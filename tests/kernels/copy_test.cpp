#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <ranges>

#include "core/dtype.h"
#include "kernels/cpu/common/cast.h"
#include "kernels/cpu/prepare.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/random_shapes.h"

namespace minirt::testing {
namespace {

constexpr std::array kStorageTypes = {DType::UInt8, DType::Float16, DType::Float32, DType::Int64};

Tensor random_bits(DType dtype, std::int64_t count, std::mt19937& random) {
  Tensor tensor = Tensor::uninitialized(dtype, {count});
  auto* bytes = static_cast<std::uint8_t*>(tensor.mutable_raw_data());
  std::uint64_t state = random();
  for (std::size_t at = 0, size = tensor.byte_size(); at < size; ++at) {
    state = state * 6364136223846793005 + 1442695040888963407;
    bytes[at] = state >> 56;
  }
  return tensor;
}

/// Strides for an array whose axes lie in memory in the given order, taken with the given steps.
struct Layout {
  Extents strides;
  std::int64_t first = 0;
  std::int64_t size = 1;

  Layout(const Extents& extents, const Extents& order, const Extents& steps)
      : strides(extents.size()) {
    std::int64_t stride = 1;
    for (const std::int64_t axis : std::views::reverse(order)) {
      const std::int64_t reach = (extents[axis] - 1) * std::abs(steps[axis]) * stride;
      strides[axis] = steps[axis] * stride;
      if (steps[axis] < 0) first += reach;
      size += reach;
      stride += reach;
    }
  }
};

void check_copy(DType from, DType to, const Extents& extents, const Layout& source_layout,
                const Layout& target_layout, std::mt19937& random) {
  SCOPED_TRACE(format("{} to {}, extents {}, strides {} to {}", from, to, join(extents),
                      join(source_layout.strides), join(target_layout.strides)));
  const Tensor source = from == to ? random_bits(from, source_layout.size, random)
                                   : random_tensor(from, {source_layout.size}, random);
  const Tensor converted = from == to ? source : source.cast(to);
  const auto* values = static_cast<const char*>(converted.raw_data());
  const std::size_t size = dtype_size(to);
  const std::string untouched(target_layout.size * size, '?');
  std::string expected = untouched;
  for_each_offset(extents, source_layout.strides, target_layout.strides,
                  [&](std::int64_t read, std::int64_t write) {
                    std::memcpy(&expected[write * size],
                                values + (source_layout.first + read) * size, size);
                  });
  for_each_simd_target([&] {
    Tensor target = Tensor::uninitialized(to, {target_layout.size});
    std::memcpy(target.mutable_raw_data(), untouched.data(), untouched.size());
    const CopyProblem problem{from, to, extents, source_layout.strides, target_layout.strides};
    run_kernel(cpu::prepare(problem), {source}, {target}, source_layout.first);
    EXPECT_EQ(std::memcmp(target.raw_data(), expected.data(), expected.size()), 0);
  });
}

Extents random_order(std::int64_t rank, std::mt19937& random) {
  Extents order = identity_permutation(rank);
  std::ranges::shuffle(order, random);
  return order;
}

void check_transpose(DType from, DType to, const Extents& extents, const Extents& order,
                     std::mt19937& random) {
  const Extents ones(extents.size(), 1);
  const Layout source(extents, identity_permutation(std::ssize(extents)), ones);
  check_copy(from, to, extents, source, Layout(extents, order, ones), random);
}

TEST(Copy, TransposesRandomShapes) {
  std::mt19937 random(1);
  for (int round = 0; round < 400; ++round) {
    const DType type = pick(kStorageTypes, random);
    const Extents extents = random_extents(7, round % 8 == 0 ? 300'000 : 6000, random);
    check_transpose(type, type, extents, random_order(std::ssize(extents), random), random);
  }
}

TEST(Copy, TransposesPlanesAroundEveryBlockSize) {
  std::mt19937 random(2);
  for (const DType type : kStorageTypes) {
    for (const std::int64_t rows : {2, 3, 4, 5, 8, 15, 16, 33, 70}) {
      for (const std::int64_t columns : {2, 3, 4, 7, 9, 16, 31, 32, 67}) {
        check_transpose(type, type, {2, rows, columns}, {0, 2, 1}, random);
      }
    }
  }
}

TEST(Copy, SlicesBroadcastsAndConvertsIntoStridedTargets) {
  constexpr std::array kSourceSteps = {1, 1, 1, 1, 0, 0, -1, 2, -3};
  constexpr std::array kTargetSteps = {1, 1, 1, 1, 1, 2};
  std::mt19937 random(3);
  for (int round = 0; round < 400; ++round) {
    const DType from = pick(kStorageTypes, random);
    const DType to = round % 3 == 0 ? pick(kStorageTypes, random) : from;
    const Extents extents = random_extents(5, round % 10 == 0 ? 60'000 : 2000, random);
    Extents source_steps(extents.size());
    Extents target_steps(extents.size());
    for (std::int64_t& step : source_steps) step = pick(kSourceSteps, random);
    for (std::int64_t& step : target_steps) step = pick(kTargetSteps, random);
    const Extents order = random_order(std::ssize(extents), random);
    const Extents other = round % 2 == 0 ? order : random_order(std::ssize(extents), random);
    check_copy(from, to, extents, Layout(extents, order, source_steps),
               Layout(extents, other, target_steps), random);
  }
}

TEST(Copy, StreamsWhatExceedsTheCache) {
  std::mt19937 random(4);
  check_transpose(DType::Int64, DType::Int64, {1531, 1409}, {1, 0}, random);
  check_transpose(DType::Int64, DType::Int64, {67, 83, 401}, {1, 0, 2}, random);
  check_transpose(DType::Int64, DType::Float64, {3, 710'001}, {1, 0}, random);
}

/// Random bits, and the values around which conversions change their behaviour.
Tensor awkward_values(DType dtype, std::mt19937& random) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<double> values = {0, -0.0, kInfinity, -kInfinity, std::nan(""), 65519, 65520};
  for (int exponent = -26; exponent <= 65; ++exponent) {
    for (const double mantissa : {1.0, 1 - 0x1p-24, 1 + 0x1p-8, 1 + 0x3p-11, 1 + 0x1.0001p-24}) {
      values.push_back(std::ldexp(mantissa, exponent));
      values.push_back(-values.back());
    }
  }
  const bool takes_any_bits = dtype != DType::Bool && dtype_bits(dtype) >= 8;
  Tensor tensor = takes_any_bits ? random_bits(dtype, 2 * std::ssize(values), random)
                                 : Tensor::uninitialized(dtype, {std::ssize(values)});
  convert_elements(DType::Float64, values.data(), dtype, tensor.mutable_raw_data(),
                   std::ssize(values));
  return tensor;
}

TEST(Cast, AgreesWithTheDefinitionForEveryPairOfTypes) {
  std::vector<DType> types;
  for (int number = 0; number < 32; ++number) {
    const auto dtype = dtype_from_onnx(number);
    if (dtype && dtype != DType::String) types.push_back(*dtype);
  }
  std::mt19937 random(5);
  for (const DType from : types) {
    const Tensor source = awkward_values(from, random);
    const std::int64_t count = source.shape()[0];
    for (const DType to : types) {
      SCOPED_TRACE(format("{} to {}", from, to));
      const Tensor expected = source.cast(to);
      for_each_simd_target([&] {
        Tensor target = Tensor::uninitialized(to, {count});
        const cpu::Cast cast(from, to);
        cast(source.raw_data(), target.mutable_raw_data(), count);
        cast(source.raw_data(), target.mutable_raw_data(), 1);
        if (is_floating(to)) return expect_close(target, as_doubles(expected), 0);
        EXPECT_EQ(std::memcmp(target.raw_data(), expected.raw_data(), target.byte_size()), 0);
      });
    }
  }
}

TEST(Gather, PicksRowsByIndicesFromEitherEnd) {
  std::mt19937 random(6);
  for (int round = 0; round < 200; ++round) {
    const DType type = pick(kStorageTypes, random);
    const DType index_type = round % 2 == 0 ? DType::Int32 : DType::Int64;
    Extents extents = random_extents(4, round % 10 == 0 ? 200'000 : 2000, random);
    extents.resize(4, 1);
    std::ranges::shuffle(extents, random);
    const AxisSplit shape{extents[0], extents[1], extents[2]};
    Tensor indices = Tensor::uninitialized(DType::Int64, {extents[3]});
    std::uniform_int_distribution<std::int64_t> any_index(-shape.length, shape.length - 1);
    for (std::int64_t& index : indices.mutable_data<std::int64_t>()) index = any_index(random);
    const Tensor x = random_bits(type, shape.outer * shape.length * shape.inner, random);
    const Tensor y = Tensor::uninitialized(type, {shape.outer, extents[3], shape.inner});
    run_kernel(cpu::prepare(GatherProblem{type, index_type, shape, extents[3]}),
               {x, indices.cast(index_type)}, {y});

    const std::size_t row_bytes = shape.inner * dtype_size(type);
    std::string expected;
    for (std::int64_t outer = 0; outer < shape.outer; ++outer) {
      for (const std::int64_t index : indices.data<std::int64_t>()) {
        const std::int64_t row = outer * shape.length + (index + shape.length) % shape.length;
        expected.append(static_cast<const char*>(x.raw_data()) + row * row_bytes, row_bytes);
      }
    }
    ASSERT_EQ(std::memcmp(y.raw_data(), expected.data(), expected.size()), 0) << join(extents);
  }
}

TEST(Gather, RefusesAnIndexOutOfRange) {
  const Kernel kernel = cpu::prepare(GatherProblem{DType::Float32, DType::Int64, {1, 3, 1}, 1});
  const std::array<float, 3> x = {};
  float y = 0;
  for (const std::int64_t index : Extents{3, -4, std::numeric_limits<std::int64_t>::min()}) {
    const std::array<const void*, 2> inputs = {x.data(), &index};
    void* output = &y;
    EXPECT_THROW(kernel.run({inputs.data(), &output}), Error);
  }
}

}  // namespace
}  // namespace minirt::testing
