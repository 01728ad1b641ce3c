#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/cpu/product/gemm_epilogue.h"
#include "kernels/cpu/product/gemm_integer_tile.h"

namespace minirt::cpu {

/// What follows an integer product. A chain of scalings, additions, roundings and clips, as
/// requantization is, can run on tiles in registers. Any epilogue can be interpreted.
///
/// `operands` are the epilogue's own inputs.
class IntegerEpilogue {
 public:
  using Steps = std::array<TileStep, MapProgram::kMaxInstructions>;

  /// Without an epilogue, the sums only become `result`.
  IntegerEpilogue(const std::optional<Epilogue>& epilogue, DType result);

  /// Nothing if it must be interpreted.
  std::optional<std::span<const TileStep>> tile_steps(const void* const* operands,
                                                      Steps& room) const;

  /// The type of the sums that `interpret` takes.
  DType sum_type() const { return epilogue_.program.input_types[0]; }
  /// Writes a block of the result, whose corner is at `target`.
  void interpret(const void* const* operands, const Block& block, MapEvaluator::Input sums,
                 void* target, std::int64_t target_stride) const;

 private:
  /// A TileStep, with the program's inputs for its operands. 0 stands for none.
  struct Link {
    TileStep::Kind kind;
    int first = 0;
    int second = 0;
    int matrix = 0;
  };

  /// Appends the links that lead from the sums to a register, if there are such.
  bool follow(int value);
  std::optional<Link> link_with(MapOp op, int other) const;
  std::optional<Link> dequantized(int value) const;

  /// Null unless the register holds a float32 that `op` has computed.
  const MapInstruction* made_by(int value, MapOp op) const;
  bool is_input(int value, DType type, std::int64_t column_stride) const;
  bool is_number(int value) const;

  Epilogue epilogue_;
  MapEvaluator evaluator_;
  std::vector<Link> links_;
  bool stores_bytes_ = false;
  bool is_chain_ = false;
};

}  // namespace minirt::cpu
