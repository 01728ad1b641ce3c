// Fourier transforms and mel filters.

#include "graph/ops/signal.h"

namespace minirt {
namespace {

Dim positive_scalar(const ShapeContext& context, std::size_t input) {
  if (!context.knows_contents(input)) return Dim::unknown();
  const Dims numbers = context.contents(input);
  require(numbers.size() == 1 && !Dim(0).is_at_least(numbers[0]),
          "input {} must be one positive number", input);
  return numbers[0];
}

void require_real_or_complex(const Dim& parts) {
  require(may_equal(parts, 1) || may_equal(parts, 2), "the last axis must have length 1 or 2");
}

Dim half_spectrum(const Dim& length) {
  return floor_divide(length, 2) + 1;
}

void dft_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  context.set_shape(0, unknown_dims(shape.size()));
  const std::size_t axis = dft_axis(context);
  require_real_or_complex(shape.back());
  const bool is_one_sided = context.attributes().flag("onesided");
  const bool is_inverse = context.attributes().flag("inverse");
  const Dim length = dft_length(context);
  require(!Dim(0).is_at_least(length), "the transform's length must be positive");
  shape[axis] = is_one_sided && !is_inverse ? half_spectrum(length) : length;
  shape.back() = is_one_sided && is_inverse ? 1 : 2;
  context.set_shape(0, std::move(shape));
}

void stft_rule(ShapeContext& context) {
  context.set_shape(0, unknown_dims(4));
  const Dims& signal = context.shape(0);
  // PyTorch's exporter leaves out the last axis of a real signal.
  require(signal.size() == 2 || signal.size() == 3, "the signal must have 3 axes");
  if (signal.size() == 3) require_real_or_complex(signal[2]);
  const Dim length = frame_length(context);
  require(!context.has_input(2) || may_equal(context.shape(2), Dims{length}),
          "the window must be a vector of the frames' length");
  require(length != 0 && !length.is_at_least(signal[1] + 1),
          "a frame must not be empty, nor longer than the signal");
  const Dim step = positive_scalar(context, 1);
  const Dim frames =
      step.is_constant() ? floor_divide(signal[1] - length, step.value()) + 1 : Dim::unknown();
  const Dim bins = context.attributes().flag("onesided") ? half_spectrum(length) : length;
  context.set_shape(0, {signal[0], frames, bins, 2});
}

void mel_rule(ShapeContext& context) {
  context.set_dtype(0, context.attributes().dtype("output_datatype"));
  context.set_shape(0, {half_spectrum(positive_scalar(context, 1)), positive_scalar(context, 0)});
  positive_scalar(context, 2);
  require(context.length(3) == 1 && context.length(4) == 1, "the edges must be scalars");
}

}  // namespace

std::size_t dft_axis(const ShapeContext& context) {
  const std::size_t rank = context.rank(0);
  const std::size_t axis = normalize_axis(context.has_input(2) ? context.integer(2) : -2, rank);
  require(axis + 1 < rank, "the last axis holds the real and imaginary parts");
  return axis;
}

Dim dft_length(const ShapeContext& context) {
  if (context.has_input(1)) return positive_scalar(context, 1);
  const Dim& length = context.shape(0)[dft_axis(context)];
  const Attributes& attributes = context.attributes();
  return attributes.flag("onesided") && attributes.flag("inverse") ? (length - 1) * 2 : length;
}

Dim frame_length(const ShapeContext& context) {
  if (context.has_input(3)) return positive_scalar(context, 3);
  return context.has_input(2) ? product(context.shape(2)) : context.shape(0)[1];
}

void define_signal_operators(OperatorTable& table) {
  table["DFT"] = {dft_rule, {1, 2}};
  table["STFT"] = {stft_rule, {1, 3}};
  table["MelWeightMatrix"] = {mel_rule, {0, 1, 2, 3, 4}};
}

}  // namespace minirt
