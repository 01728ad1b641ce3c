#include "tools/common/elements.h"

#include <algorithm>

#include "tools/common/console.h"

namespace minirt::tools {

Tensor elements_as(DType dtype, const Tensor& tensor, std::int64_t begin, std::int64_t count) {
  const auto* first =
      static_cast<const std::byte*>(tensor.raw_data()) + begin * dtype_size(tensor.dtype());
  return Tensor::view(tensor.dtype(), first, {std::min(count, tensor.size() - begin)}).cast(dtype);
}

std::string element_text(const Tensor& tensor, std::int64_t index, int digits) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::String) return format("{:?}", tensor.string_at(index));
  if (dtype == DType::Bool) return format("{}", element_as<bool>(tensor, index));
  if (dtype == DType::UInt64) return format("{}", element_as<std::uint64_t>(tensor, index));
  if (is_integer(dtype)) return format("{}", element_as<std::int64_t>(tensor, index));
  return format("{:.{}g}", element_as<double>(tensor, index), digits);
}

std::string type_and_shape(const Tensor& tensor) {
  if (!tensor.has_value()) return "empty optional";
  if (tensor.dtype() == DType::Sequence) return "sequence of " + counted(tensor.size(), "tensor");
  return format("{} {}", dtype_name(tensor.dtype()), shape_text(tensor.shape()));
}

}  // namespace minirt::tools
