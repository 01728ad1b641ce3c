#pragma once

// What ONNX's schemas say about an operator, free of ONNX's own types.

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/attributes.h"

namespace minirt {

struct Parameter {
  /// A bit for each element type that is allowed, by its number.
  std::uint64_t types = 0;
  /// Parameters that share a variable have the same element type.
  std::optional<std::size_t> type_variable;
  /// It may be a sequence or an optional.
  bool takes_containers = false;
  /// It is a map, whose values have one of the types.
  bool is_map = false;
  bool is_variadic = false;

  bool allows(DType dtype) const { return (types >> (static_cast<int>(dtype) % 64) & 1) != 0; }
  /// Undefined if there is a choice.
  DType only_type() const {
    return std::has_single_bit(types) ? static_cast<DType>(std::countr_zero(types)) : DType{};
  }
};

/// An operator's newest version.
struct Signature {
  static constexpr std::size_t kMaxTypeVariables = 16;

  std::vector<Parameter> inputs;
  std::vector<Parameter> outputs;
  Attributes defaults;
  /// The opset that first has the operator.
  int first_opset = 0;
  bool is_random = false;

  /// Null beyond the last.
  const Parameter* input(std::size_t index) const { return at(inputs, index); }
  const Parameter* output(std::size_t index) const { return at(outputs, index); }

 private:
  static const Parameter* at(const std::vector<Parameter>& parameters, std::size_t index) {
    if (index < parameters.size()) return &parameters[index];
    return !parameters.empty() && parameters.back().is_variadic ? &parameters.back() : nullptr;
  }
};

/// Null for an operator that ONNX does not define.
const Signature* find_signature(std::string_view op);

}  // namespace minirt
