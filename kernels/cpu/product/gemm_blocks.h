#pragma once

// Cuts a float32 matrix product into tasks, and each task into pieces that stay in the caches.

#include <cstdint>
#include <memory>

#include "core/function_ref.h"
#include "kernels/cpu/product/gemm_epilogue.h"
#include "kernels/cpu/product/gemm_tile.h"
#include "kernels/problems.h"

namespace minirt::cpu {

/// The start of one of `parts` nearly equal parts of `total`, which are made of whole units.
std::int64_t part_start(std::int64_t total, std::int64_t unit, std::int64_t parts,
                        std::int64_t part);

/// The team's size if each thread should keep to its own rows, which it has in cache from the step
/// before, or 1 if they are too few. Activations that cross between cores cost more than weights,
/// which are prefetched.
std::int64_t row_groups_of(std::int64_t rows);

/// Weights in the layout of TileProduct, or in one that their kernel defines.
struct PackedFloats final : PackedWeights {
  explicit PackedFloats(std::int64_t count);

  float* data() const { return reinterpret_cast<float*>(memory.get()); }
  /// One column of the panels that were packed from k x n elements.
  MatrixView column(std::int64_t index, std::int64_t k, std::int64_t n) const;

  const TileKernels* kernels = &tile_kernels();
  std::shared_ptr<std::byte> memory;
};

/// Packs k x n elements, on the calling thread, into k * round_up(n, lanes) floats.
void pack_panels(const TileKernels& kernels, MatrixView b, std::int64_t k, std::int64_t n,
                 float* target);

/// Writes a block of a left-hand side that exists nowhere as a matrix, in rows of the given stride.
/// It may write up to a vector beyond each row's end.
using GatherBlock = FunctionRef<void(const Block& block, float* target, std::int64_t stride)>;

struct ProductOperands {
  MatrixView a;
  /// If set, it stands for a.
  const GatherBlock* gather_a = nullptr;
  /// If it is packed, only its data matters.
  MatrixView b;
  TileOutput output;
};

/// The plan for `count` products of m x k by k x n.
class BlockedProduct {
 public:
  struct Shape {
    std::int64_t count;
    std::int64_t m;
    std::int64_t n;
    std::int64_t k;
  };

  /// How b is read.
  enum class Method : std::uint8_t {
    Packed,
    /// It is packed piece by piece, just before each is used.
    Packing,
    /// Its rows are contiguous, and are read where they are.
    InPlace,
    /// Its columns and the rows of a are contiguous.
    Dots,
  };

  BlockedProduct(const TileKernels& kernels, const Shape& shape, Method method);

  double flops() const;
  std::int64_t most_tasks() const { return most_tasks_; }

  /// Calls `body(product, block)` in parallel, for blocks that cover every result.
  void for_each_block(FunctionRef<void(std::int64_t, const Block&)> body) const;

  /// Computes one of those blocks. Uses the thread's scratch memory.
  void multiply(const ProductOperands& operands, const Block& block) const;

 private:
  void multiply_slice(const ProductOperands& operands, const Block& block, std::int64_t first_step,
                      TileProduct& product, float* packing_room) const;

  const TileKernels* kernels_;
  Shape shape_;
  Method method_;
  /// The steps of k that are summed in registers.
  std::int64_t slice_depth_;
  /// The columns of b that every tile of rows meets before the next ones are touched.
  std::int64_t strip_width_;
  std::int64_t most_rows_;
  std::int64_t most_tasks_;
};

}  // namespace minirt::cpu
