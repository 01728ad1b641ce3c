// Each call of a random operator draws new numbers. With a seed, every load gives the same series.

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "core/limits.h"
#include "graph/shape_context.h"
#include "runtime/ops/eager.h"
#include "runtime/run/program.h"

namespace minirt {
namespace {

struct Series {
  std::uint32_t seed;
  std::shared_ptr<std::atomic<std::uint32_t>> calls;
};

std::any start_series(NodeSetup& setup) {
  const Attributes& attributes = setup.node().attributes;
  return Series{attributes.has("seed") ? std::bit_cast<std::uint32_t>(attributes.real("seed"))
                                       : std::random_device()(),
                std::make_shared<std::atomic<std::uint32_t>>(0)};
}

/// One call's numbers. The standard fixes the engine's output, but not that of its distributions.
class Draws {
 public:
  explicit Draws(const EagerCall& call) : Draws(std::any_cast<const Series&>(call.state)) {}

  /// From 0 up to, but not including, 1, even when it is rounded to float32.
  double uniform() { return static_cast<double>(engine_() >> 40) * 0x1p-24; }
  double fine_uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }
  /// By the method of Box and Muller.
  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - fine_uniform()));
    return radius * std::cos(2 * std::numbers::pi * fine_uniform());
  }

 private:
  explicit Draws(const Series& series)
      : engine_(std::uint64_t{series.seed} << 32 | series.calls->fetch_add(1)) {}

  std::mt19937_64 engine_;
};

void fill(EagerCall& call, Shape shape, FunctionRef<double(std::int64_t)> element) {
  const Attributes& attributes = call.node.attributes;
  Tensor numbers = Tensor::uninitialized(DType::Float64, std::move(shape));
  std::int64_t index = 0;
  Pace pace;
  for (double& number : numbers.mutable_data<double>()) {
    pace.add(Pace::kAllocation);
    number = element(index++);
  }
  call.outputs[0] =
      numbers.cast(attributes.has("dtype") ? attributes.dtype("dtype") : call.inputs[0]->dtype());
}

Shape shape_of(const EagerCall& call) {
  return call.inputs.empty() ? call.node.attributes.integers("shape") : call.inputs[0]->shape();
}

void draw_normal(EagerCall& call) {
  Draws draws(call);
  const double mean = call.node.attributes.real("mean");
  const double scale = call.node.attributes.real("scale");
  fill(call, shape_of(call), [&](std::int64_t) { return mean + scale * draws.normal(); });
}

void draw_uniform(EagerCall& call) {
  Draws draws(call);
  const double low = call.node.attributes.real("low");
  const double span = call.node.attributes.real("high") - low;
  const bool is_fine = call.node.output()->type.dtype == DType::Float64;
  fill(call, shape_of(call), [&](std::int64_t) {
    return low + span * (is_fine ? draws.fine_uniform() : draws.uniform());
  });
}

void draw_bernoulli(EagerCall& call) {
  Draws draws(call);
  const Tensor chances = call.inputs[0]->cast(DType::Float64);
  fill(call, chances.shape(), [&](std::int64_t index) {
    return draws.fine_uniform() < chances.data<double>()[index] ? 1.0 : 0.0;
  });
}

void draw_multinomial(EagerCall& call) {
  Draws draws(call);
  Tensor totals = call.inputs[0]->cast(DType::Float64).clone();
  require(totals.shape().size() == 2 && totals.shape()[1] > 0, "the input must be rows of classes");
  const auto row = [&, classes = totals.shape()[1]](std::int64_t index) {
    return totals.mutable_data<double>().subspan(index * classes, classes);
  };
  Pace pace;
  for (std::int64_t index = 0; index < totals.shape()[0]; ++index) {
    const double largest = std::ranges::max(row(index));
    double total = 0;
    for (double& logit : row(index)) {
      pace.add();
      logit = total += std::exp(logit - largest);
    }
    require(total > 0, "row {} gives no class a finite chance", index);
  }
  const std::int64_t samples = call.node.attributes.integer("sample_size");
  fill(call, {totals.shape()[0], samples}, [&](std::int64_t index) {
    const std::span<const double> ends = row(index / samples);
    const auto chosen = std::ranges::upper_bound(ends, draws.fine_uniform() * ends.back());
    return static_cast<double>(chosen - ends.begin());
  });
}

}  // namespace

void implement_random_operators(ImplementationTable& table) {
  table["RandomNormal"] = table["RandomNormalLike"] = {.run = draw_normal, .setup = start_series};
  table["RandomUniform"] =
      table["RandomUniformLike"] = {.run = draw_uniform, .setup = start_series};
  table["Bernoulli"] = {.run = draw_bernoulli, .setup = start_series};
  table["Multinomial"] = {.run = draw_multinomial, .setup = start_series};
}

}  // namespace minirt
