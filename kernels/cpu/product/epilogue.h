#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/cpu/map/map_evaluator.h"
#include "kernels/cpu/product/gemm_tile.h"
#include "kernels/cpu/product/tile_steps.h"
#include "kernels/cpu/product/tiling.h"
#include "kernels/product_problems.h"

namespace minirt::cpu {

/// An epilogue in two parts: a chain of steps that tiles take in registers, and the rest, which is
/// interpreted over each finished block.
///
/// `operands` are the epilogue's own inputs, as they follow the kernel's.
class SplitEpilogue {
 public:
  enum class Tiles : std::uint8_t {
    /// They take what a TileOutput can say.
    Floats,
    /// The same, but its first addend is left to the caller.
    FloatsWithBias,
    /// They take a whole program, as requantization is, or else nothing. The rest is the whole
    /// program too, for the calls whose operands do not suit them.
    Integers,
    /// They take nothing.
    None,
  };

  using Steps = std::array<TileStep, MapProgram::kMaxInstructions>;

  /// Without an epilogue, the sums of integers only become `result`.
  SplitEpilogue(const std::optional<Epilogue>& epilogue, Tiles tiles,
                DType result = DType::Float32);

  /// For tiles of floats.
  TileOutput tile_output(const void* const* operands, float* result, std::int64_t columns) const;
  /// For tiles of integers. Nothing if they must leave their sums to the interpreter.
  std::optional<std::span<const TileStep>> tile_steps(const void* const* operands,
                                                      Steps& room) const;

  bool has_rest() const { return rest_.has_value(); }
  /// The type of the sums that the rest takes, and of its result.
  DType sum_type() const { return sum_type_; }
  DType result_type() const { return result_type_; }

  /// Runs the rest over a block, whose corner in the result is at `target`.
  void interpret(const void* const* operands, const Block& block, MapEvaluator::Input sums,
                 void* target, std::int64_t target_stride) const;
  /// Runs the rest, if there is one, over a block of floats where it lies.
  void finish(const void* const* operands, const TileOutput& output, const Block& block) const {
    if (!rest_) return;
    float* corner = output.data + block.row * output.row_stride + block.column;
    interpret(operands, block, {corner, output.row_stride, 1}, corner, output.row_stride);
  }

  /// A TileStep, with the program's inputs for its operands. 0 stands for none.
  struct Link {
    TileStep::Kind kind;
    int first = 0;
    int second = 0;
    int matrix = 0;
  };

 private:
  struct Operand {
    Epilogue::Strides strides;
    std::int64_t element_size;
  };

  bool fits_tile_output(std::span<const Link> links) const;
  /// The slot for an addend, if those before `first_free` are taken.
  std::size_t slot_for(const Link& link, std::size_t first_free) const;
  TileStep step_of(const Link& link, const void* const* operands) const;

  std::size_t first_addend_;
  DType sum_type_;
  DType result_type_;
  std::vector<Operand> operands_;
  /// Nothing if the tiles of integers take no part.
  std::optional<std::vector<Link>> links_;
  std::optional<MapEvaluator> rest_;
};

}  // namespace minirt::cpu
