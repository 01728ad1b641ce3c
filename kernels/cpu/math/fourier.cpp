#include "kernels/cpu/math/fourier.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "core/extents.h"
#include "core/limits.h"
#include "core/memory.h"
#include "kernels/cpu/common/parallel.h"

namespace minirt::cpu {
namespace {

/// std::complex would check every product for NaN.
struct Complex {
  double real = 0;
  double imaginary = 0;

  Complex operator+(Complex other) const {
    return {real + other.real, imaginary + other.imaginary};
  }
  Complex operator*(Complex other) const {
    return {real * other.real - imaginary * other.imaginary,
            real * other.imaginary + imaginary * other.real};
  }
  Complex conjugate() const { return {real, -imaginary}; }
};

/// exp(-2 pi i step / steps)
Complex root_of_unity(std::int64_t step, std::int64_t steps) {
  const double angle =
      2 * std::numbers::pi * static_cast<double>(step) / static_cast<double>(steps);
  return {std::cos(angle), -std::sin(angle)};
}

using Table = ChargedArray<Complex>;

/// Calls `visit(index)` for each index below `count`, within the limits on time.
template <typename Visit>
void for_each_index(std::int64_t count, Visit visit) {
  Pace pace;
  for (std::int64_t index = 0; index < count; ++index) {
    pace.add();
    visit(index);
  }
}

/// A pass of Stockham's algorithm: it splits each of `stride` interleaved transforms in kRadix.
template <int kRadix>
void split(std::int64_t length, std::int64_t stride, const Complex* roots, const Complex* x,
           Complex* y) {
  const std::int64_t part = length / kRadix;
  std::array<Complex, kRadix> turns;
  for (int index = 0; index < kRadix; ++index) turns[index] = roots[index * part];
  Pace pace;
  for (std::int64_t start = 0; start < part; start += stride) {
    for (std::int64_t lane = 0; lane < stride; ++lane) {
      pace.add(kRadix);
      std::array<Complex, kRadix> terms;
      for (int term = 0; term < kRadix; ++term) terms[term] = x[term * part + start + lane];
#pragma GCC unroll 7
      for (int output = 0; output < kRadix; ++output) {
        Complex sum = terms[0];
#pragma GCC unroll 7
        for (int term = 1; term < kRadix; ++term) {
          const int turn = term * output % kRadix;
          sum = sum + (turn == 0 ? terms[term] : terms[term] * turns[turn]);
        }
        y[kRadix * start + output * stride + lane] =
            output == 0 ? sum : sum * roots[output * start];
      }
    }
  }
}

struct Pass {
  std::int64_t radix;
  decltype(&split<2>) run;
};

/// Fewer than the length needs, if it has a large prime factor.
std::vector<Pass> passes_for(std::int64_t length) {
  std::vector<Pass> passes;
  for (const Pass pass :
       {Pass{4, split<4>}, {2, split<2>}, {3, split<3>}, {5, split<5>}, {7, split<7>}}) {
    for (; length % pass.radix == 0; length /= pass.radix) passes.push_back(pass);
  }
  return passes;
}

/// The length itself if it has only small factors, and else room for Bluestein's convolution.
std::int64_t working_length(std::int64_t length) {
  std::int64_t covered = 1;
  for (const Pass& pass : passes_for(length)) covered *= pass.radix;
  if (covered == length) return length;
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(2 * length - 1)));
}

class Transform {
 public:
  explicit Transform(std::int64_t length)
      : length_(length),
        size_(working_length(length)),
        passes_(passes_for(size_)),
        roots_(size_),
        chirp_(size_ == length ? 0 : length),
        filter_(size_ == length ? 0 : size_) {
    for_each_index(size_, [&](std::int64_t index) { roots_[index] = root_of_unity(index, size_); });
    if (size_ != length) prepare_convolution();
  }

  /// Of each of the two buffers.
  std::int64_t size() const { return size_; }

  /// The signal is in the first buffer. Returns the one that has the spectrum.
  const Complex* operator()(Complex* x, Complex* spare) const {
    if (size_ != length_) {
      for_each_index(length_, [&](std::int64_t index) { x[index] = x[index] * chirp_[index]; });
      clear_bytes(x + length_, (size_ - length_) * sizeof(Complex));
      run_passes(x, spare);
      // Between two conjugations, the transform is its own inverse.
      for_each_index(
          size_, [&](std::int64_t index) { x[index] = (x[index] * filter_[index]).conjugate(); });
    }
    run_passes(x, spare);
    for_each_index(std::ssize(chirp_),
                   [&](std::int64_t index) { x[index] = x[index].conjugate() * chirp_[index]; });
    return x;
  }

 private:
  void run_passes(Complex*& x, Complex*& spare) const {
    std::int64_t stride = 1;
    for (const Pass& pass : passes_) {
      pass.run(size_, stride, roots_.data(), x, spare);
      std::swap(x, spare);
      stride *= pass.radix;
    }
  }

  void prepare_convolution() {
    const Table buffers(2 * size_);
    Complex* x = buffers.data();
    Complex* spare = x + size_;
    clear_bytes(x, size_ * sizeof(Complex));
    std::int64_t square = 0;
    for_each_index(length_, [&](std::int64_t index) {
      chirp_[index] = root_of_unity(square, 2 * length_);
      square = (square + 2 * index + 1) % (2 * length_);
      x[index] = x[(size_ - index) % size_] =
          chirp_[index].conjugate() * Complex{1 / static_cast<double>(size_)};
    });
    run_passes(x, spare);
    copy_bytes(filter_.data(), x, filter_.size_bytes());
  }

  std::int64_t length_;
  std::int64_t size_;
  std::vector<Pass> passes_;
  Table roots_;
  Table chirp_;
  Table filter_;
};

void transform_signal(const Fourier& problem, const Transform& transform, const double* x,
                      Complex* buffers, double* y) {
  // Between two conjugations, the transform is its own inverse.
  const double sign = problem.is_inverse ? -1 : 1;
  const std::int64_t length = problem.length;
  for_each_index(length, [&](std::int64_t index) {
    if (problem.is_half_spectrum && index > length / 2) {
      buffers[index] = buffers[length - index].conjugate();
    } else if (index >= problem.input_length) {
      buffers[index] = {};
    } else {
      const double* parts = x + index * problem.input_parts;
      buffers[index] = {parts[0], problem.input_parts == 2 ? sign * parts[1] : 0};
    }
  });
  const Complex* result = transform(buffers, buffers + transform.size());
  const double scale = problem.is_inverse ? 1 / static_cast<double>(length) : 1;
  for_each_index(problem.output_length, [&](std::int64_t index) {
    *y++ = scale * result[index].real;
    if (!problem.is_half_spectrum) *y++ = sign * scale * result[index].imaginary;
  });
}

}  // namespace

Kernel prepare_fourier(const Fourier& problem) {
  constexpr std::int64_t kTaskElements = 1 << 12;
  constexpr std::int64_t kMostTasks = 64;
  const Transform transform(problem.length);
  const std::int64_t per_task =
      std::max(divide_up(kTaskElements, transform.size()), divide_up(problem.signals, kMostTasks));
  const std::int64_t tasks = divide_up(problem.signals, per_task);
  const std::int64_t input_size = problem.input_length * problem.input_parts;
  const std::int64_t output_size = problem.output_length * (problem.is_half_spectrum ? 1 : 2);
  const auto run = [=](const Operands& operands) {
    parallel_for(tasks, [&](std::int64_t task) {
      Complex* buffers = static_cast<Complex*>(operands.workspace) + task * 2 * transform.size();
      const std::int64_t end = std::min(problem.signals, (task + 1) * per_task);
      Pace pace;
      for (std::int64_t signal = task * per_task; signal < end; ++signal) {
        pace.add(Pace::kAllocation * transform.size());
        transform_signal(problem, transform, operands.input<double>(0) + signal * input_size,
                         buffers, operands.output<double>(0) + signal * output_size);
      }
    });
  };
  const auto points = static_cast<double>(problem.signals) * static_cast<double>(problem.length);
  return {.name = transform.size() == problem.length ? "fft" : "fft-bluestein",
          .run = run,
          .workspace_bytes =
              byte_count(DType::Float64, std::array<std::int64_t, 3>{tasks, transform.size(), 4}),
          .flops = 5 * points * std::log2(problem.length),
          .tasks = tasks};
}

}  // namespace minirt::cpu
