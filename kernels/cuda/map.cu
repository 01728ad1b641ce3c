// Interprets elementwise programs. Every thread takes the same branches, so that costs little.

#include "core/axes.h"
#include "kernels/cuda/blocks.cuh"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/prepare.h"
#include "kernels/map_functions.h"
#include "kernels/map_lowering.h"

namespace minirt::cuda {
namespace {

constexpr std::size_t kMaxSteps = 64;
/// These fill the 48 KiB of shared memory that any block may have.
constexpr std::size_t kMaxFloatSlots = 12;
constexpr int kPackFloats = kPackBytes / sizeof(float);

struct Step {
  MapOp op;
  bool returns_bool;
  std::array<std::uint8_t, 3> operands;
  std::uint8_t result;
  WordType operand_type;
  WordType result_type;
  float alpha;
  float beta;
};

struct Input {
  const void* data;
  WordType type;
  /// Dense inputs have no loops of their own to walk.
  bool is_dense;
  Loops<1> loops;

  __device__ std::int64_t offset(std::int64_t index) const {
    return is_dense ? index : loops.offsets(index)[0];
  }
};

struct Map {
  void* output;
  Fault* fault;
  std::int64_t count;
  int input_count;
  int step_count;
  std::array<Input, MapProgram::kMaxInputs> inputs;
  std::array<Step, kMaxSteps> steps;
};
static_assert(sizeof(Map) <= 4096, "the limit on a kernel's parameters");

/// One copy of every operator per type keeps the kernels small.
template <typename T>
__device__ __noinline__ T apply(MapOp op, T x, T y, T z, float alpha, float beta) {
  return scalar::map(op, x, y, z, alpha, beta);
}

template <int width>
__device__ Pack<float, width> apply_to_pack(const Step& step, const Pack<float, width>& x,
                                            const Pack<float, width>& y,
                                            const Pack<float, width>& z) {
  const auto each = [&](auto function) {
    Pack<float, width> results;
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
      results.values[lane] = function(x.values[lane], y.values[lane], z.values[lane]);
    }
    return results;
  };
  switch (step.op) {
    case MapOp::Add: return each([](float a, float b, float) { return a + b; });
    case MapOp::Sub: return each([](float a, float b, float) { return a - b; });
    case MapOp::Mul: return each([](float a, float b, float) { return a * b; });
    case MapOp::Relu: return each([](float a, float, float) { return scalar::maximum(a, 0.0F); });
    default:
      return each([&](float a, float b, float c) {
        return apply(step.op, a, b, c, step.alpha, step.beta);
      });
  }
}

/// For programs of float32 alone. Slots are indexed at run time, so they live in shared memory.
template <int width>
__global__ void __launch_bounds__(kThreads) map_floats_kernel(const __grid_constant__ Map map) {
  using Floats = Pack<float, width>;
  Floats* own_slots = static_cast<Floats*>(dynamic_shared_memory()) + thread_in_block();
  const auto slot = [own_slots](std::ptrdiff_t index) -> Floats& {
    return own_slots[index * kThreads];
  };
  for (std::int64_t at = thread_in_grid() * width; at < map.count;
       at += threads_in_grid() * width) {
    for (int index = 0; index < map.input_count; ++index) {
      const Input& input = map.inputs[index];
      const float* source = static_cast<const float*>(input.data) + input.offset(at);
      Floats values;
      if (input.loops.strides[0][0] != 0) {
        values = *reinterpret_cast<const Floats*>(source);
      } else {
        values.values.fill(*source);
      }
      slot(index) = values;
    }
    Floats result = {};
    for (int index = 0; index < map.step_count; ++index) {
      const Step& step = map.steps[index];
      const Floats x = slot(step.operands[0]);
      const Floats y = slot(step.operands[1]);
      const Floats z = slot(step.operands[2]);
      slot(step.result) = result = apply_to_pack(step, x, y, z);
    }
    *reinterpret_cast<Floats*>(static_cast<float*>(map.output) + at) = result;
  }
}

template <typename T>
__device__ Word apply_to_numbers(const Step& step, T x, T y, T z, Fault* fault) {
  if (step.returns_bool) return scalar::test(step.op, x, y, step.alpha, step.beta);
  if (scalar::divides_by_zero(step.op, x, y)) fault->kind = Fault::Kind::DivisionByZero;
  const T result = apply(step.op, x, y, z, step.alpha, step.beta);
  if constexpr (std::is_integral_v<T>) {
    return step.result_type.wrap(result);
  } else {
    return as_word(result);
  }
}

__device__ Word apply_to_words(const Step& step, Word x, Word y, Word z, Fault* fault) {
  const WordType type = step.operand_type;
  if (step.op == MapOp::Cast) return convert(x, type, step.result_type);
  if (step.op == MapOp::Where) return x != 0 ? y : z;
  switch (type.kind) {
    case WordType::Kind::Float32:
      return apply_to_numbers(step, as_float(x), as_float(y), as_float(z), fault);
    case WordType::Kind::Float64:
      return apply_to_numbers(step, as_double(x), as_double(y), as_double(z), fault);
    case WordType::Kind::Signed:
      return apply_to_numbers(step, type.as_signed(x), type.as_signed(y), type.as_signed(z), fault);
    default: return apply_to_numbers(step, x, y, z, fault);
  }
}

__global__ void __launch_bounds__(kThreads) map_words_kernel(const __grid_constant__ Map map) {
  std::array<Word, LoweredMap::kMaxSlots> slots;
  const Step& last = map.steps[map.step_count - 1];
  for (std::int64_t at = thread_in_grid(); at < map.count; at += threads_in_grid()) {
    for (int index = 0; index < map.input_count; ++index) {
      const Input& input = map.inputs[index];
      slots[index] = input.type.load(input.data, input.offset(at));
    }
    for (int index = 0; index < map.step_count; ++index) {
      const Step& step = map.steps[index];
      slots[step.result] = apply_to_words(step, slots[step.operands[0]], slots[step.operands[1]],
                                          slots[step.operands[2]], map.fault);
    }
    last.result_type.store(map.output, at, slots[last.result]);
  }
}

/// Each input's loops are merged on their own, so that most need one division or none.
std::optional<Input> describe_input(DType type, const Extents& extents, const Extents& strides) {
  const StridedLoops merged = merge_loops({extents, {strides}});
  if (!WordType::exists(type) || std::ssize(merged.extents) > kMaxLoops) return {};
  Input input{nullptr, WordType::of(type), merged.strides[0] == Extents{1}, {}};
  for (std::size_t axis = merged.extents.size(); axis-- > 0;) {
    input.loops.add_outer(merged.extents[axis], {merged.strides[0][axis]});
  }
  return input;
}

/// True if each pack of the output reads one aligned pack, or one element, of the input.
bool reads_whole_packs(const Input& input) {
  const Loops<1>& loops = input.loops;
  if (loops.extents[0] % kPackFloats != 0) return false;
  if (loops.strides[0][0] == 0) return true;
  std::int64_t outer_strides = 0;
  for (int axis = 1; axis < loops.rank; ++axis) outer_strides |= loops.strides[axis][0];
  return loops.strides[0][0] == 1 && outer_strides % kPackFloats == 0 &&
         is_aligned(input.data, kPackBytes);
}

void launch_floats(const Map& map, std::size_t slots) {
  const bool in_packs =
      map.count % kPackFloats == 0 && is_aligned(map.output, kPackBytes) &&
      std::all_of(map.inputs.begin(), map.inputs.begin() + map.input_count, reads_whole_packs);
  const std::int64_t block_floats = in_packs ? kThreads * kPackFloats : kThreads;
  launch(in_packs ? map_floats_kernel<kPackFloats> : map_floats_kernel<1>, map,
         divide_up(map.count, block_floats), slots * block_floats * sizeof(float));
}

}  // namespace

std::optional<Kernel> prepare(const MapProblem& problem) {
  const LoweredMap lowered = lower_map(problem.program);
  if (lowered.steps.size() > kMaxSteps) return {};
  Map map = {};
  map.count = element_count(problem.extents);
  bool only_floats = lowered.slot_count <= kMaxFloatSlots;
  auto bytes = static_cast<double>(byte_count(problem.program.result_type(), problem.extents));
  for (const DType type : problem.program.input_types) {
    const auto input =
        describe_input(type, problem.extents, problem.input_strides[map.input_count]);
    if (!input) return {};
    map.inputs[map.input_count++] = *input;
    only_floats = only_floats && type == DType::Float32;
    if (input->is_dense) bytes += static_cast<double>(byte_count(type, problem.extents));
  }
  for (const MapStep& step : lowered.steps) {
    if (!WordType::exists(step.result_type)) return {};
    map.steps[map.step_count++] = {step.op,
                                   map_op_info(step.op).returns_bool,
                                   step.operands,
                                   step.result,
                                   WordType::of(step.operand_type),
                                   WordType::of(step.result_type),
                                   step.alpha,
                                   step.beta};
    only_floats = only_floats && step.result_type == DType::Float32;
  }
  const auto run = [map, only_floats, slots = lowered.slot_count](const Operands& operands) {
    Map job = map;
    job.output = operands.outputs[0];
    job.fault = current_fault();
    for (int index = 0; index < job.input_count; ++index) {
      job.inputs[index].data = operands.inputs[index];
    }
    if (only_floats) return launch_floats(job, slots);
    launch(map_words_kernel, job, divide_up(job.count, kThreads));
  };
  return Kernel{.name = only_floats ? "cuda-map-floats" : "cuda-map",
                .run = run,
                .flops = static_cast<double>(map.count) * map.step_count,
                .bytes = bytes};
}

std::optional<Kernel> prepare_epilogue(const Epilogue& epilogue, std::int64_t rows,
                                       std::int64_t columns) {
  MapProblem problem{epilogue.program, {rows, columns}, {{columns, 1}}};
  for (const Epilogue::Strides& strides : epilogue.strides) {
    problem.input_strides.push_back({strides.row, strides.column});
  }
  return prepare(problem);
}

}  // namespace minirt::cuda
