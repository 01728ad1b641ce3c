#pragma once

// One direction of an LSTM, a GRU or an RNN, in float32 and with ONNX's default activations.

#include <array>
#include <cstdint>
#include <memory>

#include "kernels/kernel.h"
#include "kernels/product_problems.h"

namespace minirt::cpu {

enum class RecurrentCell : std::uint8_t {
  Rnn,
  Lstm,
  /// With linear_before_reset.
  Gru,
  /// Its candidate has weights of its own, which take the state once that is reset.
  GruResettingFirst,
};

/// Inputs: x of (steps, batch, width); the weights for x, for the state and for a candidate, each a
/// dense matrix with a row for each output, or null if it is packed; the biases to add to the first
/// two products, or null; an int64 length for each sequence, or null; the first state; an LSTM's
/// first memory.
/// Outputs: every step's state, or null; the last state; an LSTM's last memory.
struct Recurrence {
  RecurrentCell cell;
  std::int64_t steps;
  std::int64_t batch;
  std::int64_t width;
  std::int64_t hidden;
  bool is_backwards;
  /// Of x, whose last axis is contiguous.
  std::int64_t step_stride;
  std::int64_t batch_stride;
  std::array<std::shared_ptr<const PackedWeights>, 3> packed = {};
};

Kernel prepare_recurrence(const Recurrence& problem);

}  // namespace minirt::cpu
