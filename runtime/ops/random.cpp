// Each call of a random operator draws new numbers. With a seed, every load gives the same series.

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <numbers>
#include <random>

#include "core/limits.h"
#include "core/memory.h"
#include "graph/shape_context.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/map/map_evaluator.h"
#include "kernels/cpu/prepare.h"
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

/// One call's numbers, by SplitMix64. Each follows from its index, so threads can share the work.
class Draws {
 public:
  explicit Draws(const EagerCall& call) : Draws(std::any_cast<const Series&>(call.state)) {}

  /// From 0 up to, but not including, 1, with that many random bits.
  double uniform(std::uint64_t index, int bits = 53) const {
    const std::uint64_t leading = mixed(start_ + index * 0x9e3779b97f4a7c15) >> (64 - bits);
    return static_cast<double>(static_cast<std::int64_t>(leading << (53 - bits))) * 0x1p-53;
  }

 private:
  explicit Draws(const Series& series)
      : start_(mixed(std::uint64_t{series.seed} << 32 | series.calls->fetch_add(1))) {}

  static std::uint64_t mixed(std::uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  std::uint64_t start_;
};

/// How uniform numbers become elements. The instructions read first those numbers, then the
/// parameters, each of which is one for all elements or one for each.
struct Distribution {
  std::size_t uniform_count;
  std::vector<Tensor> parameters;
  std::vector<MapInstruction> instructions;
  int bits = 53;
};

DType result_type(const EagerCall& call) {
  const Attributes& attributes = call.node.attributes;
  return attributes.has("dtype") ? attributes.dtype("dtype") : call.inputs[0]->dtype();
}

void fill(EagerCall& call, Shape shape, const Distribution& distribution) {
  constexpr std::int64_t kBlock = 1024;
  const std::size_t uniforms = distribution.uniform_count;
  MapProgram program{std::vector(uniforms, DType::Float64), distribution.instructions};
  for (const Tensor& each : distribution.parameters) program.input_types.push_back(each.dtype());
  const auto last =
      static_cast<std::uint8_t>(program.input_types.size() + program.instructions.size() - 1);
  program.instructions.push_back({MapOp::Cast, result_type(call), {last}});
  const cpu::MapEvaluator evaluator(program);
  const Draws draws(call);
  Tensor& result = call.outputs[0] = Tensor::uninitialized(result_type(call), std::move(shape));
  auto* elements = static_cast<std::byte*>(result.mutable_raw_data());
  cpu::parallel_for(divide_up(result.size(), kBlock), [&](std::int64_t block) {
    const std::int64_t first = block * kBlock;
    const std::int64_t count = std::min(kBlock, result.size() - first);
    std::array<std::array<double, kBlock>, 2> numbers;
    std::array<cpu::MapEvaluator::Input, MapProgram::kMaxInputs> inputs;
    auto input = inputs.begin();
    for (std::size_t which = 0; which < uniforms; ++which) {
      for (std::int64_t at = 0; at < count; ++at) {
        numbers[which][at] = draws.uniform((first + at) * uniforms + which, distribution.bits);
      }
      *input++ = {numbers[which].data(), 0, 1};
    }
    for (const Tensor& each : distribution.parameters) {
      const std::int64_t stride = each.size() > 1 ? 1 : 0;
      const auto* data = static_cast<const std::byte*>(each.raw_data());
      *input++ = {data + first * stride * dtype_size(each.dtype()), 0, stride};
    }
    evaluator.run(inputs.data(), elements + first * dtype_size(result.dtype()), 0, 1, count);
  });
}

Shape shape_of(const EagerCall& call) {
  return call.inputs.empty() ? call.node.attributes.integers("shape") : call.inputs[0]->shape();
}

Tensor as_parameter(double value) {
  return Tensor::scalar(value);
}

/// By the method of Box and Muller: mean + scale * sqrt(-2 log(1 - u)) * cos(2 pi v).
void draw_normal(EagerCall& call) {
  using enum MapOp;
  constexpr DType kWide = DType::Float64;
  const Attributes& attributes = call.node.attributes;
  fill(call, shape_of(call),
       {2,
        {as_parameter(1), as_parameter(2 * std::numbers::pi),
         as_parameter(std::numbers::sqrt2 * attributes.real("scale")),
         as_parameter(attributes.real("mean"))},
        {{Sub, kWide, {2, 0}},
         {Log, kWide, {6}},
         {Neg, kWide, {7}},
         {Sqrt, kWide, {8}},
         {Mul, kWide, {1, 3}},
         {Cos, kWide, {10}},
         {Mul, kWide, {9, 11}},
         {Mul, kWide, {12, 4}},
         {Add, kWide, {13, 5}}}});
}

void draw_uniform(EagerCall& call) {
  const double low = call.node.attributes.real("low");
  // With more bits than float32 has, a number could round up to 1.
  fill(call, shape_of(call),
       {1,
        {as_parameter(call.node.attributes.real("high") - low), as_parameter(low)},
        {{MapOp::Mul, DType::Float64, {0, 1}}, {MapOp::Add, DType::Float64, {3, 2}}},
        result_type(call) == DType::Float64 ? 53 : 24});
}

void draw_bernoulli(EagerCall& call) {
  fill(call, shape_of(call), {1, {*call.inputs[0]}, {{MapOp::Less, DType::Bool, {0, 1}}}});
}

void draw_multinomial(EagerCall& call) {
  const Draws draws(call);
  const Tensor logits = call.inputs[0]->cast(DType::Float64);
  require(logits.shape().size() == 2 && logits.shape()[1] > 0, "the input must be rows of classes");
  const std::int64_t rows = logits.shape()[0];
  const std::int64_t classes = logits.shape()[1];
  const std::int64_t samples = call.node.attributes.integer("sample_size");
  Tensor chosen = Tensor::uninitialized(DType::Int64, {rows, samples});
  const ChargedArray<double> chances(logits.size());
  const void* input = logits.raw_data();
  void* output = chances.data();
  if (rows > 0)
    cpu::prepare(SoftmaxProblem{DType::Float64, {rows, classes}}).run({&input, &output});
  auto* next = chosen.mutable_data<std::int64_t>().data();
  Pace pace;
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::span ends = chances.subspan(row * classes, classes);
    double total = 0;
    for (double& chance : ends) {
      pace.add();
      chance = total += chance;
    }
    require(total > 0, "row {} gives no class a finite chance", row);
    for (std::int64_t sample = 0; sample < samples; ++sample) {
      pace.add(Pace::kAllocation);
      const double point = draws.uniform(row * samples + sample) * total;
      *next++ = std::ranges::upper_bound(ends, point) - ends.begin();
    }
  }
  call.outputs[0] = chosen.cast(result_type(call));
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
