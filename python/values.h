#pragma once

// Between Python's values and a model's inputs and outputs.

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "minirt/tensor.h"
#include "minirt/value_info.h"

namespace minirt::python {

namespace nb = nanobind;

/// What OrtValue derives from.
struct Value {
  /// Anything that an input takes or an output gives.
  nb::object contents;
  /// If set, only the first `length` entries along this axis are in use.
  std::optional<std::size_t> room_axis;
  std::int64_t length = 0;
};

/// Null for any other object.
Value* as_value(nb::handle object);

/// Makes tensors that share the memory of Python's values, and keeps that alive.
class Borrower {
 public:
  void reserve(std::size_t arrays) { arrays_.reserve(arrays); }

  Tensor input(nb::handle value, const ValueInfo& info);
  /// What a run writes an output into.
  Tensor buffer(const Value& value, const ValueInfo& info);

 private:
  Tensor array(nb::handle value, const ValueInfo& info);
  Tensor map(nb::handle value, const ValueInfo& info);

  std::vector<nb::object> arrays_;
};

/// An array that takes over the tensor's memory, a list for a sequence or ZipMap's rows, or None.
nb::object to_python(Tensor tensor, const ValueInfo& info);

}  // namespace minirt::python
