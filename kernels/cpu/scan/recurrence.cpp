// Sequences do not depend on each other, so they go in groups, each on a thread of its own if there
// are enough. A group is sorted by length, which makes those that have a step its first rows, and
// so padding costs nothing. The inputs of several steps are projected at once.

#include "kernels/cpu/scan/recurrence.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/limits.h"
#include "core/memory.h"
#include "core/os.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/prepare.h"

#ifndef MINIRT_RECURRENCE_SHARED
#define MINIRT_RECURRENCE_SHARED
namespace minirt::cpu {
namespace {

/// One step of one sequence. The first four have a part for each gate, and the biases may be null.
struct CellRow {
  const float* projected;
  const float* bias;
  float* sums;
  const float* state_bias;
  float* state;
  /// An LSTM's memory, or a GRU's state once it is reset.
  float* memory;
  std::int64_t size;
};

/// What follows the product with the state, and what follows that with a reset state, if any.
using Gates = std::array<void (*)(const CellRow&), 2>;

}  // namespace
}  // namespace minirt::cpu
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/scan/recurrence.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/common/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;
constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(d));

/// A vector of a row's units, or the rest of them.
template <bool kIsWhole>
struct Units {
  HWY_INLINE V load(const float* array, int gate = 0) const {
    const float* from = array + gate * row.size + first;
    return kIsWhole ? hn::LoadU(d, from) : hn::LoadN(d, from, row.size - first);
  }
  HWY_INLINE void store(V values, float* array) const {
    if (kIsWhole) return hn::StoreU(values, d, array + first);
    hn::StoreN(values, d, array + first, row.size - first);
  }
  HWY_INLINE V biased(const float* array, const float* bias, int gate) const {
    return bias != nullptr ? hn::Add(load(array, gate), load(bias, gate)) : load(array, gate);
  }
  HWY_INLINE V from_input(int gate) const { return biased(row.projected, row.bias, gate); }
  HWY_INLINE V from_state(int gate) const { return biased(row.sums, row.state_bias, gate); }
  HWY_INLINE V sum(int gate) const { return hn::Add(from_input(gate), from_state(gate)); }
  HWY_INLINE V opening(int gate) const { return math::sigmoid(d, sum(gate)); }

  template <RecurrentCell kCell, int kPart>
  HWY_INLINE void update() const {
    using enum RecurrentCell;
    if constexpr (kCell == Rnn) {
      store(math::tanh(d, sum(0)), row.state);
    } else if constexpr (kCell == Lstm && kPart == 0) {
      const V added = hn::Mul(opening(0), math::tanh(d, sum(3)));
      store(hn::MulAdd(opening(2), load(row.memory), added), row.memory);
    } else if constexpr (kCell == Lstm) {
      store(hn::Mul(opening(1), math::tanh(d, load(row.memory))), row.state);
    } else if constexpr (kCell == Gru && kPart == 0) {
      store(hn::MulAdd(opening(1), from_state(2), from_input(2)), row.memory);
    } else if constexpr (kPart == 0) {
      store(hn::Mul(opening(1), load(row.state)), row.memory);
    } else {
      const V candidate =
          math::tanh(d, kCell == Gru ? load(row.memory) : hn::Add(from_input(2), load(row.memory)));
      store(hn::MulAdd(opening(0), hn::Sub(load(row.state), candidate), candidate), row.state);
    }
  }

  CellRow row;
  std::int64_t first;
};

/// A cell goes in two passes, whose chains of steps are short enough for several to overlap.
template <RecurrentCell kCell, int... kParts>
void update_row(const CellRow& row) {
  const auto pass = [own = row]<int kPart>() HWY_ATTR {
    std::int64_t at = 0;
    for (; at + kLanes <= own.size; at += kLanes) Units<true>{own, at}.update<kCell, kPart>();
    if (at < own.size) Units<false>{own, at}.update<kCell, kPart>();
  };
  (pass.template operator()<kParts>(), ...);
}

Gates choose_gates(RecurrentCell cell) {
  using enum RecurrentCell;
  if (cell == Rnn) return {update_row<Rnn, 0>};
  if (cell == Lstm) return {update_row<Lstm, 0, 1>};
  if (cell == Gru) return {update_row<Gru, 0, 1>};
  return {update_row<GruResettingFirst, 0>, update_row<GruResettingFirst, 1>};
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {
namespace {

HWY_EXPORT(choose_gates);

constexpr std::int64_t kMostGroupRows = 32;
constexpr std::int64_t kMostProjectedRows = 96;
constexpr std::int64_t kMostTasks = 32;

enum Input : std::uint8_t { kX, kWeights, kBias = 4, kStateBias, kLengths, kState, kMemory };

/// A product with one of the weights, for any number of rows up to some.
class Products {
 public:
  Products(const Recurrence& problem, std::size_t which, std::int64_t most_rows, std::int64_t depth,
           std::int64_t columns)
      : input_(kWeights + which) {
    for (std::int64_t rows = 1; rows <= most_rows && columns > 0; ++rows) {
      kernels_.push_back(prepare(GemmProblem{DType::Float32,
                                             {},
                                             rows,
                                             columns,
                                             depth,
                                             {{}, depth, 1},
                                             {{}, 1, depth},
                                             1,
                                             problem.packed[which]}));
      workspace_bytes = std::max(workspace_bytes, kernels_.back().workspace_bytes);
    }
  }

  void run(const Operands& operands, const float* a, std::int64_t rows, float* c,
           void* workspace) const {
    const std::array<const void*, 2> inputs = {a, operands.inputs[input_]};
    void* output = c;
    kernels_[rows - 1].run({inputs.data(), &output, workspace});
  }

  std::size_t workspace_bytes = 0;

 private:
  std::size_t input_;
  std::vector<Kernel> kernels_;
};

std::int64_t gate_count(RecurrentCell cell) {
  return cell == RecurrentCell::Lstm ? 4 : (cell == RecurrentCell::Rnn ? 1 : 3);
}

class Layer : Recurrence {
 public:
  explicit Layer(const Recurrence& problem)
      : Recurrence(problem),
        gates_(HWY_DYNAMIC_DISPATCH(choose_gates)(cell)),
        columns_(gate_count(cell) * hidden),
        state_columns_(gates_[1] != nullptr ? 2 * hidden : columns_),
        fits_cache_(std::cmp_less(columns_ * hidden * 4, os::cache_size(2) * 3 / 4)),
        // Each group reads all the weights for each step, which a few rows do not repay.
        group_rows_(batch < (fits_cache_ ? 4 : 16)
                        ? batch
                        : divide_up(batch, round_up(divide_up(batch, kMostGroupRows), 2))),
        groups_(divide_up(batch, group_rows_)),
        projected_rows_(std::min(kMostProjectedRows, steps * group_rows_)),
        projections_(problem, 0, projected_rows_, width, columns_),
        state_products_(problem, 1, group_rows_, hidden, state_columns_),
        candidate_products_(problem, 2, group_rows_, hidden, columns_ - state_columns_) {}

  Kernel into_kernel() && {
    const auto weights = static_cast<double>(columns_ * (width + hidden));
    Kernel kernel{.name = "recurrence",
                  .run = {},
                  .workspace_bytes = std::min(groups_, kMostTasks) * task_bytes(),
                  .flops = 2 * weights * static_cast<double>(steps * batch),
                  .bytes = 4 * (weights + static_cast<double>(steps * batch * (width + hidden))),
                  .tasks = fits_cache_ ? groups_ : kMostTasks};
    kernel.run = std::move(*this);
    return kernel;
  }

  void operator()(const Operands& operands) const {
    auto* memory = static_cast<std::byte*>(operands.workspace);
    if (groups_ == 1 || (!fits_cache_ && groups_ < team_size())) {
      for (std::int64_t group = 0; group < groups_; ++group)
        Group(*this, operands, group, memory).run();
      return;
    }
    const std::int64_t tasks = std::min(groups_, kMostTasks);
    parallel_for(tasks, [&](std::int64_t task) {
      alone_->run([&] {
        for (std::int64_t group = task; group < groups_; group += tasks) {
          Group(*this, operands, group, memory + task * task_bytes()).run();
        }
      });
    });
  }

 private:
  /// The floats of a group's arrays, in the order that it has them.
  std::array<std::int64_t, 6> array_sizes() const {
    const std::int64_t states = group_rows_ * hidden;
    std::array sizes = {projected_rows_ * width,
                        projected_rows_ * columns_,
                        group_rows_ * columns_,
                        states,
                        states,
                        states};
    for (std::int64_t& size : sizes) size = round_up(size, kAlignment / sizeof(float));
    return sizes;
  }

  std::size_t task_bytes() const {
    const auto sizes = array_sizes();
    const std::size_t products =
        std::max({projections_.workspace_bytes, state_products_.workspace_bytes,
                  candidate_products_.workspace_bytes});
    return std::reduce(sizes.begin(), sizes.end()) * sizeof(float) +
           round_up(static_cast<std::int64_t>(products), kAlignment);
  }

  /// Some sequences on their way.
  class Group {
   public:
    Group(const Layer& layer, const Operands& operands, std::int64_t number, std::byte* memory)
        : layer_(layer), operands_(operands) {
      const auto sizes = layer.array_sizes();
      auto size = sizes.begin();
      for (float** array : {&gathered_, &projected_, &sums_, &states_, &memories_, &candidates_}) {
        *array = reinterpret_cast<float*>(std::exchange(memory, memory + *size++ * sizeof(float)));
      }
      workspace_ = memory;
      const std::int64_t first = number * layer.group_rows_;
      sequences_ = std::span(room_).first(std::min(layer.group_rows_, layer.batch - first));
      const auto* lengths = operands.input<std::int64_t>(kLengths);
      for (std::int64_t index = first; Sequence& sequence : sequences_) {
        const std::int64_t length = lengths != nullptr ? lengths[index] : layer.steps;
        sequence = {std::clamp<std::int64_t>(length, 0, layer.steps), index++};
      }
      std::ranges::sort(sequences_, std::greater());
    }

    void run() const {
      const std::int64_t hidden = layer_.hidden;
      const bool has_memory = layer_.cell == RecurrentCell::Lstm;
      for (std::int64_t row = 0; const auto [length, index] : sequences_) {
        std::copy_n(operands_.input<float>(kState) + index * hidden, hidden,
                    states_ + row * hidden);
        if (has_memory) {
          std::copy_n(operands_.input<float>(kMemory) + index * hidden, hidden,
                      memories_ + row * hidden);
        }
        ++row;
      }
      for (std::int64_t first = 0; first < sequences_[0].length;) {
        const std::int64_t end = project_from(first);
        const auto take_steps = [&] {
          for (const float* projected = projected_; first < end; ++first) {
            check_interrupt();
            take_step(first, projected);
            projected += rows_at(first) * layer_.columns_;
          }
        };
        // Sharing out so short a step would take longer than the step.
        layer_.fits_cache_ ? layer_.alone_->run(take_steps) : take_steps();
      }
      Pace pace;
      for (std::int64_t row = 0; const auto [length, index] : sequences_) {
        std::copy_n(states_ + row * hidden, hidden, operands_.output<float>(1) + index * hidden);
        if (has_memory) {
          std::copy_n(memories_ + row * hidden, hidden,
                      operands_.output<float>(2) + index * hidden);
        }
        for (std::int64_t time = length; time < layer_.steps && has_output(); ++time) {
          pace.add(hidden);
          std::fill_n(output_at(time, index), hidden, 0);
        }
        ++row;
      }
    }

   private:
    struct Sequence {
      std::int64_t length;
      std::int64_t index;

      auto operator<=>(const Sequence&) const = default;
    };

    std::int64_t rows_at(std::int64_t step) const {
      return std::ranges::count_if(sequences_, [=](Sequence each) { return each.length > step; });
    }
    std::int64_t time_of(Sequence sequence, std::int64_t step) const {
      return layer_.is_backwards ? sequence.length - 1 - step : step;
    }
    bool has_output() const { return operands_.outputs[0] != nullptr; }
    float* output_at(std::int64_t time, std::int64_t index) const {
      return operands_.output<float>(0) + (time * layer_.batch + index) * layer_.hidden;
    }

    /// Projects the inputs of as many steps as there is room for. Returns the step after them.
    std::int64_t project_from(std::int64_t step) const {
      std::int64_t rows = 0;
      for (; rows_at(step) > 0 && rows + rows_at(step) <= layer_.projected_rows_; ++step) {
        for (const Sequence sequence : sequences_.first(rows_at(step))) {
          std::copy_n(operands_.input<float>(kX) + time_of(sequence, step) * layer_.step_stride +
                          sequence.index * layer_.batch_stride,
                      layer_.width, gathered_ + rows++ * layer_.width);
        }
      }
      layer_.projections_.run(operands_, gathered_, rows, projected_, workspace_);
      return step;
    }

    void take_step(std::int64_t step, const float* projected) const {
      const std::int64_t hidden = layer_.hidden;
      const std::int64_t rows = rows_at(step);
      const auto update = [&](int part, float* memories) {
        const bool stores = has_output() && (part == 1 || layer_.gates_[1] == nullptr);
        const std::int64_t per_task = divide_up(1024, hidden);
        parallel_for(divide_up(rows, per_task), [&](std::int64_t task) {
          for (std::int64_t row = task * per_task; row < std::min(rows, (task + 1) * per_task);
               ++row) {
            float* state = states_ + row * hidden;
            layer_.gates_[part]({projected + row * layer_.columns_, operands_.input<float>(kBias),
                                 sums_ + row * layer_.state_columns_,
                                 operands_.input<float>(kStateBias), state, memories + row * hidden,
                                 hidden});
            const Sequence sequence = sequences_[row];
            if (stores)
              std::copy_n(state, hidden, output_at(time_of(sequence, step), sequence.index));
          }
        });
      };
      layer_.state_products_.run(operands_, states_, rows, sums_, workspace_);
      update(0, memories_);
      if (layer_.gates_[1] == nullptr) return;
      layer_.candidate_products_.run(operands_, memories_, rows, candidates_, workspace_);
      update(1, candidates_);
    }

    const Layer& layer_;
    const Operands& operands_;
    std::array<Sequence, kMostGroupRows> room_;
    /// The longest first.
    std::span<Sequence> sequences_;
    float* gathered_;
    float* projected_;
    float* sums_;
    float* states_;
    float* memories_;
    float* candidates_;
    void* workspace_;
  };

  Gates gates_;
  std::int64_t columns_;
  std::int64_t state_columns_;
  /// Whether the state's weights stay in one core's cache.
  bool fits_cache_;
  std::int64_t group_rows_;
  std::int64_t groups_;
  std::int64_t projected_rows_;
  Products projections_;
  Products state_products_;
  Products candidate_products_;
  std::shared_ptr<Team> alone_ = std::make_shared<Team>(1);
};

}  // namespace

Kernel prepare_recurrence(const Recurrence& problem) {
  return Layer(problem).into_kernel();
}

}  // namespace minirt::cpu
#endif
