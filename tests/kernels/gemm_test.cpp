#include <gtest/gtest.h>

#include <array>
#include <limits>

#include "core/format.h"
#include "core/weights/weights.h"
#include "kernels/cpu/prepare.h"
#include "tests/kernels/epilogue_cases.h"
#include "tests/kernels/harness.h"

namespace minirt::testing {
namespace {

/// Row-major, transposed or neither, with or without gaps, and with batch axes that may broadcast.
MatrixStrides random_strides(std::mt19937& random, const Extents& batch, std::int64_t rows,
                             std::int64_t columns) {
  const std::int64_t gap = pick(random, 0, 3) == 0 ? 3 : 0;
  const std::array<MatrixStrides, 4> layouts = {
      {{{}, columns + gap, 1}, {{}, columns, 1}, {{}, 1, rows + gap}, {{}, 2 * columns, 2}}};
  MatrixStrides strides = layouts[pick(random, 0, 3)];
  std::int64_t size = std::max(rows * strides.row, columns * strides.column);
  strides.batch.resize(batch.size());
  for (std::size_t axis = batch.size(); axis-- > 0;) {
    if (pick(random, 0, 2) == 0) continue;
    strides.batch[axis] = size;
    size *= batch[axis];
  }
  return strides;
}

std::int64_t batch_offset(const Extents& batch, const MatrixStrides& strides, std::int64_t index) {
  std::int64_t offset = 0;
  for (std::size_t axis = batch.size(); axis-- > 0; index /= batch[axis]) {
    offset += index % batch[axis] * strides.batch[axis];
  }
  return offset;
}

/// Ends at its last element.
Tensor random_matrices(const GemmProblem& problem, const MatrixStrides& strides, std::int64_t rows,
                       std::int64_t columns, std::mt19937& random) {
  const std::int64_t last = batch_offset(problem.batch, strides, element_count(problem.batch) - 1) +
                            (rows - 1) * strides.row + (columns - 1) * strides.column;
  return random_tensor(problem.type, {problem.k == 0 ? 0 : last + 1}, random);
}

std::vector<double> reference(const GemmProblem& problem, const std::vector<Tensor>& inputs) {
  const std::vector<double> a = as_doubles(inputs[0]);
  const std::vector<double> b = as_doubles(inputs[1]);
  std::vector<double> c;
  for (std::int64_t index = 0; index < element_count(problem.batch); ++index) {
    const std::int64_t a_start = batch_offset(problem.batch, problem.a, index);
    const std::int64_t b_start = batch_offset(problem.batch, problem.b, index);
    for (std::int64_t row = 0; row < problem.m; ++row) {
      for (std::int64_t column = 0; column < problem.n; ++column) {
        double sum = 0;
        for (std::int64_t step = 0; step < problem.k; ++step) {
          sum += a[a_start + row * problem.a.row + step * problem.a.column] *
                 b[b_start + step * problem.b.row + column * problem.b.column];
        }
        c.push_back(problem.alpha * sum);
      }
    }
  }
  return c;
}

void check_product(std::mt19937& random, DType type, const Extents& batch, std::int64_t m,
                   std::int64_t n, std::int64_t k, bool packs) {
  packs = packs && k > 0;
  GemmProblem problem = {type,
                         batch,
                         m,
                         n,
                         k,
                         random_strides(random, batch, m, k),
                         random_strides(random, batch, k, n)};
  if (packs) problem.b.batch.assign(batch.size(), 0);
  if (pick(random, 0, 2) == 0) problem.alpha = 2;
  SCOPED_TRACE(format("[{}] x {} x {} x {}", join(batch), m, n, k));
  std::vector<Tensor> inputs = {random_matrices(problem, problem.a, m, k, random),
                                random_matrices(problem, problem.b, k, n, random)};
  std::vector<double> expected = reference(problem, inputs);
  if (type == DType::Float32) problem.epilogue = random_epilogue(random, n, inputs, expected);
  const Tensor b = packs ? std::exchange(inputs[1], Tensor()) : Tensor();
  for_each_simd_target([&] {
    if (packs) {
      Weights weights = Weights::of(*find_weight_format("float32"), b, {n, k});
      weights.codes.output_stride = problem.b.column;
      weights.codes.input_stride = problem.b.row;
      problem.packed_b = cpu::pack(weights, {});
    }
    const DType result = type == DType::Int16 ? DType::Int32 : type;
    const Tensor c = Tensor::uninitialized(result, {std::ssize(expected)});
    run_kernel(cpu::prepare(problem), inputs, {c});
    expect_close(c, expected, (type == DType::Float32 ? 5e-7 : 1e-15) * static_cast<double>(k + 8));
  });
}

TEST(Gemm, EveryTileShape) {
  std::mt19937 random(1);
  for (std::int64_t m = 1; m <= 7; ++m) {
    for (const std::int64_t n : {1, 4, 7, 8, 12, 16, 17, 32, 40, 48, 63, 64, 65}) {
      for (const bool packs : {false, true}) {
        check_product(random, DType::Float32, {}, m, n, pick(random, 1, 20), packs);
      }
    }
  }
}

TEST(Gemm, BatchesWithAnyStrides) {
  std::mt19937 random(2);
  for (int round = 0; round < 150; ++round) {
    const Extents batch = {pick(random, 1, 3), pick(random, 1, 3)};
    const std::int64_t m = pick(random, 1, round % 2 == 0 ? 3 : 30);
    const std::int64_t n = pick(random, 1, round % 5 == 0 ? 3 : 70);
    check_product(random, DType::Float32, batch, m, n, pick(random, 0, 40), round % 3 == 0);
  }
}

TEST(Gemm, ProductsOfManyBlocks) {
  std::mt19937 random(3);
  const std::vector<Extents> shapes = {{1, 700, 300}, {2, 70, 5000}, {5, 333, 600}, {49, 150, 1100},
                                       {900, 24, 40}, {800, 1, 130}, {30, 2100, 9}, {400, 140, 70}};
  for (const Extents& shape : shapes) {
    for (const bool packs : {true, false, false, false}) {
      check_product(random, DType::Float32, {}, shape[0], shape[1], shape[2], packs);
    }
  }
  check_product(random, DType::Float32, {30, 70}, 4, 4, 4, false);
}

TEST(Gemm, OtherElementTypes) {
  std::mt19937 random(4);
  for (const DType type :
       {DType::Float64, DType::Int16, DType::Int32, DType::Int64, DType::UInt32, DType::UInt64}) {
    for (int round = 0; round < 24; ++round) {
      check_product(random, type, {2}, pick(random, 1, round % 2 == 0 ? 7 : 30),
                    pick(random, 1, round % 3 == 0 ? 4 : 150), pick(random, 0, 60), false);
    }
    for (int round = 0; round < 3; ++round) {
      check_product(random, type, {}, 2, 290, 531, false);
      check_product(random, type, {}, 9, 140, 300, false);
    }
  }
}

TEST(Gemm, ThinAndDeepProducts) {
  std::mt19937 random(5);
  const std::vector<Extents> shapes = {{4, 4, 9001},  {1, 1, 40001}, {1, 130, 700}, {130, 1, 700},
                                       {17, 9, 2600}, {301, 2, 131}, {301, 3, 3},   {11, 90, 135}};
  for (const Extents& shape : shapes) {
    for (int round = 0; round < 8; ++round) {
      check_product(random, DType::Float32, {round % 2 + 1}, shape[0], shape[1], shape[2],
                    round < 2);
    }
    for (const DType type : {DType::Float64, DType::Int16, DType::Int64}) {
      check_product(random, type, {2}, shape[0], shape[1], shape[2], false);
    }
  }
}

TEST(Gemm, AFusedReluKeepsNaN) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const std::array<float, 3> a = {nan, -1, 3};
  const float b = 2;
  GemmProblem problem = {DType::Float32, {}, 3, 1, 1, {{}, 1, 1}, {{}, 1, 1}};
  problem.epilogue = Epilogue{{{DType::Float32}, {{MapOp::Relu, DType::Float32}}}, {}};
  for_each_simd_target([&] {
    const Tensor c = Tensor::uninitialized(DType::Float32, {3});
    run_kernel(cpu::prepare(problem), {Tensor::view(a.data(), {3}), Tensor::view(&b, {1})}, {c});
    expect_close(c, {nan, 0, 6}, 0);
  });
}

}  // namespace
}  // namespace minirt::testing
