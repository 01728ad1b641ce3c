#include "kernels/cpu/math/fourier.h"

#define POCKETFFT_NO_MULTITHREADING
#include <pocketfft_hdronly.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "core/extents.h"
#include "core/limits.h"
#include "core/memory.h"
#include "kernels/cpu/common/parallel.h"

namespace minirt::cpu {
namespace {

using Complex = std::complex<double>;
using Table = ChargedArray<Complex>;

/// pocketfft heeds no deadline and no memory limit, so one call gets about so many points. That
/// takes it a few milliseconds and megabytes at most.
constexpr std::int64_t kCallPoints = 1 << 14;

/// Calls `visit(index)` for each index below `count`, within the limits on time.
template <typename Visit>
void for_each_index(std::int64_t count, Visit visit) {
  Pace pace;
  for (std::int64_t index = 0; index < count; ++index) {
    pace.add();
    visit(index);
  }
}

/// exp(-2 pi i step / steps)
Complex root_of_unity(std::int64_t step, std::int64_t steps) {
  return std::polar(1.0,
                    -2 * std::numbers::pi * static_cast<double>(step) / static_cast<double>(steps));
}

/// In elements, from one signal to the next and from one point to the next.
template <typename Number>
pocketfft::stride_t strides_of(std::int64_t signal, std::int64_t point = 1) {
  constexpr std::int64_t kSize = sizeof(Number);
  return {signal * kSize, point * kSize};
}

pocketfft::shape_t shape_of(std::int64_t signals, std::int64_t length) {
  return {static_cast<std::size_t>(signals), static_cast<std::size_t>(length)};
}

/// Transforms each column of a matrix, into the same column of `y` or into that row of it.
void transform_columns(std::int64_t rows, std::int64_t columns, const Complex* x, Complex* y,
                       bool transposes) {
  const std::int64_t batch = divide_up(kCallPoints, rows);
  const auto across = strides_of<Complex>(1, columns);
  for (std::int64_t first = 0; first < columns; first += batch) {
    check_interrupt();
    pocketfft::c2c(shape_of(std::min(batch, columns - first), rows), across,
                   transposes ? strides_of<Complex>(rows) : across, {1}, pocketfft::FORWARD,
                   x + first, y + first * (transposes ? rows : 1), 1.0);
  }
}

/// The largest divisor that is not above the square root.
std::int64_t shorter_side(std::int64_t length) {
  auto side = static_cast<std::int64_t>(std::sqrt(length));
  for (Pace pace; length % side != 0; --side) pace.add();
  return side;
}

/// A transform that is too long for one call, as those of the columns and the rows of a matrix. If
/// the length has no two short factors, it is Bluestein's convolution over one that has.
class LongTransform {
 public:
  explicit LongTransform(std::int64_t length)
      : length_(length),
        size_(length / shorter_side(length) <= kCallPoints
                  ? length
                  : static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(2 * length - 1))),
        twiddles_(size_),
        rows_(shorter_side(size_)),
        chirp_(size_ == length ? 0 : length),
        filter_(size_ == length ? 0 : size_) {
    for_each_index(size_, [&](std::int64_t index) {
      twiddles_[index] = root_of_unity(index / rows_ * (index % rows_), size_);
    });
    if (size_ != length) prepare_convolution();
  }

  /// Of the signal's buffer, and of the spare one.
  std::int64_t size() const { return size_; }

  void operator()(Complex* x, Complex* spare) const {
    if (size_ != length_) {
      for_each_index(length_, [&](std::int64_t index) { x[index] *= chirp_[index]; });
      clear_bytes(x + length_, (size_ - length_) * sizeof(Complex));
      transform_matrix(x, spare);
      for_each_index(size_,
                     [&](std::int64_t index) { x[index] = std::conj(x[index] * filter_[index]); });
    }
    transform_matrix(x, spare);
    for_each_index(std::ssize(chirp_),
                   [&](std::int64_t index) { x[index] = std::conj(x[index]) * chirp_[index]; });
  }

 private:
  void transform_matrix(Complex* x, Complex* spare) const {
    transform_columns(rows_, size_ / rows_, x, spare, true);
    for_each_index(size_, [&](std::int64_t index) { spare[index] *= twiddles_[index]; });
    transform_columns(size_ / rows_, rows_, spare, x, false);
  }

  void prepare_convolution() {
    clear_bytes(filter_.data(), filter_.size_bytes());
    std::int64_t square = 0;
    for_each_index(length_, [&](std::int64_t index) {
      chirp_[index] = root_of_unity(square, 2 * length_);
      square = (square + 2 * index + 1) % (2 * length_);
      filter_[index] = filter_[(size_ - index) % size_] =
          std::conj(chirp_[index]) / static_cast<double>(size_);
    });
    transform_matrix(filter_.data(), Table(size_).data());
  }

  std::int64_t length_;
  std::int64_t size_;
  Table twiddles_;
  std::int64_t rows_;
  Table chirp_;
  Table filter_;
};

// Between two conjugations, the transform is its own inverse.

void load_signal(const Fourier& problem, const double* x, Complex* points) {
  const double sign = problem.is_inverse ? -1 : 1;
  for_each_index(problem.length, [&](std::int64_t index) {
    if (problem.is_half_spectrum && index > problem.length / 2) {
      points[index] = std::conj(points[problem.length - index]);
    } else if (index >= problem.input_length) {
      points[index] = {};
    } else {
      const double* parts = x + index * problem.input_parts;
      points[index] = {parts[0], problem.input_parts == 2 ? sign * parts[1] : 0};
    }
  });
}

void store_spectrum(const Fourier& problem, const Complex* points, double* y) {
  const double scale = problem.is_inverse ? 1 / static_cast<double>(problem.length) : 1;
  const double sign = problem.is_inverse ? -1 : 1;
  for_each_index(problem.output_length, [&](std::int64_t index) {
    *y++ = scale * points[index].real();
    if (!problem.is_half_spectrum) *y++ = sign * scale * points[index].imag();
  });
}

/// In a real signal's spectrum, the first and the middle bin are real, so a negative one lies on
/// the cut of atan2, where a phase is +pi in PyTorch and NumPy. Exporters write atan2 with a test
/// for an imaginary part above zero, and get -pi from an exact zero. One that is positive, and
/// smaller than any rounding error, gives every spelling the phase that the model was trained on.
void lift_off_the_cut(const Fourier& problem, double* spectrum) {
  constexpr double kBelowRounding = 0x1p-56;
  for (const std::int64_t bin : {std::int64_t{0}, problem.length % 2 ? 0 : problem.length / 2}) {
    const double real = spectrum[2 * bin];
    if (real < 0 && std::isfinite(real)) spectrum[2 * bin + 1] = -real * kBelowRounding;
  }
}

}  // namespace

Kernel prepare_fourier(const Fourier& problem) {
  constexpr std::int64_t kMostTasks = 64;
  const std::int64_t length = problem.length;
  const auto long_transform =
      length > kCallPoints ? std::make_shared<LongTransform>(length) : nullptr;
  // As with a spectrogram's frames, which need neither a buffer nor the other half's work.
  const bool is_real_to_half = !long_transform && problem.input_parts == 1 && !problem.is_inverse &&
                               problem.input_length >= length &&
                               problem.output_length == length / 2 + 1;
  const std::int64_t batch =
      std::clamp<std::int64_t>(problem.signals, 1, divide_up(kCallPoints, length));
  const std::int64_t buffer_size = long_transform    ? 2 * long_transform->size()
                                   : is_real_to_half ? 0
                                                     : batch * length;
  const std::int64_t per_task = std::max(batch, divide_up(problem.signals, kMostTasks));
  const std::int64_t tasks = divide_up(problem.signals, per_task);
  const std::int64_t input_size = problem.input_length * problem.input_parts;
  const std::int64_t output_size = problem.output_length * (problem.is_half_spectrum ? 1 : 2);

  const auto transform = [=](std::int64_t count, const double* x, Complex* buffer, double* y) {
    if (is_real_to_half) {
      return pocketfft::r2c(shape_of(count, length), strides_of<double>(input_size),
                            strides_of<Complex>(problem.output_length), 1, pocketfft::FORWARD, x,
                            reinterpret_cast<Complex*>(y), 1.0);
    }
    for (std::int64_t signal = 0; signal < count; ++signal) {
      load_signal(problem, x + signal * input_size, buffer + signal * length);
    }
    if (long_transform) {
      (*long_transform)(buffer, buffer + long_transform->size());
    } else {
      const auto strides = strides_of<Complex>(length);
      pocketfft::c2c(shape_of(count, length), strides, strides, {1}, pocketfft::FORWARD, buffer,
                     buffer, 1.0);
    }
    for (std::int64_t signal = 0; signal < count; ++signal) {
      store_spectrum(problem, buffer + signal * length, y + signal * output_size);
    }
  };
  const auto run = [=](const Operands& operands) {
    parallel_for(tasks, [&](std::int64_t task) {
      Complex* buffer = static_cast<Complex*>(operands.workspace) + task * buffer_size;
      const std::int64_t end = std::min(problem.signals, (task + 1) * per_task);
      for (std::int64_t first = task * per_task; first < end; first += batch) {
        check_interrupt();
        const std::int64_t count = std::min(batch, end - first);
        double* spectra = operands.output<double>(0) + first * output_size;
        transform(count, operands.input<double>(0) + first * input_size, buffer, spectra);
        if (problem.input_parts == 2 || problem.is_inverse) continue;
        for (std::int64_t signal = 0; signal < count; ++signal) {
          lift_off_the_cut(problem, spectra + signal * output_size);
        }
      }
    });
  };
  const auto points = static_cast<double>(problem.signals) * static_cast<double>(length);
  return {.name = long_transform ? "fft-long" : "fft",
          .run = run,
          .workspace_bytes =
              byte_count(DType::Float64, std::array<std::int64_t, 3>{tasks, buffer_size, 2}),
          .flops = 5 * points * std::log2(length),
          .tasks = tasks};
}

}  // namespace minirt::cpu
