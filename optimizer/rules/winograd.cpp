// Winograd's method mixes a filter's taps, and a tile's pixels. The kernel checks that each window
// holds enough to hide the rounding of its neighbours, which helps only if every filter takes in
// about all of its window. That is checked here.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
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

constexpr int kWinogradTaps = 9;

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

/// The sum of `term(index)`, in an order that a compiler can use vectors for.
template <typename Term>
float sum_of(std::size_t count, const Term& term) {
  std::array<float, 8> sums = {};
  std::size_t index = 0;
  for (; index + sums.size() <= count; index += sums.size()) {
    for (std::size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += term(index + lane);
  }
  for (; index < count; ++index) sums[0] += term(index);
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

/// Whether a filter all but ignores a part of its window. Each weight is taken as a share of its
/// input channel's, since the kernel weighs the inputs by those. `factors` make the shares, and
/// `idle` of them are 0, for channels that no filter reads.
bool has_gaps(std::span<const float> filter, std::span<const float> factors, std::size_t idle) {
  // Trained filters have a hundredth of their weights below the first bound.
  constexpr float kNegligible = 1.0F / 256;
  constexpr float kWeightsPerGap = 16;
  const auto share = [&](std::size_t index) { return std::abs(filter[index]) * factors[index]; };
  const auto count = static_cast<float>(filter.size() - idle);
  const float bound = kNegligible * sum_of(filter.size(), share) / count;
  const float gaps =
      sum_of(filter.size(), [&](std::size_t index) { return share(index) < bound ? 1.0F : 0.0F; });
  return (gaps - static_cast<float>(idle)) * kWeightsPerGap > count;
}

/// Why the filters do not suit the method, if they do not.
std::string_view unfitness(const Tensor& filters) {
  constexpr float kFarFromOverflow = 0x1p30F;
  // Training leaves some filters dead. Their errors are that much smaller than the others' are.
  constexpr float kDead = 0x1p-12F;
  const std::span<const float> weights = filters.data<float>();
  const auto outputs = static_cast<std::size_t>(filters.shape()[0]);
  const std::size_t length = weights.size() / outputs;
  // A size is a sum of magnitudes: of a filter, or of one place in all filters.
  std::vector<float> filter_sizes(outputs);
  std::vector<float> sizes(length);
  for (std::size_t output = 0; output < outputs; ++output) {
    const auto filter = weights.subspan(output * length, length);
    filter_sizes[output] =
        sum_of(length, [&](std::size_t index) { return std::abs(filter[index]); });
    if (!(filter_sizes[output] < kFarFromOverflow)) return "a weight is huge, or is not a number";
    std::ranges::transform(filter, sizes, sizes.begin(),
                           [](float weight, float size) { return size + std::abs(weight); });
    check_interrupt();
  }
  std::vector<float> factors;
  for (auto channel = sizes.begin(); channel != sizes.end(); channel += kWinogradTaps) {
    const float size = std::accumulate(channel, channel + kWinogradTaps, 0.0F);
    factors.insert(factors.end(), kWinogradTaps,
                   size > 0 ? 1 / std::max(size, std::numeric_limits<float>::min()) : 0);
  }
  const auto idle = static_cast<std::size_t>(std::ranges::count(factors, 0.0F));
  const float least_alive = kDead * std::ranges::max(filter_sizes);
  for (std::size_t output = 0; output < outputs; ++output) {
    const auto filter = weights.subspan(output * length, length);
    if (may_sum_exactly(filter)) return "a filter has so few digits that its sums may be exact";
    if (filter_sizes[output] > least_alive && has_gaps(filter, factors, idle)) {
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
