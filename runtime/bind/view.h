#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/extents.h"
#include "minirt/dtype.h"

namespace minirt {

using BufferId = std::int32_t;
constexpr BufferId kNoBuffer = -1;

/// A value at bind: a strided window on a buffer. Rearranging one costs nothing until a kernel
/// needs another layout.
struct View {
  /// None for an absent operand, an empty tensor, or a weight that has been packed.
  BufferId buffer = kNoBuffer;
  DType dtype = DType::Undefined;
  /// In elements, as the strides are.
  std::int64_t offset = 0;
  Extents shape;
  Extents strides;

  std::size_t rank() const { return shape.size(); }
  std::int64_t size() const { return element_count(shape); }
  bool operator==(const View&) const = default;

  /// Whether it has no gaps when its axes are laid out in this order, the outermost first.
  bool is_dense_in(const Extents& order) const;
  bool is_dense() const;
  /// Whether any stride is negative.
  bool runs_backwards() const;
  /// Its axes by falling stride. Those of length 1, and broadcast ones, stay in their place.
  Extents memory_order() const;

  View transposed(const Extents& permutation) const;
  View broadcast_to(const Extents& target) const;
  View sliced(std::size_t axis, std::int64_t start, std::int64_t length,
              std::int64_t step = 1) const;
  /// Nothing if the strides cannot express the new shape.
  std::optional<View> try_reshape(const Extents& target) const;
};

/// The order of axes that puts the second one, the channels, last.
Extents channels_last(std::size_t rank);

}  // namespace minirt
