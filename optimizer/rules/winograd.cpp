// Winograd's method mixes a filter's taps, and a tile's pixels. The kernel checks that each window
// holds enough to hide the rounding of its neighbours, which helps only if every filter takes in
// about all of its window. That is checked here.

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "core/bit_span.h"
#include "core/dtype.h"
#include "core/limits.h"
#include "graph/ops/products/convolution.h"
#include "graph/ops/products/weights.h"
#include "optimizer/match.h"
#include "optimizer/rewriter.h"

namespace minirt {
namespace {

constexpr std::size_t kWinogradTaps = 9;

bool is_dense_three_by_three(const Node& node, const Extents& shape) {
  constexpr std::int64_t kLeastChannels = 8;  // With fewer, the transforms cost what they save.
  const auto are_ones = [&](std::string_view name) {
    return node.attributes.get_or(name, Extents{1, 1}) == Extents{1, 1};
  };
  return shape.size() == 4 && shape[2] == 3 && shape[3] == 3 &&
         std::min(shape[0], shape[1]) >= kLeastChannels && node.attributes.integer("group") == 1 &&
         are_ones("strides") && are_ones("dilations");
}

/// All zeros are exact by any method.
bool may_sum_exactly(std::span<const float> filter) {
  BitSpan span;
  for (const float weight : filter) {
    span.add(weight);
    if (!span.is_short()) return false;
  }
  return std::ranges::any_of(filter, [](float weight) { return weight != 0; });
}

/// Whether a filter all but ignores a part of its window. Each weight is taken as a share of its
/// input channel's, since the kernel weighs the inputs by those.
bool has_gaps(std::span<const float> filter, std::span<const float> kernel_sizes,
              std::span<const double> channel_sizes) {
  // Trained filters have a hundredth of their weights below the first bound.
  constexpr double kNegligible = 1.0 / 256;
  constexpr std::size_t kWeightsPerGap = 16;
  double total = 0;
  std::size_t count = 0;
  for (std::size_t input = 0; input < channel_sizes.size(); ++input) {
    if (channel_sizes[input] == 0) continue;
    total += kernel_sizes[input] / channel_sizes[input];
    count += kWinogradTaps;
  }
  const double bound = kNegligible * total / static_cast<double>(count);
  std::size_t gaps = 0;
  for (std::size_t input = 0; input < channel_sizes.size(); ++input) {
    const auto least = static_cast<float>(bound * channel_sizes[input]);
    for (const float weight : filter.subspan(input * kWinogradTaps, kWinogradTaps))
      gaps += std::abs(weight) < least ? 1 : 0;
  }
  return gaps * kWeightsPerGap > count;
}

/// Why the filters do not suit the method, if they do not.
std::string_view unfitness(const Tensor& filters) {
  constexpr float kFarFromOverflow = 0x1p20F;
  // Training leaves some filters dead. Their errors are that much smaller than the others' are.
  constexpr double kDead = 0x1p-12;
  const std::span<const float> weights = filters.data<float>();
  const auto outputs = static_cast<std::size_t>(filters.shape()[0]);
  const auto inputs = static_cast<std::size_t>(filters.shape()[1]);
  // A size is a sum of magnitudes. A kernel is the part of one filter for one input channel.
  std::vector<float> kernel_sizes(outputs * inputs);
  std::vector<double> channel_sizes(inputs);
  std::vector<double> filter_sizes(outputs);
  for (std::size_t output = 0, kernel = 0; output < outputs; ++output) {
    for (std::size_t input = 0; input < inputs; ++input, ++kernel) {
      float size = 0;
      for (const float weight : weights.subspan(kernel * kWinogradTaps, kWinogradTaps))
        size += std::abs(weight);
      if (!(size < kFarFromOverflow)) return "a weight is huge, or is not a number";
      kernel_sizes[kernel] = size;
      channel_sizes[input] += size;
      filter_sizes[output] += size;
    }
    check_interrupt();
  }
  const double least_alive = kDead * std::ranges::max(filter_sizes);
  for (std::size_t output = 0; output < outputs; ++output) {
    const auto filter = weights.subspan(output * inputs * kWinogradTaps, inputs * kWinogradTaps);
    if (may_sum_exactly(filter)) return "a filter has so few digits that its sums may be exact";
    if (filter_sizes[output] > least_alive &&
        has_gaps(filter, std::span(kernel_sizes).subspan(output * inputs, inputs), channel_sizes)) {
      return "a filter ignores a part of its window";
    }
    check_interrupt();
  }
  return {};
}

Outcome use_winograd(Rewriter& rewriter, const Node& node) {
  if (node.attributes.has("winograd") ||
      compute_type(node.output()->type.dtype) != DType::Float32) {
    return {};
  }
  const std::optional<Weights> filters = weights_read_by(node);
  if (!filters) return decline("its filters are not constant floats");
  if (!is_dense_three_by_three(node, filters->shape))
    return decline("it is not a dense 3x3 over many channels");
  const Tensor floats = filters->codes.type == DType::Float32
                            ? filters->codes.memory.reshaped(filters->shape)
                            : filters->decoded(DType::Float32);
  if (const std::string_view reason = unfitness(floats); !reason.empty()) return decline(reason);
  Attributes attributes = node.attributes;
  attributes.set("winograd", std::int64_t{1});
  return replace_with(rewriter.add(std::string(kFusedConvOp), node.inputs, std::move(attributes)));
}

}  // namespace

void add_winograd_rules(std::vector<Rule>& rules) {
  rules.push_back(
      {"use-winograd",
       "Lets the CPU do a 3x3 Conv by Winograd's method, in the tiles where that is safe",
       Phase::EpilogueFusion,
       {"Conv", kFusedConvOp},
       use_winograd});
}

}  // namespace minirt
