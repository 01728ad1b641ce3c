#pragma once

// What every matrix product and convolution runs on, whatever its weights' format: it cuts the work
// into tasks, and each task into pieces that stay in the caches.

#include <cstdint>
#include <memory>

#include "core/function_ref.h"
#include "kernels/cpu/product/epilogue.h"
#include "kernels/cpu/product/gemm_tile.h"
#include "kernels/cpu/product/panels.h"
#include "kernels/cpu/product/tiling.h"

namespace minirt::cpu {

/// Writes a block of a left-hand side that exists nowhere as a matrix, in rows of the given stride.
/// It may write up to a vector of floats beyond each row's end.
using GatherBlock = FunctionRef<void(const Block& block, void* target, std::int64_t stride)>;

/// The factors of one product.
struct Factors {
  /// Floats, or bytes, whose rows are contiguous.
  const void* a;
  std::int64_t a_row_stride;
  std::int64_t a_column_stride = 1;
  /// If set, it stands for a.
  const GatherBlock* gather_a = nullptr;
  /// For bytes.
  bool is_signed = false;
  std::uint8_t zero = 0;
  /// Floats. If they are packed, only their data matters.
  MatrixView b = {};
  /// Which group of the driver's panels is b, if they hold anything but floats.
  std::int64_t group = 0;
};

/// The matrix that all products of a call write into.
struct ProductResult {
  void* data;
  std::int64_t columns;
  const SplitEpilogue* epilogue;
  const void* const* epilogue_operands;
  /// The same, for tiles of floats.
  TileOutput tiles = {};
};

class ProductDriver {
 public:
  /// How b is read.
  enum class Method : std::uint8_t {
    /// As panels of floats.
    Packed,
    /// It is packed piece by piece, just before each is used.
    Packing,
    /// Its columns and the rows of a are contiguous.
    Dots,
    /// As codes, which are decoded piece by piece into the cache.
    Decoding,
    /// As codes, which are decoded in registers for the few rows of a.
    FewRows,
    /// As integer codes, which are multiplied by the rows of a once those are rounded to bytes.
    Rounding,
    /// As panels of bfloat16, to which a is rounded too.
    Bfloat16,
    /// As bytes, which are multiplied exactly by the bytes of a.
    Bytes,
  };

  ProductDriver(const ProductShape& shape, const TileKernels& kernels, Method method);
  ProductDriver(const ProductShape& shape, std::shared_ptr<const Panels> panels);

  Method method() const { return method_; }
  /// Whether a block takes all of k at once, from rows that are contiguous or gathered.
  bool reads_whole_rows() const {
    return method_ == Method::FewRows || method_ == Method::Rounding;
  }
  /// Whether the rows of a may have any strides.
  bool reads_any_rows() const { return !reads_whole_rows() && method_ != Method::Bfloat16; }
  const Tiling& tiling() const { return tiling_; }
  /// Null unless it was given them.
  const Panels* panels() const { return panels_.get(); }

  /// Computes and finishes one of the tiling's blocks, for a product whose corner in the result is
  /// at `row` and `column`. Uses the thread's scratch memory.
  void multiply(const Factors& factors, const Block& block, const ProductResult& result,
                std::int64_t row, std::int64_t column) const;

 private:
  void plan_floats();
  void plan_bytes();
  void plan_rounding();
  void multiply_codes(const Factors& factors, const Block& block, const TileOutput& output) const;
  void multiply_floats(const Factors& factors, const Block& block, const TileOutput& output) const;
  void multiply_slice(const Factors& factors, const Block& block, TileOutput output,
                      std::int64_t first_step, TileProduct& product, float* packing_room) const;
  void foresee(const Factors& factors, const Block& block, std::int64_t column,
               std::int64_t first_step, TileProduct& product) const;
  void multiply_bytes(const Factors& factors, const Block& block, const ProductResult& result,
                      const Block& place) const;

  const TileKernels* kernels_;
  std::shared_ptr<const Panels> panels_;
  Method method_;
  Tiling tiling_;
  /// The steps of k that are summed in registers.
  std::int64_t slice_depth_ = 0;
  /// The columns of b that every tile of rows meets before the next ones are touched.
  std::int64_t strip_width_ = 0;
};

}  // namespace minirt::cpu
