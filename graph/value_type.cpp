#include "graph/value_type.h"

#include <algorithm>
#include <cmath>

#include "core/format.h"

namespace minirt {

ValueType ValueType::of_constant(Tensor tensor) {
  ValueType type = of_shape(tensor);
  type.constant = std::move(tensor);
  return type;
}

ValueType ValueType::of_shape(const Tensor& tensor) {
  return {tensor.dtype(), to_dims(tensor.shape())};
}

ValueType ValueType::from_info(const ValueInfo& info) {
  ValueType type{.dtype = info.dtype,
                 .is_sequence = info.is_sequence,
                 .is_optional = info.is_optional,
                 .key_dtype = info.key_dtype};
  if (!info.shape || info.is_sequence) return type;
  type.shape.emplace();
  for (const Dimension& dimension : *info.shape) {
    if (dimension.extent) {
      type.shape->emplace_back(*dimension.extent);
    } else {
      type.shape->push_back(dimension.name.empty() ? Dim::unknown() : Dim::named(dimension.name));
    }
  }
  return type;
}

std::optional<Dims> ValueType::elements() const {
  if (!constant.has_value()) return contents;
  if (!is_integer(dtype) && dtype != DType::Bool) return {};
  const Tensor numbers = constant.cast(DType::Int64);
  return Dims(numbers.data<std::int64_t>().begin(), numbers.data<std::int64_t>().end());
}

ValueInfo ValueType::to_info(std::string name) const {
  ValueInfo info{std::move(name), dtype, {}, is_sequence, is_optional, {}, {}, key_dtype};
  if (!shape) return info;
  info.shape.emplace();
  for (const Dim& dim : *shape) {
    info.shape->push_back(
        {dim.is_constant() ? std::optional(dim.value()) : std::nullopt, dim.name()});
  }
  return info;
}

std::string ValueType::text() const {
  if (!shape || !is_tensor()) return type_text(to_info({}));
  return format("{} {}", dtype, dims_text(*shape));
}

bool likely_same_shape(const ValueType& left, const ValueType& right) {
  const auto arbitrary_extent = [](const std::string& name) {
    if (name.empty()) return std::nan("");
    return static_cast<double>(1000 + std::hash<std::string>()(name) % 100'000);
  };
  const auto likely_equal = [&](const Dim& one, const Dim& two) {
    return one == two || one.estimate(arbitrary_extent) == two.estimate(arbitrary_extent);
  };
  return left.shape && right.shape && std::ranges::equal(*left.shape, *right.shape, likely_equal);
}

}  // namespace minirt
