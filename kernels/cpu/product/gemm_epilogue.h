#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/cpu/map/map_evaluator.h"
#include "kernels/cpu/product/gemm_tile.h"
#include "kernels/problems.h"

namespace minirt::cpu {

/// A rectangle of a matrix.
struct Block {
  std::int64_t row;
  std::int64_t rows;
  std::int64_t column;
  std::int64_t columns;
};

/// An epilogue in two parts: the additions and the activation that it starts with, which are done
/// in registers, and the rest, which is interpreted over each finished block.
///
/// `operands` are the epilogue's own inputs, as they follow the kernel's.
class SplitEpilogue {
 public:
  /// With `keep_bias_free`, the first addend of the TileOutput is left to the caller.
  SplitEpilogue(const std::optional<Epilogue>& epilogue, bool keep_bias_free);

  TileOutput tile_output(const void* const* operands, float* result, std::int64_t columns) const;

  bool has_rest() const { return rest_.has_value(); }

  void finish(const void* const* operands, const TileOutput& output, const Block& block) const {
    if (rest_) run_rest(operands, output, block);
  }

 private:
  static constexpr int kNone = -1;

  /// Takes the instruction into the registers' part if it can. `chain` is the result so far.
  bool absorb(const Epilogue& epilogue, const MapInstruction& instruction, int chain);
  void run_rest(const void* const* operands, const TileOutput& output, const Block& block) const;

  struct Operand {
    Epilogue::Strides strides;
    std::int64_t element_size;
  };

  std::vector<Operand> operands_;
  std::size_t next_addend_;
  std::array<int, 2> addends_ = {kNone, kNone};
  Activation activation_ = Activation::None;
  int low_ = kNone;
  int high_ = kNone;
  std::optional<MapEvaluator> rest_;
};

}  // namespace minirt::cpu
