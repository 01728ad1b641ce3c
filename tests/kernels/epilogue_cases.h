#pragma once

// Random epilogues for the tests of matrix products and convolutions.

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>
#include <vector>

#include "kernels/problems.h"
#include "tests/kernels/harness.h"

namespace minirt::testing {

inline std::int64_t pick(std::mt19937& random, std::int64_t low, std::int64_t high) {
  return std::uniform_int_distribution<std::int64_t>(low, high)(random);
}

/// Appends a random epilogue's inputs, and applies it to the expected matrix.
inline std::optional<Epilogue> random_epilogue(std::mt19937& random, std::int64_t columns,
                                               std::vector<Tensor>& inputs,
                                               std::vector<double>& expected) {
  enum Register : std::uint8_t { kResult, kRow, kMatrix, kColumn, kLow, kHigh, kT0, kT1, kT2 };
  const auto op = [](MapOp code, std::uint8_t x, std::uint8_t y = 0, std::uint8_t z = 0) {
    return MapInstruction{code, DType::Float32, {x, y, z}};
  };
  const std::vector<std::vector<MapInstruction>> programs = {
      {},
      {op(MapOp::Add, kResult, kRow)},
      {op(MapOp::Relu, kResult)},
      {op(MapOp::Add, kRow, kResult), op(MapOp::Add, kT0, kMatrix), op(MapOp::Relu, kT1)},
      {op(MapOp::Add, kResult, kMatrix), op(MapOp::Add, kT0, kRow), op(MapOp::Add, kT1, kRow)},
      {op(MapOp::Clip, kResult, kLow, kHigh), op(MapOp::Add, kT0, kMatrix)},
      {op(MapOp::Clip, kResult, kRow, kHigh)},
      {op(MapOp::Add, kResult, kRow), op(MapOp::HardSwish, kT0)},
      {op(MapOp::Add, kResult, kRow), op(MapOp::Relu, kT0), op(MapOp::Sub, kT1, kT0)},
      {op(MapOp::Add, kResult, kColumn), op(MapOp::Sub, kT0, kMatrix)},
      {op(MapOp::Relu, kResult), op(MapOp::Add, kT0, kResult)},
  };
  const auto& instructions = programs[pick(random, 0, std::ssize(programs) - 1)];
  if (instructions.empty()) return std::nullopt;
  Epilogue epilogue = {{std::vector(6, DType::Float32), instructions},
                       {{0, 1}, {columns, 1}, {1, 0}, {0, 0}, {0, 0}}};
  const std::int64_t rows = std::ssize(expected) / columns;
  std::vector<std::vector<double>> operands;
  for (const std::int64_t size : Extents{columns, rows * columns, rows, 1, 1}) {
    inputs.push_back(random_tensor(DType::Float32, {size}, random));
    operands.push_back(as_doubles(inputs.back()));
  }
  std::vector<double> values;
  for (std::int64_t index = 0; index < std::ssize(expected); ++index) {
    values = {expected[index],    operands[0][index % columns],
              operands[1][index], operands[2][index / columns],
              operands[3][0],     operands[4][0]};
    for (const MapInstruction& instruction : instructions) {
      const double x = values[instruction.operands[0]];
      const double y = values[instruction.operands[1]];
      const double z = values[instruction.operands[2]];
      switch (instruction.op) {
        case MapOp::Add: values.push_back(x + y); break;
        case MapOp::Sub: values.push_back(x - y); break;
        case MapOp::Relu: values.push_back(std::max(x, 0.0)); break;
        case MapOp::Clip: values.push_back(std::min(std::max(x, y), z)); break;
        default: values.push_back(x * std::clamp(x / 6 + 0.5, 0.0, 1.0));
      }
    }
    expected[index] = values.back();
  }
  return epilogue;
}

}  // namespace minirt::testing
