// Fourier transforms and mel filters, computed in float64.

#include "graph/ops/signal.h"
#include "core/limits.h"

#include <cmath>

#include "kernels/cpu/math/fourier.h"
#include "runtime/bind/binder.h"
#include "runtime/ops/images/image.h"
#include "runtime/ops/table.h"

namespace minirt {
namespace {

/// Makes the output, by transforming `x` along one axis.
void transform(Binder& binder, const View& x, std::size_t axis, std::int64_t length) {
  Extents order = identity_permutation(std::ssize(x.shape));
  std::erase(order, axis);
  order.insert(order.end() - 1, static_cast<std::int64_t>(axis));
  const View y = binder.allocate(DType::Float64, binder.output_shape(), order);
  const bool is_inverse = binder.attributes().flag("inverse");
  binder.launch(cpu::prepare_fourier({y.size() / y.shape[axis] / y.shape.back(), length,
                                      x.shape[axis], x.shape.back(), y.shape[axis], is_inverse,
                                      is_inverse && binder.attributes().flag("onesided")}),
                {binder.arranged(x, order, DType::Float64)}, {y});
  binder.set_output(0, y);
}

void bind_dft(Binder& binder) {
  transform(binder, binder.input(0), dft_axis(binder.shapes()),
            dft_length(binder.shapes()).value());
}

void bind_stft(Binder& binder) {
  const View signal = binder.dense(binder.input(0), DType::Float64);
  const std::int64_t parts = signal.rank() == 3 ? signal.shape[2] : 1;
  const std::int64_t length = frame_length(binder.shapes()).value();
  const std::int64_t step = std::min(binder.shapes().integer(1), signal.shape[1]);
  View frames = signal;
  frames.shape = {signal.shape[0], binder.output_shape()[1], length, parts};
  frames.strides = {signal.shape[1] * parts, step * parts, parts, 1};
  if (binder.has_input(2)) {
    frames = binder.chain(frames, {{MapOp::Mul, binder.reshape(binder.input(2), {length, 1})}});
  }
  transform(binder, frames, 2, length);
}

/// Triangles between bins that are evenly spaced in mels.
void bind_mel_weights(Binder& binder) {
  const auto number = [&](std::size_t input) {
    return binder.shapes().constant(input).cast(DType::Float64).data<double>().front();
  };
  const std::int64_t bins = binder.output_shape()[0];
  const std::int64_t bands = binder.output_shape()[1];
  constexpr double kKneeHertz = 700;
  const double low = std::log1p(number(3) / kKneeHertz);
  const double step = (std::log1p(number(4) / kKneeHertz) - low) / static_cast<double>(bands + 2);
  const double bins_per_hertz = (number(1) + 1) / number(2);
  const auto corner = [&](std::int64_t index) {
    const double bin = std::floor(kKneeHertz * std::expm1(low + step * static_cast<double>(index)) *
                                  bins_per_hertz);
    require(bin >= 0 && bin <= static_cast<double>(bins) && step >= 0,
            "the edges must rise, and lie between 0 and half the sample rate");
    return static_cast<std::int64_t>(bin);
  };
  Tensor weights = Tensor::zeros(DType::Float64, binder.output_shape());
  const std::span<double> values = weights.mutable_data<double>();
  for (std::int64_t band = 0; band < bands; ++band) {
    check_interrupt();
    const std::int64_t peak = corner(band + 1);
    for (const std::int64_t foot : {corner(band), corner(band + 2)}) {
      for (auto bin = std::min(foot, peak); bin <= std::min(std::max(foot, peak), bins - 1);
           ++bin) {
        values[bin * bands + band] = bin == peak ? 1
                                                 : static_cast<double>(std::abs(bin - foot)) /
                                                       static_cast<double>(std::abs(peak - foot));
      }
    }
  }
  binder.set_output(0, binder.constant(weights.cast(binder.output_type())));
}

}  // namespace

void implement_signal_operators(ImplementationTable& table) {
  table["DFT"] = {bind_dft};
  table["STFT"] = {bind_stft};
  table["MelWeightMatrix"] = {bind_mel_weights};
}

}  // namespace minirt
