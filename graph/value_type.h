#pragma once

#include <optional>
#include <string>

#include "graph/dim.h"
#include "minirt/tensor.h"
#include "minirt/value_info.h"

namespace minirt {

/// All that is known about a value: with symbols at load, and with numbers at bind.
struct ValueType {
  /// The most elements whose contents are tracked.
  static constexpr std::int64_t kMaxContents = 2 * kMaxRank;

  /// For a sequence, that of its items.
  DType dtype = DType::Undefined;
  /// Absent if the rank is unknown, and for sequences.
  std::optional<Dims> shape = {};
  /// The elements of a small integer or bool tensor that is computed from shapes.
  std::optional<Dims> contents = {};
  /// The value itself, if it is known.
  Tensor constant = {};
  bool is_sequence = false;
  bool is_optional = false;
  /// Set for a map, whose values are of `dtype`.
  DType key_dtype = DType::Undefined;

  static ValueType of_constant(Tensor tensor);
  /// The type and shape of a tensor, but not its elements.
  static ValueType of_shape(const Tensor& tensor);
  static ValueType from_info(const ValueInfo& info);

  bool is_map() const { return key_dtype != DType::Undefined; }
  bool is_tensor() const { return !is_sequence && !is_optional && !is_map(); }
  /// The elements, from the constant or from the contents.
  std::optional<Dims> elements() const;
  ValueInfo to_info(std::string name) const;
  /// As in "float32 (n,3)".
  std::string text() const;
};

/// True if the shapes are equal whenever axes of one name have one size. That is only likely, so it
/// may decide what is worth doing, but never what is right.
bool likely_same_shape(const ValueType& left, const ValueType& right);

}  // namespace minirt
