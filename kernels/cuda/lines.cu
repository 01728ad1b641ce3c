// Softmax and normalization. A team of threads passes over its line three times, of which only the
// first should miss the cache.

#include <cmath>
#include <limits>

#include "kernels/cuda/blocks.cuh"
#include "kernels/cuda/prepare.h"
#include "kernels/map_functions.h"

namespace minirt::cuda {
namespace {

struct Softmax {
  const void* x;
  void* y;
  AxisSplit shape;
  Teams teams;
  bool logarithm;
};

template <typename T>
__global__ void __launch_bounds__(kThreads) softmax_kernel(const __grid_constant__ Softmax job) {
  constexpr T kLowest = -std::numeric_limits<T>::infinity();
  const Teams teams = job.teams;
  const std::int64_t inner = job.shape.inner;
  const std::int64_t lines = job.shape.outer * inner;
  const std::int64_t groups = divide_up(lines, teams.per_block());
  for (std::int64_t group = blockIdx.x; group < groups; group += gridDim.x) {
    const std::int64_t line = group * teams.per_block() + teams.team();
    const std::int64_t length = line < lines ? job.shape.length : 0;
    const std::int64_t start = line / inner * length * inner + line % inner;
    const auto score = [&](std::int64_t at) {
      return static_cast<const T*>(job.x)[start + at * inner];
    };
    T maximum = kLowest;
    for (std::int64_t at = teams.member(); at < length; at += teams.size) {
      maximum = scalar::maximum(maximum, score(at));
    }
    maximum = teams.merge(maximum, [](T a, T b) { return scalar::maximum(a, b); });
    // For a logarithm, the ones of the maxima are counted apart: they would swallow a small sum.
    T sum = 0;
    T maxima = 0;
    for (std::int64_t at = teams.member(); at < length; at += teams.size) {
      const T shifted = score(at) - maximum;
      (job.logarithm && shifted == 0 ? maxima : sum) += std::exp(shifted);
    }
    sum = teams.merge(sum, [](T a, T b) { return a + b; });
    if (job.logarithm) sum += teams.merge(maxima, [](T a, T b) { return a + b; }) - 1;
    const T factor = job.logarithm ? std::log1p(sum) : 1 / sum;
    for (std::int64_t at = teams.member(); at < length; at += teams.size) {
      const T shifted = score(at) - maximum;
      const T result = job.logarithm ? shifted - factor : std::exp(shifted) * factor;
      static_cast<T*>(job.y)[start + at * inner] = result;
    }
  }
}

struct Normalize {
  const void* x;
  const void* scale;
  const void* bias;
  void* y;
  void* means;
  void* factors;
  NormalizeProblem problem;
  Teams teams;
};

/// As on the CPU, the variance is taken about a first estimate of the mean, whose error the same
/// pass measures.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    normalize_kernel(const __grid_constant__ Normalize job) {
  const Teams teams = job.teams;
  const NormalizeProblem& problem = job.problem;
  const auto mean_of = [&](T sum) {
    return teams.merge(sum, [](T a, T b) { return a + b; }) / static_cast<T>(problem.length);
  };
  const std::int64_t groups = divide_up(problem.rows, teams.per_block());
  for (std::int64_t group = blockIdx.x; group < groups; group += gridDim.x) {
    const std::int64_t row = group * teams.per_block() + teams.team();
    const std::int64_t length = row < problem.rows ? problem.length : 0;
    const T* x = static_cast<const T*>(job.x) + row * length;
    T center = 0;
    if (problem.subtract_mean) {
      for (std::int64_t at = teams.member(); at < length; at += teams.size) center += x[at];
      center = mean_of(center);
    }
    T sum = 0;
    T square_sum = 0;
    for (std::int64_t at = teams.member(); at < length; at += teams.size) {
      sum += x[at] - center;
      square_sum += (x[at] - center) * (x[at] - center);
    }
    const T error = problem.subtract_mean ? mean_of(sum) : 0;
    const T variance = scalar::maximum<T>(mean_of(square_sum) - error * error, 0);
    const T factor = 1 / std::sqrt(variance + static_cast<T>(problem.epsilon));
    for (std::int64_t at = teams.member(); at < length; at += teams.size) {
      T value = (x[at] - center - error) * factor;
      if (job.scale != nullptr) value *= static_cast<const T*>(job.scale)[at];
      if (job.bias != nullptr) value += static_cast<const T*>(job.bias)[at];
      static_cast<T*>(job.y)[row * length + at] = value;
    }
    if (length == 0 || teams.member() != 0) continue;
    if (job.means != nullptr) static_cast<T*>(job.means)[row] = center + error;
    if (job.factors != nullptr) static_cast<T*>(job.factors)[row] = factor;
  }
}

}  // namespace

std::optional<Kernel> prepare(const SoftmaxProblem& problem) {
  if (problem.type != DType::Float32 && problem.type != DType::Float64) return {};
  const AxisSplit shape = problem.shape;
  const auto kernel =
      problem.type == DType::Float32 ? softmax_kernel<float> : softmax_kernel<double>;
  const auto run = [=](const Operands& operands) {
    const Softmax job = {operands.inputs[0], operands.outputs[0], shape,
                         Teams::for_lines(shape.length, shape.inner), problem.logarithm};
    launch(kernel, job, divide_up(shape.outer * shape.inner, job.teams.per_block()));
  };
  const auto elements = static_cast<double>(shape.outer * shape.length * shape.inner);
  return Kernel{.name = "cuda-softmax",
                .run = run,
                .flops = 5 * elements,
                .bytes = 2 * elements * static_cast<double>(dtype_size(problem.type))};
}

std::optional<Kernel> prepare(const NormalizeProblem& problem) {
  if (problem.type != DType::Float32 && problem.type != DType::Float64) return {};
  const auto kernel =
      problem.type == DType::Float32 ? normalize_kernel<float> : normalize_kernel<double>;
  const auto run = [=](const Operands& operands) {
    const Normalize job{.x = operands.inputs[0],
                        .scale = operands.inputs[1],
                        .bias = operands.inputs[2],
                        .y = operands.outputs[0],
                        .means = operands.outputs[1],
                        .factors = operands.outputs[2],
                        .problem = problem,
                        .teams = Teams::for_lines(problem.length, 1)};
    launch(kernel, job, divide_up(problem.rows, job.teams.per_block()));
  };
  const auto elements = static_cast<double>(problem.rows * problem.length);
  return Kernel{.name = "cuda-normalize",
                .run = run,
                .flops = 8 * elements,
                .bytes = 2 * elements * static_cast<double>(dtype_size(problem.type))};
}

}  // namespace minirt::cuda
