#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace minirt {

/// One direction of the LSTM, GRU or RNN that "cell" names, which runs "backwards" or not. Its
/// outputs are every step's state (steps, batch, hidden), the last state, and an LSTM's last
/// memory.
constexpr std::string_view kRecurrenceOp = "minirt::Recurrence";

/// Its inputs. Those that may be omitted say when.
struct RecurrenceInput {
  enum : std::uint8_t {
    /// (steps, batch, width).
    X,
    /// Matrices with a row for each unit of each gate. Only a GRU that resets first has the third,
    /// which holds the rows that the second then lacks.
    InputWeights,
    StateWeights,
    CandidateWeights,
    /// Added to the products with the first two of those, if they are there.
    Bias,
    StateBias,
    /// int64, if the sequences have lengths of their own.
    Lengths,
    /// (batch, hidden). Only an LSTM has the second.
    State,
    Memory,
    Count,
  };
};

}  // namespace minirt
