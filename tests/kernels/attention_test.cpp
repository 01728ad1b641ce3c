#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/format.h"
#include "kernels/cpu/prepare.h"
#include "tests/kernels/epilogue_cases.h"
#include "tests/kernels/harness.h"

namespace minirt::testing {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// With heads outermost, or interleaved as a projection leaves them.
Extents random_layout(std::mt19937& random, std::int64_t heads, std::int64_t positions,
                      std::int64_t depth) {
  const std::int64_t size = heads * positions * depth;
  if (pick(random, 0, 1) == 0) return {size, positions * depth, depth, 1};
  return {size, depth, heads * depth, 1};
}

std::int64_t offset(const Extents& strides, std::int64_t batch, std::int64_t head,
                    std::int64_t position) {
  return batch * strides[0] + head * strides[1] + position * strides[2];
}

/// Hides a band of keys that moves with the row, and now and then a whole row.
Tensor random_mask(std::mt19937& random, AttentionProblem& problem) {
  Extents shape = {problem.batch, problem.heads, problem.queries, problem.keys};
  for (std::size_t axis = 0; axis < 4; ++axis) {
    if (pick(random, 0, axis == 3 ? 8 : 1) == 0) shape[axis] = 1;
  }
  problem.mask_strides = dense_strides(shape);
  for (std::size_t axis = 0; axis < 4; ++axis) {
    if (shape[axis] == 1) problem.mask_strides[axis] = 0;
  }
  Tensor mask = random_tensor(DType::Float32, shape, random);
  const float hidden = pick(random, 0, 1) == 0 ? -kInfinity : std::numeric_limits<float>::lowest();
  const std::int64_t first = pick(random, -shape[3], shape[3]);
  const std::int64_t end = first + pick(random, 0, shape[3] * 3 / 2);
  const std::span<float> values = mask.mutable_data<float>();
  for (std::int64_t index = 0; index < std::ssize(values); ++index) {
    const std::int64_t row = index / shape[3];
    const std::int64_t place = index % shape[3] - row % shape[2];
    if ((place >= first && place < end) || row % 50 == 49) values[index] = hidden;
  }
  return mask;
}

std::vector<double> reference(const AttentionProblem& problem, const std::vector<Tensor>& inputs) {
  const std::int64_t rows = problem.batch * problem.heads * problem.queries;
  std::vector<double> y(rows * problem.value_depth);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t query = row % problem.queries;
    const std::int64_t head = row / problem.queries % problem.heads;
    const std::int64_t batch = row / problem.queries / problem.heads;
    const std::int64_t key_head = head * problem.key_heads / problem.heads;
    const float* q = inputs[0].data<float>().data() + offset(problem.q_strides, batch, head, query);
    const float* k = inputs[1].data<float>().data() + offset(problem.k_strides, batch, key_head, 0);
    const float* v = inputs[2].data<float>().data() + offset(problem.v_strides, batch, key_head, 0);
    std::vector<double> scores(problem.keys);
    double largest = -kInfinity;
    for (std::int64_t key = 0; key < problem.keys; ++key) {
      for (std::int64_t index = 0; index < problem.depth; ++index) {
        scores[key] += double{problem.scale} * q[index] * k[key * problem.k_strides[2] + index];
      }
      if (inputs[3].has_value()) {
        const Extents& strides = problem.mask_strides;
        scores[key] +=
            inputs[3].data<float>()[offset(strides, batch, head, query) + key * strides[3]];
      }
      if (problem.causal_offset && key > query + *problem.causal_offset) scores[key] = -kInfinity;
      largest = std::max(largest, scores[key]);
    }
    if (largest == -kInfinity && problem.zero_masked_rows) continue;
    double sum = 0;
    for (double& score : scores) sum += score = std::exp(score - largest);
    double* result = &y[offset(problem.y_strides, batch, head, query)];
    for (std::int64_t key = 0; key < problem.keys; ++key) {
      for (std::int64_t index = 0; index < problem.value_depth; ++index) {
        result[index] += scores[key] / sum * v[key * problem.v_strides[2] + index];
      }
    }
  }
  return y;
}

void check_attention(std::mt19937& random, std::int64_t queries, std::int64_t keys,
                     std::int64_t value_depth) {
  const std::int64_t batch = pick(random, 1, 2);
  const std::int64_t key_heads = pick(random, 1, 2);
  const std::int64_t heads = key_heads * pick(random, 1, 2);
  const std::int64_t depth = pick(random, 1, 36);
  AttentionProblem problem = {batch,
                              heads,
                              key_heads,
                              queries,
                              keys,
                              depth,
                              value_depth,
                              0.4F,
                              random_layout(random, heads, queries, depth),
                              random_layout(random, key_heads, keys, depth),
                              random_layout(random, key_heads, keys, value_depth),
                              random_layout(random, heads, queries, value_depth)};
  if (pick(random, 0, 2) == 0) problem.causal_offset = pick(random, -2, keys);
  problem.zero_masked_rows = pick(random, 0, 1) == 0;
  std::vector<Tensor> inputs;
  for (const Extents& strides : {problem.q_strides, problem.k_strides, problem.v_strides}) {
    inputs.push_back(random_tensor(DType::Float32, {batch, strides[0]}, random));
  }
  inputs.push_back(pick(random, 0, 2) == 0 ? Tensor() : random_mask(random, problem));
  SCOPED_TRACE(format("{} queries, {} keys, mask [{}]", queries, keys, join(problem.mask_strides)));
  const std::vector<double> expected = reference(problem, inputs);
  for_each_simd_target([&] {
    const Tensor y = Tensor::uninitialized(DType::Float32, {std::ssize(expected)});
    run_kernel(cpu::prepare(problem), inputs, {y});
    expect_close(y, expected, 5e-6);
  });
}

TEST(Attention, ShortSequences) {
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    check_attention(random, pick(random, 1, 20), pick(random, 0, 20), pick(random, 1, 20));
  }
}

TEST(Attention, ManyBlocksOfKeysAndQueries) {
  std::mt19937 random(2);
  for (int round = 0; round < 30; ++round) {
    check_attention(random, pick(random, 30, 140), pick(random, 100, 300), pick(random, 1, 20));
  }
}

TEST(Attention, ManyQueriesWithValuesOfWholeVectors) {
  std::mt19937 random(4);
  for (const std::int64_t queries : {65, 192, 193, 383, 400}) {
    check_attention(random, queries, pick(random, 1, 150), 16);
  }
}

TEST(Attention, DecodingSteps) {
  std::mt19937 random(3);
  for (int round = 0; round < 60; ++round) {
    check_attention(random, pick(random, 1, 2), round * 3, 16 * pick(random, 1, 5));
  }
}

}  // namespace
}  // namespace minirt::testing
