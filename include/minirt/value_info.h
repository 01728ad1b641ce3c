#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "minirt/dtype.h"
#include "minirt/export.h"
#include "minirt/tensor.h"

namespace minirt {

/// One axis of an input or output: fixed, named (such as "batch"), or neither.
struct Dimension {
  std::optional<std::int64_t> extent = {};
  std::string name = {};
};

/// What a model says about one of its inputs or outputs.
struct ValueInfo {
  std::string name = {};
  /// For a sequence, `dtype` and `shape` describe its items.
  DType dtype = DType::Undefined;
  /// Absent when even the rank is unknown.
  std::optional<std::vector<Dimension>> shape = {};
  bool is_sequence = false;
  /// An empty Tensor is a valid value.
  bool is_optional = false;
  /// For an input of indices: the length of the shortest table that it looks up.
  std::optional<std::int64_t> index_limit = {};
  /// For an output of ZipMap, which stays a tensor of scores: the label of each column, as strings
  /// or int64. Otherwise empty.
  Tensor labels = {};
  /// For a map: the type of its keys, while `dtype` is that of its values. A map is passed as
  /// `Tensor::sequence({keys, values})`, two vectors of one length.
  DType key_dtype = DType::Undefined;

  bool is_map() const noexcept { return key_dtype != DType::Undefined; }
};

/// The type as text, such as "float32 (batch,3,224,224)".
MINIRT_API std::string type_text(const ValueInfo& info);

}  // namespace minirt
